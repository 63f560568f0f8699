//! Simulated `libruntime.so`, `libascendcl.so` and `libdcmi.so`, translated onto the simulated CUDA driver.

use std::cell::Cell;

use gpuslice_driver::cann::abi::*;
use gpuslice_driver::cuda::abi as cuda;
use gpuslice_driver::{cann, simulated};

use crate::cuda::{Outcome, outcome};
use crate::ffi::Out;

/// Exports calls. A row is `names (arguments) => body`, whose error is a status of CANN's or of CUDA's.
macro_rules! runtime {
    ($($($name:ident)+ ($($arguments:tt)*) => $body:expr;)*) => {
        runtime!(@rows $([$($name)+] ($($arguments)*) { $body })*);
    };
    (@rows $([$($name:ident)+] $arguments:tt $body:tt)*) => { $($(runtime!(@one $name $arguments $body);)+)* };
    (@one $name:ident ($($argument:ident: $type:ty),*) { $body:expr }) => {
        #[unsafe(no_mangle)]
        #[allow(unused_variables)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> Status {
            $crate::cann::enter(stringify!($name), || $body)
        }
    };
}

/// Calls another export of the simulator directly.
macro_rules! call {
    ($($path:ident)::+($($argument:expr),*)) => {
        // SAFETY: each pointer is the caller's own, under the same contract, or is to a live local.
        $crate::cann::outcome(unsafe { $($path)::+($($argument),*) })
    };
}

/// Calls another export as one library calls another, so that a preloaded library comes between.
macro_rules! forward {
    ($name:ident($($argument:expr),*)) => {{
        static FOUND: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
        let own: unsafe extern "C" fn($(forward!(@any $argument)),*) -> Status = $name;
        // SAFETY: a function of the same name has the same signature.
        let bound = unsafe { $crate::ffi::as_the_loader_binds(&FOUND, gpuslice_driver::symbol!($name), own) };
        let target = if $crate::cann::binds_itself(module_path!()) { own } else { bound };
        call!(target($($argument),*))
    }};
    (@any $argument:expr) => { _ };
}

mod acl;
mod dcmi;
mod devices;
mod memory;
mod work;

fn is_present() -> bool {
    *simulated::vendor() == cann::VENDOR
}

/// From CANN 9.1 on, the runtime's calls of its own exports pass a preloaded library by. ACL's do so only when it is
/// loaded with `RTLD_DEEPBIND`.
fn binds_itself(module: &str) -> bool {
    simulated::fault(if module.ends_with("::acl") { "deepbind" } else { "symbolic" }).is_some()
}

fn outcome_of<T: Default>(call: impl FnOnce(Out<T>) -> Outcome) -> Outcome<T> {
    let mut value = T::default();
    call(Out::to(&mut value)).map(|()| value)
}

thread_local!(static LAST_ERROR: Cell<Status> = const { Cell::new(SUCCESS) });

#[unsafe(no_mangle)]
extern "C" fn rtGetLastError() -> Status {
    LAST_ERROR.replace(SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn rtPeekAtLastError() -> Status {
    LAST_ERROR.get()
}

fn enter(name: &str, body: impl FnOnce() -> Outcome) -> Status {
    let before = LAST_ERROR.get();
    let status = translate(name, body);
    let is_an_answer = match status {
        NO_CONTEXT => ["rtGetDevice", "rtCtxGetCurrent"].contains(&name),
        _ => [SUCCESS, STREAM_PENDING, EVENT_PENDING].contains(&status),
    };
    LAST_ERROR.set(if is_an_answer { before } else { status });
    status
}

fn translate(name: &str, body: impl FnOnce() -> Outcome) -> Status {
    simulated::fault(name).unwrap_or_else(|| match body().err().unwrap_or(SUCCESS) {
        cuda::INVALID_VALUE | cuda::INVALID_HANDLE => INVALID_VALUE,
        cuda::OUT_OF_MEMORY => OUT_OF_MEMORY,
        cuda::NOT_INITIALIZED | cuda::INVALID_CONTEXT => NO_CONTEXT,
        cuda::NO_DEVICE => NO_DEVICE,
        cuda::INVALID_DEVICE => INVALID_DEVICE,
        cuda::NOT_SUPPORTED => NOT_SUPPORTED,
        cuda::CAPTURE_UNSUPPORTED | cuda::CAPTURE_IMPLICIT => STREAM_CAPTURED,
        cuda::CAPTURE_INVALIDATED => CAPTURE_INVALIDATED,
        cuda::CAPTURED_EVENT => EVENT_CAPTURED,
        1..1000 => INTERNAL_ERROR,
        own => own,
    })
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
