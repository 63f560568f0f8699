//! What a hook is, and how it finds the vendor's library behind it.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::dlsym;
use crate::loader::{loaded, loaded_paths};

static LIBRARIES: &[&Library] =
    &[&crate::cuda::LIBRARY, &crate::cann::LIBRARY, &crate::cann::ACL, &crate::cann::DCMI, &crate::hip::LIBRARY];

/// Exports hooks, and lists them in `HOOKS`. A row is `names (arguments) => { |hook, native| body }`, in which
/// `native()` makes the caller's own call to the library. `LIBRARY`, `Status` and `NOT_FOUND` are the vendor's.
macro_rules! hooks {
    ($($($name:ident)+ ($($arguments:tt)*) => $body:tt)*) => {
        hooks!(@rows $([$($name)+] ($($arguments)*) $body)*);
    };
    (@rows $([$($name:ident)+] $arguments:tt $body:tt)*) => {
        $($(hooks!(@one $name $arguments $body);)+)*
        pub static HOOKS: &[&$crate::hook::Hook] = &[$($(&$name::HOOK),+),*];
    };
    (@one $name:ident ($($argument:ident: $type:ty),*) { |$hook:pat_param, $native:ident| $body:expr }) => {
        #[allow(non_snake_case)]
        mod $name {
            use $crate::hook::Hook;

            use super::*;

            type Entry = unsafe extern "C" fn($($type),*) -> Status;

            pub static HOOK: Hook = Hook::new(&LIBRARY, gpuslice_driver::symbol!($name), entry as _);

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

/// A vendor's library, and our hooks on it.
pub struct Library {
    /// The names that it may be loaded under.
    names: &'static [&'static CStr],
    /// A symbol that tells it from another library of the same name.
    mark: Option<&'static CStr>,
    /// A quick test that rules out most other symbols.
    may_export: fn(&[u8]) -> bool,
    hooks: &'static [&'static &'static [&'static Hook]],
    handle: AtomicPtr<c_void>,
}

impl Library {
    pub const fn new(
        names: &'static [&'static CStr],
        may_export: fn(&[u8]) -> bool,
        hooks: &'static [&'static &'static [&'static Hook]],
    ) -> Self {
        Self { names, mark: None, may_export, hooks, handle: AtomicPtr::new(null_mut()) }
    }

    pub const fn marked_by(self, symbol: &'static CStr) -> Self {
        Self { mark: Some(symbol), ..self }
    }

    /// A wheel that brings a library along puts a digest in its name, as in `libamdhip64-0123abcd.so.6`.
    fn renamed(&self) -> Option<*mut c_void> {
        let stem = [self.names[0].to_bytes().split(|&byte| byte == b'.').next()?, b"-"].concat();
        let file_name_fits =
            |path: &CStr| path.to_bytes().rsplit(|&byte| byte == b'/').next().is_some_and(|it| it.starts_with(&stem));
        loaded(&loaded_paths().into_iter().find(|path| file_name_fits(path))?)
    }

    fn hooks(&self) -> impl Iterator<Item = &'static Hook> {
        self.hooks.iter().flat_map(|list| list.iter().copied())
    }

    /// Its handle, if the program has loaded it. From then on it stays loaded. Threads may race here, since waiting
    /// for one another while holding the loader's lock could deadlock.
    #[cold]
    fn bind(&self) -> Option<*mut c_void> {
        let known = Some(self.handle.load(Acquire)).filter(|handle| !handle.is_null());
        known.or_else(|| {
            let handle = self.names.iter().find_map(|name| loaded(name)).or_else(|| self.renamed())?;
            self.mark.is_none_or(|mark| !find(handle, mark).is_null()).then_some(())?;
            self.hooks().for_each(|hook| hook.native.store(find(handle, hook.name), Relaxed));
            self.handle.store(handle, Release);
            Some(handle)
        })
    }

    /// Fills `cell` from the library's symbols, if the program has loaded it.
    #[inline]
    pub fn api<Api>(
        &self,
        cell: &'static OnceLock<Api>,
        resolve: impl FnOnce(&dyn Fn(&CStr) -> *mut c_void) -> Api,
    ) -> Option<&'static Api> {
        cell.get().or_else(|| {
            let handle = self.bind()?;
            let api = resolve(&|name| find(handle, name));
            Some(cell.get_or_init(|| api))
        })
    }

    /// The hook on one of the library's functions.
    pub fn in_front_of(&self, native: *mut c_void) -> Option<&'static Hook> {
        self.bind()?;
        self.hooks().find(|hook| hook.native.load(Relaxed) == native)
    }
}

fn find(library: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: the handle is never closed. The message about a call that the library lacks is dropped.
    unsafe { (dlsym::native(library, name), libc::dlerror()).0 }
}

pub struct Hook {
    library: &'static Library,
    pub name: &'static CStr,
    address: AtomicPtr<c_void>,
    native: AtomicPtr<c_void>,
}

impl Hook {
    pub const fn new(library: &'static Library, name: &'static CStr, address: *mut c_void) -> Self {
        Self { library, name, address: AtomicPtr::new(address), native: AtomicPtr::new(null_mut()) }
    }

    pub fn named(name: &CStr) -> Option<&'static Self> {
        let candidates = LIBRARIES.iter().filter(|library| (library.may_export)(name.to_bytes()));
        candidates.flat_map(|library| library.hooks()).find(|hook| hook.name == name)
    }

    pub fn address(&self) -> *mut c_void {
        self.address.load(Relaxed)
    }

    /// The handle of its library, if the program has loaded that.
    pub fn library_handle(&self) -> Option<*mut c_void> {
        self.library.bind()
    }

    /// Another library's function of this name, which our export hides. Typically it loads the vendor's, and calls on.
    #[cold]
    pub fn stand_in(&self) -> *mut c_void {
        if self.library.bind().is_some() {
            return null_mut();
        }
        // `RTLD_NEXT` does not look in libraries that were loaded with `RTLD_LOCAL`, as Python's extensions are.
        let in_library = |path: CString| {
            let library = loaded(&path)?;
            let found = Some(find(library, self.name)).filter(|&found| !found.is_null() && found != self.address());
            // SAFETY: this balances the opening above.
            unsafe { libc::dlclose(library) };
            found
        };
        let next = Some(find(libc::RTLD_NEXT, self.name)).filter(|next| !next.is_null());
        next.or_else(|| loaded_paths().into_iter().find_map(in_library)).unwrap_or_default()
    }

    /// Null if the library is not loaded, or lacks this function.
    #[inline]
    pub fn native(&self) -> *mut c_void {
        if self.native.load(Relaxed).is_null() {
            self.library.bind();
        }
        self.native.load(Relaxed)
    }
}

/// Runs `hooked`, or only `native` if the call comes from within a hooked one: some runtimes call their own exports.
#[inline]
pub fn outermost<R>(native: &impl Fn() -> R, hooked: impl FnOnce() -> R) -> R {
    thread_local!(static WITHIN: Cell<bool> = const { Cell::new(false) });
    WITHIN.with(|within| {
        if within.replace(true) {
            return native();
        }
        let result = hooked();
        within.set(false);
        result
    })
}
