//! A handle is a slot's index and a serial number, so one that is released, made up or of another type is told apart.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use gpuslice::{Error, Result};
use parking_lot::Mutex;

use crate::arguments::null;

const INDEX_BITS: u32 = 28;
const INDEX_MASK: usize = (1 << INDEX_BITS) - 1;
static SERIAL: AtomicUsize = AtomicUsize::new(1);

struct Slot<T> {
    /// 0 while the slot is empty.
    handle: AtomicUsize,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: the value is written only while no handle leads to it, and is shared between those times.
unsafe impl<T: Send + Sync> Sync for Slot<T> {}

/// The values behind C's `Opaque*`. Its safe methods rest on C's promise not to release a handle that is in use.
pub struct Handles<Opaque, T> {
    what: &'static str,
    slots: boxcar::Vec<Slot<T>>,
    empty: Mutex<Vec<usize>>,
    opaque: PhantomData<Opaque>,
}

impl<Opaque, T> Handles<Opaque, T> {
    pub const fn new(what: &'static str) -> Self {
        Self { what, slots: boxcar::Vec::new(), empty: Mutex::new(Vec::new()), opaque: PhantomData }
    }

    pub fn add(&self, value: T) -> Result<*mut Opaque> {
        let reused = self.empty.lock().pop();
        let index = reused.unwrap_or_else(|| self.slots.push(Slot { handle: 0.into(), value: None.into() }));
        if index > INDEX_MASK {
            return Err(Error::Invalid(format!("more than {INDEX_MASK} {} handles are not released", self.what)));
        }
        let (slot, handle) = (&self.slots[index], SERIAL.fetch_add(1, Relaxed) << INDEX_BITS | index);
        // SAFETY: no handle leads to the slot, and no other thread has its index.
        unsafe { *slot.value.get() = Some(value) };
        slot.handle.store(handle, Release);
        Ok(handle as _)
    }

    #[inline(always)]
    pub fn get(&self, handle: *const Opaque) -> Result<&T> {
        let slot = self.slot(handle).filter(|slot| slot.handle.load(Acquire) == handle as usize);
        // SAFETY: the handle is live, so the value is not written until C releases it.
        slot.and_then(|slot| unsafe { (*slot.value.get()).as_ref() }).ok_or_else(|| self.unknown(handle))
    }

    /// Null gives `None`, so that it can be released as with `free`.
    pub fn remove(&self, handle: *const Opaque) -> Result<Option<T>> {
        if handle.is_null() {
            return Ok(None);
        }
        let retire = |slot: &&Slot<T>| slot.handle.compare_exchange(handle as usize, 0, Acquire, Relaxed).is_ok();
        let slot = self.slot(handle).filter(retire).ok_or_else(|| self.unknown(handle))?;
        // SAFETY: this thread alone has retired the handle.
        let value = unsafe { (*slot.value.get()).take() };
        self.empty.lock().push(handle as usize & INDEX_MASK);
        Ok(value)
    }

    #[inline(always)]
    fn slot(&self, handle: *const Opaque) -> Option<&Slot<T>> {
        self.slots.get(handle as usize & INDEX_MASK).filter(|_| !handle.is_null())
    }

    #[cold]
    fn unknown(&self, handle: *const Opaque) -> Error {
        match handle.is_null() {
            true => null(self.what),
            false => Error::Invalid(format!("{handle:p} is no {} handle; it may be released already", self.what)),
        }
    }
}
