//! What a slice tells its neighbours. It is advice from a stranger: any bytes are safe, and all of it expires.

use bytemuck::{Pod, Zeroable};

use crate::pace::MILLISECOND;
use crate::{MAX_CARDS, Share};

/// A claim on the card holds for this long, unless it is repeated. So a slice that is stopped or killed drops out.
pub const CLAIM_LIFE: u64 = 30 * MILLISECOND;
const LIFE: u64 = 3000 * MILLISECOND;
/// A slice counts as active for this long after it had or wanted the card.
pub const ACTIVE_FOR: u64 = 300 * MILLISECOND;
/// The time over which use is remembered.
pub const MEMORY: u64 = 4000 * MILLISECOND;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
    #[repr(transparent)]
    pub struct Marks: u16 {
        const WAITING = 1;
        const RUNNING = 1 << 1;
        /// Its turn is over, and the work that it queued is finishing.
        const DRAINING = 1 << 2;
        /// Its work has outlasted its turn by far.
        const LATE = 1 << 3;
        /// It has high priority, and is within its share.
        const URGENT = 1 << 4;
        /// It comes from a rest of its own, so somebody is likely to be waiting for its answer.
        const FRESH = 1 << 5;
        const HIGH_PRIORITY = 1 << 6;

        const HOLDING = Self::RUNNING.bits() | Self::DRAINING.bits();
        const PHASE = Self::HOLDING.bits() | Self::WAITING.bits();
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Notice {
    pub id: u64,
    pub at: u64,
    pub active_at: u64,
    /// Its recent time on the card over its share, in nanoseconds that fade. The lowest goes next.
    pub level: u64,
    /// In millionths, or 0 if it has none.
    pub share: u32,
    pub marks: Marks,
    /// A bit for each of `cards` that it has work for these days.
    pub busy_cards: u16,
    /// The keys of the cards on which it has a context, or 0.
    pub cards: [u32; MAX_CARDS],
    /// The outermost slice with a share that it is in. All within that one are owed no more than it is.
    pub family: u64,
    /// Its share before it was fitted into the family's.
    pub asked: u32,
    /// A bit for each of `cards` on which it has kernels now, in its turn or not.
    pub computing_cards: u16,
    pub spare: [u16; 5],
}

/// Close to `value × e^(−time ÷ MEMORY)`, without the maths library that every process would have to load.
pub fn faded(value: u64, time: u64) -> u64 {
    let x = time as f64 / MEMORY as f64;
    (value as f64 / (1.0 + x * (1.0 + x * (0.5 + x / 6.0)))) as u64
}

impl Notice {
    pub fn is_live(&self, now: u64) -> bool {
        self.id != 0 && self.at.abs_diff(now) < LIFE
    }

    /// As it stands `now`, unless it has expired.
    pub fn aged(&self, now: u64) -> Option<Self> {
        let current = self.at.abs_diff(now) < CLAIM_LIFE;
        self.is_live(now).then(|| Self {
            level: faded(self.level, now.saturating_sub(self.at)),
            marks: if current { self.marks } else { self.marks & Marks::HIGH_PRIORITY },
            computing_cards: if current { self.computing_cards } else { 0 },
            share: self.share.min(Share::WHOLE.0),
            ..*self
        })
    }

    pub fn is(&self, any_of: Marks) -> bool {
        self.marks.intersects(any_of)
    }

    pub fn is_active(&self, now: u64) -> bool {
        self.active_at.abs_diff(now) < ACTIVE_FOR
    }

    pub fn has_promise(&self) -> bool {
        self.share != 0 || self.is(Marks::HIGH_PRIORITY)
    }

    pub fn busy_keys(&self) -> impl Iterator<Item = u32> {
        (0..MAX_CARDS).filter(|at| self.busy_cards >> at & 1 != 0).map(|at| self.cards[at])
    }

    pub fn computes_on(&self, key: u32) -> bool {
        (0..MAX_CARDS).any(|at| self.computing_cards >> at & 1 != 0 && self.cards[at] == key)
    }

    pub fn shares_a_card_with(&self, other: &Self) -> bool {
        self.cards.iter().any(|key| *key != 0 && other.cards.contains(key))
    }

    pub fn competes_with(&self, other: &Self) -> bool {
        self.busy_keys().any(|key| other.busy_keys().any(|others| others == key))
    }

    /// The bit by which its waiting threads are woken.
    pub fn bell(&self) -> u32 {
        1 << (self.id % 32)
    }
}
