use std::any::Any;
use std::sync::Arc;

use super::Kind;
use crate::{Address, Card, Error, Result, StreamRef};

/// Every block is aligned to this at least.
pub const ALIGNMENT: usize = 256;

pub type Shared = Arc<dyn Resource>;

/// Where memory comes from. A request for 0 bytes gives the address 0, holds nothing, and may be freed or not.
///
/// # Safety
/// Safe code writes to the blocks. Each must be memory of this kind and card, of the size and alignment asked for, that
/// nothing else uses, in the order of the stream, from its allocation to its free.
pub unsafe trait Resource: Any + Send + Sync {
    fn card(&self) -> Card;
    fn kind(&self) -> Kind;

    /// `alignment` is a power of two. A resource that cannot give it refuses.
    fn allocate(&self, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result<Address>;

    /// # Safety
    /// Nothing uses the block any more, but for work that `stream` has been given or waits for. `bytes` and `alignment`
    /// are as they were asked for.
    unsafe fn deallocate(&self, address: Address, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result;

    /// Keeps a live block, once it is freed, from being reused until `stream` has done all that it was given before
    /// the free. A resource that cannot gives [`Error::Unsupported`]; then have the freeing stream wait for this one,
    /// as [`Buffer`](super::Buffer) does.
    ///
    /// # Safety
    /// `stream` exists until the block is freed, and means the same on the thread that frees it.
    unsafe fn record_use(&self, _address: Address, _stream: StreamRef<'_>) -> Result {
        Err(Error::Unsupported { what: "declaring a use on another stream", on: "this resource; use a pool" })
    }

    /// The resource that it takes its memory from.
    fn upstream(&self) -> Option<&Shared> {
        None
    }
}

/// Refuses an alignment that is no power of two, or is above `most`.
#[inline]
pub(crate) fn check_alignment(alignment: usize, most: usize) -> Result {
    if alignment.is_power_of_two() && alignment <= most { Ok(()) } else { Err(bad_alignment(alignment, most)) }
}

/// Refuses a size that rounding or padding could overflow, before a driver or an upstream sees it.
pub(crate) fn check_size(bytes: usize) -> Result<usize> {
    const MOST: usize = 1 << 56;
    let too_large = || Error::OutOfMemory { bytes, detail: format!("no address space has room for {bytes} bytes") };
    if bytes <= MOST { Ok(bytes) } else { Err(too_large()) }
}

#[cold]
fn bad_alignment(alignment: usize, most: usize) -> Error {
    Error::Invalid(match alignment.is_power_of_two() {
        true => format!("an alignment of {alignment} is above this resource's {most}; put the aligned adaptor over it"),
        false => format!("an alignment of {alignment} is not a power of two"),
    })
}
