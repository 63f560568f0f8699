//! A simulated `libamdhip64.so`. Its calls are translated onto the simulated CUDA driver's, whose statuses, handles and
//! flags have the same values.

/// Exports calls and lists them in `EXPORTS`. A row is `names (arguments) => |null| body`, where `null` is the stream
/// that a null handle means in that call.
macro_rules! calls {
    ($($($name:ident)+ ($($arguments:tt)*) => |$null:pat_param| $body:expr;)*) => {
        calls!(@rows $([$($name)+] ($($arguments)*) { |$null| $body })*);
    };
    (@rows $([$($name:ident)+] $arguments:tt $body:tt)*) => {
        $($(calls!(@one $name $arguments $body);)+)*
        pub const EXPORTS: $crate::cuda::driver::Exports = &[$($((stringify!($name), $name as _)),+),*];
    };
    (@one $name:ident ($($argument:ident: $type:ty),*) { |$null:pat_param| $body:expr }) => {
        #[unsafe(no_mangle)]
        #[allow(unused_variables)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> Status {
            let $null = $crate::hip::Null::of(stringify!($name));
            $crate::hip::runtime::enter(stringify!($name), || $body)
        }
    };
}

/// Calls the simulated CUDA driver, with the current device's context.
macro_rules! cuda {
    ($module:ident::$name:ident($($argument:expr),*)) => {
        $crate::hip::runtime::bind_context().and_then(|()| {
            let call = $crate::cuda::api::$module::$name;
            // SAFETY: the pointers are wrapped ones, and those of the HIP call that has the same contract.
            $crate::hip::outcome(unsafe { call($($argument),*) })
        })
    };
}

/// Calls one of this library's exports as the real one does, through the program's scope, where a hook may come first.
macro_rules! own {
    ($name:ident($($argument:expr),*)) => {{
        static FOUND: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
        // SAFETY: a function of this name has this signature, and the arguments keep its contract.
        $crate::hip::outcome(unsafe {
            let own: unsafe extern "C" fn($(own!(@any $argument)),*) -> Status = $name;
            $crate::ffi::as_the_loader_binds(&FOUND, gpuslice_driver::symbol!($name), own)($($argument),*)
        })
    }};
    (@any $argument:expr) => { _ };
}

mod devices;
mod files;
pub mod kfd;
mod lookup;
mod memory;
mod runtime;
mod streams;
mod work;

use gpuslice_driver::hip::abi::*;
use gpuslice_driver::{hip, simulated};

use crate::cuda::outcome;

fn is_amd() -> bool {
    *simulated::vendor() == hip::VENDOR
}

/// What the null stream means in a call.
#[derive(Clone, Copy)]
struct Null(Handle);

impl Null {
    fn of(call: &str) -> Self {
        Self(if call.ends_with("_spt") { PER_THREAD_STREAM } else { NULL_STREAM })
    }

    fn unless(self, stream: Handle) -> Handle {
        if matches!(stream, NULL_STREAM | LEGACY_STREAM) { self.0 } else { stream }
    }
}
