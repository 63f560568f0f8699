//! The account of managed memory, which the kernel driver moves to a card with no request that could be refused.
//!
//! It can move to any card on which the process has a context, so it is charged in full on each of those.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpuslice_ledger::{Member, Refusal, Uuid};

use crate::charge::Charge;
use crate::guest::lock;

/// The card's memory is taken in blocks, which small allocations share.
const BLOCK: u64 = 2 << 20;

#[derive(Default)]
pub struct Managed {
    state: Mutex<State>,
    ever_used: AtomicBool,
}

#[derive(Default)]
struct State {
    /// The end of each allocation, by its start.
    ranges: BTreeMap<u64, u64>,
    charged: u64,
    /// For each card, its number of contexts and the charge.
    cards: BTreeMap<Uuid, (usize, Charge)>,
}

/// A context's effect on the account.
pub struct Presence {
    managed: &'static Managed,
    card: Uuid,
}

impl State {
    /// The bytes in those blocks of `start..end` that no listed allocation touches.
    fn blocks_of_its_own(&self, start: u64, end: u64) -> u64 {
        let (mut low, mut high) = (start / BLOCK * BLOCK, end.next_multiple_of(BLOCK));
        if self.ranges.range(..start).next_back().is_some_and(|(_, &end)| end > low) {
            low += BLOCK;
        }
        if self.ranges.range(end..high).next().is_some() {
            high -= BLOCK;
        }
        high.saturating_sub(low)
    }

    fn settle(&mut self, charged: u64) {
        self.charged = charged;
        self.cards.values_mut().for_each(|(_, charge)| charge.settle(charged));
    }

    fn remove(&mut self, start: u64) -> Option<(u64, u64)> {
        let end = self.ranges.remove(&start)?;
        Some((end, self.blocks_of_its_own(start, end)))
    }

    /// Lists an allocation in exchange for the `reserved` bytes that have stood for it.
    fn insert(&mut self, start: u64, end: u64, reserved: u64) {
        let stale = self.remove(start).map_or(0, |(_, bytes)| bytes);
        self.settle(self.charged + self.blocks_of_its_own(start, end) - reserved - stale);
        self.ranges.insert(start, end);
    }
}

impl Managed {
    pub fn enter_card(&'static self, member: &'static Member, card: Uuid) -> Result<Presence, Refusal> {
        let mut state = lock(&self.state);
        if let Some((contexts, _)) = state.cards.get_mut(&card) {
            *contexts += 1;
        } else {
            let charge = Charge::reserve(member, card, state.charged)?;
            state.cards.insert(card, (1, charge));
        }
        Ok(Presence { managed: self, card })
    }

    /// Charges `bytes` around `allocate`, which gives the address if it succeeds.
    pub fn allocate(&self, bytes: u64, allocate: impl FnOnce() -> Option<u64>) -> Result<(), Refusal> {
        self.ever_used.store(true, Relaxed);
        let reserved = bytes.checked_next_multiple_of(BLOCK).filter(|&it| it < 1 << 56).ok_or(Refusal::OverQuota)?;
        {
            let mut state = lock(&self.state);
            let grown = state.cards.values_mut().try_for_each(|(_, charge)| charge.grow(reserved));
            let charged = state.charged + if grown.is_ok() { reserved } else { 0 };
            state.settle(charged);
            grown?;
        }
        let start = allocate().filter(|_| bytes > 0);
        let mut state = lock(&self.state);
        let without = state.charged - reserved;
        match start {
            Some(start) => state.insert(start, start + bytes, reserved),
            None => state.settle(without),
        }
        Ok(())
    }

    /// Whether a free has to be looked at.
    #[inline]
    pub fn ever_used(&self) -> bool {
        self.ever_used.load(Relaxed)
    }

    /// Refunds what begins at `start`, if `free` succeeds. It is unlisted first, as the address may be reused at once.
    pub fn free(&self, start: u64, free: impl FnOnce() -> bool) {
        let removed = lock(&self.state).remove(start);
        let freed = free();
        if let Some((end, bytes)) = removed {
            let mut state = lock(&self.state);
            let without = state.charged - bytes;
            if freed { state.settle(without) } else { state.insert(start, end, bytes) }
        }
    }

    /// Refunds the allocations that went with a context.
    pub fn forget_unless(&self, exists: impl Fn(u64) -> bool) {
        let starts: Vec<u64> = lock(&self.state).ranges.keys().copied().collect();
        starts.into_iter().filter(|&start| !exists(start)).for_each(|start| self.free(start, || true));
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        lock(&self.managed.state).cards.retain(|&card, (contexts, _)| {
            *contexts -= usize::from(card == self.card);
            *contexts > 0
        });
    }
}
