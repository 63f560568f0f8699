use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpuslice_ledger::Bytes;

use crate::Address;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Each message is one line, with the cause and the sizes involved.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("no GPU was found ({0})")]
    NoCard(String),
    #[error("there is no card {asked}; this process sees {count}")]
    NoSuchCard { asked: u32, count: u32 },
    /// `detail` says what is held, and by what it is limited.
    #[error("out of memory: {} was asked for, but {detail}", Bytes(*.bytes as u64))]
    OutOfMemory { bytes: usize, detail: String },
    #[error(
        "{address:#x}, given with a size of {bytes}, is no live allocation of this resource; it may be freed already"
    )]
    UnknownPointer { address: Address, bytes: usize },
    #[error("{0}")]
    Invalid(String),
    #[error("{what} is not supported on {on}")]
    Unsupported { what: &'static str, on: &'static str },
    #[error("the GPU's runtime cannot be used {0}")]
    Closed(&'static str),
    #[error("cannot {action} {path:?}: {cause}")]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    /// The first that failed in a run. `cancelled` counts the tasks that did not run because of any failure.
    #[error("the task {name:?} failed, which cancelled {cancelled} more: {cause}")]
    Task { name: String, cancelled: usize, cause: Arc<Error> },
    #[error("it was cancelled")]
    Cancelled,
    #[error(transparent)]
    Driver(gpuslice_driver::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub(crate) fn of_file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { action, path: path.into(), cause }
    }

    /// A copy, for another waiter. Of a foreign cause, only the number or the text is kept.
    pub fn again(&self) -> Self {
        let copy = |cause: &io::Error| match cause.raw_os_error() {
            Some(number) => io::Error::from_raw_os_error(number),
            None => io::Error::new(cause.kind(), cause.to_string()),
        };
        match *self {
            Self::NoCard(ref cause) => Self::NoCard(cause.clone()),
            Self::NoSuchCard { asked, count } => Self::NoSuchCard { asked, count },
            Self::UnknownPointer { address, bytes } => Self::UnknownPointer { address, bytes },
            Self::OutOfMemory { bytes, ref detail } => Self::OutOfMemory { bytes, detail: detail.clone() },
            Self::Invalid(ref text) => Self::Invalid(text.clone()),
            Self::Unsupported { what, on } => Self::Unsupported { what, on },
            Self::Closed(when) => Self::Closed(when),
            Self::File { action, ref path, ref cause } => Self::of_file(action, path)(copy(cause)),
            Self::Task { ref name, cancelled, ref cause } => {
                Self::Task { name: name.clone(), cancelled, cause: cause.clone() }
            }
            Self::Cancelled => Self::Cancelled,
            Self::Driver(gpuslice_driver::Error::Call { call, status }) => {
                Self::Driver(gpuslice_driver::Error::Call { call, status })
            }
            Self::Driver(gpuslice_driver::Error::OutOfMemory) => Self::Driver(gpuslice_driver::Error::OutOfMemory),
            Self::Io(ref cause) => Self::Io(copy(cause)),
            Self::Driver(_) => Self::Io(io::Error::other(self.to_string())),
        }
    }
}

impl From<gpuslice_driver::Error> for Error {
    fn from(error: gpuslice_driver::Error) -> Self {
        match error {
            gpuslice_driver::Error::Unsupported(what) => Self::Unsupported { what, on: crate::runtime::maker() },
            gpuslice_driver::Error::Refused(text) => Self::Invalid(text),
            other => Self::Driver(other),
        }
    }
}
