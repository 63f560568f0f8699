//! Hooks on every call that puts work on the GPU.

use std::cell::Cell;
use std::sync::LazyLock;

use gpuslice_driver::hip::abi::*;

use super::LIBRARY;
use super::streams::{HipStreams, named_stream};
use crate::hook::{Hook, outermost};
use crate::pacer::{self, Kind, Word, paced};
use crate::process::Process;

#[inline(always)]
fn kernel(cost: &[Word]) -> Kind {
    static BLOCKING: LazyLock<bool> = LazyLock::new(|| {
        let is_on = |name| std::env::var(name).is_ok_and(|value| value.trim().parse().is_ok_and(|on: i32| on != 0));
        is_on("HIP_LAUNCH_BLOCKING") || is_on("AMD_SERIALIZE_KERNEL")
    });
    Kind::kernel(cost, *BLOCKING)
}

#[inline(always)]
fn transfer(size: &[Word]) -> Kind {
    Kind::transfer(size)
}

/// Paces one call that puts work on each of several streams.
fn pace_each(process: &'static Process, hook: &Hook, work: &[(Handle, Kind)], native: &dyn Fn() -> Status) -> Status {
    let [(stream, kind), rest @ ..] = work else { return native() };
    pacer::pace::<HipStreams>(process, named_stream(hook, *stream), *kind, &|| pace_each(process, hook, rest, native))
}

#[inline(always)]
fn pace<W: AsRef<[(Handle, Kind)]>>(hook: &Hook, work: impl FnOnce() -> W, native: impl Fn() -> Status) -> Status {
    match paced() {
        None => native(),
        Some(process) => outermost(&native, || pace_each(process, hook, work().as_ref(), &native)),
    }
}

macro_rules! word_unless {
    () => {
        Word
    };
    ($type:ty) => {
        $type
    };
}

macro_rules! paced {
    ($(
        $kind:ident($($argument:ident $(: $type:ident)?)*) on $stream:expr, by [$($cost:expr),*] { $($name:ident)+ }
    )*) => {
        hooks! {$(
            $($name)+ ($($argument: word_unless!($($type)?)),*) => {
                |hook, native| pace(hook, || [($stream, $kind(&[$($cost as Word),*]))], native)
            }
        )*}
    };
}

gpuslice_driver::hip_work!(paced);

/// The launches that do not have their streams as arguments.
pub mod by_pointer {
    use super::*;

    thread_local! {
        /// The grid and the stream of this thread's next `hipLaunchByPtr`.
        static CONFIGURED: Cell<Option<(Dim3, Handle)>> = const { Cell::new(None) };
    }

    hooks! {
        hipLaunchKernelExC(config: *const LaunchConfig, function: Handle, a: Word) => {
            // SAFETY: the caller passes null or a launch configuration.
            |hook, native| pace(hook, || unsafe { each(config, 1, |it| launch(function, it.grid, it.stream)) }, native)
        }
        hipDrvLaunchKernelEx(config: *const LaunchConfig, function: Handle, a: Word, b: Word) => {
            // SAFETY: the caller passes null or a launch configuration.
            |hook, native| pace(hook, || unsafe { each(config, 1, |it| launch(function, it.grid, it.stream)) }, native)
        }
        hipLaunchCooperativeKernelMultiDevice
        hipExtLaunchMultiKernelMultiDevice(launches: *const LaunchParams, count: i32, flags: u32) => {
            |hook, native| {
                // SAFETY: the caller passes null or `count` launches.
                let work = || unsafe { each(launches, count, |it| launch(it.function, it.grid, it.stream)) };
                pace(hook, work, native)
            }
        }
        hipModuleLaunchCooperativeKernelMultiDevice(launches: *const ModuleLaunchParams, count: i32, flags: u32) => {
            |hook, native| {
                let one = |it: &ModuleLaunchParams| launch(it.function, it.config.grid, it.config.stream);
                // SAFETY: the caller passes null or `count` launches.
                pace(hook, || unsafe { each(launches, count, one) }, native)
            }
        }
        hipConfigureCall(grid: Dim3, block: Dim3, shared_bytes: Word, stream: Handle) => {
            |_, native| {
                CONFIGURED.set(Some((grid, stream)));
                native()
            }
        }
        hipLaunchByPtr(function: Handle) => {
            |hook, native| match CONFIGURED.take() {
                Some((grid, stream)) => pace(hook, || [launch(function, grid, stream)], native),
                None => native(),
            }
        }
    }

    fn launch(function: Handle, grid: Dim3, stream: Handle) -> (Handle, Kind) {
        (stream, kernel(&[function, grid.x as Word, grid.y as Word, grid.z as Word]))
    }

    /// # Safety
    /// `first` is null, or the first of `count` values.
    unsafe fn each<T>(first: *const T, count: i32, work: impl Fn(&T) -> (Handle, Kind)) -> Vec<(Handle, Kind)> {
        // SAFETY: the caller vouches for them.
        (0..count as isize).take_while(|_| !first.is_null()).map(|at| work(unsafe { &*first.offset(at) })).collect()
    }
}
