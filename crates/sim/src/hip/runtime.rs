//! What HIP does by itself: it starts at the first call, keeps a device for each thread, and remembers a status.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpuslice_driver::hip::abi::*;
use gpuslice_driver::simulated;

use super::devices::hipGetDevicePropertiesR0600;
use super::streams::ThreadEnd;
use super::{is_amd, outcome};
use crate::cuda::Outcome;
use crate::cuda::api::contexts::{cuCtxSetCurrent, cuDevicePrimaryCtxRetain, initialise};
use crate::cuda::driver::{self, Call, INITIALISED_BY};
use crate::ffi::Out;

thread_local! {
    pub static DEVICE: Cell<Ordinal> = const { Cell::new(0) };
    /// In ROCm 6, each call replaces it. In ROCm 7, only a failure does, and "not ready" is none.
    static LAST_STATUS: Cell<Status> = const { Cell::new(SUCCESS) };
    /// The driver's state of the thread is made first, and so lasts longer.
    static END: ThreadEnd = driver::CONTEXT_STACK.with(|_| ThreadEnd(std::thread::current().id()));
}

pub fn enter(name: &str, body: impl FnOnce() -> Outcome) -> Status {
    let _ = END.try_with(|_| ());
    let outcome = start().and_then(|()| simulated::fault(name).map_or_else(body, outcome));
    let status = outcome.err().unwrap_or(SUCCESS);
    if release() < version(7, 0) || !matches!(status, SUCCESS | NOT_READY) {
        LAST_STATUS.set(status);
    }
    status
}

pub fn release() -> i32 {
    simulated::fault("rocm").map_or(version(6, 3), |major| version(major, 0))
}

#[unsafe(no_mangle)]
extern "C" fn hipPeekAtLastError() -> Status {
    LAST_STATUS.get()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> Status {
    LAST_STATUS.replace(SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn hipGetStreamDeviceId(stream: Handle) -> Ordinal {
    if stream == NULL_STREAM {
        return DEVICE.get();
    }
    ask(|call| call.stream(stream).map(|stream| call.engine.streams[&stream].device)).unwrap_or(-1)
}

fn start() -> Outcome {
    static DESCRIBED: AtomicBool = AtomicBool::new(false);
    if INITIALISED_BY.load(Relaxed) != std::process::id() {
        outcome(if is_amd() { driver::enter("cuInit", initialise) } else { NO_DEVICE })?;
    }
    if DESCRIBED.load(Relaxed) || DESCRIBED.swap(true, Relaxed) {
        return Ok(());
    }
    let mut properties = MaybeUninit::uninit();
    let _ = own!(hipGetDevicePropertiesR0600(Out::to(&mut properties), 0));
    Ok(())
}

/// Gives what `question` finds in the driver's state.
pub fn ask<T>(question: impl FnOnce(&mut Call) -> Outcome<T>) -> Outcome<T> {
    let mut answer = None;
    outcome(driver::enter("hip", |call| question(call).map(|found| answer = Some(found))))?;
    answer.ok_or(INVALID_VALUE)
}

/// Makes the primary context of the thread's device current. Like HIP's first queue, it is made on first use.
pub fn bind_context() -> Outcome {
    let (device, mut context) = (DEVICE.get(), 0);
    let live = ask(|call| Ok(call.primaries.get(&device).map(|it| it.0).filter(|it| call.contexts.contains_key(it))))?;
    // SAFETY: the output is a live local.
    unsafe {
        live.map_or_else(|| outcome(cuDevicePrimaryCtxRetain(Out::to(&mut context), device)), |_| Ok(()))?;
        outcome(cuCtxSetCurrent(live.unwrap_or(context)))
    }
}
