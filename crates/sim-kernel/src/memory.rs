//! The cards' memory, shared by all processes. It is kept apart from the ledger, so that tests can judge one by the
//! other.
//!
//! A block is a locked range of the control file, as long as the block is large. Each holder has its own lock on the
//! range, so the block is gone when its last holder is, however that one ends.

use std::fs::File;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use gpuslice_driver::simulated::CARD_BYTES;
use gpuslice_ledger::locks::{self, Mode};

use crate::CONTROL_FILE;

const GRANULE: u64 = 64 << 10;
const ID_SHIFT: u32 = 24;
const CARD_SHIFT: u32 = 56;

#[derive(Clone, PartialEq, Eq)]
pub struct Block(Range<u64>);

/// A description with no locks of its own, which therefore sees all.
fn observer() -> Option<File> {
    File::open(&CONTROL_FILE.as_ref()?.0).ok()
}

pub fn free_bytes(card: u32) -> u64 {
    let all = u64::from(card) << CARD_SHIFT..u64::from(card + 1) << CARD_SHIFT;
    let blocks = observer().and_then(|file| locks::all_held(file, all).ok()).unwrap_or_default();
    CARD_BYTES.saturating_sub(blocks.iter().map(|block| (block.end - block.start) * GRANULE).sum())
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
