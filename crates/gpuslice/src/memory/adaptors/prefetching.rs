use crate::memory::{Resource, Shared};
use crate::{Address, Result, StreamRef, residency};

/// Has each managed block moved to the card as it is handed out. Any other memory is left alone.
pub struct Prefetching {
    upstream: Shared,
}

impl Prefetching {
    pub fn new(upstream: Shared) -> Self {
        Self { upstream }
    }
}

// SAFETY: Every block is the upstream's, passed on whole.
unsafe impl Resource for Prefetching {
    as_upstream!();

    fn allocate(&self, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result<Address> {
        let address = self.upstream.allocate(bytes, alignment, stream)?;
        residency::prefetch(address, bytes, self.card(), stream).map(|_| address).inspect_err(|_| {
            // SAFETY: nobody else has seen the block.
            let _ = unsafe { self.upstream.deallocate(address, bytes, alignment, stream) };
        })
    }

    unsafe fn deallocate(&self, address: Address, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.upstream.deallocate(address, bytes, alignment, stream) }
    }
}
