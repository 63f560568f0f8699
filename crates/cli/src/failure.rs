//! Why a command stopped: one line with the cause and the remedy, and an exit status.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use gpuslice_ledger::{EXIT_CANNOT_ENFORCE, Error, Slice};

pub type Outcome<T = ()> = Result<T, Failure>;

const EXIT_USAGE: u8 = 2;
const EXIT_NO_ROOM: u8 = 75;

pub struct Failure {
    status: u8,
    pub message: String,
}

impl Failure {
    pub fn new(status: u8, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(EXIT_USAGE, message)
    }

    pub fn unenforceable(message: impl Display) -> Self {
        Self::new(EXIT_CANNOT_ENFORCE, message)
    }

    pub fn no_room(message: impl Display) -> Self {
        Self::new(EXIT_NO_ROOM, message)
    }

    pub fn unwritable(folder: &Path, why: io::Error) -> Self {
        Self::new(1, format!("cannot write to {folder:?}: {why}; name another folder"))
    }

    /// For a slice within `outer` that asks for more than that one has.
    pub fn beyond(outer: &Slice, has: impl Display, asked: impl Display) -> Self {
        Self::unenforceable(format!(
            "a slice cannot raise its limits: {:?} has {has}, not {asked}; ask for less",
            outer.name()
        ))
    }

    pub fn report(self) -> ExitCode {
        if !self.message.is_empty() {
            eprintln!("gpuslice: {}", self.message);
        }
        self.status.into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::NameInUse(_) | Error::NotYours(_) | Error::NoSuchSlice(_) => Self::usage(error),
            _ => Self::unenforceable(error),
        }
    }
}

/// For writing the command's own output. A reader that has gone, like `head`, is no fault.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe { Self::new(0, "") } else { Self::new(1, error) }
    }
}
