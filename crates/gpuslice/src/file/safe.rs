//! The forms that need no `unsafe`, for memory that is borrowed or owned.

use super::disk::{explain, truncated};
use super::{Batch, Direction, File, Part, Request, Span, perform, perform_all, submit};
use crate::memory::Buffer;
use crate::{Address, Result};

/// Bytes that have an owner.
///
/// # Safety
/// The spans are valid, and stay so when the value moves. The second may be written.
pub unsafe trait Memory {
    fn span(&self) -> Span<'_>;
    fn span_mut(&mut self) -> Span<'_>;
}

impl<'s> Buffer<'s> {
    /// Its span, for a caller that keeps the buffer by other means than a borrow.
    pub fn unbound_span(&self) -> Span<'s> {
        let span = Span::sized(self.address(), self.len()).after(Some(self.stream()));
        // A span can name no other thread's stream.
        if self.wait_for_other_threads().is_ok() { span } else { span.in_use() }
    }
}

// SAFETY: the block is the buffer's own, and only a call on the buffer moves it.
unsafe impl Memory for Buffer<'_> {
    fn span(&self) -> Span<'_> {
        self.unbound_span()
    }

    fn span_mut(&mut self) -> Span<'_> {
        self.span()
    }
}

/// For the bytes that are not inside the value itself.
macro_rules! host_memory {
    ($($type:ty),*) => {$(
        // SAFETY: the bytes are on the heap, or borrowed where they are.
        unsafe impl Memory for $type {
            fn span(&self) -> Span<'_> {
                Span::host(self.as_ptr() as Address, self.len())
            }

            fn span_mut(&mut self) -> Span<'_> {
                Span::host(self.as_mut_ptr() as Address, self.len())
            }
        }
    )*};
}
host_memory!([u8], Vec<u8>);

/// A request that is under way, and has its memory until it is done. Dropping it waits.
pub struct Future<M> {
    /// Dropped first.
    batch: Batch,
    memory: M,
}

impl<M> Future<M> {
    pub fn is_done(&self) -> bool {
        self.batch.outcome(0).is_some()
    }

    pub fn wait(self) -> (M, Result<usize>) {
        let outcome = self.batch.wait().swap_remove(0);
        (self.memory, outcome)
    }
}

impl File {
    pub fn request<'a>(&'a self, direction: Direction, span: Span<'a>, part: Part) -> Request<'a> {
        Request { direction, file: self, span, part }
    }

    /// For a read of `size` bytes that the file is known to have had. A short count then means that it has shrunk.
    pub fn check_whole(&self, size: usize, outcome: Result<usize>) -> Result<usize> {
        Some(outcome?).filter(|&count| count == size).ok_or_else(|| explain(Direction::Read, self, truncated()))
    }

    /// Gives the bytes that were read, which are fewer if the file ends first.
    pub fn read(&self, to: &mut (impl Memory + ?Sized), part: Part) -> Result<usize> {
        // SAFETY: the memory is borrowed until this is done.
        unsafe { perform(self.request(Direction::Read, to.span_mut(), part)) }
    }

    pub fn write(&self, from: &(impl Memory + ?Sized), part: Part) -> Result<usize> {
        // SAFETY: the memory is borrowed until this is done.
        unsafe { perform(self.request(Direction::Write, from.span(), part)) }
    }

    /// Reads all parts side by side, and gives each one's outcome.
    pub fn read_many(&self, to: &mut (impl Memory + ?Sized), parts: &[Part]) -> Vec<Result<usize>> {
        let span = to.span_mut();
        // SAFETY: the memory is borrowed until this is done.
        unsafe { perform_all(parts.iter().map(|&part| self.request(Direction::Read, span, part))) }
    }

    pub fn write_many(&self, from: &(impl Memory + ?Sized), parts: &[Part]) -> Vec<Result<usize>> {
        let span = from.span();
        // SAFETY: the memory is borrowed until this is done.
        unsafe { perform_all(parts.iter().map(|&part| self.request(Direction::Write, span, part))) }
    }

    pub fn read_later<M: Memory + 'static>(&self, mut to: M, part: Part) -> Future<M> {
        // SAFETY: the future keeps the memory until the batch is done.
        Future { batch: unsafe { submit([self.request(Direction::Read, to.span_mut(), part)]) }, memory: to }
    }

    pub fn write_later<M: Memory + 'static>(&self, from: M, part: Part) -> Future<M> {
        // SAFETY: the future keeps the memory until the batch is done.
        Future { batch: unsafe { submit([self.request(Direction::Write, from.span(), part)]) }, memory: from }
    }
}
