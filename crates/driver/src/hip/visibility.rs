//! Which cards a program sees. ROCr picks among the machine's cards, and HIP then picks among ROCr's.

use std::env::{var, var_os};

use super::topology::{self, Node};
use crate::Uuid;
use crate::vendor::{Variables, Visible, indexes};

pub const OF_ROCR: &str = "ROCR_VISIBLE_DEVICES";
pub const OF_HIP: &str = "HIP_VISIBLE_DEVICES";
/// HIP reads it where [`OF_HIP`] is not set.
const OF_CUDA: &str = crate::cuda::VISIBLE_DEVICES;
/// The compute units of each card, by its place among ROCr's.
pub const MASK: &str = "HSA_CU_MASK";
/// The compute units of every card.
pub const GLOBAL_MASK: &str = "ROC_GLOBAL_CU_MASK";

/// An entry is an index, or `GPU-` and the start of a unique id. Of the partitions of a card, it names none.
fn find(entry: &str, cards: &[Uuid]) -> Option<Uuid> {
    let entry = entry.trim().to_ascii_lowercase();
    let Some(start) = entry.strip_prefix("gpu-") else { return cards.get(entry.parse::<usize>().ok()?).copied() };
    let mut nodes = topology::nodes();
    nodes.retain(|node| node.unique_id != 0 && format!("{:016x}", node.unique_id).starts_with(start));
    nodes.retain(|node| !start.is_empty() && cards.contains(&node.card()));
    (nodes.len() == 1).then(|| nodes[0].card())
}

/// An invalid entry ends the list. A repeated one ends it for ROCr, and is skipped by HIP.
fn listed(value: &str, cards: &[Uuid], skips_repeats: bool) -> Vec<Uuid> {
    let mut found = Vec::new();
    for card in value.split(',').map_while(|entry| find(entry, cards)) {
        match found.contains(&card) {
            false => found.push(card),
            true if skips_repeats => {}
            true => break,
        }
    }
    found
}

/// The cards that ROCr has, given the value of [`OF_ROCR`].
fn of_rocr(value: Option<&str>, machine: &[Uuid]) -> Vec<Uuid> {
    value.map_or_else(|| machine.to_vec(), |value| listed(value, machine, false))
}

pub fn visible(machine: &[Uuid]) -> Option<Visible> {
    let read = |name| Some((name, var(name).ok()?));
    let (rocr, hip) = (read(OF_ROCR), read(OF_HIP).or_else(|| read(OF_CUDA)));
    let cards = of_rocr(rocr.as_ref().map(|(_, value)| &**value), machine);
    let cards = hip.as_ref().map(|(_, value)| listed(value, &cards, true)).unwrap_or(cards);
    let settings: Vec<_> = rocr.iter().chain(&hip).map(|(name, value)| format!("{name}={value:?}")).collect();
    (!settings.is_empty()).then(|| Visible { setting: settings.join(" "), cards })
}

/// The card of each of HIP's devices.
pub fn devices(nodes: &[Node]) -> Vec<Uuid> {
    let machine: Vec<Uuid> = nodes.iter().map(Node::card).collect();
    visible(&machine).map_or(machine, |visible| visible.cards)
}

pub fn is_masked() -> bool {
    var_os(MASK).is_some_and(|mask| !mask.is_empty())
}

/// Cards are hidden from ROCr, so that a program's own [`OF_HIP`] counts among the slice's. But under a mask, ROCr's
/// cards have to keep their places.
pub fn showing(machine: &[Uuid], cards: Option<&[Uuid]>) -> Variables {
    if !is_masked() {
        return vec![(OF_ROCR, cards.map(|cards| indexes(machine, cards))), (OF_HIP, None), (OF_CUDA, None)];
    }
    let (cards, mut placed) = (cards.unwrap_or(machine), of_rocr(var(OF_ROCR).ok().as_deref(), machine));
    let missing: Vec<Uuid> = cards.iter().copied().filter(|card| !placed.contains(card)).collect();
    placed.extend(&missing);
    let mut variables = vec![(OF_HIP, (placed != cards).then(|| indexes(&placed, cards))), (OF_CUDA, None)];
    variables.extend((!missing.is_empty()).then(|| (OF_ROCR, Some(indexes(machine, &placed)))));
    variables
}
