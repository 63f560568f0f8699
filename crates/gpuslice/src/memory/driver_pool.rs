use gpuslice_driver::device::{PoolOptions, RawPool};

use super::live::LiveBlocks;
use super::{ALIGNMENT, Kind, Resource};
use crate::{Address, Card, Error, Result, StreamRef};

#[derive(Clone, Copy, Debug, Default)]
pub struct AsyncOptions {
    /// The bytes to take at once, so that the first requests find them in the pool.
    pub initial: usize,
    /// The free bytes that the pool keeps when a stream is waited for. `None` keeps all.
    pub release_threshold: Option<usize>,
    /// Whether the pool can be exported to another process, as a file descriptor.
    pub exportable: bool,
    /// Whether it can be exported as a fabric handle.
    pub fabric: bool,
    /// Whether the card's decompression engine can use its memory.
    pub decompression: bool,
    pub managed: bool,
}

/// One of the driver's own stream-ordered pools, as behind `cudaMallocAsync`.
pub struct Async {
    card: Card,
    kind: Kind,
    pool: RawPool,
    is_owned: bool,
    live: LiveBlocks,
}

impl Async {
    pub fn new(card: Card, options: AsyncOptions) -> Result<Self> {
        let AsyncOptions { initial, release_threshold, exportable, fabric, decompression, managed } = options;
        let release_threshold = release_threshold.map_or(u64::MAX, |bytes| bytes as u64);
        let options = PoolOptions { release_threshold, managed, exportable, fabric, decompression };
        let pool = card.beside_captures(|device| Ok(device.new_pool(options)?))?;
        let kind = if managed { Kind::Managed } else { Kind::Device };
        let made = Self { card, kind, pool, is_owned: true, live: LiveBlocks::default() };
        let first = made.allocate(initial, ALIGNMENT, StreamRef::DEFAULT)?;
        // SAFETY: nothing has used the block.
        unsafe { made.deallocate(first, initial, ALIGNMENT, StreamRef::DEFAULT) }?;
        Ok(made)
    }

    /// Uses a `cudaMemPool_t` or `hipMemPool_t` that somebody else owns.
    ///
    /// # Safety
    /// The pool is of this card, gives memory of this kind, and outlives the result.
    pub unsafe fn view(card: Card, handle: usize, kind: Kind) -> Result<Self> {
        if handle == 0 {
            return Err(Error::Invalid("the handle of the driver's pool is null".into()));
        }
        Ok(Self { card, kind, pool: RawPool(handle), is_owned: false, live: LiveBlocks::default() })
    }

    /// The vendor's handle of the pool, to export it or to set its attributes.
    pub fn handle(&self) -> usize {
        self.pool.0
    }
}

// SAFETY: Every block is the driver's own stream-ordered allocation.
unsafe impl Resource for Async {
    fn card(&self) -> Card {
        self.card
    }

    fn kind(&self) -> Kind {
        self.kind
    }

    fn allocate(&self, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result<Address> {
        self.live.allocate(bytes, alignment, || {
            // SAFETY: the pool and the stream exist.
            let allocated = unsafe { self.card.device()?.allocate_in_order(self.pool, bytes, stream.raw()) };
            allocated.map_err(self.card.explain(bytes))
        })
    }

    unsafe fn deallocate(&self, address: Address, bytes: usize, _: usize, stream: StreamRef<'_>) -> Result {
        // SAFETY: the block is one of ours, and the caller vouches that its last use is on this stream.
        self.live.free(address, bytes, |()| Ok(unsafe { self.card.device()?.free_in_order(address, stream.raw()) }?))
    }
}

impl Drop for Async {
    fn drop(&mut self) {
        if self.is_owned {
            // SAFETY: the pool is ours. The driver keeps it until its last block is freed.
            let _ = self.card.beside_captures(|device| Ok(unsafe { device.destroy_pool(self.pool) }?));
        }
    }
}
