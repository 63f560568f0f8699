//! Tells which card a device number means, and follows the birth and death of devices and contexts.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use gpuslice_driver::cann::VENDOR;
use gpuslice_driver::cann::abi::*;
use gpuslice_ledger::{Member, Uuid};

use super::cores::Cores;
use super::streams::{CannStreams, current_context};
use super::{HAD_DEVICE, LIBRARY, enter, runtime};
use crate::checks;
use crate::guest::{KeptErrno, lock, stop};
use crate::hook::outermost;
use crate::pacer::Word;
use crate::process::Process;

/// As many as the runtime can have.
const MAX_DEVICES: usize = 128;

pub struct Devices {
    known: [OnceLock<Device>; MAX_DEVICES],
    /// Each context that has been seen, with its device, and whether the program made it itself.
    contexts: Mutex<BTreeMap<Handle, (Ordinal, bool)>>,
}

impl Default for Devices {
    fn default() -> Self {
        Self { known: [const { OnceLock::new() }; MAX_DEVICES], contexts: Mutex::default() }
    }
}

pub struct Device {
    pub ordinal: Ordinal,
    pub card: Uuid,
    pub cores: Cores,
    /// Whether the slice's limits are in force on it.
    is_ready: AtomicBool,
}

hooks! {
    rtSetDevice rtsSetDevice rtSetDeviceEx rtSetDeviceWithoutTsd(device: Ordinal) => { |_, native| select(&native) }
    rtSetDeviceWithFlags(device: Ordinal, flags: u64) => { |_, native| select(&native) }
    rtCtxSetCurrent rtsCtxSetCurrent(context: Handle) => { |_, native| select(&native) }
    rtCtxCreate rtCtxCreateEx rtsCtxCreate(context: *mut Handle, flags: Word, device: Ordinal) => {
        |_, native| {
            let status = select(&native);
            if let Some(process) = Process::current().filter(|_| status == SUCCESS) {
                // SAFETY: the call has just written the context.
                lock(&process.cann.devices.contexts).insert(unsafe { *context }, (device, true));
            }
            status
        }
    }
    rtCtxDestroy rtCtxDestroyEx rtsCtxDestroy(context: Handle) => {
        |_, native| {
            let known = |process: &Process| Some(lock(&process.cann.devices.contexts).get(&context)?.0);
            Process::current().and_then(known).map_or_else(native, |device| destroy(device, Some(context), &native))
        }
    }
    rtDeviceReset rtDeviceResetEx rtDeviceResetWithoutTsd rtsResetDevice(device: Ordinal) => {
        |_, native| destroy(device, None, &native)
    }
    rtDeviceResetForce rtsDeviceResetForce(device: Ordinal) => {
        |_, native| destroy(device, None, &|| {
            let status = native();
            if let Some(process) = Process::current().filter(|_| status == SUCCESS) {
                let mut contexts = lock(&process.cann.devices.contexts);
                contexts.values_mut().filter(|(on, _)| *on == device).for_each(|(_, is_own)| *is_own = false);
            }
            status
        })
    }
}

