//! Synchronous reads and writes.

use std::time::Instant;

use gpuslice::Address;
use gpuslice::file::Direction::{self, Read, Write};
use gpuslice::file::{Part, Span, Traffic, perform, perform_all, traffic};

use crate::driver::file_of;
use crate::statistics::note_io;
use crate::status::*;

/// As the vendors have it, even an empty part must start inside its buffer.
pub fn part_of(base: Address, size: usize, file_offset: i64, buffer_offset: i64) -> Outcome<Part> {
    let (file_offset, buffer_offset) =
        file_offset.try_into().ok().zip(buffer_offset.try_into().ok()).ok_or(INVALID_VALUE)?;
    if size == 0 {
        Span::at(base).check(Part { size: 1, file_offset: 0, buffer_offset })?;
    }
    Ok(Part { size, file_offset, buffer_offset })
}

fn counted(direction: Direction, call: impl FnOnce() -> Outcome<usize>) -> isize {
    let start = Instant::now();
    let moved = call();
    count(note_io(direction, start, moved))
}

unsafe fn single(direction: Direction, handle: usize, base: Address, size: usize, [file, buffer]: [i64; 2]) -> isize {
    // SAFETY: the C caller vouches for the memory.
    counted(direction, || unsafe {
        Ok(perform(file_of(handle)?.request(direction, Span::at(base), part_of(base, size, file, buffer)?))?)
    })
}

/// No byte moves unless all pieces fit their buffers.
unsafe fn vectored(
    direction: Direction,
    handle: usize,
    pieces: *const [usize; 2],
    len: usize,
    offset: i64,
    flags: u32,
) -> isize {
    counted(direction, || {
        let (file, mut offset) = (file_of(handle)?, u64::try_from(offset).or(Err(INVALID_VALUE))?);
        (flags == 0 && !pieces.is_null()).then_some(()).ok_or(INVALID_VALUE)?;
        let request = |at| {
            // SAFETY: the C caller passes this many.
            let [base, size] = unsafe { pieces.add(at).read() };
            let (span, part) = (Span::at(base as Address), Part::new(size, offset));
            span.check(part).map(|()| offset += size as u64)?;
            Ok(file.request(direction, span, part))
        };
        let requests = (0..len).map(request).collect::<Outcome<Vec<_>>>()?;
        // SAFETY: the C caller vouches for the memory.
        Ok(unsafe { perform_all(requests) }.into_iter().sum::<gpuslice::Result<usize>>()?)
    })
}

exports! {
    cuFileRead hipFileRead(handle: usize, base: Address, size: usize, file: i64, buffer: i64) -> isize {
        // SAFETY: the C caller's promise is passed on.
        unsafe { single(Read, handle, base, size, [file, buffer]) }
    }
    cuFileWrite hipFileWrite(handle: usize, base: Address, size: usize, file: i64, buffer: i64) -> isize {
        // SAFETY: the C caller's promise is passed on.
        unsafe { single(Write, handle, base, size, [file, buffer]) }
    }
    cuFileReadv(handle: usize, pieces: *const [usize; 2], len: usize, offset: i64, flags: u32) -> isize {
        // SAFETY: the C caller's promise is passed on.
        unsafe { vectored(Read, handle, pieces, len, offset, flags) }
    }
    cuFileWritev(handle: usize, pieces: *const [usize; 2], len: usize, offset: i64, flags: u32) -> isize {
        // SAFETY: the C caller's promise is passed on.
        unsafe { vectored(Write, handle, pieces, len, offset, flags) }
    }
    gpuslice_bytes_moved() -> u64 {
        let Traffic { page_cache, ring, direct, vendor } = traffic();
        page_cache + ring + direct + vendor
    }
}
