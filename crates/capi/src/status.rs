//! How an outcome reaches C.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use gpuslice::{Error, Result};

use crate::arguments::null;

#[repr(C)]
pub enum gpuslice_status {
    GPUSLICE_OK = 0,
    /// A wrong argument: null, a released handle, a size that overflows.
    GPUSLICE_INVALID = 1,
    GPUSLICE_OUT_OF_MEMORY = 2,
    /// No live block of this resource: freed already, or never its own.
    GPUSLICE_UNKNOWN_POINTER = 3,
    /// No GPU, or none of that index.
    GPUSLICE_NO_CARD = 4,
    GPUSLICE_UNSUPPORTED = 5,
    /// The process is exiting, or is a child that was forked after the first call.
    GPUSLICE_CLOSED = 6,
    GPUSLICE_DRIVER = 7,
    GPUSLICE_IO = 8,
    /// A fault in gpuslice itself.
    GPUSLICE_INTERNAL = 9,
    GPUSLICE_CANCELLED = 10,
    /// A task of a run has failed, and not for want of memory.
    GPUSLICE_TASK = 11,
}
use gpuslice_status::*;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Describes the calling thread's last failure, or is empty. The text lasts until that thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"the thread is exiting".as_ptr())
}

/// The library's version, like "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Adds nothing to a call that succeeds.
#[inline(always)]
pub fn attempt(work: impl FnOnce() -> Result) -> c_int {
    catch_unwind(AssertUnwindSafe(|| work().map_or_else(failed, |()| GPUSLICE_OK))).unwrap_or_else(panicked) as c_int
}

/// Makes nothing where there is no place to put it.
#[inline(always)]
pub fn give<T: Default>(out: Option<&mut T>, make: impl FnOnce() -> Result<T>) -> c_int {
    attempt(|| {
        let out = out.ok_or_else(|| null("output"))?;
        *out = T::default();
        make().map(|made| *out = made)
    })
}

#[cold]
pub fn failed(error: Error) -> gpuslice_status {
    remember(&error.to_string());
    match error {
        Error::OutOfMemory { .. } => GPUSLICE_OUT_OF_MEMORY,
        Error::UnknownPointer { .. } => GPUSLICE_UNKNOWN_POINTER,
        Error::NoCard(_) | Error::NoSuchCard { .. } => GPUSLICE_NO_CARD,
        Error::Unsupported { .. } => GPUSLICE_UNSUPPORTED,
        Error::Closed(_) => GPUSLICE_CLOSED,
        Error::Driver(_) => GPUSLICE_DRIVER,
        Error::Io(_) | Error::File { .. } => GPUSLICE_IO,
        Error::Task { cause, .. } if matches!(*cause, Error::OutOfMemory { .. }) => GPUSLICE_OUT_OF_MEMORY,
        Error::Task { .. } => GPUSLICE_TASK,
        Error::Cancelled => GPUSLICE_CANCELLED,
        _ => GPUSLICE_INVALID,
    }
}

#[cold]
fn panicked(payload: Box<dyn Any + Send>) -> gpuslice_status {
    let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
    remember(&format!("gpuslice has a fault: {}", message.unwrap_or("a panic")));
    GPUSLICE_INTERNAL
}

fn remember(message: &str) {
    let _ = LAST_ERROR.try_with(|text| text.replace(CString::new(message.replace('\0', " ")).unwrap_or_default()));
}

#[test]
fn a_panic_becomes_a_status() {
    assert_eq!(attempt(|| panic!("at {}", std::hint::black_box(7))), GPUSLICE_INTERNAL as c_int);
    assert_eq!(LAST_ERROR.take(), c"gpuslice has a fault: at 7".to_owned());
}
