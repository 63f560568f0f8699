//! Stream-ordered memory resources.
//!
//! A block is valid on the stream that it was allocated on; another stream must first wait for that one. Free it on
//! the stream that used it last, which may reuse it at once.

mod adaptors;
mod callback;
mod containers;
mod current;
mod direct;
mod driver_pool;
mod host;
mod live;
pub(crate) mod pool;
mod resource;
mod stream_pool;

pub use adaptors::{
    Aligned, Counter, Counters, Limiting, Logging, OnFailure, Outstanding, Prefetching, Statistics, Tracking,
};
pub use callback::Callback;
pub use containers::{Buffer, Scalar, Vector};
pub use current::{current, default_pool, make_default_pools_shareable, pinned_pool, reset_current, set_current};
pub use direct::Direct;
pub use driver_pool::{Async, AsyncOptions};
pub use gpuslice_driver::device::Kind;
pub use host::{HugePinned, System};
pub use pool::{Pool, PoolSizes, Usage};
pub use resource::{ALIGNMENT, Resource, Shared};
pub use stream_pool::StreamPool;
