//! Safetensors files, and checkpoints of several.

mod header;
mod save;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::{Component, Path};

use rustc_hash::FxHashMap;
pub use safetensors::Dtype;
pub use save::{Saved, save};

use super::{Direction, File, Memory, Part, Request, Span, perform_all};
use crate::memory::{Buffer, Shared};
use crate::{Error, Result, StreamRef};

/// The format's limit, which also serves for an index.
const LARGEST_HEADER: u64 = 100_000_000;
/// The one entry of a header that is no tensor.
const NOTES: &str = "__metadata__";

#[derive(Clone, Debug)]
pub struct Tensor {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: usize,
    pub file: File,
    /// From the start of the file.
    pub offset: u64,
}

pub struct Checkpoint {
    /// File by file, in the order of their bytes.
    tensors: Vec<Tensor>,
    places: FxHashMap<String, usize>,
    metadata: Option<HashMap<String, String>>,
}

fn malformed(path: &Path, problem: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("{path:?} is not a valid checkpoint: {}", problem.to_string().escape_default()))
}

/// `None` if that is no whole number, or if the bits overflow.
fn bytes_of(dtype: Dtype, shape: &[usize]) -> Option<usize> {
    let bits = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size))?.checked_mul(dtype.bitsize())?;
    bits.is_multiple_of(8).then_some(bits / 8)
}

/// The index in a folder, or else its one file.
fn entry_of(folder: &Path) -> Result<std::path::PathBuf> {
    let entries = folder.read_dir().map_err(Error::of_file("list", folder))?;
    let paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    let ending_in = |end: &str| paths.iter().filter(|it| it.to_string_lossy().ends_with(end)).collect::<Vec<_>>();
    match (&ending_in(".safetensors.index.json")[..], &ending_in(".safetensors")[..]) {
        (&[only], _) | ([], &[only]) => Ok(only.clone()),
        (indexes, files) => Err(Error::Invalid(format!(
            "{folder:?} has {} indexes and {} safetensors files; name the one to load",
            indexes.len(),
            files.len()
        ))),
    }
}

/// The names that the index gives to each shard.
fn read_index(path: &Path) -> Result<BTreeMap<String, Vec<String>>> {
    #[derive(serde::Deserialize)]
    struct Index {
        weight_map: HashMap<String, String>,
    }
    let file = File::open(path)?;
    let text = header::read_text(&file, 0, file.size()?)?;
    let index: Index = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|why| malformed(path, why))?;
    let mut shards = BTreeMap::<_, Vec<_>>::new();
    for (name, shard) in index.weight_map {
        if !Path::new(&shard).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(malformed(path, format_args!("the shard {shard} is outside its folder")));
        }
        shards.entry(shard).or_default().push(name);
    }
    Ok(shards)
}

impl Checkpoint {
    /// A file, a `.json` index of shards, or a folder that has one of either.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = if path.as_ref().is_dir() { &entry_of(path.as_ref())? } else { path.as_ref() };
        if path.extension().is_none_or(|ending| !ending.eq_ignore_ascii_case("json")) {
            return header::read(&File::open(path)?).and_then(|(tensors, metadata)| Self::of(path, tensors, metadata));
        }
        let (mut all, mut first_metadata) = (Vec::new(), None);
        for (shard, mut names) in read_index(path)? {
            let (mut tensors, metadata) = header::read(&File::open(path.with_file_name(&shard))?)?;
            names.sort_unstable();
            tensors.retain(|tensor| names.binary_search(&tensor.name).is_ok());
            if tensors.len() < names.len() {
                let lacking = names.iter().find(|&name| tensors.iter().all(|tensor| tensor.name != *name));
                return Err(malformed(path, format_args!("{shard} has no {}", lacking.map_or("", |name| name))));
            }
            all.append(&mut tensors);
            first_metadata = first_metadata.or(metadata);
        }
        Self::of(path, all, first_metadata)
    }

    fn of(path: &Path, tensors: Vec<Tensor>, metadata: Option<HashMap<String, String>>) -> Result<Self> {
        let places: FxHashMap<_, _> =
            tensors.iter().enumerate().map(|(at, tensor)| (tensor.name.clone(), at)).collect();
        let is_repeated = |(at, tensor): &(usize, &Tensor)| places.len() < tensors.len() && places[&tensor.name] != *at;
        match tensors.iter().enumerate().find(is_repeated) {
            Some((_, tensor)) => Err(malformed(path, format_args!("it lists {} twice", tensor.name))),
            None => Ok(Self { tensors, places, metadata }),
        }
    }

    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// Of the first shard that has any.
    pub fn metadata(&self) -> Option<&HashMap<String, String>> {
        self.metadata.as_ref()
    }

    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        let missing = || Error::Invalid(format!("the checkpoint has no tensor {name:?}"));
        self.places.get(name).map(|&at| &self.tensors[at]).ok_or_else(missing)
    }
}

