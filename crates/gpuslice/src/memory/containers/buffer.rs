use std::fmt;
use std::thread::{self, ThreadId};

use gpuslice_driver::device::RawStream;

use crate::memory::current::as_default_pool;
use crate::memory::{ALIGNMENT, Shared};
use crate::{Address, Card, Error, Result, StreamRef, residency};

/// Uninitialised bytes from a resource. It keeps that resource alive, does all its work on one stream, and is freed
/// there when dropped.
pub struct Buffer<'s> {
    resource: Shared,
    stream: StreamRef<'s>,
    address: Address,
    len: usize,
    capacity: usize,
    /// The declared uses that the resource does not keep track of.
    also_used_on: Vec<StreamRef<'s>>,
    /// The threads whose per-thread streams it has been given.
    threads: Vec<ThreadId>,
}

impl<'s> Buffer<'s> {
    pub fn new(resource: Shared, len: usize, stream: StreamRef<'s>) -> Result<Self> {
        let address = resource.allocate(len, ALIGNMENT, stream)?;
        let (also_used_on, threads) = Default::default();
        let mut buffer = Self { resource, stream, address, len, capacity: len, also_used_on, threads };
        buffer.note_thread(stream);
        Ok(buffer)
    }

    /// A buffer on the default stream, from `resource` or else the card's current one, if that is the default pool and
    /// can serve it without any wait. It is for a caller that would have to give up a lock to wait, like Python's GIL.
    #[inline]
    pub fn at_once(card: Card, resource: Option<&Shared>, len: usize) -> Option<Self> {
        let pool = card.device().ok().and_then(|_| as_default_pool(card, resource))?;
        let (address, stream) = (pool.allocate_at_once(len)?, StreamRef::DEFAULT);
        let (also_used_on, threads) = Default::default();
        Some(Self { resource: pool.clone(), stream, address, len, capacity: len, also_used_on, threads })
    }

    /// Empties the buffer if that takes no wait, and tells whether it did. Its drop then takes none either.
    #[inline]
    pub fn free_at_once(&mut self) -> bool {
        let is_plain =
            self.stream.raw() == RawStream::DEFAULT && self.also_used_on.is_empty() && self.threads.is_empty();
        let pool = as_default_pool(self.card(), Some(&self.resource)).filter(|_| is_plain);
        // SAFETY: the block's uses are on the default stream, or known to the pool.
        let is_freed = pool.is_some_and(|pool| unsafe { pool.free_at_once(self.address) });
        if is_freed {
            (self.address, self.len, self.capacity) = (0, 0, 0);
        }
        is_freed
    }

    pub fn from_host(resource: Shared, bytes: &[u8], stream: StreamRef<'s>) -> Result<Self> {
        let mut buffer = Self::new(resource, bytes.len(), stream)?;
        buffer.copy_from_host(0, bytes).map(|()| buffer)
    }

    /// 0 while the capacity is 0.
    pub fn address(&self) -> Address {
        self.address
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn resource(&self) -> &Shared {
        &self.resource
    }

    pub fn card(&self) -> Card {
        self.resource.card()
    }

    pub fn stream(&self) -> StreamRef<'s> {
        self.stream
    }

    /// Moves to another stream, which is made to wait for the present one.
    pub fn set_stream(&mut self, stream: StreamRef<'s>) -> Result {
        self.wait_for_other_threads()?;
        stream.follow(self.stream, self.card())?;
        self.stream = stream;
        self.note_thread(stream);
        Ok(())
    }

