//! The typed calls of [`cuda_calls`](crate::cuda_calls), bound to a loaded driver.

use std::ffi::{CStr, c_char, c_void};

use super::abi::*;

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

macro_rules! bind {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        /// The driver's entry points. One that the driver lacks returns [`NOT_FOUND`].
        #[allow(non_snake_case)]
        pub struct Api {
            $($name: Option<unsafe extern "C" fn($($type),*) -> Status>,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Api {
            /// # Safety
            /// `find` returns null or the CUDA function of that name, from a library that outlives the result.
            pub unsafe fn resolve(find: impl Fn(&CStr) -> *mut c_void) -> Self {
                Self {
                    // SAFETY: the caller vouches for the function, and null is `None`.
                    $($name: unsafe {
                        std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($type),*) -> Status>>(
                            find($crate::symbol!($name)),
                        )
                    },)*
                }
            }

            $(
                /// # Safety
                /// As for the CUDA call of the same name.
                #[inline]
                pub unsafe fn $name(&self, $($argument: $type),*) -> Status {
                    // SAFETY: the caller keeps the call's contract.
                    self.$name.map_or(NOT_FOUND, |call| unsafe { call($($argument),*) })
                }
            )*
        }
    };
}

crate::cuda_calls!(bind);
