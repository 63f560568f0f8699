//! The memory account of a slice: the ledger's concurrent core.
//!
//! Each process writes only its own slot, and the slice's use is the sum. So there is no total to repair after a death,
//! and no lock to die in. To take memory, a process adds its claim and then sums all claims: of two that race, at least
//! one sees the other. Memory that may outlive its process has a record of its own instead.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use crate::atomic::{AtomicU64, fence};

/// In a slot's owner word while its counters are still those of the previous owner.
const MOVING_IN: u64 = 1 << 63;

#[repr(C)]
pub struct Holding {
    /// What is granted, and what is being asked for.
    pub claimed: AtomicU64,
    pub granted: AtomicU64,
}

#[repr(C)]
pub struct Slot<const CARDS: usize> {
    /// The ticket of the process, which is never given out again, or 0.
    pub owner: AtomicU64,
    pub holdings: [Holding; CARDS],
}

#[repr(C)]
pub struct Account<const SLOTS: usize, const CARDS: usize, const RECORDS: usize> {
    pub slots_used: AtomicU64,
    pub records_used: AtomicU64,
    pub slots: [Slot<CARDS>; SLOTS],
    pub records: [AtomicU64; RECORDS],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Granted,
    Full,
    /// It would fit but for requests that are still undecided.
    Contended,
}

/// Shared memory in one word: generation (6 bits), card (4), size in granules (24) and token (30). Size 0 is empty.
/// The generation keeps a slow sweeper from emptying a record that was reused meanwhile.
#[derive(Clone, Copy)]
pub struct Record(u64);

impl Record {
    pub const GRANULE: u64 = 64 << 10;
    pub const TOKEN_BITS: u32 = 30;
    const GENERATION: u64 = 1 << 58;

    pub fn new(card: usize, bytes: u64, token: u32) -> Option<Self> {
        let granules = bytes.div_ceil(Self::GRANULE);
        (1..1 << 24).contains(&granules).then(|| Self((card as u64) << 54 | granules << 30 | u64::from(token)))
    }

    pub fn token(self) -> u32 {
        self.0 as u32 % (1 << Self::TOKEN_BITS)
    }

    fn card(self) -> usize {
        (self.0 >> 54 & 15) as usize
    }

    fn bytes(self) -> u64 {
        (self.0 >> 30 & 0xFF_FFFF) * Self::GRANULE
    }

    fn emptied(self) -> u64 {
        (self.0 / Self::GENERATION * Self::GENERATION).wrapping_add(Self::GENERATION)
    }
}

impl<const SLOTS: usize, const CARDS: usize, const RECORDS: usize> Account<SLOTS, CARDS, RECORDS> {
    fn slots(&self) -> &[Slot<CARDS>] {
        &self.slots[..SLOTS.min(self.slots_used.load(Acquire) as usize)]
    }

    fn records(&self) -> &[AtomicU64] {
        &self.records[..RECORDS.min(self.records_used.load(Acquire) as usize)]
    }

    /// Where the slots and the records that matter are.
    pub fn bytes_in_use(&self) -> [std::ops::Range<usize>; 2] {
        let (slots, records) = (std::mem::offset_of!(Self, slots), std::mem::offset_of!(Self, records));
        [slots..slots + size_of_val(self.slots()), records..records + size_of_val(self.records())]
    }

    /// Gives a slot to the holder of `ticket`, who must already count as alive.
    pub fn enter(&self, ticket: u64) -> Option<usize> {
        let vacant = |slot: &Slot<CARDS>| slot.owner.compare_exchange(0, ticket | MOVING_IN, AcqRel, Relaxed).is_ok();
        let at = self.slots.iter().position(vacant)?;
        self.slots_used.fetch_max(at as u64 + 1, AcqRel);
        for holding in &self.slots[at].holdings {
            holding.claimed.store(0, Release);
            holding.granted.store(0, Release);
        }
        self.slots[at].owner.store(ticket, Release);
        Some(at)
    }

    /// Slots are read before records: memory that moves from one to the other may be seen twice, but is never missed.
    fn sum(&self, card: usize, counter: impl Fn(&Holding) -> &AtomicU64) -> u64 {
        let occupied = self.slots().iter().filter(|slot| (1..MOVING_IN).contains(&slot.owner.load(Acquire)));
        let own = occupied.map(|slot| counter(&slot.holdings[card]).load(Acquire)).fold(0, u64::saturating_add);
        let records = self.records().iter().map(|word| Record(word.load(Acquire)));
        records.filter(|record| record.card() == card).map(Record::bytes).fold(own, u64::saturating_add)
    }

    pub fn used(&self, card: usize) -> u64 {
        self.sum(card, |holding| &holding.granted)
    }

    pub fn reserve(&self, slot: usize, card: usize, bytes: u64, quota: u64) -> Verdict {
        // A hopeless request makes no claim, so it gets in nobody's way.
        if self.used(card).saturating_add(bytes) > quota {
            return Verdict::Full;
        }
        let holding = &self.slots[slot].holdings[card];
        holding.claimed.fetch_add(bytes, AcqRel);
        fence(SeqCst);
        if self.sum(card, |holding| &holding.claimed) > quota {
            holding.claimed.fetch_sub(bytes, AcqRel);
            return Verdict::Contended;
        }
        holding.granted.fetch_add(bytes, AcqRel);
        Verdict::Granted
    }

    /// Charges memory that the process already has.
    pub fn impose(&self, slot: usize, card: usize, bytes: u64) {
        let holding = &self.slots[slot].holdings[card];
        holding.claimed.fetch_add(bytes, AcqRel);
        holding.granted.fetch_add(bytes, AcqRel);
    }

    pub fn refund(&self, slot: usize, card: usize, bytes: u64) {
        let holding = &self.slots[slot].holdings[card];
        holding.granted.fetch_sub(bytes, AcqRel);
        holding.claimed.fetch_sub(bytes, AcqRel);
    }

    /// Adds a record; the caller then refunds the same memory from its slot. Gives the position, unless all are taken.
    pub fn publish(&self, record: Record) -> Option<usize> {
        let fill = |word: u64| (Record(word).bytes() == 0).then_some(word | record.0);
        (0..RECORDS).find(|&at| {
            Record(self.records[at].load(Relaxed)).bytes() == 0 && {
                self.records_used.fetch_max(at as u64 + 1, AcqRel);
                self.records[at].fetch_update(AcqRel, Acquire, fill).is_ok()
            }
        })
    }

    /// Vacates the slots of dead processes.
    pub fn sweep_slots(&self, alive: impl Fn(u64) -> bool) {
        // One past the mark, since a process can die between taking a slot and raising the mark.
        for slot in self.slots.iter().take(self.slots().len() + 1) {
            let owner = slot.owner.load(Acquire);
            if owner != 0 && !alive(owner & !MOVING_IN) {
                let _ = slot.owner.compare_exchange(owner, 0, AcqRel, Relaxed);
            }
        }
    }

    /// Empties the records of memory that nobody holds any more.
    pub fn sweep_records(&self, held: impl Fn(u32) -> bool) {
        for word in self.records() {
            let record = Record(word.load(Acquire));
            if record.bytes() != 0 && !held(record.token()) {
                let _ = word.compare_exchange(record.0, record.emptied(), AcqRel, Relaxed);
            }
        }
    }
}