    /// Moves to the default stream, with no wait.
    ///
    /// # Safety
    /// No stream has work left that uses it.
    pub(crate) unsafe fn into_idle(mut self) -> Buffer<'static> {
        let (resource, address) = (self.resource.clone(), std::mem::take(&mut self.address));
        let (stream, len, capacity) = (StreamRef::DEFAULT, self.len, self.capacity);
        Buffer { resource, stream, address, len, capacity, also_used_on: Vec::new(), threads: Vec::new() }
    }

    /// Declares that `stream` uses the present block too, so that it is not reused until all that this stream was given
    /// before the free is done. It does not make `stream` wait for the buffer's own.
    pub fn record_use(&mut self, stream: StreamRef<'s>) -> Result {
        if self.address == 0 {
            return Ok(());
        }
        self.note_thread(stream);
        // SAFETY: the stream outlives this buffer. If it is a thread's own, a free on another thread waits for the card.
        match unsafe { self.resource.record_use(self.address, stream) } {
            Err(Error::Unsupported { .. }) => {
                self.also_used_on.retain(|known| known.raw() != stream.raw());
                self.also_used_on.push(stream);
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Keeps the contents, and leaves new bytes uninitialised. It moves only if it grows past its capacity.
    pub fn resize(&mut self, len: usize) -> Result {
        self.reserve(len).map(|()| self.len = len)
    }

    /// Makes room for `capacity` bytes in all. If there is none, the buffer stays as it was.
    pub fn reserve(&mut self, capacity: usize) -> Result {
        if capacity > self.capacity { self.move_to(capacity) } else { Ok(()) }
    }

    pub fn shrink_to_fit(&mut self) -> Result {
        if self.len < self.capacity { self.move_to(self.len) } else { Ok(()) }
    }

    /// A copy from the same resource, on the same stream.
    pub fn try_clone(&self) -> Result<Self> {
        self.copy_with_capacity(self.len)
    }

    /// Returns once the copy is done.
    pub fn copy_from_host(&mut self, offset: usize, from: &[u8]) -> Result {
        // SAFETY: the range is checked, and the slice is borrowed until the copy is over.
        unsafe { self.copy(self.range(offset, from.len())?, from.as_ptr() as Address, from.len()) }?;
        self.stream.synchronize(self.card())
    }

    /// Returns once the copy is done.
    pub fn copy_to_host(&self, offset: usize, to: &mut [u8]) -> Result {
        // SAFETY: the range is checked, and the slice is borrowed until the copy is over.
        unsafe { self.copy(to.as_mut_ptr() as Address, self.range(offset, to.len())?, to.len()) }?;
        self.stream.synchronize(self.card())
    }

    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len];
        self.copy_to_host(0, &mut bytes).map(|()| bytes)
    }

    /// Like a drop, but tells if it fails.
    pub fn free(mut self) -> Result {
        self.release()
    }

    fn range(&self, offset: usize, bytes: usize) -> Result<Address> {
        let past_end = || format!("{bytes} bytes at offset {offset} do not fit in a buffer of {}", self.len);
        let fits = offset.checked_add(bytes).is_some_and(|end| end <= self.len);
        fits.then(|| self.address + offset as u64).ok_or_else(|| Error::Invalid(past_end()))
    }

    /// # Safety
    /// Both ranges are valid until the stream has done the copy.
    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result {
        if bytes == 0 {
            return Ok(());
        }
        self.wait_for_other_threads()?;
        // For host memory, a default stream is that of the thread's card.
        let _current = self.card().make_current()?;
        // SAFETY: the caller vouches for the ranges.
        unsafe { residency::copy(to, from, bytes, self.stream) }
    }

    fn copy_with_capacity(&self, capacity: usize) -> Result<Self> {
        let mut copy = Self::new(self.resource.clone(), capacity, self.stream)?;
        copy.len = self.len;
        // SAFETY: both blocks hold `len` bytes, and are freed in the order of this stream.
        unsafe { self.copy(copy.address, self.address, self.len) }.map(|()| copy)
    }

    fn move_to(&mut self, capacity: usize) -> Result {
        let moved = self.copy_with_capacity(capacity)?;
        std::mem::replace(self, moved).free()
    }

    fn note_thread(&mut self, stream: StreamRef<'_>) {
        if stream.raw() == RawStream::PER_THREAD && !self.threads.contains(&thread::current().id()) {
            self.threads.push(thread::current().id());
        }
    }

    /// Waits for the whole card if another thread has used it on its own stream, which cannot be named from here.
    pub fn wait_for_other_threads(&self) -> Result {
        let has_moved = self.threads.iter().any(|&user| user != thread::current().id());
        if has_moved { self.card().synchronize() } else { Ok(()) }
    }

    fn release(&mut self) -> Result {
        let address = std::mem::take(&mut self.address);
        if address == 0 {
            return Ok(());
        }
        self.wait_for_other_threads()?;
        self.also_used_on.iter().try_for_each(|&other| self.stream.follow(other, self.card()))?;
        // SAFETY: this is the block as it was asked for, and the stream waits for each of its declared uses.
        unsafe { self.resource.deallocate(address, self.capacity, ALIGNMENT, self.stream) }
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        let _ = self.release();
    }
}

impl fmt::Debug for Buffer<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Buffer({} bytes at {:#x} on {:?})", self.len, self.address, self.card())
    }
}
