//! The equal slices of a card. An id tells the card and the slice's size, so it keeps its meaning through any restart.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use gpuslice_ledger::grant::Portion;
use gpuslice_ledger::{Bytes, MAX_CARDS, Quota};

use super::messages::Choice;
use crate::node::{Cards, Lease, Offer, Origin, Part, Slot};
use crate::{Error, Result};

pub fn ids(offer: &Offer, count: u32) -> impl Iterator<Item = String> {
    let card = offer.name();
    (1..=count).map(move |number| format!("{card}_{number}of{count}"))
}

/// The card's name, and the number of slices that it was cut into.
pub fn parse(id: &str) -> Option<(&str, u32)> {
    let (card, place) = id.split_once('_')?;
    let (number, count) = place.split_once("of")?;
    count.parse().ok().filter(|&count| number.parse().is_ok_and(|it| (1..=count).contains(&it))).map(|it| (card, it))
}

pub fn portion(offer: &Offer, count: u32) -> Result<Portion> {
    let bytes = (offer.bytes / u64::from(count)) >> 20 << 20;
    if bytes <= Quota::SMALLEST {
        let (model, each) = (&offer.model, Bytes(bytes));
        return Err(Error::Refused(format!(
            "{count} slices of a {model} would have {each} each, too little for a context; give fewer --slices"
        )));
    }
    Ok(Portion { bytes, millionths: 1_000_000 / count })
}

/// Keeps a container on as few cards as can be, and takes the card with most left.
pub fn prefer(Choice { available, required, count }: Choice) -> Vec<String> {
    let card_of = |id: &str| parse(id).map(|(card, _)| card.to_owned());
    let mut by_card = BTreeMap::<_, Vec<_>>::new();
    for id in available.into_iter().filter(|id| !required.contains(id)) {
        by_card.entry(card_of(&id)).or_default().push(id);
    }
    let mut cards: Vec<_> = by_card.into_iter().collect();
    cards.sort_by_key(|(card, ids)| (!required.iter().any(|id| card_of(id) == *card), Reverse(ids.len())));
    required.into_iter().chain(cards.into_iter().flat_map(|(_, ids)| ids)).take(count.max(0) as usize).collect()
}

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// FNV-1a of the ids in order. Kubelet remembers the result, so it must never change.
pub fn lease_id(ids: &[String]) -> String {
    let mut ids = ids.to_vec();
    ids.sort();
    let step = |digest: u64, byte| (digest ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    format!("plugin-{:016x}", ids.join(",").bytes().fold(0xCBF2_9CE4_8422_2325, step))
}

pub fn lease(ids: &[String], cards: &Cards) -> Result<Lease> {
    let part = |id: &String| {
        let (card, count) = parse(id).ok_or_else(|| Error::Refused(format!("{id:?} is not the id of a slice")))?;
        let offer = cards.named(card)?;
        Ok(Part::new(offer, portion(offer, count)?))
    };
    let (id, parts) = (lease_id(ids), ids.iter().map(part).collect::<Result<_>>()?);
    let slot = Slot { request: String::new(), slice: id.clone(), parts, holders: Vec::new() };
    if !(1..=MAX_CARDS).contains(&slot.grant().0.len()) {
        return Err(Error::Refused(format!("a container can have slices of 1 to {MAX_CARDS} cards; ask for fewer")));
    }
    Ok(Lease { id, origin: Origin::Plugin { ids: ids.into(), since: now() }, slots: vec![slot] })
}
