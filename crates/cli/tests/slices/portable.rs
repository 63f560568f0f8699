//! What depends on the processor or on the C library. `.ci/cross` runs these again on each platform of a release.

use std::process::Command;

use crate::any_card::compute::assert_held;
use crate::support::{GIB, Machine, OUT_OF_MEMORY, Tenant, build, has_tool, platform, stdout};
use crate::vendors::Site;

const QUOTA: (&str, &str) = ("GPUSLICE_MEMORY", "1GiB");

#[test]
fn the_library_loads_and_holds_a_quota_and_a_cap() {
    for program in [build::tenant(), build::linked_tenant()] {
        let machine = Machine::simulated();
        let start = || Tenant::open(&mut machine.preloaded(&program, &[QUOTA, ("GPUSLICE_COMPUTE", "20%")]));
        let (mut first, mut second) = (start(), start());
        if let Some(minor) = platform::glibc_minor_version() {
            assert_eq!(first.must("glibc"), [minor]);
        }
        assert_eq!(first.must("info")[1], GIB);
        first.must("take plain 600");
        assert_eq!(second.status("take plain 600"), OUT_OF_MEMORY);
        drop(first);
        second.must("take plain 600");
        second.must("launch kernel 0");
        assert_held(&mut second, "kernel", None, "kernel");
    }
}

#[test]
fn an_ascend_program_is_refused_at_its_quota() {
    let site = Site::of("cann");
    let mut tenant = Tenant::open(&mut site.preloaded(&[QUOTA]));
    tenant.must("take plain 600");
    assert_eq!(tenant.status("take plain 600"), OUT_OF_MEMORY);
}

#[test]
fn dlsym_and_errno_are_as_they_are_outside() {
    let machine = Machine::simulated();
    let libraries = [1, 2, 3].map(|layer| {
        build::compile(&format!("liblayer{layer}.so"), &format!("-shared -fPIC -DLAYER={layer} lookups.c"))
    });
    let program = build::compile("lookups", "lookups.c -L. -Wl,--no-as-needed -llayer1 -llayer2");
    let outside = stdout(platform::command(&program).arg(&libraries[2]));
    assert!(outside.contains("next: 21 21\n") && outside.contains("cuInit: error 0, gives 33\n"), "{outside}");
    let mut inside = machine.preloaded(program, &[("GPUSLICE_MEMORY", "1GiB")]);
    assert_eq!(stdout(inside.arg(&libraries[2])), outside);
}

#[test]
fn every_way_to_start_a_child_passes_on_its_arguments_and_the_slice() {
    let machine = Machine::simulated();
    let starter = build::compile("starter", "starter.c");
    let library = build::libraries().join("libgpuslice_preload.so");
    for how in
        "execve execv execvp execvpe execl execlp execle fexecve posix_spawn posix_spawnp system popen".split(' ')
    {
        // Under an emulator, the child is a shell of this machine, which says that it cannot load the library.
        let output = machine.preloaded(&starter, &[QUOTA]).arg(how).output().unwrap();
        let expected = format!("1 2 3 4 5 6 7 8 9, given, 1GiB, {}\n", library.display());
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected, "{how}: {output:?}");
    }
}

#[test]
fn a_musl_program_with_the_library_preloaded_does_not_start() {
    if !platform::is_this_processor() || !has_tool("musl-gcc") {
        return;
    }
    let machine = Machine::simulated();
    let launcher = machine.path().join("launcher");
    stdout(Command::new("musl-gcc").arg(build::source("launcher.c")).arg("-o").arg(&launcher));
    assert_eq!(stdout(Command::new(&launcher).args(["/bin/echo", "ran"])), "ran\n");
    let library = build::libraries().join("libgpuslice_preload.so");
    let output = machine.preloaded(launcher, &[QUOTA]).env("LD_PRELOAD", library).args(["/bin/echo", "ran"]).output();
    let output = output.unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(127), 0));
    assert!(String::from_utf8_lossy(&output.stderr).contains("libgpuslice_preload.so: dladdr1: symbol not found"));
}
