//! A process's place in its slice, and in each slice that encloses that one.

mod time;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use uuid::Uuid;

use crate::account::{Record, Verdict};
use crate::anchor::{self, Anchor, Hold, Token};
use crate::locks::{self, Mode};
use crate::slice::MEMBERS;
use crate::turn::Board;
use crate::{CardUse, Error, Flags, Limits, Quota, Slice, pace};

/// A process that has a slot locks the byte of its ticket.
pub fn ticket_byte(ticket: u64) -> Range<u64> {
    locks::byte(MEMBERS.end + ticket % (1 << 60))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    OverQuota,
    /// The card is not one of the slice's.
    OtherCard,
}

/// What the quota allows on a card. Its methods are the rule for every memory query.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub quota: u64,
    pub left: u64,
}

impl Room {
    /// Keeps `reserve` back from what is shown as free.
    pub fn less(self, reserve: u64) -> Self {
        Self { left: self.left.saturating_sub(reserve), ..self }
    }

    pub fn total(self, native: u64) -> u64 {
        native.min(self.quota)
    }

    pub fn free(self, native: u64) -> u64 {
        native.min(self.left)
    }
}

struct Level {
    slice: Slice,
    identity: u64,
    ticket: u64,
    slot: usize,
    /// When a query or a new peak may next be checked for the memory of dead processes.
    next_sweep: AtomicU64,
}

pub struct Member {
    /// The process's own slice comes first.
    levels: Vec<Level>,
    anchor_path: OnceLock<PathBuf>,
    anchor: OnceLock<Option<Anchor>>,
    board: Mutex<Board>,
}

impl Level {
    fn enter(slice: Slice) -> Result<Self, Error> {
        let failed = |error| Error::storage(slice.path())(error);
        let ticket = slice.layout.tickets.fetch_add(1, AcqRel).wrapping_add(1);
        locks::take(&slice.file, Mode::Shared, ticket_byte(ticket)).map_err(failed)?;
        let mut level = Self {
            identity: anchor::identity(&slice.file).map_err(failed)?,
            slice,
            ticket,
            slot: 0,
            next_sweep: 0.into(),
        };
        level.sweep_slots();
        level.slot = level.slice.layout.account.enter(ticket).ok_or(Error::TooManyProcesses)?;
        level.slice.layout.set_leaving(level.slot, false);
        Ok(level)
    }

    fn sweep_slots(&self) {
        // If the program has closed the descriptor and reused its number, everybody would look dead.
        let sound = std::cell::LazyCell::new(|| anchor::identity(&self.slice.file).is_ok_and(|it| it == self.identity));
        let alive = |ticket| ticket == self.ticket || !*sound || locks::held(&self.slice.file, ticket_byte(ticket));
        self.slice.layout.account.sweep_slots(alive);
    }
}

impl Member {
    /// `chain` has at least one slice, and the innermost first. Its neighbours are those that meet in the folder
    /// `forum`.
    pub fn enter(chain: Vec<Slice>, forum: &Path) -> Result<Self, Error> {
        Ok(Self {
            levels: chain.into_iter().map(Level::enter).collect::<Result<_, _>>()?,
            anchor_path: OnceLock::new(),
            anchor: OnceLock::new(),
            board: Mutex::new(Board::in_folder(forum)),
        })
    }

    #[inline]
    fn outermost(&self) -> &Level {
        &self.levels[self.levels.len() - 1]
    }

    pub fn outermost_slice(&self) -> &Slice {
        &self.outermost().slice
    }

    /// Gives the outermost slice limits of its own on one card.
    pub fn limit_card(&self, card: Uuid, limits: Limits) {
        let layout = &self.outermost_slice().layout;
        layout.add_card(card).inspect(|&at| layout.tighten(Some(at), limits));
    }

    /// Says that the process is about to end. Its memory stays charged until it has.
    pub fn leave(&self) {
        self.levels.iter().for_each(|level| level.slice.layout.set_leaving(level.slot, true));
    }

    /// The use of the outermost slice, without the processes that are about to end.
    pub fn lasting_use(&self) -> Vec<CardUse> {
        let level = self.outermost();
        self.sweep(level);
        let mut cards = CardUse::all(&level.slice.layout);
        let leavers = level.slice.layout.leavers().map(|slot| &level.slice.layout.account.slots[slot]);
        for slot in leavers.filter(|slot| slot.owner.load(Acquire) != 0) {
            for (card, holding) in cards.iter_mut().zip(&slot.holdings) {
                card.memory_used = card.memory_used.saturating_sub(holding.granted.load(Acquire));
            }
        }
        cards
    }

