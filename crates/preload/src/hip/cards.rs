//! Which card a HIP device is, and what has to hold before the process uses one. HIP has no contexts to watch.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use gpuslice_driver::hip::abi::*;
use gpuslice_driver::hip::topology::{self, Node};
use gpuslice_driver::hip::{Api, VENDOR, visibility};
use gpuslice_ledger::{Refusal, Room, Uuid};

use super::streams::HipStreams;
use crate::checks;
use crate::guest::{KeptErrno, lock, stop};
use crate::managed::Presence;
use crate::process::Process;

#[derive(Default)]
pub struct Cards {
    nodes: OnceLock<Vec<Node>>,
    of_device: Mutex<BTreeMap<Ordinal, Option<&'static Node>>>,
    met: Mutex<BTreeSet<u32>>,
    in_use: Mutex<BTreeMap<Uuid, Presence>>,
    /// A bit for each device that has passed [`use_device`].
    checked: AtomicU64,
}

fn nodes(process: &'static Process) -> &'static [Node] {
    process.hip.cards.nodes.get_or_init(topology::nodes)
}

#[inline]
pub fn current_device(api: &Api) -> Result<Ordinal, Status> {
    let mut device = 0;
    // SAFETY: the output is a live local.
    match unsafe { api.hipGetDevice(&mut device) } {
        SUCCESS => Ok(device),
        status => Err(status),
    }
}

pub fn node_of(process: &'static Process, api: &Api, device: Ordinal) -> Option<&'static Node> {
    let known = lock(&process.hip.cards.of_device).get(&device).copied();
    known.unwrap_or_else(|| {
        let _errno = KeptErrno::now();
        let found = look_up(nodes(process), api, device);
        lock(&process.hip.cards.of_device).insert(device, found);
        found
    })
}

/// The partitions of a card may share its address, and are then told apart by their order.
fn look_up(nodes: &'static [Node], api: &Api, device: Ordinal) -> Option<&'static Node> {
    let mut address = [0u8; 32];
    // SAFETY: the output is a live local, one byte longer than the call is told.
    unsafe { api.hipDeviceGetPCIBusId(address.as_mut_ptr().cast(), address.len() as i32 - 1, device) };
    let address = CStr::from_bytes_until_nul(&address).ok()?.to_bytes();
    let there = || nodes.iter().filter(|node| node.address.as_bytes() == address);
    if there().count() <= 1 {
        return there().next();
    }
    let card = *visibility::devices(nodes).get(device as usize)?;
    there().find(|node| node.card() == card)
}

/// Gives a card its limits, which may depend on its size and its place.
fn meet(process: &'static Process, gpu_id: u32) -> Uuid {
    let (card, nodes) = (VENDOR.card(gpu_id), nodes(process));
    let mut met = lock(&process.hip.cards.met);
    if let Some(at) = nodes.iter().position(|node| node.gpu_id == gpu_id).filter(|_| met.insert(gpu_id)) {
        process.meet_card(card, at as u32);
        process.member.note_total(card, nodes[at].bytes);
    }
    card
}

/// Whether the kernel driver lists the card. An id that it does not must not take one of the slice's few entries.
pub fn is_listed(process: &'static Process, gpu_id: u32) -> bool {
    nodes(process).iter().any(|node| node.gpu_id == gpu_id)
}

pub fn room(process: &'static Process, gpu_id: u32) -> Option<Room> {
    let _errno = KeptErrno::now();
    process.member.room(meet(process, gpu_id))
}

/// Call before anything is put on a card. It is refused if the process's managed memory does not fit there.
pub fn use_card(process: &'static Process, gpu_id: u32) -> Result<Uuid, Refusal> {
    let card = VENDOR.card(gpu_id);
    if let Entry::Vacant(unused) = lock(&process.hip.cards.in_use).entry(card) {
        let _errno = KeptErrno::now();
        checks::card(&process.member, meet(process, gpu_id));
        process.hip.pacer.arrive::<HipStreams>(&process.member, card);
        unused.insert(process.managed.enter_card(&process.member, card)?);
    }
    Ok(card)
}

/// Like [`use_card`], with the checks that need HIP's answers. Call it once HIP has started.
#[inline]
pub fn use_device(process: &'static Process, api: &Api, device: Ordinal) -> Result<(), Refusal> {
    let (checked, bit) = (&process.hip.cards.checked, 1u64.checked_shl(device as u32).unwrap_or(0));
    if checked.load(Relaxed) & bit == 0 {
        check_device(process, api, device)?;
        checked.fetch_or(bit, Relaxed);
    }
    Ok(())
}

#[cold]
fn check_device(process: &'static Process, api: &Api, device: Ordinal) -> Result<(), Refusal> {
    let member = &process.member;
    let Some(node) = node_of(process, api, device) else {
        if member.note_unseen_memory() | member.note_unseen_work() {
            stop(format_args!(
                "HIP's device {device} is none of the kernel driver's cards (as under WSL2), so no limit can be \
                 enforced; run on native Linux"
            ));
        }
        return Ok(());
    };
    if !process.hip.meter.has_seen_requests() {
        checks::unseen_memory(member, "HIP has started");
    }
    let (card, mut integrated) = (use_card(process, node.gpu_id)?, 0);
    // SAFETY: the output is a live local.
    unsafe { api.hipDeviceGetAttribute(&mut integrated, ATTRIBUTE_INTEGRATED, device) };
    if integrated != 0 {
        checks::unified_memory(member, card);
    }
    Ok(())
}
