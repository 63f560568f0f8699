//! What a hook is, and how it finds the driver behind it.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use gpuslice_driver::cuda::Api;

use super::all_hooks;
use crate::dlsym;
use crate::guest::loaded;

/// Exports hooks, and lists them in `HOOKS`. A row is `names (arguments) => { |hook, native| body }`, in which
/// `native()` makes the caller's own call to the driver.
macro_rules! hooks {
    ($($($name:ident)+ ($($arguments:tt)*) => $body:tt)*) => {
        hooks!(@rows $([$($name)+] ($($arguments)*) $body)*);
    };
    (@rows $([$($name:ident)+] $arguments:tt $body:tt)*) => {
        $($(hooks!(@one $name $arguments $body);)+)*
        pub static HOOKS: &[&$crate::cuda::Hook] = &[$($(&$name::HOOK),+),*];
    };
    (@one $name:ident ($($argument:ident: $type:ty),*) { |$hook:pat_param, $native:ident| $body:expr }) => {
        #[allow(non_snake_case)]
        mod $name {
            use super::*;

            type Entry = unsafe extern "C" fn($($type),*) -> Status;

            pub static HOOK: $crate::cuda::Hook = $crate::cuda::Hook::new(gpuslice_driver::symbol!($name), entry as _);

            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C" fn entry($($argument: $type),*) -> Status {
                // SAFETY: the address is null, or that of a function of this name, and so with this signature.
                let typed = |address| unsafe { std::mem::transmute::<*mut std::ffi::c_void, Option<Entry>>(address) };
                let Some(native) = typed(HOOK.native()) else {
                    // SAFETY: the arguments are the caller's own.
                    return typed(HOOK.stand_in()).map_or(NOT_FOUND, |stand_in| unsafe { stand_in($($argument),*) });
                };
                // SAFETY: the arguments are the caller's own.
                let $native = move || unsafe { native($($argument),*) };
                let $hook = &HOOK;
                $body
            }
        }
    };
}

pub struct Hook {
    pub name: &'static CStr,
    address: AtomicPtr<c_void>,
    native: AtomicPtr<c_void>,
}

impl Hook {
    pub const fn new(name: &'static CStr, address: *mut c_void) -> Self {
        Self { name, address: AtomicPtr::new(address), native: AtomicPtr::new(null_mut()) }
    }

    pub fn named(name: &CStr) -> Option<&'static Self> {
        // `cudnnCreate` and `curl_easy_init` go no further.
        let of_driver = matches!(name.to_bytes(), [b'c', b'u', b'A'..=b'Z', ..]);
        of_driver.then(|| all_hooks().find(|hook| hook.name == name))?
    }

    pub fn in_front_of(native: *mut c_void) -> Option<&'static Self> {
        driver()?;
        all_hooks().find(|hook| hook.native.load(Relaxed) == native)
    }

    pub fn address(&self) -> *mut c_void {
        self.address.load(Relaxed)
    }

    /// A library's own function of this name, which our export hides. Typically it loads the driver, and calls on.
    #[cold]
    pub fn stand_in(&self) -> *mut c_void {
        // SAFETY: `RTLD_NEXT` is a valid handle.
        driver().map_or_else(|| unsafe { dlsym::native(libc::RTLD_NEXT, self.name) }, |_| null_mut())
    }

    /// Null if the driver is not loaded, or lacks this function.
    #[inline]
    pub fn native(&self) -> *mut c_void {
        if self.native.load(Relaxed).is_null() {
            driver();
        }
        self.native.load(Relaxed)
    }
}

/// The driver, if the program has loaded it. From then on it stays loaded.
#[inline]
pub fn driver() -> Option<&'static Api> {
    static API: OnceLock<Api> = OnceLock::new();
    // The work is done outside the cell: waiting for it while holding the loader's lock could deadlock.
    API.get().or_else(|| bind_driver().map(|api| API.get_or_init(|| api)))
}

#[cold]
fn bind_driver() -> Option<Api> {
    let library = loaded(c"libcuda.so.1")?;
    // SAFETY: the handle is the driver's, and is never closed. The messages about calls that it lacks are dropped.
    unsafe {
        all_hooks().for_each(|hook| hook.native.store(dlsym::native(library, hook.name), Relaxed));
        let api = Api::resolve(|name| dlsym::native(library, name));
        libc::dlerror();
        Some(api)
    }
}
