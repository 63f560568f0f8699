//! The unfinished work on one stream, and the rule for whether one more launch may join it. Pure logic.
//!
//! Queued work cannot be taken back, so the queue is kept short: by count, and by how long the same launches took
//! before. And queued work may be waiting for the very launch that is held, so no wait behind it lasts for ever.

use std::collections::VecDeque;

use crate::pace::{Activity, MICROSECOND, MILLISECOND, Outlook};

/// The work that may wait behind the running launch, on top of the slice's credit.
const HORIZON: u64 = 2 * MILLISECOND;
/// The number of launches in flight starts at the first, and grows towards the second while the card keeps up.
const WINDOW: (usize, usize) = (8, 256);
/// What a launch is taken to cost until one like it has finished.
const UNKNOWN_COST: u64 = 50 * MILLISECOND;
const KINDS: usize = 1024;
/// A launch counts as stalled once it has run for this long, plus the debt at its start. The debt grows with each round
/// of overlapping long kernels, so those stop counting as stalled, and the slice comes to rest.
const STALL_AFTER: u64 = 3 * MILLISECOND;
/// Behind an overdue launch, the number that pass doubles with each such time.
const DOUBLING: u64 = 400 * MILLISECOND;
/// A launch is overdue after this long, however long the last one like it took.
const LONGEST_EXPECTED: u64 = 10_000 * MILLISECOND;
/// A launch that ends this soon after one was forced through was probably waiting for it.
const RELEASED_WITHIN: u64 = 50 * MILLISECOND;

struct Launch<M> {
    marker: M,
    kind: usize,
    cost: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Go,
    /// The slice is in debt.
    Owing,
    /// Too much is queued.
    Crowded,
}

/// `M` marks the end of a launch on the card.
pub struct Backlog<M> {
    launches: VecDeque<Launch<M>>,
    queued_cost: u64,
    window: usize,
    /// Microseconds by kind of launch, or 0 if unknown.
    costs: Box<[u32; KINDS]>,
    head: Head,
    /// Calls in progress that do their work before they return.
    blocking_calls: usize,
    forced_at: Option<u64>,
}

/// About the oldest unfinished launch.
#[derive(Default)]
struct Head {
    since: u64,
    seen_running: u64,
    stalls_at: Option<u64>,
    forced: u64,
}

impl Head {
    fn starting(now: u64) -> Self {
        Self { since: now, seen_running: now, ..Self::default() }
    }
}

impl<M> Default for Backlog<M> {
    fn default() -> Self {
        Self {
            launches: VecDeque::new(),
            queued_cost: 0,
            window: WINDOW.0,
            costs: Box::new([0; KINDS]),
            head: Head::default(),
            blocking_calls: 0,
            forced_at: None,
        }
    }
}

impl<M> Backlog<M> {
    /// When the work that is running now began, if there is any.
    pub fn busy_since(&self) -> Option<u64> {
        (!self.launches.is_empty() || self.blocking_calls > 0).then_some(self.head.since)
    }

    fn start_if_idle(&mut self, now: u64) {
        if self.busy_since().is_none() {
            self.head = Head::starting(now);
        }
    }

    pub fn begin_blocking_call(&mut self, now: u64) {
        self.start_if_idle(now);
        self.blocking_calls += 1;
    }

    pub fn end_blocking_call(&mut self) {
        self.blocking_calls -= 1;
    }

