//! `cuGetProcAddress`. The driver picks the version of a call that was asked for, and its address tells which that is.

use std::ffi::{CStr, c_char, c_void};

use gpuslice_driver::cuda::abi::*;

use super::LIBRARY;
use crate::guest::stop;
use crate::process::Process;

hooks! {
    cuGetProcAddress(name: *const c_char, found: *mut *mut c_void, version: i32, flags: u64) => {
        // SAFETY: these are the arguments of the call that gave the status.
        |_, native| unsafe { swap(native(), name, found) }
    }
    cuGetProcAddress_v2(name: *const c_char, found: *mut *mut c_void, version: i32, flags: u64, why: *mut i32) => {
        // SAFETY: these are the arguments of the call that gave the status.
        |_, native| unsafe { swap(native(), name, found) }
    }
}

/// # Safety
/// If `status` is success, `name` is a C string and `found` can be read and written.
unsafe fn swap(status: Status, name: *const c_char, found: *mut *mut c_void) -> Status {
    if status == SUCCESS {
        // SAFETY: the caller vouches for both.
        let (name, found) = unsafe { (CStr::from_ptr(name), &mut *found) };
        match LIBRARY.in_front_of(*found) {
            _ if found.is_null() => {}
            Some(hook) => *found = hook.address(),
            None => refuse_unknown_launch(name),
        }
    }
    status
}

fn refuse_unknown_launch(name: &CStr) {
    let launches = [c"cuLaunchKernel", c"cuLaunchKernelEx", c"cuLaunchCooperativeKernel", c"cuGraphLaunch"];
    if launches.contains(&name) && Process::get().is_some_and(|process| process.member.note_unseen_work()) {
        stop(format_args!(
            "the driver has a version of {name:?} that cannot be held to a compute cap; update gpuslice"
        ));
    }
}