/// Reads each tensor into a buffer of its own.
pub fn load<'a, 's>(
    tensors: impl IntoIterator<Item = &'a Tensor>,
    resource: &Shared,
    stream: StreamRef<'s>,
) -> Result<Vec<Buffer<'s>>> {
    let tensors: Vec<_> = tensors.into_iter().collect();
    let buffers =
        tensors.iter().map(|it| Buffer::new(resource.clone(), it.bytes, stream)).collect::<Result<Vec<_>>>()?;
    let requests: Vec<_> = tensors.iter().zip(&buffers).map(|(tensor, buffer)| tensor.request(buffer.span())).collect();
    // SAFETY: the buffers are new, and borrowed until this is done.
    let outcomes = unsafe { perform_all(requests.iter().copied()) };
    requests.iter().zip(outcomes).try_for_each(|(it, count)| it.file.check_whole(it.part.size, count).map(drop))?;
    Ok(buffers)
}

pub fn dtype_named(name: &str) -> Result<Dtype> {
    serde_json::from_value(name.into()).map_err(|why| Error::Invalid(why.to_string()))
}

impl Tensor {
    /// What reads all of the tensor into `span`.
    pub fn request<'a>(&'a self, span: Span<'a>) -> Request<'a> {
        self.file.request(Direction::Read, span, Part::new(self.bytes, self.offset))
    }

    /// What reads a box of the tensor into `span`, packed. `ranges` are of its first dimensions, and the rest are whole.
    pub fn requests<'a>(&'a self, span: Span<'a>, ranges: &[Range<usize>]) -> Result<Vec<Request<'a>>> {
        let refuse = |why| Error::Invalid(format!("{ranges:?} of {:?}, of shape {:?}, {why}", self.name, self.shape));
        let fits = |(range, &size): (&Range<usize>, _)| range.start <= range.end && range.end <= size;
        if ranges.len() > self.shape.len() || !ranges.iter().zip(&self.shape).all(fits) {
            return Err(refuse("is out of bounds"));
        }
        if self.bytes == 0 || ranges.iter().any(Range::is_empty) {
            return Ok(Vec::new());
        }
        let cut = ranges.iter().zip(&self.shape).rposition(|(range, &size)| range.len() < size).map_or(0, |at| at + 1);
        // In bits, where each row starts, and how long it is. The header's check has shown that these do not overflow.
        let (mut starts, mut row, mut stride) = (vec![0], self.bytes * 8, self.bytes * 8);
        for (dimension, range) in ranges[..cut].iter().enumerate() {
            stride /= self.shape[dimension];
            let taken = if dimension + 1 == cut { range.start..range.start + 1 } else { range.clone() };
            starts = starts.iter().flat_map(|start| taken.clone().map(move |index| start + index * stride)).collect();
            row = range.len() * stride;
        }
        let request = |(at, start): (usize, usize)| {
            let part =
                Part { size: row / 8, file_offset: self.offset + start as u64 / 8, buffer_offset: at * (row / 8) };
            let is_whole = (start | row).is_multiple_of(8);
            is_whole.then(|| self.file.request(Direction::Read, span, part)).ok_or_else(|| refuse("splits a byte"))
        };
        starts.into_iter().enumerate().map(request).collect()
    }
}
