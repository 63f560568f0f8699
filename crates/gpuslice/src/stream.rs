//! Streams and events.

use std::marker::PhantomData;

use gpuslice_driver::device::{RawEvent, RawStream};

use crate::{Card, Error, Result};

/// A stream that somebody else owns. It must be of the card that it is used with.
#[derive(Clone, Copy, Debug)]
pub struct StreamRef<'a> {
    raw: RawStream,
    is_lasting: bool,
    owner: PhantomData<&'a ()>,
}

impl StreamRef<'static> {
    /// The default stream of whichever card it is used with.
    pub const DEFAULT: Self = Self { raw: RawStream::DEFAULT, is_lasting: true, owner: PhantomData };
    pub const PER_THREAD: Self = Self { raw: RawStream::PER_THREAD, is_lasting: false, owner: PhantomData };

    /// Like [`StreamRef::from_raw`], for a stream that is never destroyed. A pool then need not ask for its id.
    ///
    /// # Safety
    /// The stream exists until the process ends.
    #[inline]
    pub unsafe fn lasting(handle: usize) -> Self {
        // SAFETY: the caller vouches for it.
        let stream = unsafe { Self::from_raw(handle) };
        Self { is_lasting: stream.raw != RawStream::PER_THREAD, ..stream }
    }
}

impl StreamRef<'_> {
    /// From a `cudaStream_t`, `hipStream_t` or `aclrtStream`. 0 and 1 are the default stream, and 2 the thread's own.
    ///
    /// # Safety
    /// The stream exists for as long as the result is used.
    #[inline]
    pub unsafe fn from_raw(handle: usize) -> Self {
        let is_default = handle <= 1;
        Self { raw: RawStream(if is_default { 0 } else { handle }), is_lasting: is_default, owner: PhantomData }
    }

    #[inline]
    pub fn raw(self) -> RawStream {
        self.raw
    }

    #[inline]
    pub(crate) fn is_lasting(self) -> bool {
        self.is_lasting
    }

    pub fn synchronize(self, card: Card) -> Result {
        // SAFETY: the stream exists.
        Ok(unsafe { card.device()?.wait_for_stream(self.raw) }?)
    }

    /// Refuses a stream that is capturing. Beside the capture of a blocking stream, the default one has no work to wait
    /// for, and may not be asked.
    pub(crate) fn can_be_waited_for(self, card: Card) -> Result<bool> {
        // SAFETY: the stream exists.
        match unsafe { card.device()?.capture(self.raw) } {
            Ok(Some(_)) => {
                Err(Error::Invalid("this work cannot be captured into a graph; do it outside the capture".into()))
            }
            Err(_) if self.raw == RawStream::DEFAULT => Ok(false),
            outcome => Ok(outcome.map(|_| true)?),
        }
    }

    /// Has this stream wait for what `event` stands for now.
    pub fn wait_for(self, event: &Event) -> Result {
        // SAFETY: both exist.
        Ok(unsafe { event.card.device()?.order_after(self.raw, event.raw) }?)
    }

    /// Has this stream wait for the work that `first` has been given so far.
    pub fn follow(self, first: StreamRef<'_>, card: Card) -> Result {
        let done = Event::new(card)?;
        done.record(first).and_then(|()| self.wait_for(&done))
    }
}

/// A stream of our own, which does not wait for the default stream. Its work goes on after it is dropped.
#[derive(Debug)]
pub struct Stream {
    card: Card,
    raw: RawStream,
}

impl Stream {
    pub fn new(card: Card) -> Result<Self> {
        Ok(Self { card, raw: card.device()?.new_stream()? })
    }

    pub fn card(&self) -> Card {
        self.card
    }

    #[inline]
    pub fn view(&self) -> StreamRef<'_> {
        StreamRef { raw: self.raw, is_lasting: false, owner: PhantomData }
    }

    pub fn synchronize(&self) -> Result {
        self.view().synchronize(self.card)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours, and no view of it is left.
        let _ = self.card.device().map(|device| unsafe { device.destroy_stream(self.raw) });
    }
}

/// A point in a stream's work. One that was never recorded has passed.
#[derive(Debug)]
pub struct Event {
    card: Card,
    raw: RawEvent,
}

impl Event {
    pub fn new(card: Card) -> Result<Self> {
        Ok(Self { card, raw: card.device()?.new_event(false)? })
    }

    /// One that [`Self::since`] can measure. Recording it takes longer.
    pub fn timed(card: Card) -> Result<Self> {
        Ok(Self { card, raw: card.device()?.new_event(true)? })
    }

    /// Both are timed, and have passed.
    pub fn since(&self, earlier: &Self) -> Result<std::time::Duration> {
        // SAFETY: both exist.
        Ok(unsafe { self.card.device()?.elapsed(earlier.raw, self.raw) }?)
    }

    pub fn card(&self) -> Card {
        self.card
    }

    /// From now on it stands for the work that `stream` has been given so far.
    pub fn record(&self, stream: StreamRef<'_>) -> Result {
        // SAFETY: both exist.
        Ok(unsafe { self.card.device()?.record(self.raw, stream.raw) }?)
    }

    pub fn has_passed(&self) -> Result<bool> {
        // SAFETY: the event exists.
        Ok(unsafe { self.card.device()?.has_passed(self.raw) }?)
    }

    pub fn synchronize(&self) -> Result {
        // SAFETY: the event exists.
        Ok(unsafe { self.card.device()?.wait_for_event(self.raw) }?)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        let _ = self.card.device().map(|device| unsafe { device.destroy_event(self.raw) });
    }
}
