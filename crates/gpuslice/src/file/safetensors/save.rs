//! Writes a file beside its target, and renames it over that once it is whole.

use std::collections::HashMap;
use std::fs::Permissions;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::FallocateFlags;
use rustix::io::Errno;
use safetensors::tensor::{Metadata, TensorInfo};

use super::{Dtype, LARGEST_HEADER, NOTES, bytes_of};
use crate::file::{Direction, File, Part, Span, perform_all};
use crate::{Address, Error, Result};

pub struct Saved<'a> {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// Its elements, packed.
    pub span: Span<'a>,
}

/// With its length before it, and each tensor's size. `tensors` are in the order of their bytes.
fn header_of(tensors: &[Saved<'_>], metadata: Option<HashMap<String, String>>) -> Result<(Vec<u8>, Vec<usize>)> {
    let (mut end, mut infos, mut names) = (0usize, Vec::new(), rustc_hash::FxHashSet::from_iter([NOTES]));
    for Saved { name, dtype, shape, .. } in tensors {
        let bytes = bytes_of(*dtype, shape)
            .filter(|&bytes| end.checked_add(bytes).is_some())
            .ok_or_else(|| Error::Invalid(format!("{name:?}, of shape {shape:?}, has no whole number of bytes")))?;
        if !names.insert(name) {
            return Err(Error::Invalid(format!("the name {name:?} is taken, by another tensor or by the format")));
        }
        infos
            .push((name.clone(), TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets: (end, end + bytes) }));
        end += bytes;
    }
    let sizes = infos.iter().map(|(_, info)| info.data_offsets.1 - info.data_offsets.0).collect();
    let mut header = vec![0; 8];
    // With no tensor and no entry, the serializer would close the map twice.
    let metadata = metadata.filter(|entries| !entries.is_empty() || !infos.is_empty());
    let listed = Metadata::new(metadata, infos).map_err(|why| Error::Invalid(why.to_string()))?;
    serde_json::to_writer(&mut header, &listed).map_err(std::io::Error::from)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    let length = header.len() as u64 - 8;
    if length > LARGEST_HEADER {
        return Err(Error::Invalid(format!("the header would have {length} bytes, and the limit is {LARGEST_HEADER}")));
    }
    header[..8].copy_from_slice(&length.to_le_bytes());
    Ok((header, sizes))
}

/// Replaces `path` in one step, or not at all. A file that is there passes its mode on, and is replaced only once the
/// new one is on the drive.
///
/// # Safety
/// Each span may be read until this returns.
pub unsafe fn save(path: &Path, mut tensors: Vec<Saved<'_>>, metadata: Option<HashMap<String, String>>) -> Result {
    // The widest first, so that each is aligned.
    tensors.sort_by(|one, other| other.dtype.cmp(&one.dtype).then(one.name.cmp(&other.name)));
    let (header, sizes) = header_of(&tensors, metadata)?;
    let present = path.metadata().ok();
    if present.as_ref().is_some_and(|present| !present.is_file()) {
        return Err(Error::Invalid(format!("{path:?} is not a regular file, so it is not replaced")));
    }
    let failed = |cause| Error::of_file("write", path)(cause);
    let mode = Permissions::from_mode(present.as_ref().map_or(0o666, |present| present.permissions().mode() & 0o777));
    let folder = path.parent().unwrap_or(path);
    let draft =
        tempfile::Builder::new().prefix(".gpuslice-").permissions(mode.clone()).tempfile_in(folder).map_err(failed)?;
    let total = header.len() as u64 + sizes.iter().sum::<usize>() as u64;
    // A full disk shows at once. Not all file systems have the call.
    if let Err(cause @ (Errno::NOSPC | Errno::DQUOT)) = rustix::fs::fallocate(&draft, FallocateFlags::empty(), 0, total)
    {
        return Err(failed(cause.into()));
    }
    let (file, mut end) = (File::named(draft.as_fd(), path.into())?, 0);
    let first = (Span::host(header.as_ptr() as Address, header.len()), header.len());
    let requests =
        [first].into_iter().chain(tensors.iter().map(|tensor| tensor.span).zip(sizes)).map(|(span, size)| {
            end += size as u64;
            file.request(Direction::Write, span, Part::new(size, end - size as u64))
        });
    // SAFETY: the caller vouches for the spans, and the header outlives this.
    unsafe { perform_all(requests) }.into_iter().try_for_each(|count| count.map(drop))?;
    if present.is_some() {
        draft.as_file().set_permissions(mode).map_err(failed).and_then(|()| file.sync())?;
    }
    draft.persist(path).map(drop).map_err(|refused| failed(refused.error))
}
