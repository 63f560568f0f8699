//! What a slice file holds. It is made of atomic integers only, so any bytes are safe to read.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};

use uuid::Uuid;

use crate::account::Account;
use crate::checked::Checked;
use crate::pace::{Gate, Meter, Stalls};
use crate::tally::Tally;
use crate::turn::Seat;
use crate::{Address, Error, Limits, Quota, Share, Terms};

pub const MAX_CARDS: usize = 16;
pub const MAX_PROCESSES: usize = 1024;
const MAX_SHARED: usize = 16384;
const MAGIC: u64 = u64::from_le_bytes(*b"gpuslice");
const VERSION: u64 = 3;
const MAX_ADDRESS: usize = 4096 + 16;
const OF_CARD: u64 = 1 << 47;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u64 {
        /// The share is a promise but no cap: the slice also uses time that others leave idle.
        const BURST = 1;
        /// Its work goes first, within its share.
        const HIGH_PRIORITY = 1 << 1;
        /// GPU time is metered even with no share.
        const METERED = 1 << 2;
        /// The machine has other cards, or numbers these differently.
        const HIDES_CARDS = 1 << 3;
        /// The cards were named at the start. If not, each is added when it is first used.
        const FIXED_CARDS = 1 << 4;
        /// A cluster's scheduler has placed it and chosen its limits. A quota above a card's size means all of the
        /// card.
        const SCHEDULED = 1 << 5;
        /// Its limits were changed while it ran, so those that its processes bring along are out of date.
        const RESIZED = 1 << 6;
        /// It has asked for room, and will end at once if there is none.
        const APPLYING = 1 << 7;
        /// One of its processes takes memory past the meter.
        const UNSEEN_MEMORY = 1 << 8;
        /// One of its processes launches work past the hooks.
        const UNSEEN_WORK = 1 << 9;
    }
}

#[repr(C)]
pub struct Layout {
    magic: AtomicU64,
    version: AtomicU64,
    serial: Checked,
    limits: StoredLimits,
    flags: Checked,
    pub tickets: AtomicU64,
    /// The identity of the file that shared memory is tied to, or 0.
    pub anchor: AtomicU64,
    pub gate: Gate,
    pub stalls: Stalls,
    pub seat: Seat,
    pub cards: [Card; MAX_CARDS],
    /// A bit for each slot of the account whose process is about to end.
    leaving: [AtomicU64; MAX_PROCESSES / 64],
    /// A higher quota that is being applied for, and until when the application stands.
    asked: AtomicU64,
    asked_until: AtomicU64,
    /// The address of the enclosing slice, if any.
    parent: [AtomicU8; MAX_ADDRESS],
    pub account: Account<MAX_PROCESSES, MAX_CARDS, MAX_SHARED>,
}

#[repr(C)]
pub struct Card {
    /// A digest of the UUID, so that one instruction can claim the entry.
    key: AtomicU64,
    uuid: [AtomicU64; 2],
    /// Once set, these hold on this card in place of the slice's.
    own_limits: StoredLimits,
    /// The card's own memory, or 0 while unknown.
    pub total: AtomicU64,
    /// When the slice last had work for the card, or 0 if it has never had a context there.
    pub used_at: AtomicU64,
    pub meter: Meter,
    pub tally: Tally,
}

#[repr(C)]
struct StoredLimits {
    memory: Checked,
    compute: Checked,
}

fn encode(limits: Limits) -> (u64, u64) {
    let memory = limits.memory.map_or(Checked::NONE, |quota| match quota {
        Quota::Bytes(bytes) => bytes.min(OF_CARD - 1),
        Quota::OfCard(share) => OF_CARD | u64::from(share.0),
    });
    (memory, limits.compute.map_or(Checked::NONE, |share| share.0.into()))
}

fn decode_quota(value: u64) -> Option<Quota> {
    match value {
        Checked::NONE => None,
        OF_CARD.. => Some(Quota::OfCard(Share(value as u32))),
        bytes => Some(Quota::Bytes(bytes)),
    }
}