    pub fn slice(&self) -> &Slice {
        &self.levels[0].slice
    }

    /// Notes that memory passes the meter here. True if that breaks a quota.
    pub fn note_unseen_memory(&self) -> bool {
        self.levels.iter().for_each(|level| level.slice.set_flags(Flags::UNSEEN_MEMORY, true));
        self.levels.iter().any(|level| level.slice.limits().memory.is_some())
    }

    /// Notes that launches pass the hooks here. True if that breaks a limit.
    pub fn note_unseen_work(&self) -> bool {
        self.levels.iter().for_each(|level| level.slice.set_flags(Flags::UNSEEN_WORK, true));
        self.levels.iter().any(|level| level.slice.limits().compute.is_some_and(|share| share < crate::Share::WHOLE))
    }

    /// Names the device file that shared memory is tied to. It is opened when first needed.
    pub fn set_anchor(&self, path: impl FnOnce() -> PathBuf) {
        self.anchor_path.get_or_init(path);
    }

    pub fn anchor(&self) -> Option<&Anchor> {
        let path = self.anchor_path.get()?;
        self.anchor.get_or_init(|| Anchor::open(path).ok()).as_ref()
    }

    /// Each level that has the card, with the card's position there.
    fn on(&self, card: Uuid) -> impl Iterator<Item = (&Level, usize)> {
        self.levels.iter().filter_map(move |level| Some((level, level.slice.layout.add_card(card)?)))
    }

    pub fn may_use(&self, card: Uuid) -> bool {
        self.on(card).count() == self.levels.len()
    }

    /// Notes a card's own size, from which a quota in percent follows.
    pub fn note_total(&self, card: Uuid, bytes: u64) {
        for (level, at) in self.on(card) {
            let _ = level.slice.layout.cards[at].total.compare_exchange(0, bytes, AcqRel, Relaxed);
        }
    }

    /// Whether a quota is a percentage of a card whose size is still unknown.
    pub fn needs_total(&self, card: Uuid) -> bool {
        let is_relative = |level: &Level| matches!(level.slice.limits().memory, Some(Quota::OfCard(_)));
        self.levels.iter().any(is_relative)
            && self.on(card).any(|(level, at)| level.slice.layout.cards[at].total.load(Relaxed) == 0)
    }

    /// The card's own size, if it is known and a quota is larger.
    pub fn card_under_quota(&self, card: Uuid) -> Option<u64> {
        self.on(card).find_map(|(level, at)| {
            let total = level.slice.layout.cards[at].total.load(Relaxed);
            (0 < total && total < level.slice.layout.quota(at)?).then_some(total)
        })
    }

    /// Refunds what dead processes and closed descriptors held.
    fn sweep(&self, level: &Level) {
        level.sweep_slots();
        self.sweep_records(level, |_| true);
    }

    /// Each other process costs a system call, so those get a twentieth of the time at most.
    fn sweep_now_and_then(&self, level: &Level) {
        if level.slice.layout.account.slots_used.load(Relaxed) > 1 {
            let start = pace::now();
            if start >= level.next_sweep.load(Relaxed) {
                level.sweep_slots();
                level.next_sweep.store(start + 20 * (pace::now() - start), Relaxed);
            }
        }
        self.sweep_records(level, |_| true);
    }

    fn sweep_records(&self, level: &Level, concerns: impl Fn(Token) -> bool) {
        let tied_to = level.slice.layout.anchor.load(Acquire);
        if tied_to != 0
            && let Some(anchor) = self.anchor().filter(|anchor| anchor.identity == tied_to && anchor.is_open())
        {
            level.slice.layout.account.sweep_records(|token| !concerns(Token(token)) || anchor.is_held(Token(token)));
        }
    }

    /// `None` where no quota applies.
    pub fn room(&self, card: Uuid) -> Option<Room> {
        let rooms = self.on(card).filter_map(|(level, at)| {
            let quota = level.slice.layout.quota(at)?;
            self.sweep_now_and_then(level);
            Some(Room { quota, left: quota.saturating_sub(level.slice.layout.account.used(at)) })
        });
        rooms.reduce(|one, other| Room { quota: one.quota.min(other.quota), left: one.left.min(other.left) })
    }

