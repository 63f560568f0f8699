//! Keeps a card busy for a given time with copies, where no kernel can be shipped that runs on every model.

use std::cell::Cell;
use std::time::Duration;

use crate::Error;

/// A copy reads the first half of a buffer of this size at most, and writes the second.
pub const BUFFER_BYTES: usize = 128 << 20;
/// Long next to the cost of queuing a copy.
const LONG_ENOUGH: Duration = Duration::from_micros(250);
const BATCH: u32 = 8;

pub struct Copier {
    pub bytes: usize,
    each: Duration,
    /// The part of a copy that earlier calls were short of.
    owed: Cell<f64>,
}

impl Copier {
    /// `time` gives the card's own time for a number of copies of a size.
    pub fn calibrate(time: impl Fn(u32, usize) -> Result<Duration, Error>) -> Result<Self, Error> {
        let mut bytes = 256 << 10;
        loop {
            // A neighbour or a cap can only make a batch slower.
            let fastest = (0..5).try_fold(Duration::MAX, |best, _| Ok::<_, Error>(best.min(time(BATCH, bytes)?)))?;
            if fastest / BATCH >= LONG_ENOUGH || 2 * bytes == BUFFER_BYTES {
                return Ok(Self { bytes, each: (fastest / BATCH).max(Duration::from_micros(1)), owed: Cell::new(0.0) });
            }
            bytes *= 2;
        }
    }

    /// The number of copies of [`Self::bytes`] that take `duration`.
    pub fn count(&self, duration: Duration) -> u32 {
        let due = self.owed.get() + duration.div_duration_f64(self.each);
        self.owed.set(due.fract());
        due as u32
    }
}
