//! Swaps our hooks into the answers of `dlvsym`, which takes no symbol without a version, and so none of our exports.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use crate::dlsym::{is_hooked, jump_to_choice};
use crate::guest::stop;
use crate::hook::Hook;
use crate::link_map;

type Dlvsym = unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char) -> *mut c_void;

fn libc_dlvsym() -> Dlvsym {
    static FOUND: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    if FOUND.load(Relaxed).is_null() {
        FOUND.store(link_map::find_in_libc(c"dlvsym").unwrap_or_default(), Relaxed);
    }
    // SAFETY: the address is null or that of `dlvsym`.
    unsafe { std::mem::transmute::<*mut c_void, Option<Dlvsym>>(FOUND.load(Relaxed)) }
        .unwrap_or_else(|| stop("the C library has no dlvsym; run a program that is built for glibc"))
}

/// `dlvsym` as called from this library, with nothing swapped.
///
/// # Safety
/// `handle` is valid for `dlvsym`, and `version` is a C string.
#[inline(never)]
pub unsafe fn native(handle: *mut c_void, name: &CStr, version: *const c_char) -> *mut c_void {
    // SAFETY: the caller vouches for both. `black_box` rules out a tail call, which would change the caller.
    std::hint::black_box(unsafe { libc_dlvsym()(handle, name.as_ptr(), version) })
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlvsym(handle: *mut c_void, name: *const c_char, version: *const c_char) -> *mut c_void {
    jump_to_choice!(choose)
}

unsafe extern "C" fn choose(handle: *mut c_void, name: *const c_char) -> Dlvsym {
    // SAFETY: the caller of `dlvsym` passes a C string.
    if unsafe { is_hooked(handle, name) } { look_up_hooked } else { libc_dlvsym() }
}

/// The lookup that gives the answer comes last, so that `dlerror` describes it.
unsafe extern "C" fn look_up_hooked(handle: *mut c_void, name: *const c_char, version: *const c_char) -> *mut c_void {
    // SAFETY: `choose` has read the same string.
    let name = unsafe { CStr::from_ptr(name) };
    let hook = Hook::named(name).filter(|hook| !hook.native().is_null());
    // The caller's scope may have the vendor's library where ours does not.
    let handle = hook.filter(|_| handle == libc::RTLD_DEFAULT).and_then(Hook::library_handle).unwrap_or(handle);
    // SAFETY: the handle is the caller's or the library's, and the version is the caller's.
    let found = unsafe { native(handle, name, version) };
    hook.filter(|hook| hook.native() == found).map_or(found, Hook::address)
}
