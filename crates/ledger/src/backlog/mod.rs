//! The unfinished work on one stream, and the rule for whether one more launch may join it. Pure logic.
//!
//! Queued work cannot be taken back, so the queue is kept short: by count, and by how long the same launches took
//! before. And queued work may be waiting for the very launch that is held, so no wait behind it lasts for ever.

mod coast;
mod costs;

use std::collections::VecDeque;

pub use coast::Coast;
use costs::{ASSORTED, Cost, Costs, UNCOUNTED, UNKNOWN_COST, kind_of};

use crate::pace::{Activity, MAX_STRIDE, MICROSECOND, MILLISECOND, Outlook, Stall};

/// The number of launches in flight after a rest. It grows as launches finish.
const FIRST_WINDOW: usize = 8;
const REST: u64 = 10 * MILLISECOND;
/// Enough where the card keeps up with the program.
const AMPLE_WINDOW: usize = 64;
const MAX_WINDOW: usize = 256;
/// Launches this close together are a flood, in which the program does nothing but launch.
pub const FLOOD_GAP: u64 = 8 * MICROSECOND;
/// Where the queue must be shortest, a launch is made this long before the card needs it.
const JUST_IN_TIME: u64 = 200 * MICROSECOND;
/// In a flood, launches share a marker, up to this much work.
const MARK_EVERY: u64 = 400 * MICROSECOND;
/// The part of a launch's time in flight that is spent on the way to the card and back, and is not charged.
const TRANSIT: u64 = 7 * MICROSECOND;
/// A launch counts as stalled once it has run for this long. One that passed a hold gets the length of the hold on top,
/// so overlapping long kernels stop counting as stalled after a few rounds, and the slice comes to rest.
const STALL_AFTER: u64 = 3 * MILLISECOND;
/// Until a stall is this old, launches pass it one at a time, so that they stop as soon as it is over.
const LASTING_STALL: u64 = 20 * MILLISECOND;
/// Behind an overdue launch, the number that pass doubles with each such time.
const DOUBLING: u64 = 400 * MILLISECOND;
/// A launch is overdue after this long, however long the last one like it took.
const LONGEST_EXPECTED: u64 = 10_000 * MILLISECOND;
/// A launch that ends this soon after one was forced through was probably waiting for it.
const RELEASED_WITHIN: u64 = 50 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Go,
    /// The slice is in debt, or it is not its turn.
    Held,
    /// Too much is queued.
    Crowded,
}

struct Launch {
    kind: usize,
    cost: Cost,
    at: u64,
    /// How long launches had been held when this one passed.
    held_for: u64,
}

/// About the oldest unfinished launch.
#[derive(Default)]
struct Head {
    since: u64,
    seen_running: u64,
    forced: u64,
}

impl Head {
    fn starting(now: u64) -> Self {
        Self { since: now, seen_running: now, ..Self::default() }
    }
}

/// An `M` is a marker: it is placed in the stream, and tells when all before it has finished.
pub struct Backlog<M> {
    launches: VecDeque<Launch>,
    queued_cost: u64,
    queued_sure: u64,
    /// For the launch that the last verdict was about.
    held_for: u64,
    /// Each with the number of launches that it ends.
    markers: VecDeque<(M, usize)>,
    /// The number and the cost of the launches after the last marker.
    unmarked: (usize, u64),
    /// Markers that can be placed again.
    pub spare: Vec<M>,
    window: usize,
    costs: Costs,
    head: Head,
    /// Calls in progress that do their work before they return.
    blocking_calls: usize,
    launched_at: u64,
    forced_at: Option<u64>,
}

