//! Turns looks at the work in flight into stretches of time to be charged.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{MAX_STRIDE, MILLISECOND, TICK};

/// How long the news of a stalled stream holds, unless its process repeats it.
const STALL_NEWS: u64 = 2 * MILLISECOND;
/// A process that was stopped, and then finds its work done, is charged at most this for the time between.
const MAX_UNSEEN: u64 = 100 * MILLISECOND;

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
