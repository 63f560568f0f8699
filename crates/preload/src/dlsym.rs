//! Swaps our hooks into the answers of `dlsym`.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use crate::dlvsym;
use crate::guest::stop;
use crate::hook::Hook;
use crate::loader::loaded;

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

fn libc_dlsym() -> Dlsym {
    const VERSION: &CStr = if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
    static FOUND: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    if FOUND.load(Relaxed).is_null() {
        // SAFETY: the handle is valid, and both names end in NUL.
        FOUND.store(unsafe { dlvsym::native(libc::RTLD_NEXT, c"dlsym", VERSION.as_ptr()) }, Relaxed);
    }
    // SAFETY: the address is null or that of `dlsym`.
    unsafe { std::mem::transmute::<*mut c_void, Option<Dlsym>>(FOUND.load(Relaxed)) }
        .unwrap_or_else(|| stop("the C library has no dlsym; run a program that is built for glibc"))
}

/// `dlsym` as called from this library, with nothing swapped.
///
/// # Safety
/// `handle` is valid for `dlsym`.
#[inline(never)]
pub unsafe fn native(handle: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: the caller vouches for the handle. `black_box` rules out a tail call, which would change the caller.
    std::hint::black_box(unsafe { libc_dlsym()(handle, name.as_ptr()) })
}

/// The body of a naked lookup with up to three arguments. `RTLD_NEXT` and `RTLD_DEFAULT` depend on the return address,
/// so it must jump to the function that `$choose` gives, and not call it.
macro_rules! jump_to_choice {
    ($choose:ident) => {{
        #[cfg(target_arch = "x86_64")]
        std::arch::naked_asm!(
            "push rdi", "push rsi", "push rdx", "call {choose}", "pop rdx", "pop rsi", "pop rdi", "jmp rax",
            choose = sym $choose
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::naked_asm!(
            "stp x29, x30, [sp, #-48]!", "stp x0, x1, [sp, #16]", "str x2, [sp, #32]", "bl {choose}", "mov x16, x0",
            "ldr x2, [sp, #32]", "ldp x0, x1, [sp, #16]", "ldp x29, x30, [sp], #48", "br x16",
            choose = sym $choose
        );
    }};
}
pub(crate) use jump_to_choice;

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    jump_to_choice!(choose)
}

/// # Safety
/// `name` is null or a C string.
pub unsafe fn is_hooked(handle: *mut c_void, name: *const c_char) -> bool {
    // SAFETY: the caller vouches for the string.
    handle != libc::RTLD_NEXT && !name.is_null() && Hook::named(unsafe { CStr::from_ptr(name) }).is_some()
}

unsafe extern "C" fn choose(handle: *mut c_void, name: *const c_char) -> Dlsym {
    // SAFETY: the caller of `dlsym` passes a C string.
    if unsafe { is_hooked(handle, name) } { look_up_hooked } else { libc_dlsym() }
}

/// The lookup that gives the answer comes last, so that `dlerror` describes it.
unsafe extern "C" fn look_up_hooked(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: `choose` has read the same string.
    let name = unsafe { CStr::from_ptr(name) };
    let (ours, drivers) = Hook::named(name).map_or_else(Default::default, |hook| (hook.address(), hook.native()));
    // SAFETY: the handle is the caller's own, or `RTLD_NEXT`.
    unsafe {
        match native(handle, name) {
            // Our export must not make it seem that there is a driver, or that it has this call.
            found if found == ours && drivers.is_null() => look_up_behind_us(name),
            found if found == drivers && !found.is_null() => ours,
            found => found,
        }
    }
}

/// Before glibc 2.36, a failure with `RTLD_NEXT` sets no message for `dlerror`. One in the C library does.
fn look_up_behind_us(name: &CStr) -> *mut c_void {
    // SAFETY: both handles are valid.
    unsafe {
        match native(libc::RTLD_NEXT, name) {
            found if found.is_null() => loaded(c"libc.so.6").map_or(found, |libc| native(libc, name)),
            found => found,
        }
    }
}
