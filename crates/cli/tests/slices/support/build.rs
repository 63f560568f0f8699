//! The command under test, its libraries, and the C programs. The sources are built in, so the tests can be carried to
//! a machine that has only a C compiler.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use super::{platform, stdout};

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../c/", $name)))),*] };
}

const SOURCES: &[(&str, &str)] = &sources![
    "hip.h",
    "first_calls.c",
    "queue.c",
    "versions.c",
    "versions.map",
    "tenant.c",
    "cuda.h",
    "memory.h",
    "work.h",
    "children.h",
    "asker.c",
    "recorded_runtime.c",
    "recorded_runtime.h",
    "launcher.c",
    "lazy.c",
    "changing_nvml.c",
    "namesake.c",
    "lookups.c",
    "record.c",
    "starter.c",
    "replay.c",
    "requests.c",
    "stray.c",
    "portable.c",
    "portable_cuda.h",
    "cann.h"
];

/// One beside the test program comes first.
pub fn gpuslice() -> PathBuf {
    let carried = std::env::current_exe().unwrap().with_file_name("gpuslice");
    if carried.exists() { carried } else { env!("CARGO_BIN_EXE_gpuslice").into() }
}

static PREFIX: LazyLock<String> = LazyLock::new(|| format!("gpuslice-tests-{}-", rustix::process::geteuid().as_raw()));

/// Under the system's temporary folder, where other users can reach it too. It is reused while nothing changes.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let kernels = gpuslice_driver::cuda::KERNELS;
    let carrier = platform::gpuslice().unwrap_or_else(gpuslice);
    let commands = [gpuslice(), carrier.clone()].map(|path| fs::read(path).unwrap());
    let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one((SOURCES, kernels, commands));
    let folder = std::env::temp_dir().join(format!("{}{digest:x}", *PREFIX));
    make_once(&folder, |draft| {
        remove_old_folders();
        stdout(platform::command(carrier).arg("libs").arg(draft.join("lib")));
        stdout(Command::new("cp").arg(gpuslice()).arg(draft));
        SOURCES.iter().for_each(|(name, text)| fs::write(draft.join(name), text).unwrap());
        fs::write(draft.join("kernels.inc"), format!("{kernels:?}")).unwrap();
    });
    folder
});

fn remove_old_folders() {
    for entry in std::env::temp_dir().read_dir().unwrap().flatten() {
        let age = entry.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        if entry.file_name().to_string_lossy().starts_with(&*PREFIX) && age > Some(Duration::from_secs(3600)) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// Other test processes may be making the same thing.
fn make_once(path: &Path, make: impl FnOnce(&Path)) {
    if !path.exists() {
        let draft = path.with_extension(format!("{}", std::process::id()));
        make(&draft);
        if fs::rename(&draft, path).is_err() {
            fs::remove_dir_all(draft).unwrap();
        }
    }
}

/// A copy of the command that other users can run.
pub fn public_gpuslice() -> PathBuf {
    FOLDER.join("gpuslice")
}

/// The output of `gpuslice libs`.
pub fn libraries() -> PathBuf {
    FOLDER.join("lib")
}

pub fn source(name: &str) -> PathBuf {
    FOLDER.join(name)
}

/// `arguments` are split at spaces, and paths in them are relative to the sources.
pub fn compile(output: &str, arguments: &str) -> PathBuf {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let (path, _turn) = (FOLDER.join(output), ONE_AT_A_TIME.lock());
    make_once(&path, |draft| {
        fs::create_dir_all(draft.parent().unwrap()).unwrap();
        let mut compiler = platform::compiler();
        compiler.current_dir(&*FOLDER).args(["-std=gnu11", "-Wall", "-Werror", "-pthread", "-o"]).arg(draft);
        stdout(compiler.args(arguments.split_whitespace()).args(["-ldl", "-lrt", "-Wl,-rpath,$ORIGIN"]));
    });
    path
}

/// Some systems package a compiler's optional libraries apart. A test that needs one then says that it was left out.
pub fn has_library(name: &str) -> bool {
    let found = stdout(Command::new("cc").arg(format!("-print-file-name={name}"))).starts_with('/');
    if !found {
        eprintln!("skipped: this test needs {name}");
    }
    found
}

pub fn tenant() -> PathBuf {
    compile("tenant", "tenant.c")
}

pub fn linked_tenant() -> PathBuf {
    compile("linked-tenant", "-DLINKED tenant.c -Llib/simulator -lcuda")
}

/// `c/portable.c` for one vendor, linked to its simulated library.
pub fn portable(vendor: &str) -> PathBuf {
    let (header, library) = match vendor {
        "cuda" => ("portable_cuda", "cuda"),
        "cann" => ("cann", "ascendcl"),
        "hip" => ("hip", "amdhip64"),
        _ => unreachable!("{vendor}"),
    };
    compile(&format!("portable-{vendor}"), &format!("-DVENDOR=\"{header}.h\" portable.c -Llib/simulator -l{library}"))
}
