use std::io;
use std::path::PathBuf;

use crate::layout::{MAX_CARDS, MAX_PROCESSES};
use crate::slice::MAX_DEPTH;

/// Each message is one line, with the cause and the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{what} {text:?} {problem}")]
    Malformed { what: &'static str, text: String, problem: String },
    #[error("cannot use {path:?}: {cause}; set GPUSLICE_DIR to a local folder that you can write and that has room")]
    Storage { path: PathBuf, cause: io::Error },
    #[error("{0:?} is not private to you, and another user may have planted it; remove it, or set GPUSLICE_DIR")]
    NotPrivate(PathBuf),
    #[error("a slice named {0:?} is running; choose another --name, or enter that one with --join")]
    NameInUse(String),
    #[error("the name {0:?} belongs to another user; choose another --name")]
    NotYours(String),
    #[error("no slice is running at {0:?}; `gpuslice list` shows those that are")]
    NotRunning(PathBuf),
    #[error("the slice file {0:?} is damaged; end the slice's processes and start it again")]
    Damaged(PathBuf),
    #[error("the slice file {0:?} is from another version of gpuslice; use that version, or start a new slice")]
    OtherVersion(PathBuf),
    #[error("a stopped process is holding {0:?} half set up; resume or kill it")]
    Stuck(PathBuf),
    #[error("slices nest {MAX_DEPTH} deep at most; start this one from further out")]
    TooDeep,
    #[error("a slice can have {MAX_PROCESSES} processes on the GPU at once; use fewer, or several slices")]
    TooManyProcesses,
    #[error("a slice can have {MAX_CARDS} cards; use fewer, or several slices")]
    TooManyCards,
}

impl Error {
    pub fn storage<E: Into<io::Error>>(path: impl Into<PathBuf>) -> impl FnOnce(E) -> Self {
        |cause| Self::Storage { path: path.into(), cause: cause.into() }
    }
}
