//! The HIP adapter. Memory is metered at the kernel interface; the rest is hooks on the runtime.
//!
//! HIP starts at whichever call comes first, and ROCm 6 keeps only the last call's status for `hipGetLastError`. So no
//! hook makes a call of its own before one that may start HIP, or after one that has failed.

mod allocators;
mod capture;
mod cards;
mod lookup;
mod managed;
pub mod meter;
mod queries;
mod streams;
mod work;

use std::sync::OnceLock;

use gpuslice_driver::hip::{Api, LIBRARIES, visibility};

use crate::hook::Library;
use crate::pacer::Pacer;

pub static LIBRARY: Library = Library::new(
    &LIBRARIES,
    // `hipblasCreate` and `hiprtcVersion` go no further.
    |name| {
        matches!(name, [b'h', b'i', b'p', b'A'..=b'Z', ..])
            || name.starts_with(b"__hip")
            || name.starts_with(b"_Z24hip")
    },
    &[
        &work::HOOKS,
        &work::by_pointer::HOOKS,
        &allocators::HOOKS,
        &capture::HOOKS,
        &lookup::HOOKS,
        &managed::HOOKS,
        &queries::HOOKS,
    ],
);

#[derive(Default)]
pub struct Hip {
    meter: meter::Meter,
    cards: cards::Cards,
    pacer: Pacer,
}

/// The runtime, if the program has loaded it.
#[inline]
fn runtime() -> Option<&'static Api> {
    static API: OnceLock<Api> = OnceLock::new();
    // SAFETY: the lookup is in the runtime, which stays loaded.
    LIBRARY.api(&API, |find| unsafe { Api::resolve(find) })
}

/// The variables that keep a child on the slice's cards and compute units. ROCr reads them before any hook can run.
pub fn confining_variables() -> impl Iterator<Item = &'static str> {
    let always = [visibility::OF_ROCR, visibility::MASK, visibility::GLOBAL_MASK];
    always.into_iter().chain(visibility::is_masked().then_some(visibility::OF_HIP))
}
