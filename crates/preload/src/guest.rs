//! Manners towards the host program.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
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

/// The function that one of our exports stands in front of.
pub struct Next {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Next {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicPtr::new(std::ptr::null_mut()) }
    }

    #[inline]
    pub fn address(&self) -> *mut c_void {
        let mut address = self.address.load(Relaxed);
        if address.is_null() {
            // SAFETY: `RTLD_NEXT` is a valid handle.
            address = unsafe { crate::dlsym::native(libc::RTLD_NEXT, self.name) };
            self.address.store(address, Relaxed);
        }
        address
    }

    /// # Safety
    /// `F` is the function pointer type of the symbol, which exists.
    #[inline]
    pub unsafe fn get<F: Copy>(&self) -> F {
        // SAFETY: the caller vouches for the type.
        unsafe { std::mem::transmute_copy(&self.address()) }
    }
}

/// The file that a descriptor is of, or an empty path.
pub fn path_of(fd: c_int) -> std::path::PathBuf {
    std::fs::read_link(format!("/proc/self/fd/{fd}")).unwrap_or_default()
}

/// The file of this library.
pub fn own_path() -> Option<std::path::PathBuf> {
    // SAFETY: `Dl_info` is plain data. The address is in this library, so `dladdr` sets its file name.
    let loaded_as = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(own_path as *const c_void, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))?
    };
    std::path::absolute(OsStr::from_bytes(loaded_as.to_bytes())).ok()
}

/// The handle of a library, if the program has loaded it. From then on it stays loaded.
pub fn loaded(library: &CStr) -> Option<*mut c_void> {
    // SAFETY: this loads nothing. A failure's message is dropped, since the program did not cause it.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlerror();
        (!handle.is_null()).then_some(handle)
    }
}

/// The paths of the libraries that the program has loaded.
pub fn loaded_paths() -> Vec<CString> {
    unsafe extern "C" fn note(library: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a library with a name, and the list that it was given.
        let (path, paths) = unsafe { (CStr::from_ptr((*library).dlpi_name), &mut *paths.cast::<Vec<CString>>()) };
        paths.extend((!path.is_empty()).then(|| path.into()));
        0
    }
    let mut paths = Vec::<CString>::new();
    // SAFETY: the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut paths).cast()) };
    paths
}

/// AddressSanitizer refuses to start behind another preloaded library, in case that one replaces `malloc`. We do not.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const std::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// Whether another copy of this library was loaded first, as by `gpuslice run` in a pod that has one under another
/// name. Both would charge each request.
pub fn is_second_copy() -> bool {
    #[unsafe(no_mangle)]
    extern "C" fn gpuslice_preloaded() {}
    let base = |address: *const c_void| {
        // SAFETY: `Dl_info` is plain data, and `dladdr` only compares the address.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address, &mut info) != 0).then_some(info.dli_fbase)
        }
    };
    // SAFETY: this is the handle of the program. With `RTLD_DEFAULT`, this library would find itself first.
    let first =
        base(unsafe { crate::dlsym::native(libc::dlopen(std::ptr::null(), libc::RTLD_LAZY), c"gpuslice_preloaded") });
    first.is_some() && first != base(is_second_copy as *const c_void)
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
