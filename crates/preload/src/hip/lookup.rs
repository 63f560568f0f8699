//! `hipGetProcAddress` and its like. HIP picks the version of a call, and its address tells which that is.

use std::ffi::c_void;

use gpuslice_driver::hip::abi::*;

use super::LIBRARY;
use crate::pacer::Word;

hooks! {
    hipGetProcAddress
    hipGetProcAddress_spt(name: Word, found: *mut *mut c_void, version: Word, flags: Word, why: Word) => {
        // SAFETY: this is the output of the call that gave the status.
        |_, native| unsafe { swap(native(), found) }
    }
    hipGetDriverEntryPoint hipGetDriverEntryPoint_spt(name: Word, found: *mut *mut c_void, flags: Word, why: Word) => {
        // SAFETY: this is the output of the call that gave the status.
        |_, native| unsafe { swap(native(), found) }
    }
}

/// # Safety
/// If `status` is success, `found` can be read and written.
unsafe fn swap(status: Status, found: *mut *mut c_void) -> Status {
    // SAFETY: the caller vouches for it.
    if let Some(found) = (status == SUCCESS).then(|| unsafe { &mut *found }).filter(|found| !found.is_null()) {
        LIBRARY.in_front_of(*found).inspect(|hook| *found = hook.address());
    }
    status
}
