//! AMD's own `libamdhip64`, from the folder that `GPUSLICE_TEST_HIP` names. With no card, its calls can only fail.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::Object;

use super::machine;
use crate::support::build;

fn folder() -> Option<PathBuf> {
    let folder = std::env::var_os("GPUSLICE_TEST_HIP").map(PathBuf::from);
    if folder.is_none() {
        eprintln!("skipped: this test needs GPUSLICE_TEST_HIP");
    }
    folder
}

fn exports(library: &Path) -> BTreeSet<String> {
    use object::ObjectSymbol;
    let contents = std::fs::read(library).unwrap();
    let file = object::File::parse(&*contents).unwrap();
    file.dynamic_symbols().filter(ObjectSymbol::is_definition).map(|symbol| symbol.name().unwrap().into()).collect()
}

fn hooks() -> BTreeSet<String> {
    exports(&build::libraries().join("libgpuslice_preload.so"))
}

#[test]
fn every_launch_copy_and_fill_of_it_is_hooked() {
    let Some(folder) = folder() else { return };
    let mut work = exports(&folder.join("libamdhip64.so"));
    work.retain(|name| ["Launch", "Memcpy", "Memset", "Prefetch"].iter().any(|part| name.contains(part)));
    // These only describe work, or run on the host.
    work.retain(|name| !name.contains("Node") && !name.contains("HostFunc"));
    assert!(work.len() > 80, "{work:?}");
    assert_eq!(work.difference(&hooks()).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn every_hooked_call_ends_exactly_as_it_does_bare() {
    let Some(folder) = folder() else { return };
    let (machine, program) = (machine(), build::compile("first-calls", "first_calls.c"));
    // One that returns nothing is left out.
    let mut names = &exports(&folder.join("libamdhip64.so")) & &hooks();
    names.remove("__hipRegisterManagedVar");
    let outcome = |command: &mut Command| {
        let output = command.env("LD_LIBRARY_PATH", &folder).env_remove("GPUSLICE_SIM").args(&names).output().unwrap();
        (output.status, String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
    };
    let bare = outcome(machine.bare(&program).env_remove("LD_PRELOAD"));
    assert!(names.len() > 100 && bare.1.lines().count() == names.len(), "{bare:?}");
    let mut sliced = machine.preloaded(&program, &[("GPUSLICE_MEMORY", "1GiB"), ("GPUSLICE_COMPUTE", "30%")]);
    assert_eq!(outcome(sliced.env("LD_PRELOAD", build::libraries().join("libgpuslice_preload.so"))), bare);
}
