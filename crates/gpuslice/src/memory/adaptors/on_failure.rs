use crate::memory::{Resource, Shared};
use crate::{Address, Error, Result, StreamRef};

/// Asks a function what to do when its upstream is out of memory.
pub struct OnFailure {
    upstream: Shared,
    should_retry: Box<dyn Fn(usize) -> Result<bool> + Send + Sync>,
}

impl OnFailure {
    /// `should_retry` is given the size, and may free blocks. The request is tried again for as long as it gives true.
    pub fn new(upstream: Shared, should_retry: impl Fn(usize) -> Result<bool> + Send + Sync + 'static) -> Self {
        Self { upstream, should_retry: Box::new(should_retry) }
    }
}

// SAFETY: Every block is the upstream's, passed on whole.
unsafe impl Resource for OnFailure {
    as_upstream!();

    fn allocate(&self, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result<Address> {
        loop {
            match self.upstream.allocate(bytes, alignment, stream) {
                Err(Error::OutOfMemory { .. }) if (self.should_retry)(bytes)? => {}
                outcome => return outcome,
            }
        }
    }

    unsafe fn deallocate(&self, address: Address, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.upstream.deallocate(address, bytes, alignment, stream) }
    }
}
