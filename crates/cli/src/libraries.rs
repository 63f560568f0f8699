//! The libraries that this binary carries, and their unpacking.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use gpuslice_driver::{cann, cuda};
use gpuslice_ledger::setting::{self, PRELOAD_FILE, PRELOAD_VARIABLE};
use gpuslice_ledger::{Error, Folder};
use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::failure::{Failure, Outcome};

macro_rules! carried {
    ($name:literal) => {
        include_bytes!(concat!(env!("LIBRARIES_FOLDER"), "/libgpuslice_", $name, ".so"))
    };
}

pub static PRELOAD: &[u8] = carried!("preload");
pub const SIMULATED_KERNEL_FILE: &str = "libgpuslice_sim_kernel.so";
/// A folder of its own, so that the simulator never hides a real driver by accident.
const SIMULATOR: &str = "simulator";

/// Likewise, so that only a program that asks for them gets them in place of the vendors' own.
const DROP_INS: &str = "file";

/// The other names of the one simulated library.
const ALIASES: &[&str] = &[
    "libcuda.so",
    cuda::nvml::LIBRARY,
    cuda::cupti::LIBRARY,
    cann::LIBRARY,
    cann::ACL_LIBRARY,
    cann::dcmi::LIBRARY,
    "libamdhip64.so",
    "libamdhip64.so.6",
    "libamdhip64.so.7",
];

/// Replaces the file in one step, so that no process loads half of it.
pub fn install(path: &Path, contents: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|present| present == contents) {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    // Sticky, so that the cleaner of `/tmp` spares it.
    file.as_file().set_permissions(Permissions::from_mode(0o1755))?;
    file.persist(path).map(drop).map_err(|failed| failed.error)
}

fn install_preload(folder: &Path) -> io::Result<PathBuf> {
    let path = folder.join(PRELOAD_FILE);
    install(&path, PRELOAD).map(|()| path)
}

/// One library has both interfaces. The loader knows a preloaded one only by its soname, so each copy gets its own.
fn install_drop_ins(folder: &Path) -> io::Result<()> {
    const BUILT_AS: &[u8] = b"libhipfile.so.0\0";
    let mut library = carried!("drop_in").to_vec();
    let soname =
        library.windows(BUILT_AS.len()).position(|bytes| bytes == BUILT_AS).expect("the build sets the soname");
    ["libhipfile.so", "libcufile.so"].into_iter().try_for_each(|for_linker| {
        let name = format!("{for_linker}.0");
        library[soname..][..=name.len()].copy_from_slice(&[name.as_bytes(), &[0]].concat());
        install(&folder.join(&name), &library).and_then(|()| alias(&name, &folder.join(for_linker)))
    })
}

fn alias(target: &str, link: &Path) -> io::Result<()> {
    symlink(target, link)
        .or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

pub fn install_simulator(folder: &Path) -> io::Result<PathBuf> {
    let folder = folder.join(SIMULATOR);
    install(&folder.join(SIMULATED_KERNEL_FILE), carried!("sim_kernel"))?;
    install(&folder.join(cuda::LIBRARY), carried!("sim"))?;
    ALIASES.iter().try_for_each(|name| alias(cuda::LIBRARY, &folder.join(name)))?;
    Ok(folder)
}

/// Unpacks below a folder that only this user can write, and gives what `install` gives.
fn unpack_in(private: &Folder, install: fn(&Path) -> io::Result<PathBuf>) -> Outcome<PathBuf> {
    let home = private.create()?;
    let problem = if statvfs(&home).is_ok_and(|found| found.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
        "it is mounted noexec"
    } else if setting::preloaded(home.as_os_str().as_bytes()).count() > 1 {
        "LD_PRELOAD cannot hold a space or a colon"
    } else {
        return Ok(install(&home.join(concat!("lib-", env!("LIBRARIES_DIGEST")))).map_err(Error::storage(home))?);
    };
    Err(Failure::unenforceable(format!(
        "no library can be loaded from {home:?}: {problem}; set GPUSLICE_DIR elsewhere"
    )))
}

/// `GPUSLICE_DIR` may be shared with other users, so it serves only where the default folder cannot.
fn unpack(install: fn(&Path) -> io::Result<PathBuf>) -> Outcome<PathBuf> {
    unpack_in(&Folder::own(), install)
        .or_else(|failure| unpack_in(&Folder::private_in(&Folder::from_variable().ok_or(failure)?.create()?), install))
}

pub fn unpack_preload() -> Outcome<PathBuf> {
    unpack(install_preload)
}

/// Gives the folder.
pub fn unpack_simulator() -> Outcome<PathBuf> {
    unpack(install_simulator)
}

/// The present `LD_PRELOAD` with `library` first, in place of any other copy of it.
pub fn preloading(library: &Path) -> OsString {
    let present = setting::variable(PRELOAD_VARIABLE).unwrap_or_default();
    let name = library.file_name().unwrap_or_default().as_bytes();
    let others = setting::preloaded(present.as_bytes()).filter(|other| !other.ends_with(name));
    OsString::from_vec([library.as_os_str().as_bytes()].into_iter().chain(others).collect::<Vec<_>>().join(&b':'))
}

pub fn write_out(folder: &Path) -> Outcome {
    let written = install_simulator(folder)
        .and_then(|_| install_drop_ins(&folder.join(DROP_INS)))
        .and_then(|()| install_preload(folder));
    let preload = written.map_err(|why| Failure::unwritable(folder, why))?;
    Ok(writeln!(io::stdout(), "{}", preload.display())?)
}
