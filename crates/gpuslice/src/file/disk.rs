//! Moves stretches of a file to and from host memory.

use std::fs;
use std::io;
use std::os::fd::AsRawFd;

use super::{Direction, File};
use crate::{Address, Error};

#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub offset: u64,
    pub memory: Address,
    pub len: usize,
}

impl Stretch {
    pub fn skip(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u64, memory: self.memory + bytes as u64, len: self.len - bytes }
    }

    /// Takes `next` in if it follows on both sides.
    pub fn join(&mut self, next: Self) -> bool {
        let end = self.skip(self.len);
        let follows = (end.offset, end.memory) == (next.offset, next.memory);
        self.len += if follows { next.len } else { 0 };
        follows
    }

    /// Goes on until `needed` bytes have moved. The kernel touches the memory, so a bad address is an error.
    ///
    /// # Safety
    /// Whatever is mapped there may be used so.
    pub unsafe fn transfer(self, direction: Direction, file: &fs::File, needed: usize) -> io::Result<()> {
        let mut done = 0;
        while done < needed {
            let (Self { offset, memory, len }, descriptor) = (self.skip(done), file.as_raw_fd());
            // SAFETY: the caller vouches for the memory.
            let count = unsafe {
                match direction {
                    Direction::Read => libc::pread(descriptor, memory as *mut _, len, offset as i64),
                    Direction::Write => libc::pwrite(descriptor, memory as *const _, len, offset as i64),
                }
            };
            match usize::try_from(count).map_err(|_| io::Error::last_os_error()) {
                Ok(0) => return Err(truncated()),
                Ok(count) => done += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

pub fn truncated() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it was truncated during the read")
}

pub fn explain(direction: Direction, file: &File, cause: io::Error) -> Error {
    match cause.raw_os_error() {
        Some(libc::EFAULT) => Error::Invalid("the buffer is not accessible; it may be freed".into()),
        _ => Error::of_file(if direction == Direction::Read { "read" } else { "write" }, file.name())(cause),
    }
}
