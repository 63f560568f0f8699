//! The compute cap as pure logic: what GPU time costs, and when a slice has paid for it. Times are in nanoseconds.
//!
//! A millisecond of GPU time at a share of 25% is paid for after four. Launches wait until all earlier time is paid
//! for.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::time::{ClockId, clock_gettime};

use crate::Share;

pub const MICROSECOND: u64 = 1000;
pub const MILLISECOND: u64 = 1000 * MICROSECOND;
/// Work in flight is sampled once in each tick.
pub const TICK: u64 = 250 * MICROSECOND;
/// A slice that rests earns credit for this long.
pub const MAX_CREDIT: u64 = 100 * MILLISECOND;
/// Queuing this far ahead saves a slice with a large share many wake-ups.
const SOON: u64 = 10 * MILLISECOND;
/// A throttled slice runs and rests once in this time, or less often, since each stop costs a dozen wake-ups.
const ROUND: u64 = 16 * MILLISECOND;
/// Bounds the pause after a kernel that ran for hours.
const MAX_DEBT: u64 = 60_000 * MILLISECOND;
/// How long the news of a stalled stream holds, unless its process repeats it.
const STALL_NEWS: u64 = 2 * MILLISECOND;
/// A process that was stopped, and then finds its work done, is charged at most this for the time between.
const MAX_UNSEEN: u64 = 100 * MILLISECOND;
/// Behind a long queue, samples are this far apart at most.
pub const MAX_STRIDE: u64 = 4 * MILLISECOND;
const PERIOD: u64 = 250 * MILLISECOND;
const PERIODS: usize = 10;

/// The clock that all processes of a machine share.
#[inline]
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1000 * MILLISECOND + time.tv_nsec as u64
}

/// When to sample tick number `tick`. All processes sample together, so their work is charged as one. The moment moves
/// about within the tick, so that no periodic program can fall between the samples.
pub fn sampling_time(tick: u64) -> u64 {
    tick * TICK + fastrand::Rng::with_seed(tick).u64(..TICK)
}

/// The first tick after `sampled` whose sampling time has not passed.
pub fn next_tick(sampled: u64, now: u64) -> u64 {
    last_tick_due(sampled, now) + 1
}

/// The tick that a sample taken `now` stands for, if it was meant for `planned` and may have come late.
pub fn last_tick_due(planned: u64, now: u64) -> u64 {
    let current = now / TICK;
    planned.max(if sampling_time(current) <= now { current } else { current.saturating_sub(1) })
}

/// A stream whose work is overdue, and may be waiting for a launch that is being held.
#[derive(Clone, Copy, Debug)]
pub struct Stall {
    pub lane: u64,
    pub since: u64,
    pub seen_at: u64,
}

/// The work that a process has in flight on a card.
#[derive(Clone, Copy)]
pub struct Activity {
    pub since: u64,
    pub stall: Option<Stall>,
    /// Whether some of the work has not stalled.
    pub moving: bool,
}

impl Activity {
    pub fn and(self, other: Self) -> Self {
        Self {
            since: self.since.min(other.since),
            stall: self.stall.or(other.stall),
            moving: self.moving || other.moving,
        }
    }
}

/// A stretch of time to be charged.
pub struct Sample {
    pub span: Range<u64>,
    pub activity: Activity,
}

/// Turns one process's looks at one card into samples, making up for the ticks that it missed.
#[derive(Default)]
pub struct Sampling {
    tick: u64,
    activity: Option<Activity>,
}

impl Sampling {
    pub fn observe(&mut self, tick: u64, activity: Option<Activity>) -> Option<Sample> {
        let before = std::mem::replace(self, Self { tick, activity });
        let unseen = (before.tick + 1) * TICK..tick * TICK;
        match (before.activity, activity) {
            (Some(_), Some(activity)) => {
                let start = activity.since.saturating_sub(MAX_UNSEEN).max(unseen.start);
                Some(Sample { span: start..unseen.end + TICK, activity })
            }
            (None, Some(activity)) => {
                let start = (next_tick(before.tick, activity.since) * TICK).min(unseen.end);
                Some(Sample { span: start..unseen.end + TICK, activity })
            }
            (Some(activity), None) if !unseen.is_empty() => {
                // Within a stride, the work may have ended at any moment.
                let length = unseen.end - unseen.start;
                let length = if length <= MAX_STRIDE { length / 2 } else { length.min(MAX_UNSEEN) };
                Some(Sample {
                    span: unseen.start..unseen.start + length,
                    activity: Activity { stall: None, ..activity },
                })
            }
            _ => None,
        }
    }
}

#[repr(C)]
#[derive(Default)]
struct Bill {
    charged_until: AtomicU64,
    paid_at: AtomicU64,
}

/// The price of a sample.
pub struct Rate {
    pub cap: Option<Share>,
    /// The number of slices that had kernels on the card, which gives each an equal part of its time.
    pub split: u64,
    /// Credit that may be earned on top of [`MAX_CREDIT`].
    pub makeup: u64,
    /// Whether the work ran while other work of the slice was stalled.
    pub beside_stall: bool,
}

impl Bill {
    /// Charges the part of `span` that no other process has charged. Gives its length, and when all will be paid.
    fn charge(&self, span: &Range<u64>, rate: &Rate) -> (u64, u64) {
        let start = self.charged_until.fetch_max(span.end, Relaxed).max(span.start);
        let length = span.end.saturating_sub(start) / rate.split;
        let Some(share) = rate.cap else { return (length, 0) };
        let after = |paid_at: u64| {
            let owing_from = paid_at.max(start.saturating_sub(MAX_CREDIT.saturating_add(rate.makeup)));
            owing_from.saturating_add(share.whole_for(length)).min(span.end + MAX_DEBT)
        };
        let (Ok(before) | Err(before)) = self.paid_at.fetch_update(Relaxed, Relaxed, |paid_at| Some(after(paid_at)));
        (length, after(before))
    }
}

