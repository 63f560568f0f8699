//! Questions for the dynamic loader: what lies behind our exports, and which libraries the program has.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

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
