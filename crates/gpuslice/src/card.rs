use std::fmt;
use std::marker::PhantomData;

use gpuslice_driver::device::{CaptureMode, Device};
use gpuslice_ledger::Bytes;

use crate::{Error, Memory, Result, runtime, slice};

/// One of the cards that this process sees. In a slice, it is as large as the quota.
#[derive(Clone, Copy)]
pub struct Card(&'static dyn Device);

impl Card {
    pub fn count() -> Result<u32> {
        Ok(runtime::get()?.devices().len() as u32)
    }

    pub fn new(ordinal: u32) -> Result<Self> {
        let devices = runtime::get()?.devices();
        let missing = Error::NoSuchCard { asked: ordinal, count: devices.len() as u32 };
        devices.get(ordinal as usize).map(|device| Self(&**device)).ok_or(missing)
    }

    /// The calling thread's card, or the first if it has none.
    pub fn current() -> Result<Self> {
        Self::new(runtime::get()?.current().unwrap_or(0))
    }

    /// That card, or else the thread's, if the runtime has started. It never waits.
    #[inline]
    pub fn at_once(ordinal: Option<u32>) -> Option<Self> {
        let runtime = runtime::started()?;
        let cards = runtime.devices();
        let ordinal = ordinal.or_else(|| if cards.len() > 1 { runtime.current() } else { None });
        cards.get(ordinal.unwrap_or(0) as usize).map(|device| Self(&**device))
    }

    pub fn ordinal(self) -> u32 {
        self.0.ordinal()
    }

    /// `cuda`, `hip` or `cann`.
    pub fn vendor(self) -> Result<&'static str> {
        Ok(runtime::get()?.vendor().name)
    }

    pub fn memory(self) -> Result<Memory> {
        let memory = self.device()?.memory()?;
        Ok(Memory { total: slice::quota().unwrap_or(memory.total), ..memory })
    }

    pub fn synchronize(self) -> Result {
        Ok(self.device()?.synchronize()?)
    }

    /// Makes this the calling thread's card, until the result is dropped.
    pub fn make_current(self) -> Result<CurrentCard> {
        Ok(CurrentCard { card: self, before: self.device()?.make_current()?, one_thread: PhantomData })
    }

    /// The vendor's primitives. Fails once the runtime is closed.
    #[inline]
    pub fn device(self) -> Result<&'static dyn Device> {
        runtime::check_open().map(|()| self.0)
    }

    /// Runs `work` so that a capture on any thread is not spoilt by its allocations, queries and waits for events.
    pub(crate) fn beside_captures<T>(self, work: impl FnOnce(&'static dyn Device) -> Result<T>) -> Result<T> {
        let before = self.device()?.exchange_capture_mode(CaptureMode::RELAXED);
        let outcome = work(self.0);
        self.0.exchange_capture_mode(before);
        outcome
    }

    /// Gives the driver's refusal of `bytes` the sizes involved.
    pub(crate) fn explain(self, bytes: usize) -> impl FnOnce(gpuslice_driver::Error) -> Error {
        move |error| match error {
            gpuslice_driver::Error::OutOfMemory => Error::OutOfMemory { bytes, detail: self.room() },
            other => other.into(),
        }
    }

    pub(crate) fn room(self) -> String {
        let Memory { total, free } = self.memory().unwrap_or_default();
        format!("card {} has {} free of {}", self.ordinal(), Bytes(free), Bytes(total))
    }
}

impl PartialEq for Card {
    fn eq(&self, other: &Self) -> bool {
        self.ordinal() == other.ordinal()
    }
}

impl Eq for Card {}

impl fmt::Debug for Card {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Card({})", self.ordinal())
    }
}

/// Gives the thread its earlier card back when dropped.
#[must_use]
pub struct CurrentCard {
    card: Card,
    before: usize,
    one_thread: PhantomData<*const ()>,
}

impl Drop for CurrentCard {
    fn drop(&mut self) {
        // SAFETY: this is what `make_current` gave, on this thread.
        let _ = self.card.device().map(|device| unsafe { device.restore(self.before) });
    }
}
