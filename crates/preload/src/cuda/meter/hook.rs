//! The export of `ioctl`.

use std::ffi::{c_int, c_ulong, c_void};

use gpuslice_driver::cuda::rm::{self, Argument, Transfer};

use super::Request;
use crate::cuda::managed::validate_range;
use crate::guest::{KeptErrno, Next};
use crate::process::Process;

static NEXT: Next = Next::new(c"ioctl");

/// On both architectures, a variadic pointer travels like a fixed one.
#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, pointer: *mut c_void) -> c_int {
    // SAFETY: this is libc's signature, and the arguments are the caller's.
    let native = || unsafe { NEXT.get::<unsafe extern "C" fn(c_int, c_ulong, ...) -> c_int>()(fd, request, pointer) };
    if rm::decode(request).is_none() && request != rm::VALIDATE_MANAGED {
        return native();
    }
    let mut errno = KeptErrno::now();
    let mut result = 0;
    let mut send = || {
        drop(KeptErrno(errno.0));
        result = native();
        errno.0 = KeptErrno::now().0;
        result == 0
    };
    if let Some((mut number, size)) = rm::decode(request).filter(|_| !pointer.is_null())
        && let Some(process) = Process::get()
    {
        // SAFETY: the request states that its argument has this size, and is both read and written.
        let mut argument = unsafe { Argument::new(pointer as u64, size) };
        if let Some(inner) = argument.read::<Transfer>().filter(|_| number == rm::TRANSFER) {
            // SAFETY: the wrapper states the same of the request inside it.
            (number, argument) = (inner.number as u8, unsafe { Argument::new(inner.argument, inner.size as usize) });
        }
        Request { process, fd, argument, send: &mut send }.handle(number);
    } else if let Some(process) = Process::current().filter(|_| request == rm::VALIDATE_MANAGED) {
        // SAFETY: these are the caller's own.
        unsafe { validate_range(process, fd, pointer as u64, &mut send) };
    } else {
        send();
    }
    result
}
