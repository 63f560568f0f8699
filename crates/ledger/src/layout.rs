//! What a slice file holds. It is made of atomic integers only, so any bytes are safe to read.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use memmap2::{MmapOptions, MmapRaw};
use uuid::Uuid;

use crate::account::Account;
use crate::pace::{Gate, Meter};
use crate::{Address, Error, Limits, Quota, Share, Terms};

pub const MAX_CARDS: usize = 16;
pub const MAX_PROCESSES: usize = 1024;
const MAX_SHARED: usize = 16384;
const MAGIC: u64 = u64::from_le_bytes(*b"gpuslice");
const VERSION: u64 = 1;
const MAX_ADDRESS: usize = 4096 + 16;

#[repr(C)]
pub struct Layout {
    magic: AtomicU64,
    version: AtomicU64,
    serial: Checked,
    memory: Checked,
    compute: Checked,
    /// Whether the cards were named at the start. If not, each is added when it is first used.
    fixed_cards: Checked,
    hides_cards: Checked,
    pub tickets: AtomicU64,
    /// The identity of the file that shared memory is tied to, or 0.
    pub anchor: AtomicU64,
    pub gate: Gate,
    /// The address of the enclosing slice, if any.
    parent: [AtomicU8; MAX_ADDRESS],
    pub cards: [Card; MAX_CARDS],
    pub account: Account<MAX_PROCESSES, MAX_CARDS, MAX_SHARED>,
}

#[repr(C)]
pub struct Card {
    /// A digest of the UUID, so that one instruction can claim the entry.
    key: AtomicU64,
    uuid: [AtomicU64; 2],
    /// The card's own memory, or 0 while unknown.
    pub total: AtomicU64,
    pub meter: Meter,
}

/// 48 bits and a checksum, so that damage cannot pass for a higher limit, or for none.
#[repr(C)]
struct Checked(AtomicU64);

impl Checked {
    const NONE: u64 = (1 << 48) - 1;
    const OF_CARD: u64 = 1 << 47;

    fn seal(value: u64) -> u64 {
        (value + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15) & !Self::NONE | value
    }

    #[inline]
    fn get(&self) -> u64 {
        self.0.load(Relaxed) & Self::NONE
    }

    fn set(&self, value: u64) {
        self.0.store(Self::seal(value), Release);
    }

    /// Stores `value` if `lower` holds for the present one.
    fn lower(&self, value: u64, lower: impl Fn(u64) -> bool) {
        let _ = self.0.fetch_update(AcqRel, Acquire, |word| lower(word & Self::NONE).then(|| Self::seal(value)));
    }

    fn intact(&self) -> bool {
        let word = self.0.load(Acquire);
        word == Self::seal(word & Self::NONE)
    }
}

fn decode_quota(value: u64) -> Option<Quota> {
    match value {
        Checked::NONE => None,
        Checked::OF_CARD.. => Some(Quota::OfCard(Share(value as u32))),
        bytes => Some(Quota::Bytes(bytes)),
    }
}

impl Layout {
    /// Fills in a file of zeros.
    pub fn initialise(&self, terms: &Terms) -> Result<(), Error> {
        self.memory.set(Checked::NONE);
        self.compute.set(Checked::NONE);
        self.tighten(terms.limits);
        for &(uuid, total) in &terms.cards {
            self.cards[self.add_card(uuid).ok_or(Error::TooManyCards)?].total.store(total, Relaxed);
        }
        self.fixed_cards.set(u64::from(!terms.cards.is_empty()));
        self.hides_cards.set(terms.hides_cards.into());
        self.serial.set(fastrand::u64(..Checked::NONE));
        let parent = terms.parent.as_ref().map(Address::text).unwrap_or_default();
        self.parent.iter().zip(parent.as_bytes()).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
        self.version.store(VERSION, Relaxed);
        self.magic.store(MAGIC, Release);
        Ok(())
    }

    pub fn check(&self, path: &Path) -> Result<(), Error> {
        let fields = [&self.serial, &self.memory, &self.compute, &self.fixed_cards, &self.hides_cards];
        match (self.magic.load(Acquire), self.version.load(Relaxed)) {
            (MAGIC, VERSION) if fields.iter().all(|field| field.intact()) => Ok(()),
            (MAGIC, 2..=0xFFFF) => Err(Error::OtherVersion(path.into())),
            _ => Err(Error::Damaged(path.into())),
        }
    }

    /// Lowers each limit to the given one. A size and a percentage cannot be compared, so the first of those stays.
    pub fn tighten(&self, limits: Limits) {
        if let Some(quota) = limits.memory {
            let value = match quota {
                Quota::Bytes(bytes) => bytes,
                Quota::OfCard(share) => Checked::OF_CARD | u64::from(share.0),
            };
            self.memory.lower(value, |old| old == Checked::NONE || value < old && (value ^ old) < Checked::OF_CARD);
        }
        if let Some(share) = limits.compute {
            self.compute.lower(share.0.into(), |old| u64::from(share.0) < old);
        }
    }

    pub fn limits(&self) -> Limits {
        let compute = self.compute.get();
        Limits {
            memory: decode_quota(self.memory.get()),
            compute: (compute != Checked::NONE).then_some(Share(compute as u32)),
        }
    }

    /// The share, if it is one that holds work back.
    #[inline]
    pub fn cap(&self) -> Option<Share> {
        let compute = self.compute.get();
        (compute < Share::WHOLE.0.into()).then_some(Share(compute as u32))
    }

    /// A limit that has been damaged grants nothing.
    pub fn quota(&self, card: usize) -> Option<u64> {
        if !self.memory.intact() {
            return Some(0);
        }
        Some(self.limits().memory?.bytes(self.cards[card].total.load(Relaxed)))
    }

    pub fn has_fixed_cards(&self) -> bool {
        self.fixed_cards.get() != 0
    }

    pub fn hides_cards(&self) -> bool {
        self.hides_cards.get() != 0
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
        let (high, low) = uuid.as_u64_pair();
        let key = (high ^ low.rotate_left(32)).max(1);
        let at = self.cards.iter().position(|card| match card.key.load(Acquire) {
            0 if !self.has_fixed_cards() => {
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

/// A [`Layout`] in memory: a slice's own file, or a private copy of one.
pub struct Mapped(MmapRaw);

impl Mapped {
    pub const BYTES: u64 = size_of::<Layout>() as u64;

    /// The file must be [`Self::BYTES`] long. The mapping keeps the locks of `file` alive.
    pub fn shared(file: &File) -> io::Result<Self> {
        MmapOptions::new().len(size_of::<Layout>()).map_raw(file).map(Self)
    }

    /// For a file of somebody else's, whose truncation would kill a process that had mapped it. What is missing is
    /// zero.
    pub fn copy_of(file: &File) -> io::Result<Self> {
        let mut copy = MmapOptions::new().len(size_of::<Layout>()).map_anon()?;
        file.read_at(&mut copy, 0)?;
        Ok(Self(copy.into()))
    }
}

impl std::ops::Deref for Mapped {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        // SAFETY: both constructors map a whole, page-aligned `Layout`, which lives as long as `self`. Its fields are
        // all atomics, so any content is valid and other processes may write to it.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
