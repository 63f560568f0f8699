//! The pool: the default resource.
//!
//! Each stream has an [arena](arena), and the common path locks only that. A miss is [refilled](refill) from memory that
//! no stream has, from other arenas, or by growth. Memory is [pages](pages) that the pool maps, or [chunks](chunks).

mod allowance;
mod arena;
mod census;
mod chunks;
mod debug;
mod directory;
mod heap;
mod pages;
mod quota;
mod ranges;
mod refill;
mod release;
mod trim;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

pub(crate) use census::block_around;
use chunks::Chunks;
use directory::{Directory, key_of};
use heap::Heap;
use pages::Pages;
use parking_lot::{Mutex, ReentrantMutex};
pub(crate) use ranges::card_of;

use super::resource::check_alignment;
use super::{ALIGNMENT, Direct, Kind, Resource, Shared};
use crate::{Address, Card, Error, Event, Result, StreamRef};

#[derive(Clone, Copy, Debug, Default)]
pub struct PoolSizes {
    /// What it takes at once.
    pub initial: usize,
    /// The most that it may hold. A pool that maps pages rounds this up to whole ones.
    pub maximum: Option<usize>,
}

/// In bytes. `live` counts blocks by the sizes that were asked for, and `reserved` all that the pool holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub live: usize,
    pub reserved: usize,
    pub peak_reserved: usize,
}

enum Backing {
    Pages(Box<Pages>),
    Chunks(Chunks),
}

pub struct Pool {
    card: Card,
    directory: Directory,
    reserved: AtomicUsize,
    peak_reserved: AtomicUsize,
    maximum: AtomicU64,
    /// Free memory whose uses are all over.
    clean: Mutex<Heap>,
    spare_events: Mutex<Vec<Event>>,
    /// Held, before any arena, by a thread that moves all free memory about, which no other must then miss.
    rearranging: ReentrantMutex<()>,
    backing: Backing,
}

impl Pool {
    /// A pool of device memory that maps pages, or is over plain memory where the card cannot.
    pub fn new(card: Card, sizes: PoolSizes) -> Result<Arc<Self>> {
        match card.beside_captures(|_| Pages::new(card)) {
            Ok(pages) if sizes.maximum.is_none_or(|most| most as u64 >= pages.size) => {
                Self::start(card, Backing::Pages(Box::new(pages)), sizes)
            }
            Ok(_) | Err(Error::Unsupported { .. }) => Self::over(Arc::new(Direct::device(card)), sizes),
            Err(error) => Err(error),
        }
    }

    /// A pool of the upstream's memory. No block spans two of the upstream's.
    pub fn over(upstream: Shared, sizes: PoolSizes) -> Result<Arc<Self>> {
        Self::start(upstream.card(), Backing::Chunks(Chunks::new(upstream)?), sizes)
    }

    fn start(card: Card, backing: Backing, PoolSizes { initial, maximum }: PoolSizes) -> Result<Arc<Self>> {
        if let Some(maximum) = maximum.filter(|&maximum| maximum < initial) {
            return Err(Error::Invalid(format!("a pool's initial size, {initial}, is above its maximum, {maximum}")));
        }
        let (directory, reserved, peak_reserved, clean, spare_events, rearranging) = Default::default();
        let pool = Arc::new(Self {
            card,
            directory,
            reserved,
            peak_reserved,
            maximum: 0.into(),
            clean,
            spare_events,
            rearranging,
            backing,
        });
        pool.set_maximum(maximum);
        if initial > 0 {
            pool.fill(initial)?;
        }
        quota::follow(&pool)?;
        census::enrol(&pool);
        Ok(pool)
    }

    /// A lower maximum takes nothing away until [`Self::trim`].
    pub fn set_maximum(&self, maximum: Option<usize>) {
        let most = maximum.map_or(heap::MOST, |bytes| heap::MOST.min(bytes as u64));
        self.maximum.store(most.next_multiple_of(self.granule()), Relaxed);
    }

    /// The unit in which it grows.
    fn granule(&self) -> u64 {
        match &self.backing {
            Backing::Pages(pages) => pages.size,
            Backing::Chunks(_) => ALIGNMENT as u64,
        }
    }

    /// Each arena counts its own live bytes, so that threads share no counter. [`Statistics`](super::Statistics) gives
    /// their peak.
    pub fn usage(&self) -> Usage {
        let live = self.directory.each().map(|arena| arena.live_bytes).sum();
        Usage { live, reserved: self.reserved.load(Relaxed), peak_reserved: self.peak_reserved.load(Relaxed) }
    }

    pub fn reset_peaks(&self) {
        self.peak_reserved.store(self.reserved.load(Relaxed), Relaxed);
    }

    /// Lets kernels of another card use the pool's memory. Over an upstream, peer access is the program's to enable.
    pub fn share_with(&self, peer: Card) -> Result {
        match &self.backing {
            Backing::Pages(pages) => pages.share_with(peer),
            Backing::Chunks(_) => Ok(()),
        }
    }

    /// The start and the size of the upstream's block that holds `address`.
    pub fn chunk_of(&self, address: Address) -> Option<(Address, usize)> {
        match &self.backing {
            Backing::Pages(_) => None,
            Backing::Chunks(chunks) => chunks.around(address),
        }
    }

