//! Whose turn it is, as pure logic. Each slice applies the same rule to the same notices, so no one is in charge.
//!
//! A card that serves several processes at once switches among them unseen, and nobody can tell whose time it was. So
//! slices that share a card take turns, in the order of weighted fair queueing.

use bytemuck::{Pod, Zeroable};

use super::notice::{ACTIVE_FOR, MEMORY, Marks, Notice, faded};
use crate::pace::{MAX_CREDIT, MICROSECOND, MILLISECOND};
use crate::{MAX_CARDS, Share};

/// Long enough for the change of turns, at about 0.3 ms, to cost little.
const TURN: u64 = 20 * MILLISECOND;
const SHORTEST_TURN: u64 = 4 * MILLISECOND;
/// Ranks that wait for each other lose some milliseconds at each stop, so they run for their share of this long.
const TANGLED_ROUND: u64 = 400 * MILLISECOND;
/// A turn outlives a gap this long, such as the one between two steps of a program.
const LINGER: u64 = 500 * MICROSECOND;
/// After this, the next slice starts beside the work that is left, and the two split the time.
const DRAIN_PATIENCE: u64 = 250 * MILLISECOND;
/// Notices are only advice, so no wait for a turn is longer.
const LONGEST_WAIT: u64 = 10_000 * MILLISECOND;
/// What a slice with no share is left with where the shares of the others fill the card.
const SCRAPS: Share = Share(10_000);
/// A slice that has not been heard of for longer was stopped, and did not hold the card meanwhile.
const LONGEST_STEP: u64 = 50 * MILLISECOND;
/// For this long after a slice of high priority had work, its neighbours keep their queues short.
const ON_CALL: u64 = 15_000 * MILLISECOND;
/// A request should run to its end, so a slice of high priority may save up to spend its share of this long at once.
const URGENT_ROUND: u64 = 1000 * MILLISECOND;
/// How far beyond its share a slice of high priority is remembered to have gone.
const LONGEST_OVERDRAFT: u64 = 1000 * MILLISECOND;

/// What the slice is doing, as its threads have left word.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    pub capped: bool,
    pub owing: bool,
    /// Whether a launch is waiting for a turn.
    pub wants: bool,
    /// Whether work is in flight.
    pub busy: bool,
    /// Whether it has work on one card that waits for work on another.
    pub tangled: bool,
    pub launched_at: u64,
    /// When a launch was last held by the cap.
    pub owed_at: u64,
    pub family_share: Option<Share>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Company {
    #[default]
    Alone,
    Neighbours,
    /// One of them has high priority, and may need the card at any moment.
    Urgent,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    stepped_at: u64,
    /// When the present phase began.
    since: u64,
    busy_at: u64,
    level: u64,
    /// When its time among neighbours is paid for at its share. Until then it is not urgent.
    paid_at: u64,
    /// Further credit that it may earn, for time that neighbours have kept from it.
    makeup: u64,
    /// Further credit that it may earn for its priority. It starts with none.
    savings: u64,
    /// For each of its cards, the number of neighbours that have kernels there.
    pub overlap: [u8; MAX_CARDS],
    pub marks: Marks,
    spare: [u16; 3],
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Decision {
    pub notice: Notice,
    pub company: Company,
    /// Until when it may launch: 0 if it may not, and never if it takes no turns.
    pub turn_ends: u64,
    /// Whether it may do so in debt. Many short turns would waste the card's time.
    pub on_credit: bool,
    /// The bits of the slices to wake.
    pub ring: u32,
}

/// The slices that are first in line on all of their cards.
fn next_in_line<'a>(contenders: impl Iterator<Item = &'a Notice>) -> Vec<&'a Notice> {
    let mut line: Vec<&Notice> = contenders.collect();
    line.sort_unstable_by_key(|it| (!it.is(Marks::URGENT), it.level, it.id));
    let mut taken = Vec::new();
    line.retain(|it| {
        let free = !it.busy_keys().any(|key| taken.contains(&key));
        taken.extend(it.busy_keys().filter(|_| free));
        free
    });
    line
}

fn share_in_family(own: &Notice, whole: Option<Share>, others: &[Notice], now: u64) -> u32 {
    let kin = others.iter().filter(|it| it.family == own.family && it.is_active(now) && it.competes_with(own));
    let asked: u64 = kin.chain([own]).map(|it| u64::from(it.asked)).sum();
    match whole.map(|share| u64::from(share.0.max(own.asked))).filter(|&whole| asked > whole) {
        Some(whole) => (u64::from(own.asked) * whole / asked).max(1) as u32,
        None => own.asked,
    }
}

/// The other slices, as one slice sees them.
struct Field<'a> {
    all: &'a [Notice],
    /// Those that are active on a card of this one.
    rivals: Vec<&'a Notice>,
    /// Its share, or its part of what the shares of the others leave.
    weight: Share,
    oversold: bool,
}

