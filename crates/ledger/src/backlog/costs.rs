//! How long each kind of launch takes, going by the past.

use std::ops::Range;

use crate::pace::{MICROSECOND, MILLISECOND};

/// What a launch is taken to cost until one like it has finished.
pub const UNKNOWN_COST: u64 = 50 * MILLISECOND;
pub const KINDS: usize = 1024;
/// The kind of the launches that have coasted.
pub const ASSORTED: usize = KINDS;
/// The kind of an entry that stands for any number of launches, whose times teach nothing.
pub const UNCOUNTED: usize = KINDS + 1;

/// Launches with the same `key` are expected to take equally long.
#[inline]
pub fn kind_of(key: u64) -> usize {
    (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize % KINDS
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// What is expected, and so what a queue is held to.
    pub usual: u64,
    /// What two launches have both taken, and so what may be slept through. A first launch is often far slower.
    pub sure: u64,
}

/// The usual and the sure cost in microseconds, or 0 if unknown.
pub struct Costs(Box<[[u32; 2]; KINDS + 2]>);

impl Default for Costs {
    fn default() -> Self {
        Self(Box::new([[0; 2]; KINDS + 2]))
    }
}

impl Costs {
    #[inline]
    pub fn of(&self, kind: usize) -> Cost {
        let [usual, sure] = self.0[kind].map(|time| u64::from(time) * MICROSECOND);
        Cost { usual: if usual == 0 { UNKNOWN_COST } else { usual }, sure }
    }

    /// A launch took a time within `bounds`: the upper one, unless the stream `ran_dry` and some of that was idle.
    #[inline]
    pub fn learn(&mut self, kind: usize, bounds: Range<u64>, ran_dry: bool) {
        let [least, most] =
            [bounds.start, bounds.end].map(|time| u32::try_from(time / MICROSECOND).unwrap_or(u32::MAX).max(1));
        let [known, _] = self.0[kind];
        let usual = match known {
            0 => most,
            _ if ran_dry => known.midpoint(known.clamp(least, most)),
            _ => known.midpoint(most),
        };
        self.0[kind] = [usual, known.min(if ran_dry { least } else { most })];
    }
}
