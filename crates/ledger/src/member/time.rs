//! A member's GPU time: the caps of its slices, and its turns among the neighbours. Every method is given the time.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use uuid::Uuid;

use super::Member;
use crate::layout::{Flags, Layout, card_key};
use crate::pace::{self, MICROSECOND, MILLISECOND, Outlook, Rate, Sample};
use crate::turn::{Board, Company, Marks, Notice};

/// The work that may wait behind a stream's running launch, however little credit the slice has.
const HORIZON: u64 = 1500 * MICROSECOND;
/// The most that may, where a neighbour of high priority would have to wait for it.
const URGENT_HORIZON: u64 = 400 * MICROSECOND;
/// The most for a slice with no neighbour. It has finished before a new one has made its context.
const LONE_HORIZON: u64 = 100 * MILLISECOND;
/// A slice takes turns on each card that it has had work for in this time.
const CARD_IN_USE: u64 = 500 * MILLISECOND;
/// A process repeats that it has work in flight at least this often.
const BUSY_FOR: u64 = 20 * MILLISECOND;

impl Member {
    #[inline]
    fn layouts(&self) -> impl Iterator<Item = &Layout> {
        self.levels.iter().map(|level| &*level.slice.layout)
    }

    /// The slice that takes turns for this process.
    #[inline]
    fn contender(&self) -> &super::Level {
        self.levels.iter().find(|level| level.slice.layout.has_promise()).unwrap_or_else(|| self.outermost())
    }