impl<'a> Field<'a> {
    fn new(own: &Notice, all: &'a [Notice], now: u64) -> Self {
        let rivals: Vec<_> = all.iter().filter(|it| it.is_active(now) && it.competes_with(own)).collect();
        let (mut promised, mut without_share) = (0, 0);
        for key in own.busy_keys() {
            let here = || rivals.iter().filter(|it| it.busy_keys().any(|others| others == key));
            promised = promised.max(here().map(|it| it.share).fold(own.share, u32::saturating_add));
            without_share = without_share.max(here().filter(|it| it.share == 0).count() as u32);
        }
        let left = Share(Share::WHOLE.0.saturating_sub(promised) / (without_share + 1)).max(SCRAPS);
        let weight = if own.share == 0 { left } else { Share(own.share) };
        Self { all, rivals, weight, oversold: promised > Share::WHOLE.0 }
    }

    fn any(&self, marks: Marks) -> bool {
        self.rivals.iter().any(|it| it.is(marks))
    }

    /// The level that a slice enters at. From a lower one, it would have the card to itself until it had caught up.
    fn floor(&self, own: &Notice) -> u64 {
        // No slice gets higher by holding the card all the time, so more than that is damage.
        let level = |it: &Notice| it.level.min(if it.share == 0 { SCRAPS } else { Share(it.share) }.whole_for(MEMORY));
        let contending = self.rivals.iter().filter(|it| it.is(Marks::PHASE)).map(|it| level(it)).min();
        let present = || self.all.iter().filter(|it| it.shares_a_card_with(own)).map(level).max();
        contending.or_else(present).unwrap_or(0).saturating_sub(2 * MAX_CREDIT)
    }

    fn line<'b>(&'b self, own: Option<&'b Notice>) -> Vec<&'b Notice> {
        next_in_line(self.all.iter().filter(|it| it.is(Marks::WAITING | Marks::RUNNING)).chain(own))
    }

    fn turn(&self, standing: &Standing) -> u64 {
        match standing {
            Standing { tangled: true, .. } => self.weight.of(TANGLED_ROUND).max(SHORTEST_TURN),
            Standing { capped: true, .. } => self.weight.of(MAX_CREDIT).clamp(SHORTEST_TURN, TURN),
            _ => TURN,
        }
    }
}

impl State {
    /// What it may earn by resting, on top of [`MAX_CREDIT`].
    pub fn extra_credit(&self) -> u64 {
        self.makeup.saturating_add(self.savings)
    }

    /// A thread may have read the clock before another took a step.
    pub fn not_before_last_step(&self, now: u64) -> u64 {
        now.max(self.stepped_at.min(now + LONGEST_STEP))
    }

    /// `own` has the slice's identity, terms and cards. `others` are aged to `now`.
    pub fn step(&mut self, now: u64, standing: &Standing, mut own: Notice, others: &[Notice]) -> Decision {
        own.share = share_in_family(&own, standing.family_share, others, now);
        let field = Field::new(&own, others, now);
        self.account(now, standing, &own, &field);
        let neighbours = || others.iter().filter(|it| it.shares_a_card_with(&own));
        let company = match neighbours().any(|it| it.has_promise() || own.has_promise()) {
            false => Company::Alone,
            true if neighbours()
                .any(|it| it.is(Marks::HIGH_PRIORITY) && now < it.active_at.saturating_add(ON_CALL)) =>
            {
                Company::Urgent
            }
            true => Company::Neighbours,
        };
        own.active_at = own.active_at.max(self.busy_at);
        if company == Company::Alone && !standing.tangled {
            (self.marks, self.overlap, own.level) = (Marks::empty(), [0; MAX_CARDS], self.level);
            return Decision { notice: own, turn_ends: u64::MAX, ..Decision::default() };
        }

        let before = self.marks & Marks::PHASE;
        if standing.wants && before.is_empty() {
            self.level = self.level.max(field.floor(&own));
            self.marks.set(Marks::FRESH, now > self.busy_at.max(standing.owed_at + TURN) + LINGER);
        }
        let turn = field.turn(standing);
        if before != Marks::RUNNING || now >= self.since + turn {
            self.marks.set(Marks::URGENT, own.is(Marks::HIGH_PRIORITY) && self.paid_at <= now);
        }
        own.level = self.level;
        own.marks |= self.marks & Marks::URGENT;
        let phase = self.next_phase(now, standing, &own, &field);
        if phase != before || phase == Marks::RUNNING && now >= self.since + turn {
            self.since = now;
        }
        if before == Marks::RUNNING && phase.is_empty() {
            // The wait for more work was not its own wish.
            self.paid_at = self.paid_at.saturating_sub(field.weight.whole_for(LINGER));
        }
        let overdue = standing.busy && !phase.intersects(Marks::HOLDING);
        self.marks = (self.marks - Marks::PHASE) | phase;
        self.marks.set(Marks::LATE, overdue || phase == Marks::DRAINING && now > self.since + TURN / 2);
        self.marks &= if phase == Marks::WAITING { Marks::all() } else { !Marks::FRESH };
        own.marks |= self.marks;

        let ring = match phase {
            _ if phase == before => 0,
            Marks::RUNNING if before.is_empty() => 0,
            Marks::RUNNING => own.bell(),
            _ if phase == Marks::DRAINING || before.is_empty() => 0,
            _ => field.line(None).iter().filter(|it| it.is(Marks::WAITING)).fold(0, |bits, it| bits | it.bell()),
        };
        let turn_ends = if phase == Marks::RUNNING { self.since + turn } else { 0 };
        Decision { notice: own, company, turn_ends, on_credit: standing.tangled || !field.rivals.is_empty(), ring }
    }

