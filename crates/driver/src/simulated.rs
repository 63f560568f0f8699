//! The simulated machine, as its libraries, its kernel driver and the command line have to agree on it.

use std::ffi::c_ulong;
use std::sync::LazyLock;

use crate::{Uuid, Vendor, cuda};

/// The file that stands for the kernel driver's control device. The simulator does nothing unless this is set.
pub const CONTROL_FILE: &str = "GPUSLICE_SIM";
/// The vendor of the cards, if not `cuda`.
pub const VENDOR: &str = "GPUSLICE_SIM_VENDOR";
/// The number of cards, if not two.
pub const CARDS: &str = "GPUSLICE_SIM_CARDS";
/// A comma-separated list of quirks, and of `call=status` for calls that are to fail.
pub const FAULTS: &str = "GPUSLICE_SIM_FAULTS";
pub const VARIABLES: [&str; 4] = [CONTROL_FILE, VENDOR, CARDS, FAULTS];

pub const HIP_CARD_NAME: &str = "Simulated HIP card";
pub const MOST_CARDS: u32 = 32;
pub const CARD_BYTES: u64 = 16 << 30;
/// Stands for every way of taking device memory that has no request of its own on a real card.
pub const UNSEEN_MEMORY: u32 = 0xFFFF;
/// A control request that only the simulated kernel driver knows. It fills its parameters with a PID and a size in KiB
/// for each process that holds memory on the card, and leaves the rest as it was.
pub const LIST_PROCESSES: u32 = 0xFFFF_0001;

/// One kernel driver serves all vendors. This bit in a request says that it is none of NVIDIA's, so no meter sees it.
pub const PRIVATE_REQUEST: c_ulong = 0x8000;

pub fn vendor() -> &'static Vendor {
    static FOUND: LazyLock<Option<&Vendor>> = LazyLock::new(|| Vendor::named(&std::env::var(VENDOR).ok()?));
    FOUND.unwrap_or(&cuda::VENDOR)
}

/// For the vendors that number their cards. No real card has such a number, and it is not the card's index.
pub fn card_number(index: u32) -> u32 {
    1_000_003 + 4 * index
}

/// A card's PCI bus. The partitions of one card share theirs.
pub fn bus(index: u32) -> u32 {
    if fault("partitions").is_some() { 0xC1 } else { 0xC1 - 4 * index }
}

pub fn card_count() -> u32 {
    std::env::var(CARDS).ok().and_then(|count| count.trim().parse().ok()).map_or(2, |count: u32| count.min(MOST_CARDS))
}

pub fn card_uuid(index: u32) -> Uuid {
    Uuid::from_u128(0x5100_0000_0000_4000_8000_0000_0000_0000 | u128::from(index) << 112 | u128::from(index))
}

pub fn is_simulated(card: Uuid) -> bool {
    let number = Vendor::of(card).number(card);
    number.map_or(card == card_uuid(card.as_bytes()[15].into()), |number| number >= card_number(0))
}

/// Names, machine-wide, the block of memory that was made under this handle. An exported descriptor holds one block,
/// whose id is the descriptor's file position.
pub fn block_id(client: u32, handle: u32) -> u32 {
    ((u64::from(client) << 32 | u64::from(handle)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32
}

/// The status given to a fault that is switched on, or 1 if it has none.
pub fn fault(name: &str) -> Option<i32> {
    static LIST: LazyLock<String> = LazyLock::new(|| std::env::var(FAULTS).unwrap_or_default());
    let mut faults = LIST.split(',').map(|fault| fault.split_once('=').unwrap_or((fault, "1")));
    faults.find(|(found, _)| found.trim() == name)?.1.trim().parse().ok()
}
