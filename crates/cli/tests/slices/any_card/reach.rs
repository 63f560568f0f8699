//! Every way to reach the driver, and every way to start a child.

use super::compute::assert_held;
use crate::support::{GIB, Machine, OUT_OF_MEMORY, Tenant, build};

#[test]
fn every_way_to_the_driver_is_limited() {
    let machine = Machine::any();
    let loaded = ["dlsym", "dlsym per-thread", "cuda-11080", "cuda-12040", "cuda-13000", "cuda-13000 per-thread"];
    for (program, access) in
        loaded.map(|access| (build::tenant(), access)).into_iter().chain([(build::linked_tenant(), "")])
    {
        let mut tenant =
            Tenant::open(machine.run("--memory 1536MiB --compute 20%", program).env("TENANT_ACCESS", access));
        // Each version of CUDA has another signature for making a context.
        for command in ["take context 0", "drop", "launch kernel 0"] {
            tenant.must(command);
        }
        assert_held(&mut tenant, "kernel", None, "configured");
        tenant.must("take plain 512");
        assert_eq!(tenant.status("take plain 1024"), OUT_OF_MEMORY, "{access}");
        assert_eq!(tenant.status("take managed 1024"), OUT_OF_MEMORY, "{access}");
    }
}

#[test]
fn children_with_a_cleared_environment_stay_in_the_slice() {
    let machine = Machine::any();
    let mut parent = Tenant::start(&mut machine.run("--memory 1GiB", build::tenant()));
    let ways = "execve vfork execv execvp execvpe execl execlp execle fexecve posix_spawn posix_spawnp system popen";
    for how in ways.split(' ') {
        parent.send(&format!("child {how}"));
        let replies: Vec<_> = (0..8).map(|_| parent.reply()).collect();
        assert!(replies.iter().all(|(status, _)| *status == 0), "{how}: {replies:?}");
        assert_eq!(replies[6].1[1], GIB, "{how}");
    }
}

#[test]
fn a_forked_child_has_an_account_of_its_own() {
    let machine = Machine::any();
    let mut parent = Tenant::start(&mut machine.run("--memory 1GiB --device 0", build::tenant()));
    assert_eq!(parent.card_used(), 0);
    assert_eq!(parent.status("fork 1024"), OUT_OF_MEMORY);
    parent.must("fork 256");
    assert_eq!(parent.card_used(), 0, "the child's memory ended with it");
}

#[test]
fn a_driver_that_is_bound_past_the_meter_stops_the_program() {
    let machine = Machine::any();
    let blinding =
        if machine.real { ("TENANT_ACCESS", "deepbind") } else { ("GPUSLICE_SIM_FAULTS", "no-device-files") };
    let refusal = machine.refusal(machine.run("--memory 1GiB", build::tenant()).arg("open 0").envs([blinding]));
    assert!(refusal.starts_with("78 gpuslice: a context was made, but the memory meter saw nothing"), "{refusal}");
}

#[test]
fn a_program_that_passes_the_hooks_is_held_to_its_quota_and_refused_a_cap() {
    let machine = Machine::any();
    let mut tenant = Tenant::open(machine.run("--memory 1GiB", build::tenant()).env("TENANT_ACCESS", "unhooked"));
    assert_eq!(tenant.status("take plain 1024"), OUT_OF_MEMORY);
    let refusal =
        machine.refusal(machine.run("--compute 30%", build::tenant()).arg("open 0").env("TENANT_ACCESS", "unhooked"));
    assert!(refusal.starts_with("78 gpuslice: this program reaches the GPU past the CUDA driver API"), "{refusal}");
}