    /// Books the time since the last step.
    fn account(&mut self, now: u64, standing: &Standing, own: &Notice, field: &Field) {
        let last_step = std::mem::replace(&mut self.stepped_at, now);
        let passed = now.saturating_sub(last_step);
        self.savings = match own.is(Marks::HIGH_PRIORITY) && last_step != 0 {
            true => self.savings.saturating_add(passed).min(URGENT_ROUND - field.weight.of(URGENT_ROUND)),
            false => 0,
        };
        let held = if self.marks.intersects(Marks::HOLDING | Marks::LATE) { passed.min(LONGEST_STEP) } else { 0 };
        let busy_cards = (0..MAX_CARDS).filter(|at| own.busy_cards >> at & 1 != 0);
        let cost =
            field.weight.whole_for(held / (1 + busy_cards.map(|at| u64::from(self.overlap[at])).min().unwrap_or(0)));
        self.level = faded(self.level, passed).saturating_add(cost);
        if !field.rivals.is_empty() {
            let credit = MAX_CREDIT + self.savings;
            self.paid_at = (self.paid_at.max(now.saturating_sub(credit)) + cost).min(now + LONGEST_OVERDRAFT);
        }
        if standing.busy {
            self.busy_at = now;
        }
        if passed > LONGEST_STEP {
            // Its claim has lapsed, so it comes back as a newcomer.
            self.marks -= Marks::PHASE;
        }
        let waiting = self.marks.contains(Marks::WAITING);
        let kept_back =
            waiting && now > self.since + MAX_CREDIT / 2 || (waiting || standing.busy) && field.any(Marks::LATE);
        let rested = now > self.busy_at.max(standing.owed_at) + ACTIVE_FOR && !waiting;
        self.makeup = match field.rivals.is_empty() || field.oversold || rested {
            true => 0,
            false => {
                (faded(self.makeup, passed) + if kept_back { 2 * passed.min(LONGEST_STEP) } else { 0 }).min(MEMORY)
            }
        };
        self.overlap = own.cards.map(|key| field.rivals.iter().filter(|it| it.computes_on(key)).count().min(255) as u8);
    }

    fn next_phase(&self, now: u64, standing: &Standing, own: &Notice, field: &Field) -> Marks {
        let (phase, lasted) = (self.marks & Marks::PHASE, now.saturating_sub(self.since));
        let line = field.line(Some(own));
        let is_next = line.iter().any(|it| it.id == own.id);
        // A launch that has just passed may not be in flight yet.
        let quiet_for = |time| !standing.busy && now > standing.launched_at + time;
        if phase == Marks::RUNNING {
            if !standing.wants && quiet_for(LINGER) && now > self.busy_at.max(self.since) + LINGER {
                return Marks::empty();
            }
            let turn = field.turn(standing);
            let cuts_in = |it: &&Notice| {
                it.is(Marks::RUNNING)
                    || it.is(Marks::URGENT) && !own.is(Marks::URGENT)
                    || it.is(Marks::FRESH) && lasted >= turn / 7
            };
            let over = match lasted >= turn {
                true => !is_next || standing.owing,
                false => !is_next && line.iter().filter(|it| it.competes_with(own)).any(cuts_in),
            };
            return if over { Marks::DRAINING } else { Marks::RUNNING };
        }
        let in_the_way = |it: &&Notice| {
            let outranked = own.is(Marks::URGENT) && !it.is(Marks::URGENT);
            // Whoever waits for an answer is better served by half of the card now.
            it.is(Marks::HOLDING) && !outranked && !(it.is(Marks::LATE) && self.marks.contains(Marks::FRESH))
        };
        let starved = phase == Marks::WAITING && lasted > LONGEST_WAIT;
        if standing.wants && (starved || is_next && !field.rivals.iter().any(in_the_way)) {
            Marks::RUNNING
        } else if phase == Marks::DRAINING && !quiet_for(LINGER / 4) && lasted < DRAIN_PATIENCE {
            Marks::DRAINING
        } else if standing.wants {
            Marks::WAITING
        } else {
            Marks::empty()
        }
    }
}