/// A slice's GPU time on one card.
#[repr(C)]
#[derive(Default)]
pub struct Meter {
    all: Bill,
    /// Work that ran beside stalled work. It is held to the share too, so that one endless kernel frees nothing.
    beside_stall: Bill,
    /// The number of a period in the high half, and its busy microseconds in the low.
    history: [AtomicU64; PERIODS],
    pub total: AtomicU64,
}

impl Meter {
    fn note(&self, at: u64, busy: u64) {
        self.total.fetch_add(busy, Relaxed);
        let period = at / PERIOD;
        let _ = self.history[period as usize % PERIODS].fetch_update(Relaxed, Relaxed, |word| {
            Some(if word >> 32 == period { word } else { period << 32 } + busy.min(PERIOD) / MICROSECOND)
        });
    }

    /// The percentage of the last two seconds in which the card worked for the slice.
    pub fn recent_percent(&self, now: u64) -> f64 {
        let periods = (now / PERIOD).saturating_sub(PERIODS as u64 - 2)..now / PERIOD;
        let words = self.history.iter().map(|word| word.load(Relaxed)).filter(|word| periods.contains(&(word >> 32)));
        let busy: u64 = words.map(|word| u64::from(word as u32) * MICROSECOND).sum();
        (100.0 * busy as f64 / (PERIOD * (PERIODS as u64 - 2)) as f64).min(100.0)
    }
}

/// One gate serves all the cards of a slice, so that ranks which wait for each other run and rest together.
#[repr(C)]
#[derive(Default)]
pub struct Gate {
    opens_at: AtomicU64,
    /// The end of the last tick that was charged, and `opens_at` before that. A tick is charged whole, so the charge
    /// counts only once it is over: closing the gate sooner would take time that has been paid for.
    charged_until: AtomicU64,
    opened_at: AtomicU64,
    opens_beside_stall_at: AtomicU64,
}

impl Gate {
    pub fn charge(&self, meter: &Meter, rate: &Rate, sample: &Sample) {
        let (busy, paid_at) = meter.all.charge(&sample.span, rate);
        meter.note(sample.span.start, busy);
        if self.charged_until.fetch_max(sample.span.end, Relaxed) < sample.span.end {
            self.opened_at.store(self.opens_at.load(Relaxed), Relaxed);
        }
        let closes = rate.cap.filter(|_| paid_at > sample.span.end && self.opens_at.load(Relaxed) <= sample.span.end);
        let rested_at = closes.map_or(0, |share| sample.span.end + ROUND - share.of(ROUND));
        self.opens_at.fetch_max(paid_at.max(rested_at), Relaxed);
        if rate.beside_stall {
            self.opens_beside_stall_at.fetch_max(meter.beside_stall.charge(&sample.span, rate).1, Relaxed);
        }
    }

    /// The wait until all is paid for, and the GPU time that may be queued: what is in hand, or soon will be.
    #[inline]
    pub fn balance(&self, now: u64, share: Share) -> (u64, u64) {
        let opens_at =
            if now < self.charged_until.load(Relaxed) { &self.opened_at } else { &self.opens_at }.load(Relaxed);
        (opens_at.saturating_sub(now), share.of(now.saturating_sub(opens_at).min(MAX_CREDIT) + SOON))
    }

    /// Whether the work that ran beside stalled work is paid for.
    pub fn affords_help(&self, now: u64) -> bool {
        self.opens_beside_stall_at.load(Relaxed) <= now
    }

    pub fn close_until(&self, time: u64) {
        self.opens_at.fetch_max(time, Relaxed);
    }

    /// Shortens the debt to what it would be had the share been `new` instead of `old`.
    pub fn reprice<'a>(&'a self, meters: impl Iterator<Item = &'a Meter>, now: u64, old: Share, new: Share) {
        let bills = meters.flat_map(|meter| [&meter.all.paid_at, &meter.beside_stall.paid_at]);
        for time in bills.chain([&self.opens_at, &self.opened_at, &self.opens_beside_stall_at]) {
            time.fetch_min(now + new.whole_for(old.of(time.load(Relaxed).saturating_sub(now))), Relaxed);
        }
    }
}

/// The last news of a stalled stream in the slice.
#[repr(C)]
pub struct Stalls {
    lane: AtomicU64,
    since: AtomicU64,
    seen_at: AtomicU64,
}

impl Stalls {
    /// Tells whether the sample has work that ran beside a stall.
    pub fn note(&self, sample: &Sample) -> bool {
        if let Some(stall) = sample.activity.stall {
            self.lane.store(stall.lane, Relaxed);
            self.since.store(stall.since, Relaxed);
            self.seen_at.store(stall.seen_at, Relaxed);
        }
        sample.activity.moving && self.seen_at.load(Relaxed).saturating_add(STALL_NEWS) > sample.span.end
    }

    pub fn other_than(&self, own_lane: u64, now: u64) -> Option<Stall> {
        let [lane, since, seen_at] = [&self.lane, &self.since, &self.seen_at].map(|word| word.load(Relaxed));
        (lane != own_lane && now < seen_at.saturating_add(STALL_NEWS)).then_some(Stall { lane, since, seen_at })
    }
}

/// How a slice stands for a launch at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outlook {
    /// The wait until all is paid for.
    pub debt: u64,
    pub awaits_turn: bool,
    /// The work that may wait behind a stream's running launch. `None` where time is only metered.
    pub depth: Option<u64>,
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