/// `None` for a number that no device can have.
#[inline]
fn numbered(process: &'static Process, ordinal: Ordinal) -> Option<&'static Device> {
    let cell = process.cann.devices.known.get(usize::try_from(ordinal).ok()?)?;
    Some(cell.get_or_init(|| meet(process, ordinal).unwrap_or_else(|status| unknown(ordinal, status))))
}

/// A device that a call names, which may not exist: that call then fails by itself.
pub fn named(process: &'static Process, ordinal: Ordinal) -> Option<&'static Device> {
    physical_id(ordinal).ok().and_then(|_| numbered(process, ordinal))
}

/// The calling thread's device, if it has one.
#[inline]
pub fn current(process: &'static Process) -> Option<&'static Device> {
    let mut ordinal = -1;
    // SAFETY: the output is a live local.
    (unsafe { runtime()?.rtGetDevice(&mut ordinal) } == SUCCESS).then(|| numbered(process, ordinal))?
}

/// Like [`current`], for a call that puts the device to use. The runtime can select one by default, unseen.
#[inline]
pub fn in_use(process: &'static Process) -> Option<&'static Device> {
    let device = current(process)?;
    if !device.is_ready.load(Relaxed) {
        make_ready(process, device);
    }
    Some(device)
}

/// Has the runtime's end of `context` noticed.
pub fn note_context(process: &Process, context: Handle, device: &Device) {
    lock(&process.cann.devices.contexts).entry(context).or_insert((device.ordinal, false));
}

fn physical_id(ordinal: Ordinal) -> Result<u32, Status> {
    let mut physical = 0;
    // SAFETY: the output is a live local.
    match unsafe { runtime().ok_or(NOT_FOUND)?.rtGetDevicePhyIdByIndex(ordinal as u32, &mut physical) } {
        SUCCESS => Ok(physical),
        status => Err(status),
    }
}

#[cold]
fn unknown(ordinal: Ordinal, status: Status) -> ! {
    stop(format_args!(
        "CANN does not tell which card device {ordinal} is (status {status}), so the limits cannot be enforced; \
         check the driver with `npu-smi info`"
    ))
}

#[cold]
fn meet(process: &Process, ordinal: Ordinal) -> Result<Device, Status> {
    let (card, _errno) = (VENDOR.card(physical_id(ordinal)?), KeptErrno::now());
    HAD_DEVICE.store(true, Relaxed);
    process.meet_card(card, ordinal as u32);
    Ok(Device { ordinal, card, cores: Cores::default(), is_ready: AtomicBool::new(false) })
}

/// For a quota in percent. `device` is the current one.
#[cold]
pub fn learn_total(member: &Member, device: &Device) {
    if member.needs_total(device.card) {
        let size = |pool| {
            let mut total = 0;
            // SAFETY: the outputs are live locals.
            (unsafe { runtime()?.rtMemGetInfoEx(pool, &mut 0, &mut total) } == SUCCESS).then_some(total)
        };
        member.note_total(device.card, size(pool::HBM).max(size(pool::DDR)).unwrap_or(0));
    }
}

#[cold]
fn make_ready(process: &'static Process, device: &Device) {
    let (member, _errno) = (&process.member, KeptErrno::now());
    if current_context().is_none() {
        // The runtime opens a default device at the first call that needs it, which is yet to be made.
        // SAFETY: the outputs are live locals.
        runtime().map(|api| unsafe { api.rtMemGetInfoEx(pool::HBM, &mut 0, &mut 0) });
    }
    learn_total(member, device);
    checks::card(member, device.card);
    process.cann.core_percent.inspect(|&percent| device.cores.impose(device.ordinal, percent));
    // A part of the cores stands in the place of turns, unless the slice has a share of time too.
    if process.cann.core_percent.is_none() || member.is_paced() {
        process.cann.pacer.arrive::<CannStreams>(member, device.card);
    } else {
        process.cann.pacer.keep_reporting::<CannStreams>(member);
    }
    device.is_ready.store(true, Relaxed);
}

fn select(native: &impl Fn() -> Status) -> Status {
    let Some(process) = enter() else { return native() };
    let status = native();
    if status == SUCCESS {
        in_use(process);
    }
    status
}

/// `native` lets go of a device, or destroys its `context`. The device ends, with all its memory, when no context is
/// left on it.
fn destroy(ordinal: Ordinal, context: Option<Handle>, native: &impl Fn() -> Status) -> Status {
    let known = |process: &'static Process| Some((process, process.cann.devices.known.get(ordinal as usize)?.get()?));
    let Some((process, device)) = Process::current().and_then(known) else { return native() };
    outermost(native, || {
        let mut status = SUCCESS;
        process.cann.pacer.destroying_contexts(|| {
            status = native();
            if status != SUCCESS {
                return Vec::new();
            }
            let mut active = 0;
            // SAFETY: the outputs are live locals.
            let told = runtime().map(|api| unsafe { api.rtsGetPrimaryCtxState(ordinal, &mut 0, &mut active) });
            let mut contexts = lock(&process.cann.devices.contexts);
            let is_gone = |&handle: &Handle, &mut (on, is_own): &mut (Ordinal, bool)| {
                Some(handle) == context || on == ordinal && !is_own && active == 0
            };
            let gone = contexts.extract_if(.., is_gone).map(|(handle, _)| handle).collect();
            // An older runtime does not tell, and the memory then stays charged.
            if told == Some(SUCCESS) && active == 0 && contexts.values().all(|&(on, _)| on != ordinal) {
                lock(&process.cann.holdings).forget_card(device.card);
            }
            device.is_ready.store(false, Relaxed);
            gone
        });
        status
    })
}
