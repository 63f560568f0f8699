//! `gpuslice._native`: the library's types as Python's. python/gpuslice has the package around it, and its stubs.
//!
//! A call that can wait is made without the GIL, since it may wait for a stream whose callback needs that.

mod arrays;
mod buffer;
mod calls;
mod cards;
mod checkpoints;
mod dlpack;
mod files;
mod residency;
mod resources;
mod runner;
mod shim;
mod streams;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        buffer::Buffer,
        cards::{card_count, current_card, memory_info, synchronize},
        checkpoints::{Checkpoint, save_checkpoint},
        files::{File, Future, file_traffic},
        residency::{Residency, residency},
        resources::Resource,
        resources::adaptors::{Aligned, Counters, Limiting, Logging, OnFailure, Prefetching, Statistics, Tracking},
        resources::current::{current, default_pool, make_default_pools_shareable, reset_current, set_current},
        resources::pool::{Pool, Usage},
        resources::sources::{Async, Callback, Direct, HugePinned, System},
        runner::arguments::{Access, Region, read, write},
        runner::graph::{Graph, Scope},
        runner::kernels::{Kernel, Module},
        runner::runs::{Run, Runner, drain_runs},
        shim::shim_table,
        streams::{Stream, StreamPool},
    };

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
