//! What the kernel driver tells of its cards in `/proc`, for code that cannot start NVML.

use std::path::Path;

use super::parse_uuid;
use crate::Uuid;

const CARDS: &str = "/proc/driver/nvidia/gpus";

fn fact(address: &Path, label: &str) -> Option<String> {
    let facts = std::fs::read_to_string(Path::new(CARDS).join(address).join("information")).ok()?;
    facts.lines().find_map(|line| Some(line.strip_prefix(label)?.trim().to_owned()))
}

/// `address` is the card's on the PCI bus.
pub fn card_at(address: impl AsRef<Path>) -> Option<Uuid> {
    parse_uuid(&fact(address.as_ref(), "GPU UUID:")?)
}

/// The cards whose device files are here, in NVML's order, which is that of the bus.
pub fn reachable_cards() -> Vec<Uuid> {
    let mut addresses: Vec<_> = std::fs::read_dir(CARDS).into_iter().flatten().flatten().map(|it| it.path()).collect();
    addresses.sort();
    let has_file = |minor: String| Path::new(&format!("/dev/nvidia{minor}")).exists();
    addresses.iter().filter(|it| fact(it, "Device Minor:").is_some_and(has_file)).filter_map(card_at).collect()
}
