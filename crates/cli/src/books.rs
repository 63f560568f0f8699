//! Who holds, or was promised, how much of each card.

use gpuslice_driver::Card;
use gpuslice_ledger::{Bytes, CardUse, Flags, MAX_DEPTH, Name, Snapshot};

use crate::failure::Outcome;
use crate::{list, text};

pub const MAX_SLICES: usize = 256;
/// What the driver takes for a card in use, and for each process, beyond what the meter sees.
const UNMETERED: u64 = 16 << 20;
const UNMETERED_BY_PROCESS: u64 = 4 << 20;

pub struct Books(Vec<(Name, Snapshot)>);

struct Claim<'a> {
    name: &'a Name,
    slice: &'a Snapshot,
    card: &'a CardUse,
    /// What it adds to the claims of the slices around it.
    bytes: u64,
    is_outermost: bool,
}

/// One card's page of the books.
pub struct Page<'a> {
    books: &'a Books,
    card: &'a Card,
    claims: Vec<Claim<'a>>,
    /// What processes in no slice hold.
    outside: u64,
}

impl Books {
    /// The quota of a pod is its cluster's business, so what a pod holds counts as held outside.
    pub fn read() -> Outcome<Self> {
        let mut slices = list::running(|_| {})?;
        slices.retain(|(_, slice)| !slice.flags.contains(Flags::SCHEDULED));
        Ok(Self(slices))
    }

    fn ancestors<'a>(&'a self, slice: &'a Snapshot) -> impl Iterator<Item = &'a Snapshot> {
        let parent = |inner: &&Snapshot| {
            let serial = inner.parent_serial?;
            self.0.iter().map(|(_, it)| it).find(|it| it.serial == serial)
        };
        std::iter::successors(Some(slice), parent).skip(1).take(MAX_DEPTH)
    }

    pub fn page<'a>(&'a self, card: &'a Card) -> Page<'a> {
        // A slice that may use any card has met each that the driver lists, but is promised only those that it uses.
        let on = |slice: &'a Snapshot| {
            let is_fixed = slice.flags.contains(Flags::FIXED_CARDS);
            slice.cards.iter().find(|it| it.uuid == card.uuid && (is_fixed || it.memory_peak > 0))
        };
        let (mut claims, mut outside) = (Vec::new(), card.used.saturating_sub(UNMETERED));
        for (name, slice, on_card) in self.0.iter().filter_map(|(name, it)| Some((name, it, on(it)?))) {
            let is_outermost = self.ancestors(slice).next().is_none();
            let is_covered = self.ancestors(slice).any(|outer| outer.cards.iter().any(|it| it.memory_limit.is_some()));
            let used = if is_outermost { on_card.memory_used } else { 0 };
            let unspent =
                on_card.memory_promised.filter(|_| !is_covered).unwrap_or(0).saturating_sub(on_card.memory_used);
            if used > 0 {
                outside = outside.saturating_sub(used.saturating_add(UNMETERED_BY_PROCESS * slice.pids.len() as u64));
            }
            claims.push(Claim { name, slice, card: on_card, bytes: used.saturating_add(unspent), is_outermost });
        }
        Page { books: self, card, claims, outside }
    }
}

impl Page<'_> {
    /// Leaves out the slices that do not `count`, with what they hold within other slices.
    pub fn keep(&mut self, count: impl Fn(&Snapshot) -> bool) {
        let gone: Vec<Claim> = self.claims.extract_if(.., |claim| !count(claim.slice)).collect();
        for inner in gone.iter().filter(|it| !it.is_outermost) {
            let outermost = self.books.ancestors(inner.slice).last().map(|it| it.serial);
            for outer in self.claims.iter_mut().filter(|it| Some(it.slice.serial) == outermost) {
                outer.bytes -=
                    if outer.card.memory_limit.is_none() { inner.card.memory_used.min(outer.bytes) } else { 0 };
            }
        }
    }

    pub fn slices(&self) -> usize {
        self.claims.len()
    }

    pub fn room(&self) -> u64 {
        self.claims
            .iter()
            .fold(self.card.memory.total.saturating_sub(self.outside), |room, it| room.saturating_sub(it.bytes))
    }

    pub fn promised_percent(&self) -> f64 {
        self.claims.iter().filter_map(|it| it.card.compute_limit).map(|share| share.percent()).sum()
    }

    pub fn is_crowded(&self) -> bool {
        self.claims.len() >= MAX_SLICES
    }

    /// Why one more slice with a quota of `wanted` does not fit, if so.
    pub fn objection(&self, wanted: u64) -> Option<String> {
        const NAMED: usize = 8;
        let card = format!("{} ({})", self.card.name, text::short_card(self.card.uuid));
        if self.is_crowded() {
            return Some(format!("{card} has {MAX_SLICES} slices, which is the most that a card can have"));
        }
        if wanted <= self.room() {
            return None;
        }
        let mut claims: Vec<&Claim> = self.claims.iter().filter(|it| it.bytes > 0).collect();
        claims.sort_by_key(|it| std::cmp::Reverse(it.bytes));
        let describe = |it: &&Claim| {
            format!(
                "{:?} of {} has {}",
                it.name.as_str(),
                text::printable(&text::user_name(it.slice.owner)),
                Bytes(it.bytes)
            )
        };
        let mut holders: Vec<String> = claims.iter().take(NAMED).map(describe).collect();
        if let Some(rest @ [_, ..]) = claims.get(NAMED..) {
            let bytes = rest.iter().map(|it| it.bytes).fold(0, u64::saturating_add);
            holders.push(format!("{} more slices have {}", rest.len(), Bytes(bytes)));
        }
        holders.extend(
            (self.outside > 0).then(|| format!("processes in no slice use {}", Bytes(self.outside + UNMETERED))),
        );
        let (total, room) = (Bytes(self.card.memory.total), Bytes(self.room()));
        Some(format!("{card} has room for {room} of its {total}, not for {}: {}", Bytes(wanted), holders.join(", ")))
    }
}
