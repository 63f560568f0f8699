//! A number in a slice file that must not change by accident.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// 48 bits and a checksum, so that damage cannot pass for a higher limit, or for none.
#[repr(C)]
pub struct Checked(AtomicU64);

impl Checked {
    pub const NONE: u64 = (1 << 48) - 1;

    fn seal(value: u64) -> u64 {
        (value + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15) & !Self::NONE | value
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed) & Self::NONE
    }

    pub fn set(&self, value: u64) {
        self.0.store(Self::seal(value), Release);
    }

    pub fn update(&self, change: impl Fn(u64) -> u64) {
        let _ = self.0.fetch_update(AcqRel, Acquire, |word| Some(Self::seal(change(word & Self::NONE))));
    }

    /// Does nothing if it has ever been set.
    pub fn set_once(&self, value: u64) {
        let _ = self.0.compare_exchange(0, Self::seal(value), AcqRel, Acquire);
    }

    pub fn intact(&self) -> bool {
        let word = self.0.load(Acquire);
        word == Self::seal(word & Self::NONE)
    }
}
