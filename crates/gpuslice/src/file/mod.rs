//! File IO to and from memory of any kind, at any alignment and size.
//!
//! Every form ends in one engine. A [batch](batch) of requests is [planned](plan) as the parcels of a [job](job), which a
//! [crew](crew) of threads [moves](mover), each through a [lane](lane) of pinned memory. The mover picks the page cache
//! or direct IO for each parcel.

mod batch;
mod cache;
mod copies;
mod crew;
mod descriptor;
mod disk;
mod job;
mod lane;
mod mover;
mod ordered;
mod parcels;
mod plan;
mod ring;
mod safe;
pub mod safetensors;
mod span;
mod tally;
mod traffic;
mod usher;

pub use batch::{Batch, perform, perform_all, submit, submit_with};
pub use crew::Cores;
pub use descriptor::File;
pub use gpuslice_driver::device::Direction;
pub use ordered::{Timing, enqueue};
pub use safe::{Future, Memory};
pub use span::{Span, deregister, register};
pub use traffic::{Traffic, traffic};

/// Direct IO takes whole blocks of this size.
const BLOCK: usize = 4096;

/// Which bytes move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Part {
    pub size: usize,
    pub file_offset: u64,
    pub buffer_offset: usize,
}

impl Part {
    /// The first `size` bytes of the buffer.
    pub fn new(size: usize, file_offset: u64) -> Self {
        Self { size, file_offset, buffer_offset: 0 }
    }

    /// How much of it a file of this size has.
    fn within(self, file_size: u64) -> usize {
        file_size.saturating_sub(self.file_offset).min(self.size as u64) as usize
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub direction: Direction,
    pub file: &'a File,
    pub span: Span<'a>,
    pub part: Part,
}
