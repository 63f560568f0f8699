//! [`Monitor`] over the kernel driver's files in `/sys`, so that no ROCm library is needed.

use std::fs::{read_dir, read_to_string};

use super::VENDOR;
use super::topology::{self, KFD, Node, RENDER_FOLDER};
use crate::{Activity, Card, Error, Memory, Monitor, PerCard, ProcessUse};

pub struct Sysfs;

impl Sysfs {
    pub fn open() -> Result<Self, Error> {
        topology::is_present().then_some(Self).ok_or(Error::NoDriver(VENDOR.maker))
    }
}

fn fact<T: std::str::FromStr>(node: &Node, name: &str) -> Option<T> {
    read_to_string(format!("{RENDER_FOLDER}{}/device/{name}", node.render_minor)).ok()?.trim().parse().ok()
}

/// The PIDs are the host's.
fn processes(node: &Node) -> Vec<ProcessUse> {
    let holder = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let bytes = read_to_string(entry.path().join(format!("vram_{}", node.gpu_id))).ok()?.trim().parse().ok()?;
        (bytes > 0).then_some(ProcessUse { pid, memory: Some(bytes), busy: None })
    };
    let mut found: Vec<_> =
        read_dir(format!("{KFD}/proc")).into_iter().flatten().flatten().filter_map(holder).collect();
    found.sort_by_key(|process| process.pid);
    found
}

fn card(node: &Node) -> Card {
    let name = fact::<String>(node, "product_name").filter(|name| !name.is_empty()).unwrap_or_else(|| {
        let version = node.architecture;
        format!("AMD gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100)
    });
    // A partition has no figure of its own: the first has that of the whole card, and the others none.
    let is_whole = fact::<u64>(node, "mem_info_vram_total").is_some_and(|total| total < node.bytes + node.bytes / 2);
    let used = fact(node, "mem_info_vram_used").filter(|_| is_whole);
    let used = used.unwrap_or_else(|| processes(node).iter().filter_map(|process| process.memory).sum());
    Card { uuid: node.card(), name, memory: Memory { total: node.bytes, free: node.bytes.saturating_sub(used) }, used }
}

impl Monitor for Sysfs {
    fn cards(&self) -> Result<PerCard<Card>, Error> {
        Ok(topology::nodes().iter().map(|node| Ok(card(node))).collect())
    }

    fn survey(&self) -> Result<PerCard<(Card, Activity)>, Error> {
        let activity = |node| Activity { busy: fact(node, "gpu_busy_percent"), processes: processes(node) };
        Ok(topology::nodes().iter().map(|node| Ok((card(node), activity(node)))).collect())
    }
}
