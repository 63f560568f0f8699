//! The meter at KFD, HIP's memory queries, and where they fail closed.

use super::{FAULTS, assert_stops, machine, program, run, tenant};
use crate::support::{CONTEXT, GIB, MIB, OUT_OF_MEMORY, Tenant, build, stdout};

const ENOMEM: i64 = 12;

#[test]
fn every_query_shows_the_quota_and_no_more_than_the_card_has_free() {
    let machine = machine();
    let mut sliced = tenant(&machine, "--memory 1GiB --device 1");
    assert_eq!(sliced.must("sizes 0"), [GIB; 6]);
    sliced.must("take plain 100");
    assert_eq!(sliced.must("info"), [GIB - CONTEXT - 100 * MIB, GIB]);
    let mut outsider = Tenant::start(&mut machine.bare(program()));
    outsider.must("open 1");
    outsider.must("take plain 16000");
    assert_eq!(sliced.must("info"), [284 * MIB - 2 * CONTEXT, GIB]);
    let whole = tenant(&machine, "--compute 50% --device 0").must("sizes 0");
    assert_eq!(whole, [16 * GIB, 16 * GIB, 16 * GIB, 16 * GIB, i32::MAX as u64, 16 * GIB]);
}

#[test]
fn a_failed_query_is_unchanged_and_free_memory_does_not_wrap() {
    let machine = machine();
    let with = |fault| Tenant::open(run(&machine, "--memory 1GiB").env(FAULTS, fault));
    assert_eq!(with("hipMemGetInfo=999").status("info"), 999);
    let mut nearly_full = with("scratch-in-use=140");
    assert_eq!(nearly_full.status("sizes 1"), 101);
    nearly_full.must("take plain 900");
    assert_eq!(nearly_full.must("info"), [0, GIB]);
}

#[test]
fn each_route_is_charged_once_and_refunded() {
    let machine = machine();
    let mut tenant = tenant(&machine, "--memory 1GiB --name once");
    for route in ["plain", "async", "managed"] {
        tenant.must(&format!("take {route} 600"));
        assert_eq!(machine.used("once"), [CONTEXT + 600 * MIB], "{route}");
        assert_eq!(tenant.status(&format!("take {route} 600")), OUT_OF_MEMORY, "{route}");
        tenant.must("drop");
    }
    tenant.must("take host 2000");
    tenant.must("small 600");
    assert_eq!(machine.used("once"), [CONTEXT + 4 * MIB]);
    // The simulator makes a variable with its own `hipMallocManaged`, and so through our hook.
    tenant.must("take variable 100");
    assert_eq!(machine.used("once"), [CONTEXT + 104 * MIB]);
    assert_eq!(tenant.exit_status("take variable 1000"), 78);
}

#[test]
fn managed_memory_is_refused_as_the_first_call() {
    let machine = machine();
    assert_eq!(stdout(run(&machine, "--memory 1GiB").arg("take managed 1100")), "2\n");
}

#[test]
fn a_reset_refunds_everything() {
    let machine = machine();
    let mut tenant = tenant(&machine, "--memory 1GiB --name reset");
    ["take plain 300", "take managed 300", "reset"].iter().for_each(|command| drop(tenant.must(command)));
    assert_eq!(machine.used("reset"), [0]);
}

#[test]
fn the_kernels_requests_are_refused_with_enomem() {
    let machine = machine();
    let mut tenant = tenant(&machine, "--memory 1GiB --device 0");
    // The size in MiB, the flags, and the size of the request, to which a newer ROCr may add.
    let handle = tenant.must("alloc 600 1 40")[0];
    assert_eq!([tenant.status("alloc 600 1 40"), tenant.status("alloc 600 1 48")], [ENOMEM; 2]);
    tenant.must("alloc 2000 2 40");
    tenant.must(&format!("free {handle}"));
    tenant.must("alloc 600 1 48");
    assert_eq!(tenant.exit_status("alloc 600 1 32"), 78);
}

#[test]
fn a_failed_free_is_not_refunded() {
    let machine = machine();
    let mut tenant = Tenant::open(run(&machine, "--memory 1GiB --device 0").env(FAULTS, "kernel-free=16"));
    let handle = tenant.must("alloc 600 1 40")[0];
    assert_eq!(tenant.status(&format!("free {handle}")), 16);
    assert_eq!(tenant.free(), GIB - CONTEXT - 600 * MIB);
}

#[test]
fn a_handle_that_is_reused_during_its_free_stays_charged() {
    let machine = machine();
    let mut tenant = Tenant::open(run(&machine, "--memory 1GiB --device 0").env(FAULTS, "slow-free=400"));
    let handle = tenant.must("alloc 100 1 40")[0];
    tenant.must(&format!("reuse {handle} 200"));
    assert_eq!(tenant.free(), GIB - CONTEXT - 200 * MIB);
}

#[test]
fn a_quota_that_cannot_be_enforced_stops_the_program() {
    let machine = machine();
    for (quota, fault, cause) in [
        ("1GiB", "unified-memory", "AMD-1000003 has unified memory"),
        ("1GiB", "no-device-files", "the memory meter saw nothing"),
        ("17GiB", "", "the quota is larger than AMD-1000003, which has 16GiB"),
        ("66MiB", "", "too small for one context"),
    ] {
        for route in ["plain", "async", "managed"] {
            let mut command = machine.preloaded(program(), &[("GPUSLICE_MEMORY", quota), (FAULTS, fault)]);
            assert_stops(&machine, command.args(["open 0", &format!("take {route} 1")]), cause);
        }
    }
    let capped = [("GPUSLICE_COMPUTE", "50%"), (FAULTS, "unified-memory")];
    assert_eq!(stdout(machine.preloaded(program(), &capped).arg("take plain 1")), "0\n");
}

#[test]
fn a_slice_within_a_slice_sees_a_card_of_the_outer_quota() {
    let machine = machine();
    let within = |quota| {
        let mut command = machine.run("--memory 2GiB", build::gpuslice());
        command.args(["run", "--memory", quota, "--"]).arg(program());
        command
    };
    assert_eq!(Tenant::open(&mut within("50%")).must("info")[1], GIB);
    assert_stops(&machine, &mut within("3GiB"), "2GiB");
}

#[test]
fn a_slice_that_others_have_filled_is_only_out_of_memory() {
    let machine = machine();
    let mut first = tenant(&machine, "--memory 1GiB --name full");
    first.must("take plain 950");
    assert_eq!(stdout(run(&machine, "--join full").arg("open 0")), "2\n");
}
