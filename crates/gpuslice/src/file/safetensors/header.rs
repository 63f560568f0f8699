//! Reads and checks one file's header.

use std::collections::HashMap;

use safetensors::tensor::Metadata;

use super::{LARGEST_HEADER, Tensor, malformed};
use crate::Result;
use crate::file::{File, Part};

pub fn read_text(file: &File, offset: u64, bytes: u64) -> Result<String> {
    if bytes > LARGEST_HEADER {
        return Err(malformed(
            file.name(),
            format_args!("its header has {bytes} bytes, and the limit is {LARGEST_HEADER}"),
        ));
    }
    let mut text = vec![0; bytes as usize];
    if file.read(&mut text, Part::new(bytes as usize, offset))? < bytes as usize {
        return Err(malformed(file.name(), format_args!("it ends within its header of {bytes} bytes")));
    }
    String::from_utf8(text).map_err(|why| malformed(file.name(), format_args!("its header is no text: {why}")))
}

type Notes = HashMap<String, String>;

pub fn read(file: &File) -> Result<(Vec<Tensor>, Option<Notes>)> {
    let (mut length, size) = ([0; 8], file.size()?);
    if file.read(&mut length[..], Part::new(8, 0))? < 8 {
        return Err(malformed(file.name(), format_args!("it has only {size} bytes")));
    }
    if length == *b"version " {
        return Err(malformed(file.name(), "it is a Git LFS pointer; fetch the file that it stands for"));
    }
    let text = read_text(file, 8, u64::from_le_bytes(length))?;
    // This checks that the tensors tile the data, each with the size of its shape.
    let header: Metadata = serde_json::from_str(&text).map_err(|why| malformed(file.name(), why))?;
    let start = 8 + text.len() as u64;
    let (listed, found) = (header.data_len() as u64, size.saturating_sub(start));
    if listed != found {
        return Err(malformed(
            file.name(),
            format_args!("its header lists {listed} bytes of data, and it has {found}"),
        ));
    }
    let tensor = |name: String| {
        let info = header.info(&name)?;
        let (bytes, offset) = (info.data_offsets.1 - info.data_offsets.0, start + info.data_offsets.0 as u64);
        Some(Tensor { dtype: info.dtype, shape: info.shape.clone(), bytes, file: file.clone(), offset, name })
    };
    Ok((header.offset_keys().into_iter().filter_map(tensor).collect(), header.metadata().clone()))
}
