//! NVIDIA: the CUDA driver API, NVML, and the requests that both send to the kernel driver.

pub mod abi;
mod api;
mod device;
pub mod nvml;
pub mod proc;
pub mod rm;
mod work;

pub use api::Api;
pub use device::CudaDevice;

use crate::Uuid;

pub const LIBRARY: &str = "libcuda.so.1";
pub const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
pub const CONTROL_FILE: &str = "/dev/nvidiactl";

/// Small kernels with a known effect, for trials. The simulator has a host function for each.
pub const KERNELS: &str = include_str!("kernels.ptx");

/// A card's UUID as `nvidia-smi` prints it.
pub fn uuid_text(uuid: Uuid) -> String {
    format!("GPU-{uuid}")
}

pub fn parse_uuid(text: &str) -> Option<Uuid> {
    Uuid::try_parse(text.trim().strip_prefix("GPU-")?).ok()
}

/// The position in `cards` that one entry of a device list names: an index, or a UUID or an unambiguous start of one.
pub fn find_card(entry: &str, cards: &[Uuid]) -> Option<usize> {
    let entry = entry.trim().to_ascii_lowercase();
    if let Ok(index) = entry.parse::<usize>() {
        return (index < cards.len()).then_some(index);
    }
    let start = entry.strip_prefix("gpu-").unwrap_or(&entry);
    let mut matches = (0..cards.len()).filter(|&at| !start.is_empty() && cards[at].to_string().starts_with(start));
    matches.next().filter(|_| matches.next().is_none())
}

/// The cards that a value of [`VISIBLE_DEVICES`] leaves visible. As in CUDA, the first invalid entry ends the list.
pub fn visible_cards(value: &str, cards: &[Uuid]) -> Vec<Uuid> {
    value.split(',').map_while(|entry| find_card(entry, cards)).map(|at| cards[at]).collect()
}

/// The value of [`VISIBLE_DEVICES`] that shows exactly `cards`.
pub fn visibility(cards: &[Uuid]) -> String {
    cards.iter().map(|&card| uuid_text(card)).collect::<Vec<_>>().join(",")
}
