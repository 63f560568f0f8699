//! The kernel driver of the simulated cards.
//!
//! It is preloaded behind gpuslice's own library, and answers the `ioctl` requests on one ordinary file. So the meter
//! sits between the simulated CUDA library and this one just as it does on a real machine.

mod kfd;
mod memory;
mod requests;
mod sysfs;

use std::ffi::{c_int, c_ulong, c_void};
use std::os::fd::BorrowedFd;
use std::sync::LazyLock;

use gpuslice_driver::cuda::rm::{self, Argument};
use gpuslice_driver::simulated;
use gpuslice_ledger::anchor::identity;

static CONTROL_FILE: LazyLock<Option<(std::ffi::OsString, u64)>> = LazyLock::new(|| {
    let path = std::env::var_os(simulated::CONTROL_FILE)?;
    let found = identity(std::fs::File::open(&path).ok()?).ok()?;
    Some((path, found))
});

/// The descriptor, if it is one of the control file.
fn control_descriptor(fd: c_int) -> Option<BorrowedFd<'static>> {
    // SAFETY: the number is not -1, and a descriptor that has been closed only makes calls fail.
    let descriptor = (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })?;
    (identity(descriptor).ok()? == CONTROL_FILE.as_ref()?.1).then_some(descriptor)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, pointer: *mut c_void) -> c_int {
    // SAFETY: a request of either driver states the size of its argument.
    let argument = |size| unsafe { Argument::new(pointer as u64, size) };
    let of_amd = gpuslice_driver::hip::kfd::decode(request);
    let of_nvidia = rm::decode(request & !simulated::PRIVATE_REQUEST);
    let control = (of_amd.is_some() || of_nvidia.is_some()).then(|| control_descriptor(fd)).flatten();
    let outcome = match (control, of_amd, of_nvidia) {
        (Some(control), Some((request, size)), _) => kfd::answer(control, request, argument(size)),
        (Some(control), _, Some((number, size))) => {
            requests::answer(control, number, argument(size)).ok_or(libc::EINVAL)
        }
        // SAFETY: the arguments are the caller's.
        _ => return unsafe { libc::syscall(libc::SYS_ioctl, fd, request, pointer) } as c_int,
    };
    outcome.map_or_else(fail, |()| 0)
}

fn fail(errno: c_int) -> c_int {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = errno };
    -1
}
