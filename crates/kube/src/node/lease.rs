//! What the node has handed out for one claim, or for one set of the plugin's slices.

use gpuslice_driver::Uuid;
use gpuslice_ledger::grant::{Grant, Portion};
use serde::{Deserialize, Serialize};

use super::Offer;
use crate::cdi::{self, Access};

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Lease {
    /// Letters, digits and hyphens only, since it goes into paths.
    pub id: String,
    pub origin: Origin,
    pub slots: Vec<Slot>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// The lease's id is the claim's UID.
    Claim { namespace: String, name: String },
    /// `since` is in Unix seconds.
    Plugin { ids: Vec<String>, since: u64 },
}

/// What a container can be given apart: one request of a claim. It has one grant, one slice and one CDI device.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Slot {
    pub request: String,
    /// The name under which the node's `list` and `metrics` show it.
    pub slice: String,
    pub parts: Vec<Part>,
    pub holders: Vec<Holder>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Part {
    card: (u64, u64),
    bytes: u64,
    millionths: u32,
    pub access: Access,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Holder {
    pub namespace: String,
    pub pod: String,
    pub container: String,
}

impl Part {
    pub fn new(offer: &Offer, Portion { bytes, millionths }: Portion) -> Self {
        Self { card: offer.card.as_u64_pair(), bytes, millionths, access: offer.access.clone() }
    }

    pub fn card(&self) -> Uuid {
        Uuid::from_u64_pair(self.card.0, self.card.1)
    }
}

impl Slot {
    pub fn grant(&self) -> Grant {
        self.parts.iter().map(|it| (it.card(), Portion { bytes: it.bytes, millionths: it.millionths })).collect()
    }
}

impl Lease {
    pub fn is_id(text: &str) -> bool {
        (1..=64).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
    }

    /// The name of a slot's CDI device and of its files.
    pub fn slot_name(&self, slot: usize) -> String {
        format!("{}-{slot}", self.id)
    }

    /// The vendor's devices, then ours.
    pub fn cdi_devices(&self, slot: usize) -> Vec<String> {
        let mut devices: Vec<_> = self.slots[slot].parts.iter().map(|part| part.access.device.clone()).collect();
        devices.sort();
        devices.dedup();
        devices.push(format!("{}={}", cdi::KIND, self.slot_name(slot)));
        devices
    }

    /// All its slots together.
    pub fn total(&self) -> Grant {
        self.slots.iter().flat_map(|slot| slot.grant().0).collect()
    }

    pub fn grants_the_same(&self, other: &Self) -> bool {
        self.slots.iter().map(Slot::grant).eq(other.slots.iter().map(Slot::grant))
    }
}
