//! The addresses that the mapped pools have reserved, to be looked up with no lock.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::{Address, Card};

/// A listed range begins and ends at multiples of this.
pub const UNIT: u64 = 2 << 20;
const LENGTH_BITS: u32 = 21;
const CARD_BITS: u32 = 6;

/// Each has a start and a length in units, and a card. The pools that do not fit are left to the driver to tell.
static SLOTS: [AtomicU64; 32] = [const { AtomicU64::new(0) }; 32];
static USED: AtomicUsize = AtomicUsize::new(0);

/// Lists a range until it is dropped.
pub struct Listing(&'static AtomicU64);

impl Listing {
    pub fn new(range: &Range<Address>, card: Card) -> Option<Self> {
        let (start, length, card) = (range.start / UNIT, (range.end - range.start) / UNIT, u64::from(card.ordinal()));
        let fits =
            start.leading_zeros() >= LENGTH_BITS + CARD_BITS && length >> LENGTH_BITS == 0 && card >> CARD_BITS == 0;
        let word = fits.then_some((start << LENGTH_BITS | length) << CARD_BITS | card)?;
        let at = SLOTS.iter().position(|slot| slot.compare_exchange(0, word, Relaxed, Relaxed).is_ok())?;
        USED.fetch_max(at + 1, Relaxed);
        Some(Self(&SLOTS[at]))
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.0.store(0, Relaxed);
    }
}

#[inline]
pub fn card_of(address: Address) -> Option<Card> {
    let has = |word: &u64| {
        (address / UNIT).wrapping_sub(word >> (LENGTH_BITS + CARD_BITS)) < (word >> CARD_BITS) % (1 << LENGTH_BITS)
    };
    let word = SLOTS.iter().take(USED.load(Relaxed)).map(|slot| slot.load(Relaxed)).find(has)?;
    Card::new((word % (1 << CARD_BITS)) as u32).ok()
}
