//! Which cards a new slice is on.

use gpuslice_driver::Card;
use gpuslice_driver::cuda::{VISIBLE_DEVICES, find_card, uuid_text, visible_cards};
use gpuslice_ledger::{Bytes, Limits, Quota, Slice, Uuid};

use crate::failure::{Failure, Outcome};
use crate::{inventory, list};

/// `enclosing` is the slice that the command itself runs in, whose cards are all that it may choose from.
pub fn choose(machine: &[Card], list: Option<&str>, limits: Limits, enclosing: Option<&Slice>) -> Outcome<Vec<Card>> {
    let uuids = enclosing.and_then(Slice::cards).unwrap_or_else(|| machine.iter().map(|card| card.uuid).collect());
    let cards_of = |uuids: &[Uuid]| -> Vec<Card> {
        uuids.iter().filter_map(|&uuid| machine.iter().find(|card| card.uuid == uuid).cloned()).collect()
    };
    let visible = std::env::var(VISIBLE_DEVICES).ok();
    let allowed = visible.as_ref().map_or_else(|| uuids.clone(), |value| visible_cards(value, &uuids));
    let list = list.map(|list| list.trim().to_ascii_lowercase());
    let chosen = match list.as_deref() {
        Some("all") => cards_of(&uuids),
        Some(list) if list.starts_with("auto") => roomiest(cards_of(&allowed), auto_count(list)?, limits)?,
        Some(list) => cards_of(&named(list, &uuids)?),
        None if visible.is_some() => cards_of(&allowed),
        None => roomiest(cards_of(&allowed), 1, limits)?,
    };
    if chosen.is_empty() {
        let value = visible.unwrap_or_default();
        return Err(Failure::unenforceable(format!(
            "{VISIBLE_DEVICES}={value:?} names no whole card; fix it, or use --device"
        )));
    }
    limits.memory.map_or(Ok(()), |quota| chosen.iter().try_for_each(|card| check_quota(quota, card, enclosing)))?;
    Ok(chosen)
}

fn auto_count(list: &str) -> Outcome<usize> {
    let count = if list == "auto" { Some(1) } else { list.split_once(':').and_then(|(_, it)| it.trim().parse().ok()) };
    count
        .filter(|&count| count > 0)
        .ok_or_else(|| Failure::usage(format!("--device {list:?} has no count; write it like auto:2")))
}

fn named(list: &str, cards: &[Uuid]) -> Outcome<Vec<Uuid>> {
    let mut chosen = Vec::new();
    for entry in list
        .split([',', ' '])
        .filter(|entry| !entry.is_empty())
        .chain(list.trim_matches([',', ' ']).is_empty().then_some(""))
    {
        let card = find_card(entry, cards).map(|at| cards[at]).ok_or_else(|| {
            let last = cards.len() - 1;
            Failure::usage(format!("there is no card {entry:?}; give an index from 0 to {last}, a UUID, auto:N or all"))
        })?;
        if !chosen.contains(&card) {
            chosen.push(card);
        }
    }
    Ok(chosen)
}

/// The cards on which the limits fit beside the running slices come first, then those with most left.
fn roomiest(mut cards: Vec<Card>, count: usize, limits: Limits) -> Outcome<Vec<Card>> {
    if cards.len() < count {
        return Err(Failure::usage(format!(
            "{count} cards were asked for, but {} can be used; ask for fewer",
            cards.len()
        )));
    }
    if cards.len() > count {
        let (slices, now) = (list::running(|_| {})?, inventory::query()?);
        cards.sort_by_cached_key(|card| {
            let tenants = || slices.iter().flat_map(|(_, slice)| &slice.cards).filter(|it| it.uuid == card.uuid);
            let unspent: u64 = tenants().map(|it| it.memory_limit.unwrap_or(0).saturating_sub(it.memory_used)).sum();
            let shared: f64 = tenants().filter_map(|it| it.compute_limit).map(|share| share.percent()).sum();
            let free = now.iter().find(|it| it.uuid == card.uuid).map_or(0, |it| it.memory.free);
            let room = free.saturating_sub(unspent);
            let wanted = limits.memory.map_or(0, |quota| quota.bytes(card.memory.total));
            let too_busy = shared + limits.compute.map_or(0.0, |share| share.percent()) > 100.0;
            (wanted > card.memory.total, wanted > room, too_busy, std::cmp::Reverse(room), shared as u64)
        });
        cards.truncate(count);
    }
    Ok(cards)
}

fn check_quota(quota: Quota, card: &Card, enclosing: Option<&Slice>) -> Outcome {
    let (name, total) = (format!("{} ({})", card.name, uuid_text(card.uuid)), Bytes(card.memory.total));
    let bytes = Bytes(quota.bytes(total.0));
    Err(Failure::unenforceable(match enclosing {
        _ if total.0 == 0 => {
            format!(
                "{name} has unified memory, where a quota cannot be enforced; limit the program's system memory instead"
            )
        }
        Some(outer) if bytes.0 > total.0 => {
            format!("a slice cannot raise its limits: {:?} has {total}, not {bytes}; ask for less", outer.name())
        }
        _ if bytes.0 > total.0 => format!("a quota of {bytes} is larger than {name}, which has {total}; ask for less"),
        _ if bytes.0 <= Quota::SMALLEST => {
            format!("a quota of {bytes} is too small for one context; give it 1GiB or more")
        }
        _ => return Ok(()),
    }))
}
