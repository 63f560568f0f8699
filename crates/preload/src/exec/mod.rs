//! Hooks on every way in which libc starts a program. Its own calls between them do not pass through our exports.

mod environment;
mod variadic;

use std::ffi::{CStr, CString, c_char, c_int, c_void};

use environment::{HERITAGE, Strings, entries};
use gpuslice_driver::symbol;

use crate::guest::{KeptErrno, exit_unenforceable};
use crate::loader::Next;

unsafe extern "C" {
    static mut environ: Strings;
}

pub fn own_environment() -> Strings {
    // SAFETY: a plain read, as libc's own functions make.
    unsafe { environ }
}

/// Each row is a function whose last arguments include `environment`, and what to do if the child cannot be held.
macro_rules! with_environment {
    ($($name:ident($($argument:ident: $type:ty),*) mends $environment:ident else $refusal:expr;)*) => {
        #[allow(non_upper_case_globals)]
        mod next {
            use super::*;
            $(pub static $name: Next = Next::new(symbol!($name));)*
        }

        /// Does now what may not be done between `fork` and `exec`.
        pub fn prepare() {
            std::sync::LazyLock::force(&HERITAGE);
            $(next::$name.address();)*
            // SAFETY: this drops the message about any function that an old libc lacks.
            unsafe { libc::dlerror() };
        }

        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
                if next::$name.address().is_null() {
                    // A program can find our export where an old libc has none.
                    drop(KeptErrno(libc::ENOSYS));
                    return -1;
                }
                // SAFETY: this is libc's signature, and the arguments are the caller's or a mended copy of them.
                unsafe {
                    let native: unsafe extern "C" fn($($type),*) -> c_int = next::$name.get();
                    let start = |$environment| native($($argument),*);
                    match &*HERITAGE {
                        None => start($environment),
                        Some(heritage) if heritage.is_lost() => $refusal,
                        Some(heritage) => heritage.mended($environment, start).unwrap_or_else(|| $refusal),
                    }
                }
            }
        )*
    };
}

type Text = *const c_char;
type Opaque = *mut c_void;

with_environment! {
    execve(path: Text, arguments: Strings, environment: Strings) mends environment else exit_unenforceable();
    execvpe(file: Text, arguments: Strings, environment: Strings) mends environment else exit_unenforceable();
    fexecve(fd: c_int, arguments: Strings, environment: Strings) mends environment else exit_unenforceable();
    execveat(fd: c_int, path: Text, arguments: Strings, environment: Strings, flags: c_int)
        mends environment else exit_unenforceable();
    posix_spawn(pid: Opaque, path: Text, actions: Opaque, options: Opaque, arguments: Strings, environment: Strings)
        mends environment else libc::ELIBACC;
    posix_spawnp(pid: Opaque, file: Text, actions: Opaque, options: Opaque, arguments: Strings, environment: Strings)
        mends environment else libc::ELIBACC;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: Text, arguments: Strings) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe { execve(path, arguments, own_environment()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(file: Text, arguments: Strings) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe { execvpe(file, arguments, own_environment()) }
}

/// `system` and `popen` take no environment, so the process's own is mended. False if the child cannot be held.
fn mend_own_environment() -> bool {
    let Some(heritage) = &*HERITAGE else { return true };
    let own = own_environment();
    // SAFETY: both arrays are valid environments, and `putenv` gets strings that are never freed.
    let mended = !heritage.is_lost()
        && unsafe {
            let added =
                |mended| entries(mended).filter(|it| !entries(own).any(|old| old == *it)).map(CStr::to_owned).collect();
            heritage
                .mended(own, |mended| if mended == own { Vec::new() } else { added(mended) })
                .is_some_and(|added: Vec<CString>| added.into_iter().all(|entry| libc::putenv(entry.into_raw()) == 0))
        };
    if !mended {
        drop(KeptErrno(libc::ELIBACC));
    }
    mended
}

#[unsafe(no_mangle)]
unsafe extern "C" fn system(command: Text) -> c_int {
    static NEXT: Next = Next::new(c"system");
    // SAFETY: this is libc's signature, and the argument is the caller's.
    if mend_own_environment() { unsafe { NEXT.get::<unsafe extern "C" fn(Text) -> c_int>()(command) } } else { -1 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: Text, mode: Text) -> Opaque {
    static NEXT: Next = Next::new(c"popen");
    if !mend_own_environment() {
        return std::ptr::null_mut();
    }
    // SAFETY: this is libc's signature, and the arguments are the caller's.
    unsafe { NEXT.get::<unsafe extern "C" fn(Text, Text) -> Opaque>()(command, mode) }
}