    fn family(&self) -> &Layout {
        self.layouts().filter(|layout| layout.share().is_some()).last().unwrap_or(&self.contender().slice.layout)
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether launches have to be looked at.
    #[inline]
    pub fn is_paced(&self) -> bool {
        self.layouts().any(|layout| layout.is_metered() || layout.seat.company() != Company::Alone)
    }

    /// Whether the slice has the turn, or is finishing it.
    pub fn has_turn(&self) -> bool {
        self.contender().slice.layout.seat.state().marks.intersects(Marks::HOLDING)
    }

    pub fn is_in_line(&self) -> bool {
        self.contender().slice.layout.seat.state().marks.contains(Marks::WAITING)
    }

    pub fn was_active_since(&self, time: u64) -> bool {
        let seat = &self.contender().slice.layout.seat;
        seat.active_at() > time || seat.is_busy(time)
    }

    pub fn has_urgent_neighbour(&self) -> bool {
        self.contender().slice.layout.seat.company() == Company::Urgent
    }

    fn note_use(&self, card: Uuid, now: u64) {
        self.on(card).for_each(|(level, at)| level.slice.layout.cards[at].used_at.store(now, Relaxed));
    }

    /// Lets the neighbours on `card` know of the slice, before it has work for the card.
    pub fn arrive(&self, card: Uuid, now: u64) {
        self.note_use(card, now);
        self.step(now);
    }

    /// The wait until all caps are paid for, and the GPU time in hand, if there is a cap.
    #[inline]
    fn balance(&self, now: u64) -> Option<(u64, u64)> {
        let each = self.layouts().filter_map(|layout| Some(layout.gate.balance(now, layout.cap()?)));
        each.reduce(|one, other| (one.0.max(other.0), one.1.min(other.1)))
    }

    #[inline]
    pub fn outlook(&self, now: u64) -> Outlook {
        let layout = &self.contender().slice.layout;
        let seat = &layout.seat;
        let balance = if seat.is_on_credit(now) { Some((0, 2 * HORIZON)) } else { self.balance(now) };
        let (debt, credit) = balance.unwrap_or((0, u64::MAX));
        let depth = match seat.company() {
            Company::Alone => {
                balance.map(|_| credit.clamp(HORIZON, LONE_HORIZON)).or(layout.has_promise().then_some(LONE_HORIZON))
            }
            Company::Neighbours => Some(credit.clamp(HORIZON, 2 * HORIZON)),
            Company::Urgent => Some(URGENT_HORIZON),
        };
        let just_in_time = seat.company() == Company::Urgent;
        let unhindered = seat.company() == Company::Alone && balance.is_none();
        Outlook { debt, awaits_turn: !seat.is_clear(now), depth, unhindered, just_in_time, ..Outlook::default() }
    }

    /// Asks for a launch on the stream `lane` of `card`. The asking is repeated for as long as the launch is held.
    #[inline]
    pub fn ask(&self, now: u64, card: Uuid, lane: u64) -> Outlook {
        let outlook = self.outlook(now);
        if outlook.holds() {
            return self.insist(now, card, lane, outlook);
        }
        if self.contender().slice.layout.seat.note_launch(now) {
            self.note_use(card, now);
        }
        outlook
    }

    #[cold]
    fn insist(&self, now: u64, card: Uuid, lane: u64, mut outlook: Outlook) -> Outlook {
        let layout = &self.contender().slice.layout;
        self.note_use(card, now);
        if outlook.debt == 0 {
            layout.seat.want(now);
            self.step(now);
            outlook = self.outlook(now);
        }
        if !outlook.holds() {
            layout.seat.note_launch(now);
            return outlook;
        }
        let affordable = self.layouts().all(|it| it.cap().is_none() || it.gate.affords_help(now));
        let stall = self.outermost().slice.layout.stalls.other_than(lane, now).filter(|_| affordable);
        if stall.is_some() && self.notice(layout, now).busy_cards.count_ones() > 1 {
            layout.seat.note_tangle(now);
        }
        Outlook { stall, held_for: layout.seat.note_hold(now, outlook.debt > 0), ..outlook }
    }

    /// Sleeps until a launch that `outlook` holds should ask again, and gives the time. `own_work` says that the
    /// launch's own stream is the only one of this process with work in flight.
    pub fn pause(&self, now: u64, outlook: &Outlook, own_work: bool) -> u64 {
        let layout = &self.contender().slice.layout;
        let longest = match outlook.stall {
            Some(_) => 50 * MICROSECOND,
            // Other work may turn out to be waiting for this launch.
            None if self.outermost().slice.layout.seat.busy_processes(now) > own_work.into() => MILLISECOND,
            None if outlook.debt > 0 => 40 * MILLISECOND,
            None => 10 * MILLISECOND,
        };
        let bell = if outlook.debt == 0 { self.board().bell() } else { None };
        let bit = Notice { id: layout.serial(), ..Notice::default() }.bell();
        if !bell.is_some_and(|(bell, seen)| layout.seat.is_clear(now) || bell.wait(seen, bit, now + longest)) {
            std::thread::sleep(Duration::from_nanos(longest.min(outlook.debt.max(MICROSECOND * 50))));
        }
        let pause = now..pace::now();
        self.layouts().for_each(|layout| layout.seat.note_pause(&pause, outlook.debt > 0));
        pause.end
    }

    /// Says whether this process has work in flight, and on which cards some of it is kernels.
    pub fn note_work(&self, now: u64, busy: bool, computing: &[Uuid]) {
        for level in &self.levels {
            let layout = &level.slice.layout;
            let cards = computing.iter().filter_map(|&card| layout.add_card(card)).fold(0, |bits, at| bits | 1 << at);
            layout.seat.note_busy(level.slot, if busy { now + BUSY_FOR } else { 0 }, cards);
        }
    }

    /// Keeps the slice's notice up, and passes the card on when it is time. To be called at each sample, and a few
    /// times a second besides.
    pub fn tend(&self, now: u64) {
        let seat = &self.contender().slice.layout.seat;
        if seat.is_step_due(now) || seat.company() != Company::Alone && seat.is_busy(now) {
            self.step(now);
        }
    }

    fn notice(&self, layout: &Layout, now: u64) -> Notice {
        let mut notice =
            Notice { id: layout.serial(), at: now, active_at: layout.seat.active_at(), ..Notice::default() };
        let mut shares = Vec::new();
        for (at, uuid) in layout.uuids().enumerate() {
            let used_at = layout.cards[at].used_at.load(Relaxed);
            if used_at != 0 {
                notice.cards[at] = (card_key(uuid).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32).max(1) as u32;
                notice.busy_cards |= u16::from(now < used_at + CARD_IN_USE) << at;
                shares.extend(self.on(uuid).filter_map(|(level, at)| level.slice.layout.share_on(at)));
            }
        }
        notice.asked = shares.into_iter().min().map_or(0, |share| share.0);
        notice.family = self.family().serial();
        notice.computing_cards = layout.seat.computing_cards(now);
        let mut promised = self.layouts().filter(|it| it.has_promise()).peekable();
        let high = promised.peek().is_some() && promised.all(|it| it.flags().contains(Flags::HIGH_PRIORITY));
        notice.marks.set(Marks::HIGH_PRIORITY, high);
        notice
    }

    fn step(&self, now: u64) {
        let (layout, mut board) = (&self.contender().slice.layout, self.board());
        let decision = layout.seat.step(now, |state, now| {
            let balance = self.balance(now);
            let owing = balance.is_some_and(|(debt, _)| debt > 0);
            let standing = layout.seat.standing(now, balance.is_some(), owing, self.family().share());
            let decision = state.step(now, &standing, self.notice(layout, now), &board.read(now, layout.serial()));
            board.post(&decision.notice);
            decision
        });
        board.ring(decision.ring, now);
    }

    /// Charges GPU time.
    pub fn charge(&self, card: Uuid, sample: &Sample) {
        let contender = &self.contender().slice.layout;
        let state = contender.seat.state();
        let split = 1 + contender.add_card(card).map_or(0, |at| u64::from(state.overlap[at]));
        let stalls = &self.outermost().slice.layout.stalls;
        let beside_stall = stalls.note(sample);
        self.note_use(card, sample.span.end);
        for (level, at) in self.on(card) {
            let layout = &level.slice.layout;
            let cap = layout.as_cap(layout.share_on(at));
            let rate = Rate { cap, split, extra_credit: state.extra_credit(), beside_stall };
            layout.gate.charge(&layout.cards[at].meter, &rate, sample);
        }
    }
}
