//! HAMi's AMD plugin names its library in `LD_AUDIT`. An auditor lives apart from the program and hides none of its
//! symbols, so there this library starts the program again, with itself in `LD_PRELOAD`. Nothing has run by then.

use std::ffi::{CStr, CString, OsStr, c_uint};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gpuslice_ledger::setting::{self, PRELOAD_VARIABLE};

use crate::exec::own_environment;
use crate::guest::stop;
use crate::loader::own_path;

const AUDIT_VARIABLE: &str = "LD_AUDIT";

/// The loader's first call to an auditor.
#[unsafe(no_mangle)]
extern "C" fn la_version(_: c_uint) -> c_uint {
    let Err(cause) = restart();
    stop(format_args!("cannot move this library from {AUDIT_VARIABLE}: {cause}; name it in {PRELOAD_VARIABLE} instead"))
}

fn is_same_file(one: impl AsRef<Path>, other: impl AsRef<Path>) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    identity(one.as_ref()).is_some_and(|one| Some(one) == identity(other.as_ref()))
}

fn restart() -> io::Result<std::convert::Infallible> {
    let library = own_path().ok_or(io::ErrorKind::NotFound)?;
    let is_other = |entry: &&[u8]| {
        let path = Path::new(OsStr::from_bytes(entry));
        !is_same_file(path, &library) && Some(path.as_os_str()) != library.file_name()
    };
    let [auditors, preloads] = [AUDIT_VARIABLE, PRELOAD_VARIABLE].map(|it| setting::variable(it).unwrap_or_default());
    let others: Vec<_> = setting::preloaded(auditors.as_bytes()).filter(is_other).collect();
    // Or else it would come here again and again.
    if others.len() == setting::preloaded(auditors.as_bytes()).count() {
        return Err(io::Error::other("the variable does not list it"));
    }
    let mut preloads: Vec<_> = setting::preloaded(preloads.as_bytes()).filter(is_other).collect();
    preloads.insert(0, library.as_os_str().as_bytes());

    // SAFETY: the process has one thread, and none of the program has run.
    unsafe {
        std::env::set_var(PRELOAD_VARIABLE, OsStr::from_bytes(&preloads.join(&b':')));
        match &others[..] {
            [] => std::env::remove_var(AUDIT_VARIABLE),
            others => std::env::set_var(AUDIT_VARIABLE, OsStr::from_bytes(&others.join(&b':'))),
        }
    }
    let (program, line) = (CString::new(program()?.into_os_string().into_vec())?, std::fs::read("/proc/self/cmdline")?);
    let words = line.split_inclusive(|&byte| byte == 0).filter_map(|word| CStr::from_bytes_with_nul(word).ok());
    let arguments: Vec<_> = words.map(CStr::as_ptr).chain([std::ptr::null()]).collect();
    // SAFETY: the arguments are C strings, and end with null. `Command` would reset the signals, and libc's functions
    // would lead to our hooks, which look at the program.
    unsafe { libc::syscall(libc::SYS_execve, program.as_ptr(), arguments.as_ptr(), own_environment()) };
    Err(io::Error::last_os_error())
}

/// By the path that it was started with, which gives the process its name. For a script, it is the interpreter.
fn program() -> io::Result<PathBuf> {
    // SAFETY: the kernel passes this C string to every process.
    let started = unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const _) };
    let started = Path::new(".").join(OsStr::from_bytes(started.to_bytes()));
    if is_same_file(&started, "/proc/self/exe") { Ok(started) } else { std::env::current_exe() }
}
