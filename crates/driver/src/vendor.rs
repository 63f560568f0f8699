//! What differs between vendors, as data, and the names that users give their cards.

use crate::device::Runtime;
use crate::{Error, Monitor, Route, Uuid, cann, cuda, hip, simulated};

/// On a machine with cards of several vendors, the first serves.
pub static VENDORS: &[&Vendor] = &[&cuda::VENDOR, &cann::VENDOR, &hip::VENDOR];

/// Chooses the vendor, on a machine that has cards of several.
pub const VENDOR_VARIABLE: &str = "GPUSLICE_VENDOR";

/// The vendors whose cards this process may use, in the order to try them. The error is a message.
pub fn candidates() -> Result<Vec<&'static Vendor>, String> {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    if set(simulated::CONTROL_FILE).is_some() {
        return Ok(vec![simulated::vendor()]);
    }
    let Some(name) = set(VENDOR_VARIABLE) else { return Ok(VENDORS.to_vec()) };
    Vendor::named(&name.to_string_lossy()).map(|vendor| vec![vendor]).ok_or_else(|| {
        let names: Vec<_> = VENDORS.iter().map(|vendor| vendor.name).collect();
        format!("{VENDOR_VARIABLE} {name:?} is no vendor; write one of {}", names.join(", "))
    })
}

/// A value for each variable, or `None` where it is to be unset.
pub type Variables = Vec<(&'static str, Option<String>)>;

pub struct Vendor {
    /// As `--simulate` spells it.
    pub name: &'static str,
    pub maker: &'static str,
    /// The vendor's own command that lists the cards.
    pub tool: &'static str,
    /// A file whose first line tells the driver's version.
    pub version_file: &'static str,
    /// Where the cards have a number and no UUID: what goes before the number in a card's name.
    pub numbered: Option<&'static str>,
    /// The device files whose coming and going changes the list of cards have this in their paths.
    pub device_files: &'static str,
    /// The bytes of a quota that a memory query does not show as free, since the runtime takes memory unseen.
    pub reserve: u64,
    pub routes: &'static [Route],
    pub monitor: fn() -> Result<Box<dyn Monitor>, Error>,
    /// Loads and starts the runtime, for good. That makes no context.
    pub start: fn() -> Result<Box<dyn Runtime>, Error>,
    /// What the visibility variables leave of the machine's cards, if any is set. The second list has the slice's.
    pub visible: fn(machine: &[Uuid], own: &[Uuid]) -> Option<Visible>,
    /// The variables with which a program sees exactly `cards`, or all if that is `None`.
    pub showing: fn(machine: &[Uuid], cards: Option<&[Uuid]>) -> Variables,
}

pub struct Visible {
    /// The variable and its value, for messages.
    pub setting: String,
    pub cards: Vec<Uuid>,
}

impl PartialEq for Vendor {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Vendor {
    pub fn named(name: &str) -> Option<&'static Self> {
        VENDORS.iter().copied().find(|vendor| vendor.name.eq_ignore_ascii_case(name.trim()))
    }

    pub fn of(card: Uuid) -> &'static Self {
        VENDORS.iter().copied().find(|vendor| vendor.number(card).is_some()).unwrap_or(&cuda::VENDOR)
    }

    /// The UUID that stands for a numbered card. The number is one that all containers of the machine agree on.
    #[inline]
    pub fn card(&self, number: u32) -> Uuid {
        let name = self.name.bytes().fold(0, |name, letter| name << 8 | u64::from(letter));
        Uuid::from_u64_pair(name, number.into())
    }

    pub fn number(&self, card: Uuid) -> Option<u32> {
        Some(card.as_u128() as u32).filter(|&number| self.numbered.is_some() && self.card(number) == card)
    }
}

/// A card's name for users, like `GPU-` and its UUID as in `nvidia-smi`, or `NPU-7`.
pub fn label(card: Uuid) -> String {
    let vendor = Vendor::of(card);
    vendor.numbered.zip(vendor.number(card)).map_or_else(|| format!("GPU-{card}"), |(it, n)| format!("{it}-{n}"))
}

/// The position in `cards` that one entry of a device list names: an index, a label, or an unambiguous start of a UUID.
pub fn find_card(entry: &str, cards: &[Uuid]) -> Option<usize> {
    let entry = entry.trim().to_ascii_lowercase();
    if let Ok(index) = entry.parse::<usize>() {
        return (index < cards.len()).then_some(index);
    }
    let start = entry.strip_prefix("gpu-").unwrap_or(&entry);
    let is_named = |card: Uuid| match Vendor::of(card).numbered {
        Some(_) => label(card).eq_ignore_ascii_case(&entry),
        None => !start.is_empty() && card.to_string().starts_with(start),
    };
    let mut matches = (0..cards.len()).filter(|&at| is_named(cards[at]));
    matches.next().filter(|_| matches.next().is_none())
}

/// The cards that a visibility variable's value lists. As in the runtimes, the first invalid entry ends the list.
pub fn listed_cards(value: &str, cards: &[Uuid]) -> Vec<Uuid> {
    value.split(',').map_while(|entry| find_card(entry, cards)).map(|at| cards[at]).collect()
}

/// The indexes of `cards` among those of the machine, as a visibility variable lists them.
pub fn indexes(machine: &[Uuid], cards: &[Uuid]) -> String {
    let index = |card| Some(machine.iter().position(|other| other == card)?.to_string());
    cards.iter().filter_map(index).collect::<Vec<_>>().join(",")
}

impl Visible {
    /// What `variable` lists of `cards`, if it is set.
    pub fn by(variable: &str, cards: &[Uuid]) -> Option<Self> {
        let value = std::env::var(variable).ok()?;
        Some(Self { setting: format!("{variable}={value:?}"), cards: listed_cards(&value, cards) })
    }
}
