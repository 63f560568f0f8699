//! Manners towards the host program.

use std::ffi::c_int;
use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpuslice_ledger::EXIT_CANNOT_ENFORCE;

/// Writes to standard error, with no lock and no allocation.
pub fn say(line: &[u8]) {
    // SAFETY: the pointer and the length are those of `line`.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}

/// Ends the process without its exit handlers, which might call into a driver that is in the middle of a request.
pub fn exit_unenforceable() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(EXIT_CANNOT_ENFORCE.into()) }
}

/// A program that was given a limit never runs without it.
#[cold]
pub fn stop(cause: impl Display) -> ! {
    say(format!("gpuslice: {cause}\n").as_bytes());
    exit_unenforceable()
}

/// A panic aborts, so nothing is ever poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Puts `errno` back when dropped.
pub struct KeptErrno(pub c_int);

impl KeptErrno {
    pub fn now() -> Self {
        // SAFETY: the location is this thread's own.
        Self(unsafe { *libc::__errno_location() })
    }
}

impl Drop for KeptErrno {
    fn drop(&mut self) {
        // SAFETY: the location is this thread's own.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

/// The file that a descriptor is of, or an empty path.
pub fn path_of(fd: c_int) -> std::path::PathBuf {
    std::fs::read_link(format!("/proc/self/fd/{fd}")).unwrap_or_default()
}

/// AddressSanitizer refuses to start behind another preloaded library, in case that one replaces `malloc`. We do not.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const std::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// Starts a thread that none of the program's signals are delivered to.
pub fn spawn_deaf(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    // SAFETY: a `sigset_t` is plain bits, and both sets outlive the calls.
    unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let started = std::thread::Builder::new().name(name.into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        started.map(drop)
    }
}
