//! Pointer residency, stream-ordered memory resources, file IO and a task-graph runner, on NVIDIA, AMD and Ascend cards,
//! inside or outside a slice.
//!
//! No vendor's library is loaded until a card is first asked for, and no card gets a context until it is used.

mod card;
mod error;
pub mod file;
pub mod memory;
pub mod residency;
pub mod runner;
mod runtime;
mod slice;
mod stream;

pub use card::{Card, CurrentCard};
pub use error::{Error, Result};
pub use gpuslice_driver::Memory;
pub use gpuslice_driver::device::Address;
pub use residency::{Residency, residency};
pub use stream::{Event, Stream, StreamRef};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/memory.md")]
struct MemoryManual;

#[cfg(doctest)]
#[doc = concat!(include_str!("../../../docs/files.md"), include_str!("../../../docs/runner.md"))]
struct FileAndRunnerManuals;
