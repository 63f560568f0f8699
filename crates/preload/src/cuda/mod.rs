//! The CUDA adapter. Memory is metered at the kernel interface; the rest is hooks on the driver API.

#[macro_use]
mod hook;
mod capture;
mod contexts;
mod lookup;
mod managed;
mod meter;
mod streams;
mod work;

pub use hook::Hook;

use crate::pacer::Pacer;

/// An argument that is only passed on. Each integer or pointer travels in a register or a stack slot of its own.
type Word = usize;

#[derive(Default)]
pub struct Cuda {
    meter: meter::Meter,
    pacer: Pacer,
    contexts: contexts::Contexts,
    managed_pools: managed::Pools,
}

fn all_hooks() -> impl Iterator<Item = &'static Hook> {
    [work::HOOKS, work::by_pointer::HOOKS, capture::HOOKS, contexts::HOOKS, lookup::HOOKS, managed::HOOKS]
        .into_iter()
        .flatten()
        .copied()
}
