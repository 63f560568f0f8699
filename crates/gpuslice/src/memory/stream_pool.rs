use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Card, Error, Result, Stream, StreamRef};

/// A fixed set of streams, lent out in turn.
#[derive(Debug)]
pub struct StreamPool {
    streams: Vec<Stream>,
    turn: AtomicUsize,
}

impl StreamPool {
    pub const DEFAULT_SIZE: usize = 16;
    /// Far above what a card runs at once. A size past it is a slip, which would exhaust memory.
    const LARGEST: usize = 1 << 16;

    pub fn new(card: Card, size: usize) -> Result<Self> {
        if !(1..=Self::LARGEST).contains(&size) {
            return Err(Error::Invalid(format!("a stream pool has 1 to {} streams, not {size}", Self::LARGEST)));
        }
        Ok(Self { streams: (0..size).map(|_| Stream::new(card)).collect::<Result<_>>()?, turn: AtomicUsize::new(0) })
    }

    pub fn size(&self) -> usize {
        self.streams.len()
    }

    pub fn next(&self) -> StreamRef<'_> {
        self.get(self.turn.fetch_add(1, Relaxed))
    }

    /// The same index always gives the same stream. Indexes wrap around.
    pub fn get(&self, index: usize) -> StreamRef<'_> {
        self.streams[index % self.size()].view()
    }

    pub fn synchronize(&self) -> Result {
        self.streams.iter().try_for_each(Stream::synchronize)
    }
}
