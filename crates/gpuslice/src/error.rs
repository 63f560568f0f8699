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
    #[error(transparent)]
    Driver(gpuslice_driver::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<gpuslice_driver::Error> for Error {
    fn from(error: gpuslice_driver::Error) -> Self {
        match error {
            gpuslice_driver::Error::Unsupported(what) => Self::Unsupported { what, on: crate::runtime::maker() },
            other => Self::Driver(other),
        }
    }
}
