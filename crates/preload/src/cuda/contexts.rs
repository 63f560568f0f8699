//! Hooks on starting CUDA, and on the birth and death of contexts. This is where a slice fails closed.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, Once};

use gpuslice_driver::cuda::abi::*;
use gpuslice_driver::cuda::{Api, VISIBLE_DEVICES, visibility};
use gpuslice_driver::vendor::listed_cards;
use gpuslice_ledger::{Flags, Member, Uuid};

use super::LIBRARY;
use super::driver;
use super::managed::forget_vanished;
use super::streams::{CudaStreams, card_of};
use crate::checks;
use crate::guest::{lock, stop};
use crate::loader::loaded;
use crate::managed::Origin;
use crate::pacer::Word;
use crate::process::Process;

/// That of driver 535.
const OLDEST_CUDA: i32 = 12020;

#[derive(Default)]
pub struct Contexts {
    /// Whether the program reaches CUDA through our hooks.
    hooked: AtomicBool,
    primaries: Mutex<BTreeMap<Ordinal, Handle>>,
}

thread_local! {
    /// Whether this thread is making a context through a hook.
    pub static CREATING: Cell<bool> = const { Cell::new(false) };
}

hooks! {
    cuInit(flags: u32) => { |_, native| initialise(native) }
    cuCtxCreate cuCtxCreate_v2(context: Word, flags: u32, device: Ordinal) => { |_, native| create(device, native) }
    cuCtxCreate_v3(context: Word, affinities: Word, count: i32, flags: u32, device: Ordinal) => {
        |_, native| create(device, native)
    }
    cuCtxCreate_v4(context: Word, options: Word, flags: u32, device: Ordinal) => { |_, native| create(device, native) }
    cuDevicePrimaryCtxRetain(context: *mut Handle, device: Ordinal) => {
        |_, native| create(device, || {
            let Some(cuda) = Process::current().map(|process| &process.cuda) else { return native() };
            cuda.pacer.keeping_contexts(|| {
                let status = native();
                if status == SUCCESS {
                    // SAFETY: the call has just written the context.
                    lock(&cuda.contexts.primaries).insert(device, unsafe { *context });
                }
                status
            })
        })
    }
    cuCtxDestroy cuCtxDestroy_v2 cuCtxDetach(context: Handle) => { |_, native| destroy(|_| Some(context), native) }
    cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2(device: Ordinal) => { |_, native| destroy(|_| None, native) }
    cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2(device: Ordinal) => {
        |_, native| destroy(|process| lock(&process.cuda.contexts.primaries).get(&device).copied(), native)
    }
    cuGreenCtxDestroy(green: Handle) => {
        |_, native| {
            let mut context = 0;
            // SAFETY: the program is passing the same handle to the driver, and the output is a live local.
            let found = driver().map(|api| unsafe { api.cuCtxFromGreenCtx(&mut context, green) }) == Some(SUCCESS);
            destroy(|_| found.then_some(context), native)
        }
    }
}

fn initialise(native: impl Fn() -> Status) -> Status {
    static PREPARED: Once = Once::new();
    if let Some((process, api)) = Process::get().zip(driver()) {
        process.cuda.contexts.hooked.store(true, Relaxed);
        PREPARED.call_once(|| {
            let mut version = 0;
            // SAFETY: the output is a live local.
            if unsafe { api.cuDriverGetVersion(&mut version) } == SUCCESS && version < OLDEST_CUDA {
                stop("this NVIDIA driver is too old to be metered; install 535 or later");
            }
            let slice = process.member.slice();
            slice
                .cards()
                .filter(|_| slice.flags().contains(Flags::HIDES_CARDS))
                .inspect(|cards| hide_other_cards(cards));
        });
    }
    native()
}

/// A program that picks card 0 means the slice's first card, whatever its number on the machine.
fn hide_other_cards(cards: &[Uuid]) {
    let asked = std::env::var(VISIBLE_DEVICES);
    let shown = visibility(&asked.as_ref().map_or_else(|_| cards.to_vec(), |asked| listed_cards(asked, cards)));
    if asked.as_ref() != Ok(&shown) {
        // SAFETY: glibc never frees a value that another thread may be reading, so replacing one is safe. Adding the
        // variable, as in a privileged pod, can move the list under a reader, just as the driver's own `setenv` can.
        unsafe { std::env::set_var(VISIBLE_DEVICES, shown) };
    }
}

/// Called when the meter sees a context being made. If CUDA or OpenCL is making it past the hooks, its launches will
/// pass them too. Graphics contexts are let be.
pub fn check_hooked(process: &Process) {
    // SAFETY: the output is a live local. The call reads only the calling thread's state.
    let is_running = |api: &Api| unsafe { api.cuCtxGetCurrent(&mut 0) } != NOT_INITIALIZED;
    let unhooked_cuda = || !process.cuda.contexts.hooked.load(Relaxed) && driver().is_some_and(is_running);
    let unhooked = !CREATING.get() && (unhooked_cuda() || loaded(c"libnvidia-opencl.so.1").is_some());
    if unhooked && process.member.note_unseen_work() {
        stop(
            "this program reaches the GPU past the CUDA driver API (as OpenCL and RTLD_DEEPBIND do), so its compute \
             cannot be capped; run it with a memory quota only",
        );
    }
}

fn create(device: Ordinal, native: impl FnOnce() -> Status) -> Status {
    let Some((process, api)) = Process::current().zip(driver()) else { return native() };
    let Some(card) = card_of(api, device) else { return native() };
    let (member, meter) = (&process.member, &process.cuda.meter);
    check_card(member, api, device, card);
    process.cuda.pacer.arrive::<CudaStreams>(member, card);
    let (was_empty, overflows) = (member.own_use(card) == 0, meter.lone_overflows());
    CREATING.set(true);
    let status = native();
    CREATING.set(false);
    if status == SUCCESS && !meter.has_seen_memory() {
        checks::unseen_memory(member, "a context was made");
    }
    if status != SUCCESS && was_empty && meter.lone_overflows() > overflows {
        checks::quota_too_small(member, card);
    }
    status
}

fn check_card(member: &Member, api: &Api, device: Ordinal, card: Uuid) {
    checks::card(member, card);
    let mut integrated = 0;
    // SAFETY: the output is a live local.
    unsafe { api.cuDeviceGetAttribute(&mut integrated, ATTRIBUTE_INTEGRATED, device) };
    if integrated != 0 {
        checks::unified_memory(member, card);
    }
}

/// `target` names the context that a successful call destroys. Any call may also take a primary context with it.
fn destroy(target: impl FnOnce(&Process) -> Option<Handle>, native: impl Fn() -> Status) -> Status {
    let Some((process, api)) = Process::current().zip(driver()) else { return native() };
    let mut status = SUCCESS;
    let mut any_gone = false;
    process.cuda.pacer.destroying_contexts(|| {
        let target = target(process);
        status = native();
        let is_active = |device| {
            let mut active = 0;
            // SAFETY: the outputs are live locals.
            unsafe { api.cuDevicePrimaryCtxGetState(device, &mut 0, &mut active) };
            active != 0
        };
        let primaries = lock(&process.cuda.contexts.primaries).clone();
        let ended = primaries.into_iter().filter(|&(device, _)| !is_active(device)).map(|(_, context)| context);
        let gone: Vec<Handle> = ended.chain(target.filter(|_| status == SUCCESS)).collect();
        any_gone = !gone.is_empty();
        gone
    });
    if any_gone {
        [Origin::Call, Origin::Driver].into_iter().for_each(|origin| forget_vanished(process, origin));
    }
    status
}
