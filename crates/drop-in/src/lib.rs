//! `libcufile.so.0` and `libhipfile.so.0`. The two have nearly one ABI, and each call only translates.

#![allow(non_snake_case, clippy::missing_safety_doc)]

/// Exports a function under each of its names.
macro_rules! exports {
    ($($($name:ident)+ ($($arguments:tt)*) -> $result:ty $body:block)*) => {
        exports!(@rows $([$($name)+] ($($arguments)*) $result $body)*);
    };
    (@rows $([$($name:ident)+] $arguments:tt $result:ty $body:block)*) => {
        $($(exports!(@one $name $arguments $result $body);)+)*
    };
    (@one $name:ident ($($arguments:tt)*) $result:ty $body:block) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($arguments)*) -> $result $body
    };
}

mod batches;
mod driver;
mod io;
mod parameters;
mod statistics;
mod status;
mod streams;