    /// Launches with the same `key` are expected to take equally long.
    pub fn push(&mut self, marker: M, key: u64, now: u64) {
        self.start_if_idle(now);
        let kind = (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize % KINDS;
        let cost = if self.costs[kind] == 0 { UNKNOWN_COST } else { u64::from(self.costs[kind]) * MICROSECOND };
        self.queued_cost += cost;
        self.launches.push_back(Launch { marker, kind, cost });
    }

    /// Retires all that has finished.
    pub fn settle(&mut self, now: u64, finished: impl Fn(&M) -> bool, spare: &mut Vec<M>) {
        let count = match self.launches.back() {
            Some(last) if !finished(&last.marker) => {
                let rest = self.launches.len() - 1;
                self.launches.make_contiguous()[..rest].partition_point(|launch| finished(&launch.marker))
            }
            _ => self.launches.len(),
        };
        self.retire(count, now, spare);
        self.head.seen_running = self.head.seen_running.max(now);
    }

    /// Makes room in a crowded queue with as few queries as it can.
    pub fn make_room(&mut self, now: u64, finished: impl Fn(&M) -> bool, spare: &mut Vec<M>) {
        let half = self.launches.len().div_ceil(2);
        if half > 0 && finished(&self.launches[half - 1].marker) {
            return self.retire(half, now, spare);
        }
        let before = self.launches.len();
        self.settle(now, finished, spare);
        // The card is behind the program, but is getting on: a longer queue will keep it fed.
        if before >= self.window {
            self.window = (self.window + before - self.launches.len()).min(WINDOW.1);
        }
    }

    fn retire(&mut self, count: usize, now: u64, spare: &mut Vec<M>) {
        if count == 0 {
            return;
        }
        // The time during which the head was seen running is its own. The rest is split evenly.
        let mut own = self.head.seen_running - self.head.since;
        let each = now.saturating_sub(self.head.seen_running) / count as u64;
        if self.forced_at.is_some_and(|at| now.saturating_sub(at) < RELEASED_WITHIN) {
            own = 0;
        }
        for launch in self.launches.drain(..count) {
            let took = u32::try_from((std::mem::take(&mut own) + each) / MICROSECOND).unwrap_or(u32::MAX).max(1);
            let known = &mut self.costs[launch.kind];
            *known = if *known == 0 { took } else { known.midpoint(took) };
            self.queued_cost -= launch.cost;
            spare.push(launch.marker);
        }
        self.head = Head::starting(now);
    }

    /// What a sample finds on this stream, whose tag is `lane`.
    pub fn activity(&mut self, now: u64, debt: u64, lane: u64) -> Option<Activity> {
        let Some(since) = self.busy_since() else {
            // What comes after a rest may be work of another sort.
            self.window = WINDOW.0;
            return None;
        };
        let stalled = self.is_stalled(now, debt);
        Some(Activity { since, stalled_lane: stalled.then_some(lane), moving: !stalled })
    }

    fn is_stalled(&mut self, now: u64, debt: u64) -> bool {
        self.busy_since().is_some_and(|since| now >= *self.head.stalls_at.get_or_insert(since + STALL_AFTER + debt))
    }

    #[inline]
    pub fn verdict(&mut self, now: u64, outlook: Outlook) -> Verdict {
        let behind_head = self.queued_cost - self.launches.front().map_or(0, |head| head.cost);
        if outlook.debt > 0 && (!outlook.may_help || self.is_stalled(now, outlook.debt)) {
            Verdict::Owing
        } else if self.launches.len() >= self.window || behind_head > HORIZON.saturating_add(outlook.credit) {
            Verdict::Crowded
        } else {
            Verdict::Go
        }
    }

    /// Whether a held launch must go all the same. The head may be waiting for something that its thread would do next.
    pub fn force(&mut self, now: u64) -> bool {
        let Some(since) = self.busy_since() else { return false };
        let expected = self.launches.front().map_or(0, |head| head.cost.min(LONGEST_EXPECTED));
        let overdue = now.saturating_sub(since + expected);
        let doublings = u32::try_from(overdue / DOUBLING).unwrap_or(u32::MAX);
        let forced = self.head.forced + 1 < 2u64.saturating_pow(doublings);
        if forced {
            self.head.forced += 1;
            self.forced_at = Some(now);
        }
        forced
    }

    /// Gives up every marker, finished or not.
    pub fn abandon(&mut self) {
        self.queued_cost = 0;
        self.launches.clear();
    }
}
