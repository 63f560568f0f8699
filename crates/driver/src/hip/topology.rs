//! The cards as KFD lists them in `/sys`, which is where ROCr finds them too.

use std::fs::{File, read_to_string};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;

use super::VENDOR;
use crate::Uuid;

pub const KFD: &str = "/sys/devices/virtual/kfd/kfd";
/// With the minor number appended, a card's device file.
pub const RENDER_FILE: &str = "/dev/dri/renderD";
/// Likewise, the folder with the graphics driver's figures for it.
pub const RENDER_FOLDER: &str = "/sys/class/drm/renderD";

/// A card, or one partition of a card.
#[derive(Clone, Debug)]
pub struct Node {
    pub gpu_id: u32,
    pub render_minor: u64,
    /// What ROCm writes in hex after `GPU-`, or 0 if the card has none.
    pub unique_id: u64,
    /// On the PCI bus, as HIP prints it.
    pub address: String,
    /// As 90402 for `gfx942`.
    pub architecture: u64,
    pub bytes: u64,
}

fn property(properties: &str, name: &str) -> Option<u64> {
    properties.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.trim().parse().ok())
}

impl Node {
    /// `None` for a processor, and for a card that this process cannot reach.
    fn read(folder: &str, gpu_id: &str) -> Option<Self> {
        const ON_CARD: [u64; 2] = [1, 2];
        let gpu_id = gpu_id.trim().parse().ok().filter(|&id| id != 0)?;
        let properties = read_to_string(format!("{folder}/properties")).ok()?;
        let get = |name| property(&properties, name).unwrap_or(0);
        let (render_minor, place) = (get("drm_render_minor"), get("location_id"));
        // A real open would wake the card.
        File::options().read(true).custom_flags(libc::O_PATH).open(format!("{RENDER_FILE}{render_minor}")).ok()?;
        let bank_bytes = |bank| {
            let bank = read_to_string(format!("{folder}/mem_banks/{bank}/properties")).ok()?;
            property(&bank, "size_in_bytes").filter(|_| ON_CARD.contains(&property(&bank, "heap_type").unwrap_or(0)))
        };
        Some(Self {
            gpu_id,
            render_minor,
            unique_id: get("unique_id"),
            address: format!(
                "{:04x}:{:02x}:{:02x}.{:x}",
                get("domain"),
                place >> 8 & 0xFF,
                place >> 3 & 0x1F,
                place & 7
            ),
            architecture: get("gfx_target_version"),
            bytes: (0..get("mem_banks_count")).filter_map(bank_bytes).sum(),
        })
    }

    pub fn card(&self) -> Uuid {
        VENDOR.card(self.gpu_id)
    }
}

pub fn is_present() -> bool {
    File::open(format!("{KFD}/topology/nodes/0/gpu_id")).is_ok()
}

/// In ROCr's order. The kernel denies a container the files of the cards that it was not given.
pub fn nodes() -> Vec<Node> {
    let read = |at: u32| {
        let folder = format!("{KFD}/topology/nodes/{at}");
        match read_to_string(format!("{folder}/gpu_id")) {
            Ok(gpu_id) => Some(Node::read(&folder, &gpu_id)),
            Err(error) => (error.kind() == ErrorKind::PermissionDenied).then_some(None),
        }
    };
    // Bounded, since a sandbox may deny every path.
    (0..1024).map_while(read).flatten().collect()
}
