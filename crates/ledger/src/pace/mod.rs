//! GPU time as pure logic: how it is sampled, what it costs, and how a slice stands. Times are in nanoseconds.

mod gate;
mod sampling;

pub use gate::{Gate, Meter, Rate};
use rustix::time::{ClockId, clock_gettime};
pub use sampling::{Activity, Sample, Sampling, Stall, Stalls, last_tick_due, next_tick, sampling_time};

pub const MICROSECOND: u64 = 1000;
pub const MILLISECOND: u64 = 1000 * MICROSECOND;
/// Work in flight is sampled once in each tick.
pub const TICK: u64 = 250 * MICROSECOND;
/// A slice that rests earns credit for this long.
pub const MAX_CREDIT: u64 = 100 * MILLISECOND;
/// Behind a long queue, samples are this far apart at most.
pub const MAX_STRIDE: u64 = 4 * MILLISECOND;

/// The clock that all processes of a machine share.
#[inline]
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1000 * MILLISECOND + time.tv_nsec as u64
}

/// How a slice stands for a launch at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outlook {
    /// The wait until all is paid for.
    pub debt: u64,
    pub awaits_turn: bool,
    /// The work that may wait behind a stream's running launch. `None` where time is only metered.
    pub depth: Option<u64>,
    /// Whether the slice has no cap and nobody to yield to.
    pub unhindered: bool,
    /// Whether a neighbour may need the card at any moment, so that one long launch must not queue behind another.
    pub just_in_time: bool,
    /// How long launches have been held.
    pub held_for: u64,
    /// Work on another stream that may be waiting for this launch, which can then go although it is held.
    pub stall: Option<Stall>,
}

impl Outlook {
    #[inline]
    pub fn holds(&self) -> bool {
        self.debt > 0 || self.awaits_turn
    }
}
