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
use crate::process::Process;

/// The card's memory is taken in blocks, which small allocations share.
const BLOCK: u64 = 2 << 20;

/// The two are listed apart, because an allocation may be cut from a range that the driver made for itself.
#[derive(Clone, Copy)]
pub enum Origin {
    /// The program asked for it.
    Call,
    /// The driver made it, as for the managed variables of a module.
    Driver,
}

#[derive(Default)]
pub struct Managed {
    state: Mutex<State>,
    ever_used: AtomicBool,
}

#[derive(Default)]
struct State {
    by_origin: [Ranges; 2],
    charged: u64,
    /// For each card, its number of contexts and the charge.
    cards: BTreeMap<Uuid, (usize, Charge)>,
}

/// The end of each allocation, by its start.
#[derive(Default)]
struct Ranges(BTreeMap<u64, u64>);

/// A context's effect on the account.
pub struct Presence {
    managed: &'static Managed,
    card: Uuid,
}

impl Ranges {
    /// The bytes in those blocks of `start..end` that no listed allocation touches.
    fn blocks_of_its_own(&self, start: u64, end: u64) -> u64 {
        let (mut low, mut high) = (start / BLOCK * BLOCK, end.next_multiple_of(BLOCK));
        if self.0.range(..start).next_back().is_some_and(|(_, &end)| end > low) {
            low += BLOCK;
        }
        if self.0.range(end..high).next().is_some() {
            high -= BLOCK;
        }
        high.saturating_sub(low)
    }

    /// Gives the end, and the bytes that were charged for it alone.
    fn remove(&mut self, start: u64) -> Option<(u64, u64)> {
        let end = self.0.remove(&start)?;
        Some((end, self.blocks_of_its_own(start, end)))
    }
}

impl State {
    fn settle(&mut self, charged: u64) {
        self.charged = charged;
        self.cards.values_mut().for_each(|(_, charge)| charge.settle(charged));
    }

    fn refund(&mut self, bytes: u64) {
        self.settle(self.charged - bytes);
    }

    /// Lists an allocation in exchange for the `reserved` bytes that have stood for it.
    fn insert(&mut self, origin: Origin, start: u64, end: u64, reserved: u64) {
        let ranges = &mut self.by_origin[origin as usize];
        let mut charged = self.charged - reserved;
        // What overlaps it has gone unseen.
        while let Some((&stale, _)) = ranges.0.range(..end).next_back().filter(|&(_, &other_end)| other_end > start) {
            charged -= ranges.remove(stale).map_or(0, |(_, bytes)| bytes);
        }
        charged += ranges.blocks_of_its_own(start, end);
        ranges.0.insert(start, end);
        self.charged = charged;
        self.cards.values_mut().for_each(|(_, charge)| charge.confirm(charged));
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
    pub fn allocate(&self, origin: Origin, bytes: u64, allocate: impl FnOnce() -> Option<u64>) -> Result<(), Refusal> {
        self.ever_used.store(true, Relaxed);
        let reserved = bytes.checked_next_multiple_of(BLOCK).filter(|&it| it < 1 << 56).ok_or(Refusal::OverQuota)?;
        {
            let mut state = lock(&self.state);
            let grown = state.cards.values_mut().try_for_each(|(_, charge)| charge.grow(reserved));
            let charged = state.charged + if grown.is_ok() { reserved } else { 0 };
            state.settle(charged);
            grown?;
        }
        match allocate().filter(|_| bytes > 0) {
            Some(start) => lock(&self.state).insert(origin, start, start + bytes, reserved),
            None => lock(&self.state).refund(reserved),
        }
        Ok(())
    }

    /// Charges a program's call, whose status is 0 for success. `start` then gives the address.
    pub fn around_allocation(
        &self,
        bytes: usize,
        native: impl FnOnce() -> i32,
        start: impl FnOnce() -> u64,
    ) -> Result<i32, Refusal> {
        let mut status = 0;
        let allocate = || {
            status = native();
            (status == 0).then(start)
        };
        self.allocate(Origin::Call, bytes as u64, allocate).map(|()| status)
    }

    /// Refunds what begins at `start`, if `free` succeeds. It is unlisted first, as the address may be reused at once.
    pub fn free(&self, origin: Origin, start: u64, free: impl FnOnce() -> bool) {
        let removed = lock(&self.state).by_origin[origin as usize].remove(start);
        match (free(), removed) {
            (true, Some((_, bytes))) => lock(&self.state).refund(bytes),
            (false, Some((end, bytes))) => lock(&self.state).insert(origin, start, end, bytes),
            (_, None) => {}
        }
    }

    /// Refunds what has gone with a context or a module.
    pub fn forget_unless(&self, origin: Origin, exists: impl Fn(u64) -> bool) {
        let starts: Vec<u64> = lock(&self.state).by_origin[origin as usize].0.keys().copied().collect();
        starts.into_iter().filter(|&start| !exists(start)).for_each(|start| self.free(origin, start, || true));
    }
}

/// Makes a program's call that frees memory of any kind, and whose status is 0 for success.
#[inline(always)]
pub fn around_free(start: u64, native: impl Fn() -> i32) -> i32 {
    let Some(process) = Process::current().filter(|it| it.managed.ever_used.load(Relaxed)) else { return native() };
    let mut status = 0;
    process.managed.free(Origin::Call, start, || {
        status = native();
        status == 0
    });
    status
}

impl Drop for Presence {
    fn drop(&mut self) {
        lock(&self.managed.state).cards.retain(|&card, (contexts, _)| {
            *contexts -= usize::from(card == self.card);
            *contexts > 0
        });
    }
}