    /// Like [`Resource::deallocate`], for a caller that has not kept the size. Gives that.
    ///
    /// # Safety
    /// Nothing uses the block any more, but for work that `stream` has been given or waits for, and recorded uses.
    #[inline]
    pub unsafe fn free(&self, address: Address, stream: StreamRef<'_>) -> Result<usize> {
        self.free_sized(address, None, stream)
    }

    #[inline]
    fn free_sized(&self, address: Address, bytes: Option<usize>, stream: StreamRef<'_>) -> Result<usize> {
        if address == 0 {
            return Ok(0);
        }
        let key = key_of(self.card.device()?, stream)?;
        let freed = self.directory.at_hand(key).and_then(|mut arena| self.put(&mut arena, address, bytes, stream));
        freed.map_or_else(|| self.free_slowly(address, bytes, key, stream), Ok)
    }

    /// Frees a plain block of the arena's own `stream`, and gives its size.
    #[inline]
    fn put(
        &self,
        arena: &mut arena::Arena,
        address: Address,
        bytes: Option<usize>,
        stream: StreamRef<'_>,
    ) -> Option<usize> {
        let std::collections::hash_map::Entry::Occupied(entry) = arena.live.entry(address) else { return None };
        let node = entry.get().node.filter(|_| bytes.is_none_or(|bytes| bytes == entry.get().bytes))?;
        let bytes = entry.remove().bytes;
        arena.live_bytes -= bytes;
        arena.heap.put(node.get());
        arena.note_free(self.card, stream);
        Some(bytes)
    }

    /// A block for the default stream, if that takes no call of the driver and no wait for a lock.
    #[inline]
    pub(crate) fn allocate_at_once(&self, bytes: usize) -> Option<Address> {
        let is_possible = (1..=heap::MOST).contains(&(bytes as u64));
        self.directory.idle(arena::Key::DEFAULT).filter(|_| is_possible)?.take(bytes)
    }

    /// Frees a block on the default stream, on the same terms.
    ///
    /// # Safety
    /// As for [`Self::free`].
    #[inline]
    pub(crate) unsafe fn free_at_once(&self, address: Address) -> bool {
        let arena = self.directory.idle(arena::Key::DEFAULT);
        arena.and_then(|mut arena| self.put(&mut arena, address, None, StreamRef::DEFAULT)).is_some()
    }

    /// Says that `stream` uses the block too. After its free, it is not reused until that stream has done all that it
    /// has been given by then.
    ///
    /// # Safety
    /// The stream exists until the block is freed, and means the same on the thread that frees it.
    pub unsafe fn record_use(&self, address: Address, stream: StreamRef<'_>) -> Result {
        // SAFETY: the caller vouches for the stream's life.
        let stream = unsafe {
            if stream.is_lasting() { StreamRef::lasting(stream.raw().0) } else { StreamRef::from_raw(stream.raw().0) }
        };
        let note = |mut arena: parking_lot::MutexGuard<'_, arena::Arena>| {
            let streams = &mut arena.intricacy(address)?.other_streams;
            if streams.iter().all(|other| other.raw() != stream.raw()) {
                streams.push(stream);
            }
            Some(())
        };
        let noted = (address == 0).then_some(()).or_else(|| self.directory.each().find_map(note));
        noted.ok_or(Error::UnknownPointer { address, bytes: 0 })
    }
}

// SAFETY: Live blocks never overlap, and a freed one reaches another stream only once that waits for its last use.
unsafe impl Resource for Pool {
    fn card(&self) -> Card {
        self.card
    }

    fn kind(&self) -> Kind {
        self.upstream().map_or(Kind::Device, |upstream| upstream.kind())
    }

    #[inline]
    fn allocate(&self, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result<Address> {
        check_alignment(alignment, ALIGNMENT)?;
        if bytes == 0 {
            return Ok(0);
        }
        if bytes as u64 > heap::MOST {
            return Err(self.exhausted(bytes));
        }
        let key = key_of(self.card.device()?, stream)?;
        let taken = self.directory.at_hand(key).and_then(|mut arena| arena.take(bytes));
        taken.map_or_else(|| self.refill(bytes, key, stream), Ok)
    }

    #[inline]
    unsafe fn deallocate(&self, address: Address, bytes: usize, _: usize, stream: StreamRef<'_>) -> Result {
        self.free_sized(address, Some(bytes), stream).map(drop)
    }

    unsafe fn record_use(&self, address: Address, stream: StreamRef<'_>) -> Result {
        // SAFETY: the caller's promise is passed on.
        unsafe { Pool::record_use(self, address, stream) }
    }

    fn upstream(&self) -> Option<&Shared> {
        match &self.backing {
            Backing::Pages(_) => None,
            Backing::Chunks(chunks) => Some(&chunks.upstream),
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if *self.reserved.get_mut() > 0 && self.card.synchronize().is_err() {
            match &mut self.backing {
                Backing::Pages(pages) => pages.is_abandoned = true,
                Backing::Chunks(chunks) => chunks.abandon(),
            }
        }
    }
}
