//! The copies between a slot and the card: by the copy engines, or by a kernel of ours, which is faster on bytes that
//! the CPU has just written.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gpuslice_driver::device::{CopyOrder, Device};

use super::Direction;
use super::parcels::Piece;
use crate::{Address, Result, StreamRef};

/// The unit of the kernel.
pub const CELL: u64 = 16;
/// A smaller job is left to the copy engines, which need no room among the program's kernels.
const WORTH_A_KERNEL: usize = 16 << 20;
/// The driver may take 50 ms to compile the kernel, so it is loaded only once such jobs have read this much.
const WORTH_LOADING: usize = 512 << 20;
/// For one parcel. With more, it goes to the copy engines as one batch.
const MOST_LAUNCHES: usize = 3;

/// For the next `bytes` of a job. One thread loads the kernel, while the others go on without it.
pub fn has_kernel(device: &dyn Device, job_bytes: usize, bytes: usize) -> bool {
    static OF_CARD: [(AtomicUsize, OnceLock<bool>); 256] = [const { (AtomicUsize::new(0), OnceLock::new()) }; 256];
    let (read, is_loaded) = &OF_CARD[device.ordinal() as usize];
    if job_bytes < WORTH_A_KERNEL {
        return false;
    }
    if is_loaded.get().is_none() && (WORTH_LOADING - bytes..WORTH_LOADING).contains(&read.fetch_add(bytes, Relaxed)) {
        is_loaded.get_or_init(|| device.load_copy_kernels());
    }
    is_loaded.get() == Some(&true)
}

/// One copy for each run of pieces that touch on both sides. Only a kernel may cross from one buffer into the next.
fn joined<'a>(
    direction: Direction,
    pieces: impl Iterator<Item = (&'a Piece, &'a Address)>,
    crosses_buffers: bool,
) -> Vec<CopyOrder> {
    let (mut copies, mut buffer) = (Vec::<CopyOrder>::new(), 0);
    for (piece, &place) in pieces {
        let (to, from) = if direction == Direction::Read { (piece.address, place) } else { (place, piece.address) };
        let may_join = std::mem::replace(&mut buffer, piece.buffer) == piece.buffer || crosses_buffers;
        match copies.last_mut() {
            Some(last) if may_join && (last.to + last.bytes, last.from + last.bytes) == (to, from) => {
                last.bytes += piece.len as u64;
            }
            _ => copies.push(CopyOrder { to, from, bytes: piece.len as u64 }),
        }
    }
    copies
}

/// Each piece comes with its place in the slot.
///
/// # Safety
/// Both may be used so until the stream is done. With `by_kernel`, the card finds the slot at that address.
pub unsafe fn queue<'a>(
    device: &dyn Device,
    direction: Direction,
    pieces: impl Iterator<Item = (&'a Piece, &'a Address)> + Clone,
    by_kernel: bool,
    stream: StreamRef<'_>,
) -> Result {
    let is_aligned = |copy: &CopyOrder| (copy.to ^ copy.from).is_multiple_of(CELL);
    let launches = by_kernel.then(|| joined(direction, pieces.clone(), true));
    // SAFETY: the caller's promise is passed on.
    Ok(unsafe {
        match launches.filter(|all| all.len() <= MOST_LAUNCHES && all.iter().all(is_aligned)) {
            Some(all) => all.into_iter().try_for_each(|copy| device.copy_by_kernel(copy, stream.raw())),
            None => device.copy_many(&joined(direction, pieces, false), stream.raw()),
        }
    }?)
}
