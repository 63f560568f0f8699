//! A slice's side of the turn-taking, in its own file. Its threads leave word here, and any of them applies the rule.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::notice::{CLAIM_LIFE, Marks};
use super::rule::{Company, Decision, Standing, State};
use crate::Share;
use crate::pace::{self, MICROSECOND, MILLISECOND};

const STATE_WORDS: usize = size_of::<State>() / size_of::<u64>();
/// A step takes microseconds. A thread that was stopped in one is passed over after this long.
const LEASE: u64 = MILLISECOND;
/// The time of the last launch is kept no more exactly than this, so that launches seldom write shared memory.
const LAUNCH_GRAIN: u64 = 50 * MICROSECOND;
const TANGLED_FOR: u64 = 10_000 * MILLISECOND;

#[repr(C)]
pub struct Seat {
    company: AtomicU64,
    /// Launches pass until then without a look at the neighbours.
    clear_until: AtomicU64,
    on_credit_until: AtomicU64,
    launched_at: AtomicU64,
    /// Since when launches have been held without a break, or 0.
    held_since: AtomicU64,
    wanted_at: AtomicU64,
    owed_at: AtomicU64,
    tangled_until: AtomicU64,
    /// For each process, by its slot: until when it vouches for work in flight. The lowest bits tell the cards
    /// on which some of that is kernels.
    busy_until: [AtomicU64; 16],
    leased_until: AtomicU64,
    next_step: AtomicU64,
    state: [AtomicU64; STATE_WORDS],
    paused_until: AtomicU64,
    pub throttled: AtomicU64,
    pub waited: AtomicU64,
}

impl Seat {
    #[inline]
    pub fn company(&self) -> Company {
        match self.company.load(Relaxed) {
            0 => Company::Alone,
            1 => Company::Neighbours,
            _ => Company::Urgent,
        }
    }

    #[inline]
    pub fn is_clear(&self, now: u64) -> bool {
        now < self.clear_until.load(Relaxed)
    }

    #[inline]
    pub fn is_on_credit(&self, now: u64) -> bool {
        now < self.on_credit_until.load(Relaxed)
    }

    /// Whether this is news.
    #[inline]
    pub fn note_launch(&self, now: u64) -> bool {
        if self.held_since.load(Relaxed) != 0 {
            self.held_since.store(0, Relaxed);
        }
        let news = now > self.launched_at.load(Relaxed) + LAUNCH_GRAIN;
        if news {
            self.launched_at.store(now, Relaxed);
        }
        news
    }

    pub fn want(&self, now: u64) {
        self.wanted_at.store(now, Relaxed);
    }

    /// Gives the time for which launches have been held.
    pub fn note_hold(&self, now: u64, owing: bool) -> u64 {
        if owing {
            self.owed_at.store(now, Relaxed);
        }
        self.held_since.compare_exchange(0, now, Relaxed, Relaxed).map_or_else(|since| now.saturating_sub(since), |_| 0)
    }

    /// Counts the part of `pause` that no other thread has counted.
    pub fn note_pause(&self, pause: &Range<u64>, owing: bool) {
        let start = self.paused_until.fetch_max(pause.end, Relaxed).max(pause.start);
        if owing { &self.throttled } else { &self.waited }.fetch_add(pause.end.saturating_sub(start), Relaxed);
    }

    pub fn note_tangle(&self, now: u64) {
        self.tangled_until.store(now + TANGLED_FOR, Relaxed);
    }

    pub fn note_busy(&self, slot: usize, until: u64, computing_cards: u16) {
        self.busy_until[slot % self.busy_until.len()].store(until & !0xFFFF | u64::from(computing_cards), Relaxed);
    }

    fn busy(&self, now: u64) -> impl Iterator<Item = u64> {
        self.busy_until.iter().map(|until| until.load(Relaxed)).filter(move |&until| now < until)
    }

    pub fn busy_processes(&self, now: u64) -> usize {
        self.busy(now).count()
    }

    pub fn is_busy(&self, now: u64) -> bool {
        self.busy(now).next().is_some()
    }

    pub fn computing_cards(&self, now: u64) -> u16 {
        self.busy(now).fold(0, |cards, word| cards | word as u16)
    }

    pub fn active_at(&self) -> u64 {
        [&self.launched_at, &self.wanted_at, &self.owed_at].iter().fold(0, |latest, at| latest.max(at.load(Relaxed)))
    }

    pub fn standing(&self, now: u64, capped: bool, owing: bool, family_share: Option<Share>) -> Standing {
        Standing {
            capped,
            owing,
            wants: now < self.wanted_at.load(Relaxed) + CLAIM_LIFE && !owing,
            busy: self.is_busy(now),
            family_share,
            tangled: now < self.tangled_until.load(Relaxed),
            launched_at: self.launched_at.load(Relaxed),
            owed_at: self.owed_at.load(Relaxed),
        }
    }

    pub fn state(&self) -> State {
        bytemuck::cast(self.state.each_ref().map(|word| word.load(Relaxed)))
    }

    pub fn is_step_due(&self, now: u64) -> bool {
        now >= self.next_step.load(Relaxed)
    }

    /// Has the rule applied at the next launch, as after a change of the limits.
    pub fn interrupt(&self) {
        [&self.clear_until, &self.on_credit_until, &self.next_step].iter().for_each(|time| time.store(0, Relaxed));
    }

    /// Runs `decide` on the state, while no other thread does. It gets the time, which may have moved on.
    pub fn step(&self, mut now: u64, decide: impl FnOnce(&mut State, u64) -> Decision) -> Decision {
        let lease = |now: u64| move |until: u64| (until <= now || until > now + 2 * LEASE).then_some(now + LEASE);
        while self.leased_until.fetch_update(Acquire, Relaxed, lease(now)).is_err() {
            std::thread::yield_now();
            now = pace::now();
        }
        let mut state = self.state();
        let now = state.not_before_last_step(now);
        let decision = decide(&mut state, now);
        let words: [u64; STATE_WORDS] = bytemuck::cast(state);
        self.state.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));

        let takes_turns = decision.turn_ends != u64::MAX;
        let look_again_in = match decision.company {
            _ if !takes_turns => 50 * MILLISECOND,
            Company::Urgent => 100 * MICROSECOND,
            _ => 2 * MILLISECOND,
        };
        let in_line = decision.notice.is(Marks::PHASE | Marks::LATE);
        self.next_step.store(if in_line { 0 } else { now + 20 * MILLISECOND }, Relaxed);
        self.company.store(decision.company as u64, Relaxed);
        self.on_credit_until.store(if decision.on_credit { decision.turn_ends } else { 0 }, Relaxed);
        self.clear_until.store(decision.turn_ends.min(now + look_again_in), Relaxed);
        if decision.turn_ends != 0 && self.wanted_at.swap(0, Relaxed) != 0 {
            self.launched_at.store(now, Relaxed);
        }
        self.leased_until.store(0, Release);
        decision
    }
}
