//! The cards' memory, shared by all processes. It is kept apart from the ledger, so that tests can judge one by the
//! other.
//!
//! A block is a locked range of the control file, as long as the block is large. Each holder has its own lock on the
//! range, so the block is gone when its last holder is, however that one ends.
//!
//! Each client also locks a tally, a range as long as all its blocks on a card. That is how NVML lists processes.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use gpuslice_driver::simulated::CARD_BYTES;
use gpuslice_ledger::locks::{self, Mode};

use crate::CONTROL_FILE;

pub const GRANULE: u64 = 64 << 10;
const ID_SHIFT: u32 = 24;
const CARD_SHIFT: u32 = 56;
/// Above the blocks of all cards, and below the ledger's locks.
const TALLIES: u64 = 1 << 61;
/// A client's handle is its PID, and then these bits to tell it from the process's other clients.
pub const CLIENT_BITS: u32 = 8;

#[derive(Clone, PartialEq, Eq)]
pub struct Block(Range<u64>);

/// A description with no locks of its own, which therefore sees all.
fn observer() -> Option<File> {
    File::open(&CONTROL_FILE.as_ref()?.0).ok()
}

/// The blocks of a card for a base of 0, or its tallies.
fn locked(base: u64, card: u32) -> Vec<Range<u64>> {
    let start = base + Block::start(card, 0);
    observer().and_then(|file| locks::all_held(file, start..start + (1 << CARD_SHIFT)).ok()).unwrap_or_default()
}

pub fn free_bytes(card: u32) -> u64 {
    CARD_BYTES.saturating_sub(locked(0, card).iter().map(|block| (block.end - block.start) * GRANULE).sum())
}

pub fn set_tally<'a>(holder: BorrowedFd<'_>, card: u32, client: u32, blocks: impl Iterator<Item = &'a Block>) {
    let start = TALLIES + Block::start(card, client);
    let end = start + blocks.map(|block| block.0.end - block.0.start).sum::<u64>();
    // To the kernel, an empty range is one without end.
    if end > start {
        let _ = locks::take(holder, Mode::Shared, start..end);
    }
    let _ = locks::release(holder, end..start + (1 << ID_SHIFT));
}

/// The bytes that each process holds, by PID.
pub fn processes(card: u32) -> BTreeMap<u32, u64> {
    let mut held = BTreeMap::new();
    for tally in locked(TALLIES, card) {
        let client = (tally.start >> ID_SHIFT) as u32;
        *held.entry(client >> CLIENT_BITS).or_default() += (tally.end - tally.start) * GRANULE;
    }
    held
}

impl Block {
    fn start(card: u32, id: u32) -> u64 {
        u64::from(card) << CARD_SHIFT | u64::from(id) << ID_SHIFT
    }

    pub fn new(card: u32, id: u32, bytes: u64) -> Option<Self> {
        let start = Self::start(card, id);
        (bytes <= free_bytes(card)).then(|| Self(start..start + bytes / GRANULE))
    }

    pub fn find(id: u32) -> Option<Self> {
        let file = observer()?;
        (0..gpuslice_driver::simulated::card_count()).find_map(|card| {
            let start = Self::start(card, id);
            Some(Self(locks::holder(&file, start..start + (1 << ID_SHIFT)).ok()??.range))
        })
    }

    pub fn id(&self) -> u32 {
        (self.0.start >> ID_SHIFT) as u32
    }

    pub fn hold(&self, holder: BorrowedFd<'_>) -> bool {
        locks::take(holder, Mode::Shared, self.0.clone()).is_ok_and(|taken| taken)
    }

    pub fn release(&self, holder: BorrowedFd<'_>) {
        let _ = locks::release(holder, self.0.clone());
    }
}
