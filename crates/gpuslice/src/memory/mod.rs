//! Stream-ordered memory resources.
//!
//! A block is valid on the stream that it was allocated on; another stream must first wait for that one. Free it on
//! the stream that used it last, which may reuse it at once.

mod direct;
pub(crate) mod pool;
mod resource;

pub use direct::Direct;
pub use gpuslice_driver::device::Kind;
pub use pool::{Pool, PoolSizes, Usage};
pub use resource::{ALIGNMENT, Resource, Shared};
