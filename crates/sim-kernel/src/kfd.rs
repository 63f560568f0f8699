//! The requests to AMD's kernel driver that ROCr sends for memory and queues.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{c_int, c_ulong};
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gpuslice_driver::argument::Argument;
use gpuslice_driver::hip::kfd::{self, Alloc, Available, Queue};
use gpuslice_driver::simulated;
use libc::{EINVAL, ENOMEM};

use crate::memory::{self, Block, CLIENT_BITS, GRANULE};

/// This process's memory.
#[derive(Default)]
struct Allocations {
    /// By handle. Host memory has no block.
    blocks: BTreeMap<u64, Option<Block>>,
    freed: BTreeSet<u64>,
}

fn allocations() -> MutexGuard<'static, Allocations> {
    static ALLOCATIONS: LazyLock<Mutex<Allocations>> = LazyLock::new(Mutex::default);
    ALLOCATIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The last of the process's clients.
fn client() -> u32 {
    std::process::id() << CLIENT_BITS | ((1 << CLIENT_BITS) - 1)
}

pub fn card_of(gpu_id: u32) -> Result<u32, c_int> {
    (0..simulated::card_count()).find(|&card| simulated::card_number(card) == gpu_id).ok_or(EINVAL)
}

/// The error is an `errno`.
pub fn answer(control: BorrowedFd<'_>, request: c_ulong, argument: Argument) -> Result<(), c_int> {
    match request {
        kfd::ALLOC => argument.write(alloc(control, argument.read().ok_or(EINVAL)?)?),
        kfd::FREE => free(control, argument.read().ok_or(EINVAL)?)?,
        kfd::AVAILABLE => {
            let asked: Available = argument.read().ok_or(EINVAL)?;
            argument.write(Available { bytes: memory::free_bytes(card_of(asked.gpu_id)?), ..asked });
        }
        kfd::CREATE_QUEUE => drop(card_of(argument.read::<Queue>().ok_or(EINVAL)?.gpu_id)?),
        _ => argument.write(1u32),
    }
    Ok(())
}

/// As in the real driver, a handle is the card's id and the lowest number that is not in use.
fn alloc(control: BorrowedFd<'_>, asked: Alloc) -> Result<Alloc, c_int> {
    static MADE: AtomicU32 = AtomicU32::new(0);
    let (card, mut all) = (card_of(asked.gpu_id)?, allocations());
    let bytes = Some(asked.size).filter(|&size| size > 0).ok_or(EINVAL)?.checked_next_multiple_of(GRANULE);
    let take = || {
        let id = simulated::block_id(client(), MADE.fetch_add(1, Relaxed));
        bytes.and_then(|bytes| Block::take(control, client(), card, id, bytes)).ok_or(ENOMEM)
    };
    let block = (asked.flags & kfd::VRAM != 0).then(take).transpose()?;
    let of_card = u64::from(asked.gpu_id) << 32..(u64::from(asked.gpu_id) + 1) << 32;
    let next = all.blocks.range(of_card.clone()).next_back().map_or(of_card.start, |(last, _)| last + 1);
    let handle = all.freed.range(of_card).next().copied().unwrap_or(next);
    all.freed.remove(&handle);
    all.blocks.insert(handle, block);
    Ok(Alloc { handle, ..asked })
}

fn free(control: BorrowedFd<'_>, handle: u64) -> Result<(), c_int> {
    simulated::fault("kernel-free").map_or(Ok(()), Err)?;
    let mut all = allocations();
    if let Some(block) = all.blocks.remove(&handle).ok_or(EINVAL)? {
        block.release(control, std::iter::empty());
    }
    all.freed.insert(handle);
    drop(all);
    simulated::fault("slow-free").inspect(|&it| std::thread::sleep(Duration::from_millis(it as u64)));
    Ok(())
}
