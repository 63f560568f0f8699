//! What a user says of a task.

use std::sync::Arc;

use crate::runner::{Kernel, Shape, Value};
use crate::{Address, Error, Result};

/// Gets each argument as a word: an address, or a number. It runs on a thread of the run's, and may call the runtime.
pub type HostFunction = Arc<dyn Fn(&[u64]) -> Result + Send + Sync>;

/// A range of memory, of a file or of a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Region {
    /// The graph that has made it, and its slot there. Both are 0 for memory at a fixed address.
    pub graph: u32,
    pub slot: u32,
    pub start: u64,
    pub len: u64,
}

/// A number that each run gives.
#[derive(Clone, Copy, Debug)]
pub struct Scalar(pub Region);

#[derive(Clone, Copy, Debug)]
pub enum Argument {
    Read(Region),
    /// The task may read it too.
    Write(Region),
    Value(Value),
    Scalar(Scalar),
}

#[derive(Clone, Copy)]
pub enum Work<'a> {
    Kernel(&'a Kernel, Shape),
    Function(&'a Kernel),
    /// Its arguments are the target and the source, of one size. One may be of a file.
    Copy,
    /// Its one argument is the target.
    Fill(u8),
    Host(&'a HostFunction),
}

#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub work: Work<'a>,
    pub arguments: &'a [Argument],
    /// What orders it too, but is not passed to it.
    pub after: &'a [Argument],
    /// If empty, it has the name of its work.
    pub name: &'a str,
    /// Whether a dump of the marked tasks has it.
    pub is_marked: bool,
}

impl<'a> Task<'a> {
    #[inline]
    pub fn new(work: Work<'a>, arguments: &'a [Argument]) -> Self {
        Self { work, arguments, after: &[], name: "", is_marked: false }
    }

    pub fn named(self, name: &'a str) -> Self {
        Self { name, ..self }
    }
}

impl Region {
    /// Regions that overlap are ordered, however they were made.
    #[inline]
    pub fn at(address: Address, len: usize) -> Self {
        Self { graph: 0, slot: 0, start: address, len: len as u64 }
    }

    #[inline]
    pub fn part(self, offset: u64, len: u64) -> Result<Self> {
        let fits = offset.checked_add(len).is_some_and(|end| end <= self.len);
        let outside = || Error::Invalid(format!("{len} bytes at offset {offset} do not fit a region of {}", self.len));
        fits.then(|| Self { start: self.start.saturating_add(offset), len, ..self }).ok_or_else(outside)
    }

    #[inline]
    pub fn read(self) -> Argument {
        Argument::Read(self)
    }

    #[inline]
    pub fn write(self) -> Argument {
        Argument::Write(self)
    }
}

impl From<&crate::memory::Buffer<'_>> for Region {
    fn from(buffer: &crate::memory::Buffer<'_>) -> Self {
        Self::at(buffer.address(), buffer.len())
    }
}

impl<T: Into<Value>> From<T> for Argument {
    fn from(value: T) -> Self {
        Self::Value(value.into())
    }
}
