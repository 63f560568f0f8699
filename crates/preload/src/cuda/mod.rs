//! The CUDA adapter. Memory is metered at the kernel interface; the rest is hooks on the driver API.

mod capture;
mod contexts;
mod lookup;
mod managed;
pub mod meter;
mod streams;
mod work;

use std::sync::OnceLock;

use gpuslice_driver::cuda::Api;

use crate::hook::Library;
use crate::pacer::Pacer;

pub static LIBRARY: Library = Library::new(
    &[c"libcuda.so.1"],
    // `cudnnCreate` and `curl_easy_init` go no further.
    |name| matches!(name, [b'c', b'u', b'A'..=b'Z', ..]),
    &[&work::HOOKS, &work::by_pointer::HOOKS, &capture::HOOKS, &contexts::HOOKS, &lookup::HOOKS, &managed::HOOKS],
);

#[derive(Default)]
pub struct Cuda {
    meter: meter::Meter,
    pacer: Pacer,
    contexts: contexts::Contexts,
    managed_pools: managed::Pools,
}

/// The driver, if the program has loaded it.
#[inline]
fn driver() -> Option<&'static Api> {
    static API: OnceLock<Api> = OnceLock::new();
    // SAFETY: the lookup is in the driver, which stays loaded.
    LIBRARY.api(&API, |find| unsafe { Api::resolve(find) })
}
