//! Work on memory of any kind, in a stream's order.
//!
//! Host memory is worked on by the CPU, once the stream has been waited for. A default stream is that of the memory's
//! card, or for host memory that of the thread's.

use gpuslice_driver::device::Place;

use super::{Kind, Residency, check_range, residency};
use crate::{Address, Card, Error, Result, StreamRef, runtime};

impl Residency {
    /// The card whose streams work on it, unless it is host memory.
    fn worker(self) -> Result<Option<Card>> {
        let is_host = matches!(self.kind, Kind::Pinned | Kind::Pageable);
        (!is_host).then(|| self.card.map_or_else(Card::current, Ok)).transpose()
    }
}

fn classify(address: Address, bytes: usize) -> Result<Residency> {
    check_range(address, bytes).and_then(|_| residency(address))
}

/// `made_for` serves a thread that has no card.
fn wait_on_host(made_for: Option<Card>, stream: StreamRef<'_>) -> Result {
    let card = Card::new(runtime::get()?.current().or(made_for.map(Card::ordinal)).unwrap_or(0))?;
    // SAFETY: the stream exists.
    if unsafe { card.device()?.capture(stream.raw()) }?.is_some() {
        return Err(Error::Invalid(
            "work on host memory cannot be captured into a graph; do it before the capture".into(),
        ));
    }
    card.beside_captures(|_| stream.synchronize(card))
}

/// # Safety
/// The range lies in one allocation, which may be written until the stream has done this.
pub unsafe fn zero(address: Address, bytes: usize, stream: StreamRef<'_>) -> Result {
    // SAFETY: the caller's promise is passed on.
    unsafe { fill(address, 0, bytes, stream) }
}

/// # Safety
/// As for [`zero`].
pub unsafe fn fill(address: Address, value: u8, bytes: usize, stream: StreamRef<'_>) -> Result {
    if bytes == 0 {
        return Ok(());
    }
    let found = classify(address, bytes)?;
    // SAFETY: the caller vouches for the range, and whoever writes it can reach it.
    unsafe {
        match found.worker()? {
            Some(card) => Ok(card.device()?.fill(address, value, bytes, stream.raw())?),
            None => wait_on_host(found.card, stream).map(|()| (address as *mut u8).write_bytes(value, bytes)),
        }
    }
}

/// # Safety
/// Each range lies in one allocation, which may be used so until the stream has done this.
pub unsafe fn copy(to: Address, from: Address, bytes: usize, stream: StreamRef<'_>) -> Result {
    if bytes == 0 {
        return Ok(());
    }
    let (target, source) = (classify(to, bytes)?, classify(from, bytes)?);
    if to.abs_diff(from) < bytes as u64 {
        return Err(Error::Invalid(format!("a copy of {bytes} bytes from {from:#x} to {to:#x} overlaps itself")));
    }
    // SAFETY: the caller vouches for the ranges, which are apart. The driver copies between any kinds.
    unsafe {
        match target.worker()?.or(source.worker()?) {
            Some(card) => Ok(card.device()?.copy(to, from, bytes, stream.raw())?),
            None => wait_on_host(target.card.or(source.card), stream)
                .map(|()| (to as *mut u8).copy_from_nonoverlapping(from as *const u8, bytes)),
        }
    }
}

/// Has managed memory moved to `card`, and tells whether it will be.
///
/// Any other memory is left alone, and so is all on a card that cannot prefetch, or in a capture. The driver is not
/// asked to try, so no error is left behind.
pub fn prefetch(address: Address, bytes: usize, card: Card, stream: StreamRef<'_>) -> Result<bool> {
    if bytes == 0 || classify(address, bytes)?.kind != Kind::Managed {
        return Ok(false);
    }
    let (device, raw) = (card.device()?, stream.raw());
    // SAFETY: the stream exists. A prefetch changes no contents, and the driver checks its range.
    unsafe {
        if device.capture(raw)?.is_some() {
            return Ok(false);
        }
        match device.prefetch(address, bytes, Place::Card, raw) {
            Err(gpuslice_driver::Error::Unsupported(_)) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }
}
