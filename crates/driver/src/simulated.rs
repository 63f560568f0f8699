//! The simulated machine, as its libraries, its kernel driver and the command line have to agree on it.

use crate::Uuid;

/// The file that stands for the kernel driver's control device. The simulator does nothing unless this is set.
pub const CONTROL_FILE: &str = "GPUSLICE_SIM";
/// The number of cards, if not two.
pub const CARDS: &str = "GPUSLICE_SIM_CARDS";
/// A comma-separated list of quirks, and of `call=status` for calls that are to fail.
pub const FAULTS: &str = "GPUSLICE_SIM_FAULTS";

pub const CARD_BYTES: u64 = 16 << 30;
/// Stands for every way of taking device memory that has no request of its own on a real card.
pub const UNSEEN_MEMORY: u32 = 0xFFFF;
/// A control request that only the simulated kernel driver knows. It fills its parameters with a PID and a size in KiB
/// for each process that holds memory on the card, and leaves the rest as it was.
pub const LIST_PROCESSES: u32 = 0xFFFF_0001;

pub fn card_count() -> u32 {
    std::env::var(CARDS).ok().and_then(|count| count.trim().parse().ok()).map_or(2, |count: u32| count.min(32))
}

pub fn card_uuid(index: u32) -> Uuid {
    Uuid::from_u128(0x5100_0000_0000_4000_8000_0000_0000_0000 | u128::from(index) << 112 | u128::from(index))
}

pub fn is_simulated(card: Uuid) -> bool {
    card == card_uuid(card.as_bytes()[15].into())
}

/// Names, machine-wide, the block of memory that was made under this handle. An exported descriptor holds one block,
/// whose id is the descriptor's file position.
pub fn block_id(client: u32, handle: u32) -> u32 {
    ((u64::from(client) << 32 | u64::from(handle)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32
}

/// The status given to a fault that is switched on, or 1 if it has none.
pub fn fault(name: &str) -> Option<i32> {
    static LIST: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| std::env::var(FAULTS).unwrap_or_default());
    let mut faults = LIST.split(',').map(|fault| fault.split_once('=').unwrap_or((fault, "1")));
    faults.find(|(found, _)| found.trim() == name)?.1.trim().parse().ok()
}
