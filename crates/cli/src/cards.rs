//! Which cards a new slice is on.

use std::cmp::Reverse;

use gpuslice_driver::vendor::find_card;
use gpuslice_driver::{Card, Vendor, label};
use gpuslice_ledger::{Bytes, Error, Limits, Quota, Slice, Uuid};

use crate::books::Books;
use crate::failure::{Failure, Outcome};
use crate::inventory;

/// So many of these cards are wanted, for a slice with these limits.
pub struct Wish {
    pub candidates: Vec<Card>,
    count: usize,
    limits: Limits,
}

/// For the commands that try a card with no limits in mind.
pub fn choose(machine: &[Card], list: Option<&str>) -> Outcome<Vec<Card>> {
    Ok(Wish::new(machine, list, Limits::default(), None)?.pick(&Books::read()?))
}

impl Wish {
    /// `enclosing` is the slice that the command itself runs in, whose cards are all that it may choose from.
    pub fn new(machine: &[Card], list: Option<&str>, limits: Limits, enclosing: Option<&Slice>) -> Outcome<Self> {
        let all = inventory::uuids(machine);
        let uuids = enclosing.and_then(Slice::cards).unwrap_or_else(|| all.clone());
        let visible = (Vendor::of(all[0]).visible)(&all, &uuids);
        let mut allowed = visible.as_ref().map_or_else(|| uuids.clone(), |visible| visible.cards.clone());
        allowed.retain(|card| uuids.contains(card));
        let (uuids, count) = match list.map(|list| list.trim().to_ascii_lowercase()).as_deref() {
            Some("all") => (uuids, None),
            Some(list) if list.starts_with("auto") => (allowed, Some(auto_count(list)?)),
            Some(list) => (named(list, &uuids)?, None),
            None => (allowed, visible.is_none().then_some(1)),
        };
        let mut candidates: Vec<Card> =
            uuids.iter().filter_map(|&uuid| machine.iter().find(|card| card.uuid == uuid).cloned()).collect();
        let (usable, count) = (candidates.len(), count.unwrap_or(candidates.len()));
        if usable < count {
            return Err(Failure::usage(format!(
                "{count} cards were asked for, but {usable} can be used; ask for fewer"
            )));
        }
        if count == 0 {
            let setting = visible.map(|visible| visible.setting).unwrap_or_default();
            return Err(Failure::unenforceable(format!("{setting} names no whole card; fix it, or use --device")));
        }
        let mut misfit = None;
        candidates.retain(|card| {
            let fits = limits.memory.map_or(Ok(()), |quota| check_quota(quota, card, enclosing));
            fits.map_err(|why| misfit.get_or_insert(why)).is_ok()
        });
        misfit.filter(|_| candidates.len() < count).map_or(Ok(Self { candidates, count, limits }), Err)
    }

    pub fn has_choice(&self) -> bool {
        self.candidates.len() > self.count
    }

    /// The cards on which the limits fit beside the running slices come first, then those with most left.
    pub fn pick(&self, books: &Books) -> Vec<Card> {
        let mut cards = self.candidates.clone();
        if self.has_choice() {
            cards.sort_by_cached_key(|card| {
                let page = books.page(card);
                let wanted = self.limits.memory.map_or(0, |quota| quota.bytes(card.memory.total));
                let (room, promised) = (page.room(), page.promised_percent());
                let too_busy = promised + self.limits.compute.map_or(0.0, |share| share.percent()) > 100.0;
                (page.is_crowded(), wanted > room, too_busy, Reverse(room), promised as u64, page.slices())
            });
            cards.truncate(self.count);
        }
        cards
    }
}

fn auto_count(list: &str) -> Outcome<usize> {
    let count = if list == "auto" {
        Some(1)
    } else {
        list.split_once(':').filter(|(word, _)| word.trim() == "auto").and_then(|(_, it)| it.trim().parse().ok())
    };
    count
        .filter(|&count| count > 0)
        .ok_or_else(|| Failure::usage(format!("--device {list:?} has no count; write it like auto:2")))
}

fn named(list: &str, cards: &[Uuid]) -> Outcome<Vec<Uuid>> {
    let unknown = |entry: &str| {
        let last = cards.len() - 1;
        Failure::usage(format!("there is no card {entry:?}; give an index from 0 to {last}, a UUID, auto:N or all"))
    };
    let mut chosen = Vec::new();
    for entry in list.split([',', ' ']).filter(|entry| !entry.is_empty()) {
        let card = cards[find_card(entry, cards).ok_or_else(|| unknown(entry))?];
        if !chosen.contains(&card) {
            chosen.push(card);
        }
    }
    if chosen.is_empty() { Err(unknown("")) } else { Ok(chosen) }
}

fn check_quota(quota: Quota, card: &Card, enclosing: Option<&Slice>) -> Outcome {
    let name = format!("{} ({})", card.name, label(card.uuid));
    match card.memory.total {
        0 => Err(Error::UnifiedMemory(name).into()),
        total => check_size(quota.bytes(total), total, &name, enclosing),
    }
}

/// `most` is all that `card` has, or all that `enclosing` has of it.
pub fn check_size(bytes: u64, most: u64, card: &str, enclosing: Option<&Slice>) -> Outcome {
    let (quota, most) = (Bytes(bytes), Bytes(most));
    match enclosing {
        Some(outer) if bytes > most.0 => Err(Failure::beyond(outer, most, quota)),
        None if bytes > most.0 => Err(Failure::unenforceable(format!(
            "a quota of {quota} is larger than {card}, which has {most}; ask for less"
        ))),
        _ if bytes <= Quota::SMALLEST => Err(Error::QuotaTooSmall(quota).into()),
        _ => Ok(()),
    }
}
