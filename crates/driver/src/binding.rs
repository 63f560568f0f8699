//! Turns a vendor's table of calls into typed functions, bound to a loaded library.

use std::ffi::{CStr, c_void};

use crate::Error;

/// The name of a symbol as a C string.
#[macro_export]
macro_rules! symbol {
    ($name:ident) => {
        const {
            match std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            }
        }
    };
}

/// Declares `Api`, with a method for each row. `Status` and `NOT_FOUND` are the vendor's.
macro_rules! bind {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        /// The library's entry points. One that it lacks returns [`NOT_FOUND`].
        #[allow(non_snake_case)]
        pub struct Api {
            $($name: Option<unsafe extern "C" fn($($type),*) -> Status>,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Api {
            /// # Safety
            /// `find` returns null or the vendor's function of that name, from a library that outlives the result.
            pub unsafe fn resolve(find: impl Fn(&std::ffi::CStr) -> *mut std::ffi::c_void) -> Self {
                Self {
                    // SAFETY: the caller vouches for the function, and null is `None`.
                    $($name: unsafe {
                        type Entry = Option<unsafe extern "C" fn($($type),*) -> Status>;
                        std::mem::transmute::<*mut std::ffi::c_void, Entry>(find($crate::symbol!($name)))
                    },)*
                }
            }

            $(
                /// # Safety
                /// As for the vendor's call of the same name.
                #[inline]
                pub unsafe fn $name(&self, $($argument: $type),*) -> Status {
                    // SAFETY: the caller keeps the call's contract.
                    self.$name.map_or(NOT_FOUND, |call| unsafe { call($($argument),*) })
                }
            )*
        }
    };
}

/// Makes a call of an `Api`, and names it in the error. `SUCCESS` and `OUT_OF_MEMORY` are the vendor's.
macro_rules! checked {
    ($api:expr, $name:ident($($argument:expr),*)) => {
        match $api.$name($($argument),*) {
            SUCCESS => Ok(()),
            OUT_OF_MEMORY => Err($crate::Error::OutOfMemory),
            status => Err($crate::Error::Call { call: stringify!($name), status }),
        }
    };
}

/// Makes a checked call through a card's or a runtime's `within`, and gives the value of `$out` afterwards.
macro_rules! within {
    ($caller:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: the outputs are live locals, and the caller vouches for the handles and ranges that it passes.
        $caller.within(|api| unsafe { checked!(api, $name($($argument),*)) })
    };
    ($caller:expr, $out:ident = $name:ident($($argument:expr),*)) => {{
        let mut $out = Default::default();
        within!($caller, $name($($argument),*)).map(|()| $out)
    }};
}

/// Loads the library `name`, or else the first of `paths` that exists, and gives the lookup in it. A runtime starts
/// threads, so it is never unloaded.
pub fn load<P: AsRef<std::ffi::OsStr>>(
    name: &'static str,
    paths: impl IntoIterator<Item = P>,
) -> Result<impl Fn(&CStr) -> *mut c_void, Error> {
    // SAFETY: the initialisers of the vendors' libraries have no preconditions.
    let open = |path: &std::ffi::OsStr| unsafe { libloading::Library::new(path) };
    let library = paths.into_iter().fold(open(name.as_ref()), |found, path| found.or_else(|_| open(path.as_ref())));
    let library = Box::leak(Box::new(library.map_err(|why| Error::NoLibrary(name, why))?));
    // SAFETY: any symbol has an address.
    Ok(|symbol: &CStr| unsafe { library.get::<*mut c_void>(symbol) }.map_or(std::ptr::null_mut(), |found| *found))
}
