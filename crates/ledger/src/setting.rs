//! How a process learns from its environment which slice it is in.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::str::FromStr;

use crate::{Address, Error, Folder, Limits, Name, Slice, Terms};

/// The address of the slice. `gpuslice run` sets it, and it overrides the others.
pub const SLICE: &str = "GPUSLICE_SLICE";
pub const MEMORY: &str = "GPUSLICE_MEMORY";
pub const COMPUTE: &str = "GPUSLICE_COMPUTE";
pub const NAME: &str = "GPUSLICE_NAME";
pub const DIR: &str = "GPUSLICE_DIR";
/// A comma-separated list of further variables that a child gets even if it is started without them.
pub const KEEP: &str = "GPUSLICE_KEEP";
pub const ALL: [&str; 6] = [SLICE, MEMORY, COMPUTE, NAME, DIR, KEEP];

pub const PRELOAD_VARIABLE: &str = "LD_PRELOAD";
pub const PRELOAD_FILE: &str = "libgpuslice_preload.so";

/// The libraries that a value of `LD_PRELOAD` lists.
pub fn preloaded(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| b": ".contains(byte)).filter(|library| !library.is_empty())
}

pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// The variables that place a process in a slice, as they were when read.
pub struct Setting(Vec<(&'static str, OsString)>);

impl Setting {
    /// `None` outside any slice.
    pub fn from_environment() -> Option<Self> {
        let read = |names: &[&'static str]| Self(names.iter().filter_map(|&it| Some((it, variable(it)?))).collect());
        [read(&[SLICE]), read(&[MEMORY, COMPUTE, NAME, DIR])]
            .into_iter()
            .find(|setting| setting.0.iter().any(|(name, _)| *name != DIR))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| *name)
    }

    fn get(&self, name: &str) -> Option<&OsString> {
        self.0.iter().find(|(found, _)| *found == name).map(|(_, value)| value)
    }

    fn parsed<T: FromStr<Err = Error>>(&self, name: &'static str) -> Result<Option<T>, Error> {
        self.get(name)
            .map(|value| value.to_string_lossy().parse())
            .transpose()
            .map_err(|error: Error| error.naming(name))
    }

    /// Whether `gpuslice run` has made the slice.
    pub fn is_made(&self) -> bool {
        self.get(SLICE).is_some()
    }

    /// Enters the slice. One that the variables only describe is made by the first process to need it.
    pub fn enter(&self) -> Result<Slice, Error> {
        if let Some(text) = self.get(SLICE) {
            let malformed = Error::malformed(SLICE, text.to_string_lossy(), "was not set by `gpuslice run`; unset it");
            return Slice::open(&Address::parse(text.as_bytes()).ok_or(malformed)?);
        }
        let limits = Limits { memory: self.parsed(MEMORY)?, compute: self.parsed(COMPUTE)? };
        let name = self.parsed(NAME)?.map_or_else(container_name, Ok)?;
        let folder = match self.get(DIR).map(Folder::named) {
            Some(folder) if folder.path().is_relative() => {
                let problem = "is relative, so processes would not agree on it; give an absolute path";
                return Err(Error::malformed(DIR, folder.path().to_string_lossy(), problem));
            }
            named => named.or_else(Folder::of_container).unwrap_or_else(Folder::usual),
        };
        Slice::open_or_create(&folder, &name, &Terms { limits, ..Terms::default() })
    }
}

/// The containers of a pod share a host name and `/dev/shm`, but not a mount namespace.
fn container_name() -> Result<Name, Error> {
    format!("container-{:x}", std::fs::metadata("/proc/self/ns/mnt").map_or(0, |space| space.ino())).parse()
}
