//! Hooks on every call that puts work on the GPU.

use std::sync::LazyLock;

use gpuslice_driver::cuda::abi::*;

use super::LIBRARY;
use super::streams::{CudaStreams, named_stream};
use crate::hook::Hook;
use crate::pacer::{self, Kind, Word, paced};
use crate::process::Process;

#[inline(always)]
fn kernel(cost: &[Word]) -> Kind {
    static BLOCKING: LazyLock<bool> = LazyLock::new(|| {
        std::env::var("CUDA_LAUNCH_BLOCKING").is_ok_and(|value| value.trim().parse().is_ok_and(|on: i32| on != 0))
    });
    Kind::kernel(cost, *BLOCKING)
}

#[inline(always)]
fn transfer(size: &[Word]) -> Kind {
    Kind::transfer(size)
}

#[inline(always)]
fn pace(process: &'static Process, hook: &Hook, stream: Handle, kind: Kind, native: &dyn Fn() -> Status) -> Status {
    pacer::pace::<CudaStreams>(process, named_stream(hook, stream), kind, native)
}

macro_rules! paced {
    ($($kind:ident($($argument:ident)*) on $stream:expr, by [$($cost:ident)*] { $($name:ident)+ })*) => {
        hooks! {$(
            $($name)+ ($($argument: Word),*) => {
                |hook, native| match paced() {
                    None => native(),
                    Some(process) => pace(process, hook, $stream, $kind(&[$($cost),*]), &native),
                }
            }
        )*}
    };
}

gpuslice_driver::cuda_work!(paced);

/// The launches that name their streams behind a pointer.
pub mod by_pointer {
    use super::*;

    hooks! {
        cuLaunchKernelEx cuLaunchKernelEx_ptsz(config: *const LaunchConfig, function: Handle, a: Word, b: Word) => {
            // SAFETY: the caller passes null or a launch configuration.
            |hook, native| match paced().zip(unsafe { config.as_ref() }) {
                None => native(),
                Some((process, config)) => pace(process, hook, config.stream, configured(function, config), &native),
            }
        }
        cuLaunchCooperativeKernelMultiDevice(launches: *const LaunchParams, count: u32, flags: u32) => {
            |hook, native| match paced().filter(|_| !launches.is_null()) {
                None => native(),
                Some(process) => {
                    // SAFETY: the caller passes `count` launches.
                    let launches = unsafe { std::slice::from_raw_parts(launches, count as usize) };
                    pace_each(process, hook, launches, &native)
                }
            }
        }
    }

    fn configured(function: Handle, config: &LaunchConfig) -> Kind {
        let [x, y, z] = config.grid.map(|size| size as Word);
        kernel(&[function, x, y, z])
    }

    fn pace_each(
        process: &'static Process,
        hook: &Hook,
        launches: &[LaunchParams],
        native: &dyn Fn() -> Status,
    ) -> Status {
        let [first, rest @ ..] = launches else { return native() };
        let kind = configured(first.function, &first.config);
        pace(process, hook, first.config.stream, kind, &|| pace_each(process, hook, rest, native))
    }
}
