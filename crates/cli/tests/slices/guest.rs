//! The preload library leaves its host as it was.

use std::process::Command;

use crate::support::{GIB, Machine, OUT_OF_MEMORY, Tenant, build, stdout};

#[test]
fn a_library_that_stands_in_for_the_driver_still_loads_it() {
    let machine = Machine::simulated();
    build::compile("liblazy.so", "-shared -fPIC -DLIBRARY lazy.c");
    assert_eq!(stdout(&mut machine.run("--memory 1GiB", build::compile("lazy", "lazy.c -L. -llazy"))), "0\n");
}

#[test]
fn a_library_that_only_shares_names_with_a_vendors_keeps_its_own_functions() {
    let library =
        build::compile("namesake/libruntime.so", "-shared -fPIC -DLIBRARY -Wl,-soname,libruntime.so namesake.c");
    let machine = Machine::simulated();
    let mut command = machine.run("--memory 1GiB", build::compile("loader", "namesake.c"));
    assert_eq!(stdout(command.arg(library).arg("use")), "42\n");
}

#[test]
fn a_vendors_library_is_found_under_the_name_that_a_wheel_gives_it() {
    let machine = Machine::of("hip");
    let renamed = machine.path().join("libamdhip64-0123abcd.so.6");
    std::fs::copy(build::libraries().join("simulator/libcuda.so.1"), &renamed).unwrap();
    let mut command = machine.run("--memory 1GiB", build::compile("loader", "namesake.c"));
    assert_eq!(stdout(command.arg(renamed).args(["hipMallocManaged", "2GiB"])), format!("{OUT_OF_MEMORY}\n"));
}

#[test]
fn a_program_that_uses_no_gpu_gets_no_thread_and_no_driver() {
    let machine = Machine::simulated();
    let facts =
        stdout(machine.run("--memory 1GiB --compute 30%", "cat").args(["/proc/self/status", "/proc/self/maps"]));
    assert!(!stdout(Command::new("ldd").arg(build::libraries().join("libgpuslice_preload.so"))).contains("libgcc"));
    assert!(facts.contains("libgpuslice_preload.so") && facts.contains("Threads:\t1\n") && !facts.contains("libcuda"));
}

#[test]
fn a_child_keeps_its_own_variables_and_preloads_however_many() {
    let machine = Machine::simulated();
    for count in [1, 5000] {
        let own: Vec<_> = (0..count).map(|at| format!("V{at}=x")).collect();
        let mut command = machine.run("", "env");
        let seen =
            stdout(command.args(["-i", "LD_PRELOAD=libm.so.6", "GPUSLICE_SLICE="]).args(&own).arg("/usr/bin/env"));
        let seen: Vec<_> = seen.lines().collect();
        assert_eq!(seen[..count], own);
        let [_folder, slice, preload] = seen[count..] else { panic!("{:?}", &seen[count..]) };
        assert!(
            slice.ends_with("/env-1.gpuslice") && preload.ends_with("/libgpuslice_preload.so:libm.so.6"),
            "{slice} {preload}"
        );
    }
}

#[test]
fn a_static_launchers_children_are_metered() {
    if !build::has_library("libc.a") {
        return;
    }
    let machine = Machine::simulated();
    let mut command = machine.run("--memory 1GiB", build::compile("launcher", "-static launcher.c"));
    assert_eq!(Tenant::open(command.arg(build::tenant())).must("info")[1], GIB);
}

#[test]
fn a_program_with_a_sanitizer_starts() {
    if !build::has_library("libasan.so") {
        return;
    }
    let machine = Machine::simulated();
    let mut command = machine.run("--memory 1GiB", build::compile("sanitized", "-fsanitize=address launcher.c"));
    assert_eq!(stdout(command.args(["/bin/echo", "fine"])), "fine\n");
}

#[test]
fn output_to_a_closed_descriptor_does_not_reach_the_slice() {
    let machine = Machine::simulated();
    let mut witness = machine.tenant("--memory 1GiB --name quiet");
    let mut command = machine.run("--join quiet", "sh");
    stdout(command.args(["-c", "exec $0 'open 0' info info info >&-"]).arg(build::tenant()));
    assert_eq!(witness.status("take plain 1024"), OUT_OF_MEMORY);
    assert_eq!(machine.list().len(), 1);
}

#[test]
fn a_file_that_takes_the_place_of_our_descriptors_is_not_written() {
    let machine = Machine::simulated();
    let (_neighbour, mut tenant) =
        (machine.tenant("--device 0 --compute 9%"), machine.tenant("--device 0 --compute 90%"));
    let own = machine.path().join("own");
    tenant.must(&format!("hijack {}", own.display()));
    tenant.must("work kernel 1000 100");
    assert_eq!(std::fs::read(own).unwrap(), b"");
}

#[test]
fn exit_from_a_signal_handler_does_not_hang() {
    let machine = Machine::simulated();
    for round in 0..40 {
        let mut tenant = machine.tenant("--compute 90%");
        assert_eq!(tenant.exit_status(&format!("alarm {}\nbusy kernel 0 100000000 100", 2000 + 100 * round)), 7);
    }
}
