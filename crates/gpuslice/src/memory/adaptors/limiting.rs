use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gpuslice_ledger::Bytes;

use crate::memory::live::LiveBlocks;
use crate::memory::resource::{check_alignment, check_size};
use crate::memory::{ALIGNMENT, Resource, Shared};
use crate::{Address, Error, Result, StreamRef};

/// Refuses what would take its live blocks past a limit. Each counts as a multiple of [`ALIGNMENT`].
pub struct Limiting {
    upstream: Shared,
    limit: usize,
    used: AtomicUsize,
    /// Another user of the upstream must not be refunded for its blocks here.
    live: LiveBlocks,
}

impl Limiting {
    pub fn new(upstream: Shared, limit: usize) -> Self {
        Self { upstream, limit, used: AtomicUsize::new(0), live: LiveBlocks::default() }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn charge(&self, bytes: usize) -> Result {
        let charge = check_size(bytes)?.next_multiple_of(ALIGNMENT);
        let within_limit = |used: usize| used.checked_add(charge).filter(|&sum| sum <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, within_limit).map(drop).map_err(|used| {
            let detail = format!("{} of a limit of {} is in use", Bytes(used as u64), Bytes(self.limit as u64));
            Error::OutOfMemory { bytes, detail }
        })
    }

    fn refund(&self, bytes: usize) {
        self.used.fetch_sub(bytes.next_multiple_of(ALIGNMENT), Relaxed);
    }
}

// SAFETY: Every block is the upstream's, passed on whole.
unsafe impl Resource for Limiting {
    as_upstream!();

    fn allocate(&self, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result<Address> {
        check_alignment(alignment, usize::MAX)?;
        self.charge(bytes)?;
        let address = self.upstream.allocate(bytes, alignment, stream).inspect_err(|_| self.refund(bytes))?;
        Ok(self.live.add(address, bytes, ()))
    }

    unsafe fn deallocate(&self, address: Address, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result {
        // SAFETY: the caller's promise is passed on.
        let free = || unsafe { self.upstream.deallocate(address, bytes, alignment, stream) };
        self.live.free(address, bytes, |()| free().map(|()| self.refund(bytes)))
    }
}
