//! Reads and checks one file's header.

use std::collections::HashMap;

use safetensors::tensor::TensorInfo;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};

use super::{LARGEST_HEADER, NOTES, Tensor, bytes_of, malformed};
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

/// Read in one pass. The `safetensors` crate's own type takes about twice as long, which shows with small tensors.
#[derive(Default)]
struct Header {
    tensors: Vec<(String, TensorInfo)>,
    notes: Option<Notes>,
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("a map of tensors")
    }

    fn visit_map<Map: MapAccess<'de>>(mut self, mut map: Map) -> Result<Self, Map::Error> {
        let mut has_notes = false;
        while let Some(name) = map.next_key::<String>()? {
            match name.as_str() {
                NOTES if has_notes => return Err(serde::de::Error::duplicate_field(NOTES)),
                NOTES => (self.notes, has_notes) = (map.next_value()?, true),
                _ => self.tensors.push((name, map.next_value()?)),
            }
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Header {
    fn deserialize<From: Deserializer<'de>>(from: From) -> Result<Self, From::Error> {
        from.deserialize_map(Self::default())
    }
}

pub fn read(file: &File) -> Result<(Vec<Tensor>, Option<Notes>)> {
    let (mut length, size) = ([0; 8], file.size()?);
    if file.read(&mut length[..], Part::new(8, 0))? < 8 {
        return Err(malformed(file.name(), format_args!("it has only {size} bytes")));
    }
    if length == *b"version " {
        return Err(malformed(file.name(), "it is a Git LFS pointer; fetch the file that it stands for"));
    }
    let text = read_text(file, 8, u64::from_le_bytes(length))?;
    let mut header: Header = serde_json::from_str(&text).map_err(|why| malformed(file.name(), why))?;
    header.tensors.sort_by_key(|(_, info)| info.data_offsets);
    let (start, mut listed) = (8 + text.len() as u64, 0);
    let tensor = |(name, TensorInfo { dtype, shape, data_offsets: (from, to) })| {
        let problem = match bytes_of(dtype, &shape) {
            _ if from != listed => format!("is at offset {from}, and those before it end at {listed}"),
            None => format!("has a shape of {shape:?}, which overflows or splits a byte"),
            Some(bytes) if to.checked_sub(from) != Some(bytes) => {
                format!("has a shape of {bytes} bytes, and the offsets {from} and {to}")
            }
            Some(bytes) => {
                listed = to;
                let offset = start.saturating_add(from as u64);
                return Ok(Tensor { name, dtype, shape, bytes, file: file.clone(), offset });
            }
        };
        Err(malformed(file.name(), format_args!("the tensor {name} {problem}")))
    };
    let tensors = header.tensors.into_iter().map(tensor).collect::<Result<_>>()?;
    match size.saturating_sub(start) {
        found if found == listed as u64 => Ok((tensors, header.notes)),
        found => {
            Err(malformed(file.name(), format_args!("its header lists {listed} bytes of data, and it has {found}")))
        }
    }
}
