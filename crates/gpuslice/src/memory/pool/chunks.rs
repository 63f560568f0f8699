//! A pool's memory as blocks of an upstream resource.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::heap::Piece;
use crate::memory::{ALIGNMENT, Shared};
use crate::{Address, Result, Stream};

pub struct Chunks {
    pub upstream: Shared,
    /// Once it is waited for, a chunk is good on every stream, and in any capture.
    stream: Stream,
    held: Mutex<BTreeMap<Address, usize>>,
}

impl Chunks {
    pub fn new(upstream: Shared) -> Result<Self> {
        Ok(Self { stream: Stream::new(upstream.card())?, upstream, held: Mutex::default() })
    }

    pub fn grow(&self, bytes: u64) -> Result<Piece> {
        let start = self.upstream.allocate(bytes as usize, ALIGNMENT, self.stream.view())?;
        self.held.lock().insert(start, bytes as usize);
        self.stream.synchronize()?;
        Ok(Piece { range: start..start + bytes, seams: [true; 2] })
    }

    /// Gives back a chunk that nothing uses.
    pub fn shrink(&self, start: Address) -> Result {
        let Some(bytes) = self.held.lock().remove(&start) else { return Ok(()) };
        // SAFETY: it is a block of the upstream's, of this size.
        unsafe { self.upstream.deallocate(start, bytes, ALIGNMENT, self.stream.view()) }?;
        self.stream.synchronize()
    }

    /// Leaves the chunks with the upstream for good, as work may still be using them.
    pub fn abandon(&mut self) {
        self.held.get_mut().clear();
        std::mem::forget(self.upstream.clone());
    }

    pub fn around(&self, address: Address) -> Option<(Address, usize)> {
        let held = self.held.lock();
        let (&start, &bytes) = held.range(..=address).next_back()?;
        (address - start < bytes as u64).then_some((start, bytes))
    }
}

impl Drop for Chunks {
    fn drop(&mut self) {
        let starts: Vec<_> = self.held.get_mut().keys().copied().collect();
        starts.into_iter().for_each(|start| drop(self.shrink(start)));
    }
}