impl StoredLimits {
    fn set(&self, limits: Limits) {
        let (memory, compute) = encode(limits);
        self.memory.set(memory);
        self.compute.set(compute);
    }

    /// A size and a percentage cannot be compared, so the first of those stays.
    fn lower(&self, limits: Limits) {
        let (memory, compute) = encode(limits);
        self.memory.update(|old| if old == Checked::NONE || (memory ^ old) < OF_CARD { old.min(memory) } else { old });
        self.compute.update(|old| old.min(compute));
    }

    fn quota(&self) -> Option<Quota> {
        decode_quota(self.memory.get())
    }

    #[inline]
    fn share(&self) -> Option<Share> {
        let value = self.compute.get();
        (value != Checked::NONE).then_some(Share(value as u32))
    }
}

/// A short name for a card, never 0.
pub fn card_key(uuid: Uuid) -> u64 {
    let (high, low) = uuid.as_u64_pair();
    (high ^ low.rotate_left(32)).max(1)
}

impl Layout {
    /// Fills in a file of zeros.
    pub fn initialise(&self, terms: &Terms) -> Result<(), Error> {
        self.limits.set(terms.limits);
        for &(uuid, total) in &terms.cards {
            self.cards[self.add_card(uuid).ok_or(Error::TooManyCards)?].total.store(total, Relaxed);
        }
        self.flags.set(terms.flags.bits());
        self.set_flags(Flags::FIXED_CARDS, !terms.cards.is_empty());
        self.serial.set(fastrand::u64(1..Checked::NONE));
        let parent = terms.parent.as_ref().map(Address::text).unwrap_or_default();
        self.parent.iter().zip(parent.as_bytes()).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
        self.version.store(VERSION, Relaxed);
        self.magic.store(MAGIC, Release);
        Ok(())
    }

    pub fn check(&self, path: &Path) -> Result<(), Error> {
        let fields = [&self.serial, &self.limits.memory, &self.limits.compute, &self.flags];
        match (self.magic.load(Acquire), self.version.load(Relaxed)) {
            (MAGIC, VERSION) if fields.iter().all(|field| field.intact()) => Ok(()),
            (MAGIC, other @ 1..=0xFFFF) if other != VERSION => Err(Error::OtherVersion(path.into())),
            _ => Err(Error::Damaged(path.into())),
        }
    }

    #[inline]
    pub fn flags(&self) -> Flags {
        Flags::from_bits_retain(self.flags.get())
    }

    pub fn set_flags(&self, flags: Flags, on: bool) {
        self.flags.update(|bits| if on { bits | flags.bits() } else { bits & !flags.bits() });
    }

    /// Lowers each limit, of the slice or of one card, to the one that a process has brought along.
    pub fn tighten(&self, card: Option<usize>, limits: Limits) {
        if !self.flags().contains(Flags::RESIZED) {
            let stored = card.map_or(&self.limits, |at| &self.cards[at].own_limits);
            let (memory, compute) = encode(limits);
            stored.memory.set_once(memory);
            stored.compute.set_once(compute);
            stored.lower(limits);
        }
    }

    /// Replaces the limits. A card that has limits of its own keeps those that are lower.
    pub fn resize(&self, limits: Limits) {
        self.set_flags(Flags::RESIZED, true);
        let old = self.limits();
        self.limits.set(limits);
        let changed = Limits {
            memory: limits.memory.filter(|_| limits.memory != old.memory),
            compute: limits.compute.filter(|_| limits.compute != old.compute),
        };
        let own = self.cards.iter().map(|card| &card.own_limits).filter(|own| own.compute.intact());
        own.for_each(|own| own.lower(changed));
    }

    pub fn limits(&self) -> Limits {
        Limits { memory: self.limits.quota(), compute: self.share() }
    }

