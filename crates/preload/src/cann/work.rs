//! Hooks on every call that puts work on the NPU.

use gpuslice_driver::cann::abi::*;

use super::devices::in_use;
use super::streams::CannStreams;
use super::{LIBRARY, enter};
use crate::hook::outermost;
use crate::pacer::{Kind, Word, pace};

#[inline(always)]
fn kernel(cost: &[Word]) -> Kind {
    Kind::kernel(cost, false)
}

#[inline(always)]
fn whole_model(cost: &[Word]) -> Kind {
    Kind::kernel(cost, true)
}

#[inline(always)]
fn transfer(size: &[Word]) -> Kind {
    Kind::transfer(size)
}

#[inline(always)]
fn submit(stream: Handle, kind: impl FnOnce() -> Kind, native: &impl Fn() -> Status) -> Status {
    let Some(process) = enter() else { return native() };
    if process.cann.core_percent.is_some() {
        in_use(process);
    }
    if !process.member.is_paced() {
        return native();
    }
    outermost(native, || pace::<CannStreams>(process, stream, kind(), native))
}

macro_rules! paced {
    ($($kind:ident($($argument:ident)*) on $stream:expr, by [$($cost:ident)*] { $($name:ident)+ })*) => {
        hooks! {$(
            $($name)+ ($($argument: Word),*) => { |_, native| submit($stream, || $kind(&[$($cost),*]), &native) }
        )*}
    };
}

gpuslice_driver::cann_work!(paced);

/// The graph engine launches through one call that stands for several.
pub mod by_number {
    use super::*;

    hooks! {
        rtGeneralCtrl(arguments: *const Word, count: u32, call: u32) => {
            |_, native| {
                // SAFETY: the caller passes null, or that many arguments.
                let all = (!arguments.is_null()).then(|| unsafe { std::slice::from_raw_parts(arguments, count as usize) });
                match (call, all.unwrap_or_default()) {
                    (general::COPY, &[_, _, _, size, _, stream, ..]) => submit(stream, || transfer(&[size]), &native),
                    (general::FFTS_WITH_FLAG | general::FFTS | general::MULTIPLE, &[cost, stream, ..])
                    | (general::STARS | general::STARS_WITH_FLAG, &[_, cost, stream, ..]) => {
                        submit(stream, || kernel(&[cost]), &native)
                    }
                    _ => native(),
                }
            }
        }
    }
}
