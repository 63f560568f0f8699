//! Keeps a card busy for a given time: with a kernel, or with copies where none can be shipped for every model.

use std::time::Duration;

use crate::Error;
use crate::device::{Address, Device, Kind, Outcome, RawStream};

/// A copy reads the first half of a buffer of this size at most, and writes the second.
const BUFFER_BYTES: usize = 128 << 20;
/// Long next to the cost of queuing a copy.
const LONG_ENOUGH: Duration = Duration::from_micros(250);
const BATCH: u32 = 8;
const STREAM: RawStream = RawStream::DEFAULT;

pub struct Spinner<'a> {
    device: &'a dyn Device,
    copier: Option<Copier<'a>>,
}

impl<'a> Spinner<'a> {
    pub fn new(device: &'a dyn Device) -> Outcome<Self> {
        // SAFETY: the default stream exists.
        match unsafe { device.spin(Duration::ZERO, STREAM) } {
            Err(Error::Unsupported(_)) => Ok(Self { device, copier: Some(Copier::new(device)?) }),
            loaded => loaded.map(|()| Self { device, copier: None }),
        }
    }

    /// Queues the work on the default stream.
    pub fn spin(&mut self, duration: Duration) -> Outcome {
        match &mut self.copier {
            Some(copier) => copier.copy_for(duration),
            // SAFETY: the default stream exists.
            None => unsafe { self.device.spin(duration, STREAM) },
        }
    }
}

struct Copier<'a> {
    device: &'a dyn Device,
    buffer: Address,
    /// The size of a copy, and the card's time for one.
    bytes: usize,
    each: Duration,
    /// The part of a copy that earlier calls were short of.
    owed: f64,
}

impl<'a> Copier<'a> {
    fn new(device: &'a dyn Device) -> Outcome<Self> {
        let buffer = device.allocate(Kind::Device, BUFFER_BYTES)?;
        let mut copier = Self { device, buffer, bytes: 256 << 10, each: Duration::ZERO, owed: 0.0 };
        loop {
            // A neighbour or a cap can only make a batch slower.
            let fastest = (0..5).try_fold(Duration::MAX, |best, _| copier.time_batch().map(|time| best.min(time)))?;
            copier.each = (fastest / BATCH).max(Duration::from_micros(1));
            if copier.each >= LONG_ENOUGH || 2 * copier.bytes == BUFFER_BYTES {
                return Ok(copier);
            }
            copier.bytes *= 2;
        }
    }

    fn time_batch(&self) -> Outcome<Duration> {
        let (device, start, end) = (self.device, self.device.new_event(true)?, self.device.new_event(true)?);
        // SAFETY: the events are used only until they are destroyed.
        unsafe {
            let queued = device.record(start, STREAM).and_then(|()| self.copy(BATCH)).and(device.record(end, STREAM));
            let time = queued.and_then(|()| device.wait_for_stream(STREAM)).and_then(|()| device.elapsed(start, end));
            device.destroy_event(start).and(device.destroy_event(end)).and(time)
        }
    }

    fn copy(&self, count: u32) -> Outcome {
        let second_half = self.buffer + self.bytes as u64;
        // SAFETY: a copy's size is half the buffer at most.
        (0..count).try_for_each(|_| unsafe { self.device.copy(second_half, self.buffer, self.bytes, STREAM) })
    }

    fn copy_for(&mut self, duration: Duration) -> Outcome {
        let due = self.owed + duration.div_duration_f64(self.each);
        self.owed = due.fract();
        self.copy(due as u32)
    }
}

impl Drop for Copier<'_> {
    fn drop(&mut self) {
        // SAFETY: the buffer is ours, and its copies are over.
        let _ =
            unsafe { self.device.wait_for_stream(STREAM).and_then(|()| self.device.free(Kind::Device, self.buffer)) };
    }
}