    #[inline]
    pub fn share(&self) -> Option<Share> {
        self.limits.share()
    }

    pub fn share_on(&self, card: usize) -> Option<Share> {
        Some(&self.cards[card].own_limits).filter(|own| own.compute.intact()).unwrap_or(&self.limits).share()
    }

    /// `share`, if it is one that holds work back.
    #[inline]
    pub fn as_cap(&self, share: Option<Share>) -> Option<Share> {
        share.filter(|&share| share < Share::WHOLE && !self.flags().contains(Flags::BURST))
    }

    #[inline]
    pub fn cap(&self) -> Option<Share> {
        self.as_cap(self.share())
    }

    /// Whether it is owed anything by its neighbours.
    #[inline]
    pub fn has_promise(&self) -> bool {
        self.share().is_some() || self.flags().contains(Flags::HIGH_PRIORITY)
    }

    #[inline]
    pub fn is_metered(&self) -> bool {
        self.has_promise() || self.flags().contains(Flags::METERED)
    }

    /// A limit that has been damaged grants nothing.
    pub fn quota(&self, card: usize) -> Option<u64> {
        let stored = Some(&self.cards[card].own_limits).filter(|own| own.memory.intact()).unwrap_or(&self.limits);
        if !stored.memory.intact() {
            return Some(0);
        }
        let total = self.cards[card].total.load(Relaxed);
        let bytes = stored.quota()?.bytes(total);
        Some(if total > 0 && self.flags().contains(Flags::SCHEDULED) { bytes.min(total) } else { bytes })
    }

    pub fn ask_for(&self, memory: Option<Quota>, until: u64) {
        self.asked.store(encode(Limits { memory, compute: None }).0, SeqCst);
        self.asked_until.store(until, SeqCst);
    }

    pub fn asked(&self, now: u64) -> Option<Quota> {
        decode_quota(self.asked.load(Relaxed)).filter(|_| now < self.asked_until.load(Relaxed))
    }

    pub fn set_leaving(&self, slot: usize, leaving: bool) {
        let (word, bit) = (&self.leaving[slot / 64], 1 << (slot % 64));
        let _ = if leaving { word.fetch_or(bit, SeqCst) } else { word.fetch_and(!bit, SeqCst) };
    }

    pub fn leavers(&self) -> impl Iterator<Item = usize> {
        (0..MAX_PROCESSES).filter(|slot| self.leaving[slot / 64].load(Acquire) >> (slot % 64) & 1 != 0)
    }

    pub fn serial(&self) -> u64 {
        self.serial.get()
    }

    pub fn parent(&self) -> Option<Address> {
        let bytes: Vec<u8> = self.parent.iter().map(|cell| cell.load(Relaxed)).take_while(|&byte| byte != 0).collect();
        Address::parse(&bytes)
    }

    /// The position of a card, which is added if the slice is open to more.
    pub fn add_card(&self, uuid: Uuid) -> Option<usize> {
        let (key, (high, low)) = (card_key(uuid), uuid.as_u64_pair());
        let at = self.cards.iter().position(|card| match card.key.load(Acquire) {
            0 if !self.flags().contains(Flags::FIXED_CARDS) => {
                card.key.compare_exchange(0, key, AcqRel, Acquire).map_or_else(|other| other == key, |_| true)
            }
            other => other == key,
        })?;
        // Whoever finds the entry completes it, in case the one who claimed it has died.
        if self.cards[at].uuid[1].load(Acquire) != low {
            self.cards[at].uuid[0].store(high, Release);
            self.cards[at].uuid[1].store(low, Release);
        }
        Some(at)
    }

    /// The cards in use, in the order of their positions.
    pub fn uuids(&self) -> impl Iterator<Item = Uuid> {
        let used = self.cards.iter().take_while(|card| card.key.load(Acquire) != 0);
        used.map(|card| Uuid::from_u64_pair(card.uuid[0].load(Acquire), card.uuid[1].load(Acquire)))
    }
}
