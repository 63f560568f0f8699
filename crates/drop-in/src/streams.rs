//! Reads and writes in a stream's order.

use std::collections::BTreeMap;
use std::time::Instant;

use gpuslice::file::{Direction, Part, Span, Timing, enqueue};
use gpuslice::{Address, Error, StreamRef};
use parking_lot::RwLock;

use crate::driver::file_of;
use crate::io::part_of;
use crate::statistics::note_io;
use crate::status::*;

/// A bit for each of the buffer offset, the file offset and the size, which is set if it is read at the submission.
const ALL_FIXED: u32 = 7;
const ALL_FLAGS: u32 = 15;

static FLAGS: RwLock<BTreeMap<usize, u32>> = RwLock::new(BTreeMap::new());

/// `places` are of the three values, in the order of their flags, and of the outcome.
///
/// # Safety
/// The stream, the memory and the places are as `cuFileReadAsync` asks.
unsafe fn queue(direction: Direction, handle: usize, base: Address, places: [usize; 4], stream: usize) -> Outcome {
    let file = file_of(handle).map_err(|_| UNKNOWN_HANDLE)?;
    (base != 0 && !places.contains(&0)).then_some(()).ok_or(INVALID_VALUE)?;
    // SAFETY: the C caller has each value there now, and keeps one that is not fixed until the stream has done this.
    let read = move |at: usize| unsafe { (places[at] as *const i64).read_volatile() };
    let start = Instant::now();
    let tell = move |moved: Outcome<usize>| {
        // SAFETY: the C caller keeps the outcome's place until the stream has done this.
        unsafe { (places[3] as *mut isize).write_volatile(count(note_io(direction, start, moved))) }
    };
    let (flags, early) = (FLAGS.read().get(&stream).copied().unwrap_or(0), [0, 1, 2].map(read));
    let late = move || {
        let [buffer, file, size] = [0, 1, 2].map(|at| if flags >> at & 1 != 0 { early[at] } else { read(at) });
        let (file_offset, buffer_offset) =
            file.try_into().ok().zip(buffer.try_into().ok()).ok_or(Error::Invalid(String::new()))?;
        Ok(Part { size: size as usize, file_offset, buffer_offset })
    };
    let timing = match flags & ALL_FIXED {
        ALL_FIXED => part_of(base, early[2] as usize, early[1], early[0]).map(Timing::Now),
        _ => Ok(Timing::Later { most: early[2] as usize, part: Box::new(late) }),
    };
    // SAFETY: the C caller vouches for the stream and the memory.
    let queued = timing.and_then(|timing| unsafe {
        let report = move |moved: gpuslice::Result<usize>| tell(moved.map_err(Fault::from));
        enqueue((direction, &file, Span::at(base)), timing, StreamRef::from_raw(stream), report)
            .map_err(|error| if let Error::Unsupported { .. } = error { NO_ASYNC } else { error.into() })
    });
    queued.inspect_err(|&fault| tell(Err(fault)))
}

exports! {
    cuFileReadAsync hipFileReadAsync(
        handle: usize, base: Address, size: usize, file: usize, buffer: usize, done: usize, stream: usize
    ) -> Status {
        // SAFETY: the C caller's promise is passed on.
        status(|| unsafe { queue(Direction::Read, handle, base, [buffer, file, size, done], stream) })
    }
    cuFileWriteAsync hipFileWriteAsync(
        handle: usize, base: Address, size: usize, file: usize, buffer: usize, done: usize, stream: usize
    ) -> Status {
        // SAFETY: the C caller's promise is passed on.
        status(|| unsafe { queue(Direction::Write, handle, base, [buffer, file, size, done], stream) })
    }
    cuFileStreamRegister hipFileStreamRegister(stream: usize, flags: u32) -> Status {
        status(|| (flags <= ALL_FLAGS).then(|| _ = FLAGS.write().insert(stream, flags)).ok_or(INVALID_VALUE))
    }
    cuFileStreamDeregister hipFileStreamDeregister(stream: usize) -> Status {
        status(|| FLAGS.write().remove(&stream).map(drop).ok_or(INVALID_VALUE))
    }
}
