//! Hooks on every call that puts work on the GPU.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use gpuslice_driver::cuda::abi::*;
use rustc_hash::FxBuildHasher;

use super::streams::{CudaStreams, id_of, is_running, named_stream};
use super::{Hook, Word};
use crate::pacer::Work;
use crate::process::Process;

/// The process, if its work is to be paced. With no share and nobody to yield to, this is all that a launch pays.
#[inline(always)]
fn paced() -> Option<&'static Process> {
    Process::current().filter(|process| process.member.is_paced())
}

/// The key of a launch, whether it blocks, and whether it is a kernel.
type Kind = (u64, bool, bool);

#[inline(always)]
fn kernel(cost: &[Word]) -> Kind {
    static BLOCKING: LazyLock<bool> = LazyLock::new(|| {
        std::env::var("CUDA_LAUNCH_BLOCKING").is_ok_and(|value| value.trim().parse().is_ok_and(|on: i32| on != 0))
    });
    // The upper half of a 32-bit argument is undefined.
    (cost.iter().fold(0, |key, &word| FxBuildHasher.hash_one((key, word as u32))), *BLOCKING, true)
}

/// Any copy may block, since pageable memory is staged by the calling thread.
#[inline(always)]
fn transfer(size: &[Word]) -> Kind {
    (size.first().map_or(0, |&size| (size as u32).leading_zeros().into()), true, false)
}

#[inline(never)]
fn pace(process: &'static Process, hook: &Hook, stream: Handle, kind: Kind, native: &dyn Fn() -> Status) -> Status {
    let stream = named_stream(hook, stream);
    let runs = !process.cuda.pacer.is_capturing() || is_running(stream);
    let Some(stream_id) = runs.then(|| id_of(stream)).flatten() else { return native() };
    let mut status = SUCCESS;
    let work = Work { stream, stream_id, key: kind.0, blocking: kind.1, is_kernel: kind.2 };
    let launch = || {
        status = native();
        status == SUCCESS
    };
    process.cuda.pacer.submit::<CudaStreams>(&process.member, &work, launch).map_or(OUT_OF_MEMORY, |()| status)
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
