//! Lets the tiny launches of a flood pass in batches, with no lock and no clock. The backlog lists them afterwards.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::FLOOD_GAP;
use super::costs::{KINDS, kind_of};
use crate::pace;

/// One stream's permit. All but [`Self::pass`] and [`Self::is_flowing`] are called under the lock of its backlog.
#[derive(Default)]
pub struct Coast {
    passed: AtomicU64,
    allowed: AtomicU64,
    booked: AtomicU64,
    /// A bit for each kind of launch that may pass.
    kinds: [AtomicU64; KINDS / 64],
}

impl Coast {
    #[inline]
    pub fn pass(&self, key: u64) -> bool {
        let (passed, kind) = (self.passed.load(Relaxed), kind_of(key));
        let passes = passed < self.allowed.load(Relaxed) && self.kinds[kind / 64].load(Relaxed) >> (kind % 64) & 1 != 0;
        if passes {
            // An atomic addition would double the cost, and threads seldom flood one stream together.
            self.passed.store(passed + 1, Relaxed);
        }
        passes
    }

    /// Says whether launches like this one may pass, and lets `count` of all such kinds do so.
    #[inline]
    pub fn allow(&self, key: u64, is_tiny: bool, count: u64) {
        let (word, bit) = (&self.kinds[kind_of(key) / 64], kind_of(key) % 64);
        word.store(word.load(Relaxed) & !(1 << bit) | u64::from(is_tiny) << bit, Relaxed);
        self.allowed.store(self.booked.load(Relaxed) + count, Relaxed);
    }

    /// Lets no more pass. Gives the number that have since the last time.
    #[inline]
    pub fn close(&self) -> u64 {
        let passed = self.passed.load(Relaxed);
        self.allowed.store(0, Relaxed);
        let count = passed.saturating_sub(self.booked.load(Relaxed));
        self.booked.store(passed, Relaxed);
        count
    }

    /// Whether launches are passing at this moment. It takes up to two gaps of a flood to tell.
    pub fn is_flowing(&self) -> bool {
        let (before, deadline) = (self.passed.load(Relaxed), pace::now() + 2 * FLOOD_GAP);
        let is_open = || self.allowed.load(Relaxed) > 0;
        if !is_open() {
            return false;
        }
        while self.passed.load(Relaxed) == before && is_open() {
            if pace::now() > deadline {
                return false;
            }
            std::hint::spin_loop();
        }
        true
    }
}
