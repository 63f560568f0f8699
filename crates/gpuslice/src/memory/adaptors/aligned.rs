use crate::memory::live::LiveBlocks;
use crate::memory::resource::{check_alignment, check_size};
use crate::memory::{ALIGNMENT, Resource, Shared};
use crate::{Address, Result, StreamRef};

/// Gives any alignment, by asking its upstream for more.
pub struct Aligned {
    upstream: Shared,
    alignment: usize,
    threshold: usize,
    /// With the upstream block that holds each.
    live: LiveBlocks<(Address, usize)>,
}

impl Aligned {
    /// Blocks of `threshold` bytes or more get `alignment`, unless their request asks for a larger one.
    pub fn new(upstream: Shared, alignment: usize, threshold: usize) -> Result<Self> {
        check_alignment(alignment, usize::MAX)?;
        Ok(Self { upstream, alignment, threshold, live: LiveBlocks::default() })
    }
}

// SAFETY: Every block lies inside one of the upstream's, which is held until it is freed.
unsafe impl Resource for Aligned {
    as_upstream!(but record_use);

    fn allocate(&self, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result<Address> {
        check_alignment(alignment, usize::MAX)?;
        if check_size(bytes)? == 0 {
            return Ok(0);
        }
        let alignment = alignment.max(ALIGNMENT).max(if bytes >= self.threshold { self.alignment } else { 0 });
        let padded = bytes + (alignment - ALIGNMENT);
        let start = self.upstream.allocate(padded, ALIGNMENT, stream)?;
        Ok(self.live.add(start.next_multiple_of(alignment as u64), bytes, (start, padded)))
    }

    unsafe fn deallocate(&self, address: Address, bytes: usize, _: usize, stream: StreamRef<'_>) -> Result {
        // SAFETY: this is the block as it was asked for, and the caller vouches for its use.
        let free = |&(start, padded): &_| unsafe { self.upstream.deallocate(start, padded, ALIGNMENT, stream) };
        self.live.free(address, bytes, free)
    }

    unsafe fn record_use(&self, address: Address, stream: StreamRef<'_>) -> Result {
        let start = self.live.note(address).map_or(address, |(start, _)| start);
        // SAFETY: the caller's promise is passed on.
        unsafe { self.upstream.record_use(start, stream) }
    }
}