    /// The quota, if it is the same on all cards that the slice has met.
    pub fn common_quota(&self) -> Option<u64> {
        let on_card = |card| self.on(card).filter_map(|(level, at)| level.slice.layout.quota(at)).min();
        self.slice().layout.uuids().map(on_card).reduce(|one, other| one.filter(|_| one == other))?
    }

    /// What this process alone is charged.
    pub fn own_use(&self, card: Uuid) -> u64 {
        let own = |(level, at): (&Level, usize)| {
            level.slice.layout.account.slots[level.slot].holdings[at].granted.load(Acquire)
        };
        self.on(card).next().map_or(0, own)
    }

    pub fn reserve(&self, card: Uuid, bytes: u64) -> Result<(), Refusal> {
        if !self.may_use(card) {
            return Err(Refusal::OtherCard);
        }
        for (granted, (level, at)) in self.on(card).enumerate() {
            if !self.reserve_in(level, at, bytes) {
                self.on(card).take(granted).for_each(|(it, at)| it.slice.layout.account.refund(it.slot, at, bytes));
                self.on(card)
                    .take(granted + 1)
                    .for_each(|(it, at)| it.slice.layout.cards[at].tally.note_refusal(bytes));
                return Err(Refusal::OverQuota);
            }
        }
        Ok(())
    }

    /// To be called once the driver has given what was reserved.
    pub fn note_peak(&self, card: Uuid) {
        for (level, at) in self.on(card) {
            let (account, peak) = (&level.slice.layout.account, &level.slice.layout.cards[at].tally.peak);
            if account.used(at) > peak.load(Relaxed) {
                self.sweep_now_and_then(level);
                peak.fetch_max(account.used(at), Relaxed);
            }
        }
    }

    fn reserve_in(&self, level: &Level, card: usize, bytes: u64) -> bool {
        /// Enough for racing processes to draw apart. A rival that was stopped in mid-request then counts as granted.
        const ROUNDS: u32 = 12;
        /// Keeps the counters from wrapping where there is no quota.
        const UNLIMITED: u64 = 1 << 56;
        let layout = &level.slice.layout;
        for round in 0..ROUNDS {
            match layout.account.reserve(level.slot, card, bytes, layout.quota(card).unwrap_or(UNLIMITED)) {
                Verdict::Granted => return true,
                _ if round == 0 => self.sweep(level),
                Verdict::Full => break,
                Verdict::Contended => std::thread::sleep(Duration::from_micros(fastrand::u64(..16 << round))),
            }
        }
        false
    }

    /// Charges memory that the process already has, even past the quota.
    pub fn impose(&self, card: Uuid, bytes: u64) {
        self.on(card).for_each(|(level, at)| level.slice.layout.account.impose(level.slot, at, bytes));
    }

    pub fn refund(&self, card: Uuid, bytes: u64) {
        self.on(card).for_each(|(level, at)| level.slice.layout.account.refund(level.slot, at, bytes));
    }

    /// Charges memory to the slice for as long as anybody holds `token`, and holds it. The caller then refunds its own
    /// charge for the same memory.
    pub fn publish(&self, card: Uuid, bytes: u64, token: Token) -> Option<Hold<'_>> {
        let anchor = self.anchor()?;
        // Earlier memory may have had this token, and would seem to be held again.
        self.levels.iter().for_each(|level| self.sweep_records(level, |other| other == token));
        let hold = anchor.hold(token)?;
        let published = self.on(card).all(|(level, at)| {
            let layout = &level.slice.layout;
            let (Ok(tied_to) | Err(tied_to)) = layout.anchor.compare_exchange(0, anchor.identity, AcqRel, Acquire);
            let record = Record::new(at, bytes, token.0).filter(|_| [0, anchor.identity].contains(&tied_to));
            let position = record.and_then(|record| layout.account.publish(record));
            // Sweeping whenever the table has doubled keeps it short at a constant cost per record.
            if position.is_none_or(|position| (position + 1).is_power_of_two()) {
                self.sweep(level);
            }
            position.is_some()
        });
        published.then_some(hold)
    }
}
