//! The export of `ioctl`, which passes each kernel driver's requests through its meter.

use std::ffi::{c_int, c_ulong, c_void};

use gpuslice_driver::argument::Argument;
use gpuslice_driver::hip::kfd;

use crate::guest::KeptErrno;
use crate::loader::Next;
use crate::process::Process;
use crate::{cuda, hip};

static NEXT: Next = Next::new(c"ioctl");

/// One call on its way to the kernel. If it is neither sent nor refused, it returns 0.
pub struct Call<'a> {
    native: &'a dyn Fn() -> c_int,
    result: c_int,
    /// What the caller is to find, whatever the meter does meanwhile.
    errno: KeptErrno,
}

impl Call<'_> {
    /// Tells whether `ioctl` returned 0.
    pub fn send(&mut self) -> bool {
        drop(KeptErrno(self.errno.0));
        self.result = (self.native)();
        self.errno.0 = KeptErrno::now().0;
        self.result == 0
    }

    pub fn refuse(&mut self, errno: c_int) {
        (self.result, self.errno.0) = (-1, errno);
    }
}

/// The first page and the last are never mapped, and hold null, a field of null, and -1. Telling any other bad address
/// would take a system call.
#[inline]
fn is_near_null(pointer: *mut c_void) -> bool {
    (pointer as isize).unsigned_abs() < 4096
}

/// On both architectures, a variadic pointer travels like a fixed one.
#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, pointer: *mut c_void) -> c_int {
    // SAFETY: this is libc's signature, and the arguments are the caller's.
    let native = || unsafe { NEXT.get::<unsafe extern "C" fn(c_int, c_ulong, ...) -> c_int>()(fd, request, pointer) };
    let of_amd = kfd::decode(request);
    if is_near_null(pointer) || of_amd.is_none() && !cuda::meter::hook::is_watched(request) {
        return native();
    }
    let mut call = Call { native: &native, result: 0, errno: KeptErrno::now() };
    match of_amd.and_then(|decoded| Some((decoded, Process::get()?))) {
        Some(((request, size), process)) => {
            // SAFETY: the caller passes an argument of the size that the request states.
            hip::meter::handle(process, request, unsafe { Argument::new(pointer as u64, size) }, &mut call);
        }
        // SAFETY: these are the call's own arguments.
        None => unsafe { cuda::meter::hook::handle(fd, request, pointer, &mut call) },
    }
    call.result
}
