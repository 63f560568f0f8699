//! Why a slice cannot be made, entered or held to its limits.

use std::io;
use std::path::PathBuf;

use crate::layout::{MAX_CARDS, MAX_PROCESSES};
use crate::slice::MAX_DEPTH;

/// Each message is one line, with the cause and the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{what} {text:?} {problem}")]
    Malformed { what: String, text: String, problem: String },
    #[error("cannot use {path:?}: {cause}; set GPUSLICE_DIR to a local folder that you can write and that has room")]
    Storage { path: PathBuf, cause: io::Error },
    #[error("{0:?} is not private to you, and another user may have planted it; remove it, or set GPUSLICE_DIR")]
    NotPrivate(PathBuf),
    #[error("a slice named {0:?} is running; choose another --name, or enter that one with --join")]
    NameInUse(String),
    #[error("the name {0:?} belongs to another user; choose another --name")]
    NotYours(String),
    #[error("the slice {0:?} belongs to another user; only its owner or root can enter or change it")]
    OtherUsers(String),
    #[error("no slice named {0:?} is running; see `gpuslice list`")]
    NoSuchSlice(String),
    #[error("no slice is running at {0:?}; `gpuslice list` shows those that are")]
    NotRunning(PathBuf),
    #[error("the slice file {0:?} is damaged; end the slice's processes and start it again")]
    Damaged(PathBuf),
    #[error("the slice file {0:?} is from another version of gpuslice; use that version, or start a new slice")]
    OtherVersion(PathBuf),
    #[error("a stopped process is holding {0:?} half set up; resume or kill it")]
    Stuck(PathBuf),
    #[error("{0} has unified memory, where a quota cannot be enforced; limit the program's system memory instead")]
    UnifiedMemory(String),
    #[error("a quota of {0} is too small for one context on this card; give it 1GiB or more")]
    QuotaTooSmall(crate::Bytes),
    #[error("slices nest {MAX_DEPTH} deep at most; start this one from further out")]
    TooDeep,
    #[error("a slice can have {MAX_PROCESSES} processes on the GPU at once; use fewer, or several slices")]
    TooManyProcesses,
    #[error("a slice can have {MAX_CARDS} cards; use fewer, or several slices")]
    TooManyCards,
}

impl Error {
    pub fn malformed(what: impl Into<String>, text: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Malformed { what: what.into(), text: text.into(), problem: problem.into() }
    }

    /// Says that a malformed value is that of `variable`.
    pub fn naming(self, variable: &str) -> Self {
        match self {
            Self::Malformed { text, problem, .. } => Self::Malformed { what: variable.into(), text, problem },
            other => other,
        }
    }

    pub fn storage<E: Into<io::Error>>(path: impl Into<PathBuf>) -> impl FnOnce(E) -> Self {
        |cause| Self::Storage { path: path.into(), cause: cause.into() }
    }
}
