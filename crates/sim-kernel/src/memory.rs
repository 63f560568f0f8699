//! The cards' memory, shared by all processes. It is kept apart from the ledger, so that tests can judge one by the
//! other.
//!
//! Each client locks two tallies on a card: a range of the control file as long as all its blocks, which is how NVML
//! lists processes, and one as long as those that it has not shared. A lock ends with its holder, however that ends.
//!
//! A shared block is a locked range of its own, as long as the block is large. Each holder has its own lock on the
//! range, so the block is gone when its last holder is.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::{Mutex, PoisonError};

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

/// Set in a client's handle, it names the tally of what the client has not shared.
const UNSHARED: u32 = 1 << 31;

/// One client's hold on a block.
pub struct Block {
    range: Range<u64>,
    client: u32,
    card: u32,
    is_shared: bool,
}

/// A description with no locks of its own, which therefore sees all.
fn observer() -> Option<File> {
    File::open(&CONTROL_FILE.as_ref()?.0).ok()
}

/// The shared blocks of a card for a base of 0, or its tallies.
fn locked(base: u64, card: u32) -> Vec<Range<u64>> {
    let start = base + Block::start(card, 0);
    observer().and_then(|file| locks::all_held(file, start..start + (1 << CARD_SHIFT)).ok()).unwrap_or_default()
}

fn bytes_of(range: &Range<u64>) -> u64 {
    (range.end - range.start) * GRANULE
}

fn id_of(range: &Range<u64>) -> u32 {
    (range.start >> ID_SHIFT) as u32
}

pub fn free_bytes(card: u32) -> u64 {
    let unshared = locked(TALLIES, card).into_iter().filter(|tally| id_of(tally) & UNSHARED != 0);
    CARD_BYTES.saturating_sub(unshared.chain(locked(0, card)).map(|range| bytes_of(&range)).sum())
}

/// The bytes that each process holds, by PID.
pub fn processes(card: u32) -> BTreeMap<u32, u64> {
    let mut held = BTreeMap::new();
    for tally in locked(TALLIES, card).iter().filter(|tally| id_of(tally) & UNSHARED == 0) {
        *held.entry(id_of(tally) >> CLIENT_BITS).or_default() += bytes_of(tally);
    }
    held
}

impl Block {
    fn start(card: u32, id: u32) -> u64 {
        u64::from(card) << CARD_SHIFT | u64::from(id) << ID_SHIFT
    }

    pub fn take(holder: BorrowedFd<'_>, client: u32, card: u32, id: u32, bytes: u64) -> Option<Self> {
        let start = Self::start(card, id);
        let range = (bytes <= free_bytes(card)).then(|| start..start + bytes / GRANULE)?;
        let block = Self { range, client, card, is_shared: false };
        block.count(holder, UNSHARED, u64::saturating_add);
        block.count(holder, 0, u64::saturating_add);
        Some(block)
    }

    /// Takes a further hold on a shared block.
    pub fn import(holder: BorrowedFd<'_>, client: u32, card: u32, id: u32) -> Option<Self> {
        let file = observer()?;
        let range = (0..gpuslice_driver::simulated::card_count()).find_map(|card| {
            let start = Self::start(card, id);
            Some(locks::holder(&file, start..start + (1 << ID_SHIFT)).ok()??.range)
        })?;
        let block = Some(Self { range, client, card, is_shared: true }).filter(|block| block.hold(holder))?;
        block.count(holder, 0, u64::saturating_add);
        Some(block)
    }

    pub fn id(&self) -> u32 {
        id_of(&self.range)
    }

    pub fn share(&mut self, holder: BorrowedFd<'_>) -> bool {
        if !self.is_shared && self.hold(holder) {
            self.is_shared = true;
            self.count(holder, UNSHARED, u64::saturating_sub);
        }
        self.is_shared
    }

    /// Keeps a shared block for as long as `holder` is open.
    pub fn hold(&self, holder: BorrowedFd<'_>) -> bool {
        locks::take(holder, Mode::Shared, self.range.clone()).is_ok_and(|taken| taken)
    }

    /// `others` are the process's remaining holds.
    pub fn release<'a>(self, holder: BorrowedFd<'_>, mut others: impl Iterator<Item = &'a Self>) {
        self.count(holder, 0, u64::saturating_sub);
        if !self.is_shared {
            self.count(holder, UNSHARED, u64::saturating_sub);
        } else if !others.any(|other| other.range == self.range) {
            let _ = locks::release(holder, self.range);
        }
    }

    /// Adds the block to one of its client's tallies, or takes it off.
    fn count(&self, holder: BorrowedFd<'_>, tally: u32, change: fn(u64, u64) -> u64) {
        static LENGTHS: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
        let start = TALLIES + Self::start(self.card, self.client | tally);
        let mut lengths = LENGTHS.lock().unwrap_or_else(PoisonError::into_inner);
        let length = lengths.entry(start).or_default();
        *length = change(*length, self.range.end - self.range.start);
        // To the kernel, an empty range is one without end.
        if *length > 0 {
            let _ = locks::take(holder, Mode::Shared, start..start + *length);
        }
        let _ = locks::release(holder, start + *length..start + (1 << ID_SHIFT));
    }
}
