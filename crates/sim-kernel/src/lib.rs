//! The kernel driver of the simulated cards.
//!
//! It is preloaded behind gpuslice's own library, and answers the `ioctl` requests on one ordinary file. So the meter
//! sits between the simulated CUDA library and this one just as it does on a real machine.

mod memory;
mod requests;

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
    let decoded = rm::decode(request & !simulated::PRIVATE_REQUEST);
    let Some(((number, size), control)) = decoded.and_then(|it| Some((it, control_descriptor(fd)?))) else {
        // SAFETY: the arguments are the caller's.
        return unsafe { libc::syscall(libc::SYS_ioctl, fd, request, pointer) } as c_int;
    };
    // SAFETY: the request states the size of its argument.
    if requests::answer(control, number, unsafe { Argument::new(pointer as u64, size) }).is_some() {
        return 0;
    }
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = libc::EINVAL };
    -1
}