impl<M> Default for Backlog<M> {
    fn default() -> Self {
        Self {
            launches: VecDeque::new(),
            queued_cost: 0,
            queued_sure: 0,
            held_for: 0,
            markers: VecDeque::new(),
            unmarked: (0, 0),
            spare: Vec::new(),
            window: FIRST_WINDOW,
            costs: Costs::default(),
            head: Head::default(),
            blocking_calls: 0,
            launched_at: 0,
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
            // What comes after a pause may be work of another sort.
            self.window = if now > self.head.since + REST { FIRST_WINDOW } else { self.window.min(AMPLE_WINDOW) };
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

    fn usual_cost(&self, key: u64) -> u64 {
        self.costs.of(kind_of(key)).usual
    }

    /// Whether this would start the stream on work that may take any time.
    pub fn is_venture(&self, key: u64) -> bool {
        self.launches.is_empty() && self.usual_cost(key) == UNKNOWN_COST
    }

    pub fn is_flood(&self, now: u64) -> bool {
        now <= self.launched_at + FLOOD_GAP
    }

    fn is_tiny(&self, key: u64) -> bool {
        self.usual_cost(key) <= 2 * FLOOD_GAP
    }

    /// Whether a launch has to be listed by itself. With nothing to hinder the slice, the driver's own limit on a queue
    /// keeps a flood short enough.
    #[inline]
    pub fn must_count(&self, key: u64, now: u64, outlook: &Outlook) -> bool {
        outlook.depth.is_some() && !(outlook.unhindered && self.is_flood(now) && self.is_tiny(key))
    }

    /// After a launch of a flood that got no marker: whether its kind may coast, and how many launches may.
    #[inline]
    pub fn coasting(&self, key: u64, outlook: &Outlook) -> (bool, u64) {
        if self.ends_uncounted() {
            return (true, MAX_WINDOW as u64);
        }
        let before_marker = (self.window.min(AMPLE_WINDOW) / 2).saturating_sub(self.unmarked.0 + 1);
        let count = before_marker.min(self.window.saturating_sub(self.launches.len()));
        (self.is_tiny(key), if self.is_tiny(key) && !outlook.holds() { count as u64 } else { 0 })
    }

    fn ends_uncounted(&self) -> bool {
        self.unmarked.0 > 0 && self.launches.back().is_some_and(|last| last.kind == UNCOUNTED)
    }

    /// Lists the launches that have coasted since the last listed one.
    #[inline]
    pub fn push_coasted(&mut self, count: u64, now: u64) {
        let Some(&Launch { cost, at, .. }) = self.launches.back().filter(|_| count > 0) else { return };
        let was_flood = now <= at.max(self.launched_at) + FLOOD_GAP * (count + 1);
        if !self.ends_uncounted() {
            (0..count.min(MAX_WINDOW as u64)).for_each(|_| self.push_kind(ASSORTED, cost, at));
        }
        if was_flood {
            self.launched_at = now;
        }
    }

    /// Whether the next launch should be followed by a marker. Any launch may be.
    pub fn wants_marker(&self, key: u64, now: u64) -> bool {
        let (count, cost) = self.unmarked;
        // It may begin a flood. If not, the stream itself tells when it is over.
        let is_tiny_start = self.launches.is_empty() && self.is_tiny(key);
        !(self.is_flood(now) || is_tiny_start)
            || count + 1 >= self.window.min(AMPLE_WINDOW) / 2
            || cost + self.usual_cost(key) >= MARK_EVERY
    }

    #[inline]
    pub fn push(&mut self, marker: Option<M>, key: u64, now: u64) {
        self.push_kind(kind_of(key), self.costs.of(kind_of(key)), now);
        if let Some(marker) = marker {
            self.markers.push_back((marker, std::mem::take(&mut self.unmarked).0));
        }
    }

    /// For a launch that need not be counted. It is enough to know that the stream has work.
    #[inline]
    pub fn push_uncounted(&mut self, now: u64) {
        self.launched_at = now;
        if !self.ends_uncounted() {
            self.push_kind(UNCOUNTED, Cost { usual: FLOOD_GAP, sure: 0 }, now);
        }
    }

    #[inline]
    fn push_kind(&mut self, kind: usize, cost: Cost, now: u64) {
        self.start_if_idle(now);
        self.launched_at = now;
        self.queued_cost += cost.usual;
        self.queued_sure += cost.sure;
        self.unmarked = (self.unmarked.0 + 1, self.unmarked.1 + cost.usual);
        self.launches.push_back(Launch { kind, cost, at: now, held_for: self.held_for });
    }

    /// For when the stream itself may no longer be asked whether it has drained.
    pub fn forget_unmarked(&mut self) {
        let (count, cost) = std::mem::take(&mut self.unmarked);
        self.queued_sure -= self.launches.drain(self.launches.len() - count..).map(|it| it.cost.sure).sum::<u64>();
        self.queued_cost -= cost;
    }

    /// For when its markers may no longer be asked either.
    pub fn forget_all(&mut self) {
        self.spare.extend(self.markers.drain(..).map(|(marker, _)| marker));
        self.launches.clear();
        (self.queued_cost, self.queued_sure, self.unmarked) = (0, 0, (0, 0));
    }

    /// How long the stream may be left alone: a third of the time that its work took in the past.
    pub fn slack(&self, now: u64) -> u64 {
        // The news of a stall must not go stale.
        let most = if self.is_stalled(now) { MILLISECOND } else { MAX_STRIDE };
        (self.queued_sure.saturating_sub(now.saturating_sub(self.head.since)) / 3).min(most)
    }

    /// How long a launch may sleep where nothing but a crowded queue holds it back. If that is full by count, it holds
    /// little work, and the program must keep ahead of the card.
    pub fn wait_for_room(&self, now: u64) -> u64 {
        let head = self.launches.front().filter(|_| self.launches.len() >= self.window);
        self.slack(now).min(head.map_or(u64::MAX, |head| (self.head.since + head.cost.sure).saturating_sub(now)))
    }

    /// Retires all that has finished. `drained` is asked only about launches after the last marker.
    pub fn settle(&mut self, now: u64, finished: impl Fn(&M) -> bool, drained: impl FnOnce() -> bool) {
        match self.markers.make_contiguous() {
            [earlier @ .., (last, _)] if !finished(last) => {
                let markers = earlier.partition_point(|(marker, _)| finished(marker));
                self.retire(markers, false, now);
            }
            _ => self.retire(self.markers.len(), self.unmarked.0 > 0 && drained(), now),
        }
        self.head.seen_running = self.head.seen_running.max(now);
    }

    /// Makes room in a crowded queue with as few queries as it can, since each costs a microsecond.
    pub fn make_room(&mut self, now: u64, finished: impl Fn(&M) -> bool) {
        let (before, half) = (self.launches.len(), self.markers.len().div_ceil(2));
        let keeps_up = half > 0 && finished(&self.markers[half - 1].0);
        if keeps_up {
            self.retire(half, false, now);
        } else {
            self.settle(now, finished, || false);
        }
        if before >= self.window {
            let limit = if keeps_up { AMPLE_WINDOW } else { MAX_WINDOW };
            self.window = self.window.max(limit.min(self.window + before - self.launches.len()));
        }
    }

    fn retire(&mut self, markers: usize, with_unmarked: bool, now: u64) {
        let unmarked = if with_unmarked { std::mem::take(&mut self.unmarked).0 } else { 0 };
        let first = if markers > 0 { self.markers[0].1 } else { unmarked };
        let mut count = unmarked;
        for (marker, ended) in self.markers.drain(..markers) {
            self.spare.push(marker);
            count += ended;
        }
        if count == 0 {
            return;
        }
        // The time during which the first group was seen running is its own. The rest is split evenly among all.
        let released = self.forced_at.is_some_and(|at| now.saturating_sub(at) < RELEASED_WITHIN);
        let own = if released { 0 } else { (self.head.seen_running - self.head.since) / first as u64 };
        let each = now.saturating_sub(self.head.seen_running) / count as u64;
        let ran_dry = count == self.launches.len();
        let teaches = self.launches.range(..count).all(|launch| launch.kind != UNCOUNTED);
        for (at, launch) in self.launches.drain(..count).enumerate() {
            let least = if at < first { own } else { 0 };
            if teaches {
                self.costs.learn(launch.kind, least..least + each, ran_dry);
            }
            self.queued_cost -= launch.cost.usual;
            self.queued_sure -= launch.cost.sure;
        }
        self.head = Head::starting(now);
    }

    /// What a sample finds on this stream, whose tag is `lane`.
    pub fn activity(&self, now: u64, lane: u64) -> Option<Activity> {
        let since = self.busy_since()?;
        let stall = self.is_stalled(now).then_some(Stall { lane, since, seen_at: now });
        let arrived = self.launches.front().map_or(since, |head| head.at) + TRANSIT <= now;
        arrived.then_some(Activity { since, stall, moving: stall.is_none() })
    }

    fn is_stalled(&self, now: u64) -> bool {
        let held_for = self.launches.front().map_or(self.held_for, |head| head.held_for);
        self.busy_since().is_some_and(|since| now >= since + STALL_AFTER + 2 * held_for)
    }

    /// Whether the stalled work may be waiting for the next launch here, and not for one that has gone already.
    fn may_release(&self, stall: Stall, now: u64) -> bool {
        let outlasted = self.busy_since().is_none() && stall.seen_at > self.head.since + 3 * TRANSIT;
        outlasted || stall.seen_at > stall.since.saturating_add(LASTING_STALL) && !self.is_stalled(now)
    }

    #[inline]
    pub fn verdict(&mut self, key: u64, now: u64, outlook: &Outlook) -> Verdict {
        if outlook.holds() && !outlook.stall.is_some_and(|stall| self.may_release(stall, now)) {
            return Verdict::Held;
        }
        self.held_for = outlook.held_for;
        let Some(depth) = outlook.depth else { return Verdict::Go };
        let behind_head = self.queued_cost - self.launches.front().map_or(0, |head| head.cost.usual);
        let too_soon = || {
            let left = self.queued_cost.saturating_sub(now.saturating_sub(self.head.since));
            left > JUST_IN_TIME && behind_head + self.usual_cost(key) > JUST_IN_TIME
        };
        let crowded = self.launches.len() >= self.window || behind_head > depth || outlook.just_in_time && too_soon();
        if crowded { Verdict::Crowded } else { Verdict::Go }
    }

    /// How many launches may have passed the head by now, were it waiting for one of them.
    fn passes_due(&self, now: u64) -> u64 {
        let Some(since) = self.busy_since().filter(|&since| now > since + DOUBLING) else { return 0 };
        let expected = self.launches.front().map_or(0, |head| self.costs.of(head.kind).usual.min(LONGEST_EXPECTED));
        2u64.saturating_pow(u32::try_from(now.saturating_sub(since + expected) / DOUBLING).unwrap_or(u32::MAX)) - 1
    }

    /// Whether a launch could pass a hold on the strength of work that has in fact just finished.
    #[inline]
    pub fn wants_settling(&self, now: u64, outlook: &Outlook) -> bool {
        outlook.stall.is_some() || self.head.forced < self.passes_due(now)
    }

    /// Whether a held launch must go all the same. The head may be waiting for something that its thread would do next.
    pub fn force(&mut self, now: u64) -> bool {
        let forced = self.head.forced < self.passes_due(now);
        if forced {
            self.head.forced += 1;
            self.forced_at = Some(now);
        }
        forced
    }

    /// Forgets all work and every marker, for when they have gone with their context.
    pub fn abandon(&mut self) {
        *self = Self { blocking_calls: self.blocking_calls, head: std::mem::take(&mut self.head), ..Self::default() };
    }
}
