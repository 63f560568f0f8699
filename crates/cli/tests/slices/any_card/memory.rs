//! The memory quota, judged from outside the slice wherever that can be done.

use crate::support::{GIB, MIB, Machine, OUT_OF_MEMORY, Tenant, build};

/// What a real card's driver holds for all processes together.
const UNMETERED: u64 = 4 * MIB;

#[test]
fn no_route_takes_more_than_the_quota() {
    let machine = Machine::any();
    let mut outside = machine.observer();
    let routes =
        "plain pitched odd async pool graph array stack context mapped exported managed managed-small managed-pool";
    for route in routes.split(' ') {
        let before = outside.card_used();
        let mut tenant = machine.tenant("--memory 1280MiB --device 0");
        tenant.must("launch kernel 0");
        if route == "stack" {
            assert!((0..100).any(|_| tenant.status("take stack 0") == OUT_OF_MEMORY));
        } else {
            assert!(tenant.fill(route) > 0, "{route}");
        }
        // A real card's driver keeps a batch of managed pages in hand, for whichever process needs them next.
        let slack = if route.starts_with("managed") && machine.real { 128 * MIB } else { UNMETERED };
        let held = outside.card_used() - before;
        assert!(held <= 1280 * MIB + slack, "{route} holds {} MiB", held / MIB);
        if route != "context" && route != "stack" {
            assert!(tenant.free() < 66 * MIB, "{route} was refused early");
        }
        tenant.must("launch kernel 0");
        tenant.must("sync");
    }
}

#[test]
fn a_refused_program_can_free_memory_and_go_on() {
    let machine = Machine::any();
    let mut tenant = machine.tenant("--memory 1GiB");
    assert_eq!(tenant.status("take plain 1024"), OUT_OF_MEMORY);
    let empty = tenant.free();
    for route in ["plain", "array", "mapped", "exported", "managed"] {
        let steps = tenant.fill(route);
        tenant.must("drop");
        tenant.must(&format!("take {route} 64"));
        (0..steps).for_each(|_| drop(tenant.must("drop")));
        assert!(empty - tenant.free() <= 2 * MIB, "{route} left a charge");
    }
}

#[test]
fn every_query_shows_the_quota_and_the_slices_use() {
    let machine = Machine::any();
    let mut outside = machine.observer();
    let before = outside.card_used();
    let mut tenant = machine.tenant("--memory 4GiB --device 0 --name engine");
    tenant.must("take plain 1000");
    let [free, total, property] = tenant.must("info")[..] else { panic!() };
    assert_eq!((total, property), (4 * GIB, 4 * GIB));
    let used = total - free;
    assert_eq!(machine.used("engine"), [used]);
    assert!(used.abs_diff(outside.card_used() - before) <= 8 * MIB);
    let mut monitor = Tenant::start(&mut machine.run("--join engine", build::tenant()));
    assert_eq!(monitor.must("nvml 0"), [total, free, used, total, free, used]);
}

#[test]
fn processes_share_one_quota_and_the_dead_are_refunded() {
    let machine = Machine::any();
    let mut first = machine.tenant("--memory 2GiB --name both");
    let alone = first.free();
    let mut second = machine.tenant("--join both");
    second.fill("plain");
    assert_eq!(first.status("take plain 64"), OUT_OF_MEMORY);
    drop(second);
    first.must("take plain 1024");
    assert_eq!(first.free(), alone - GIB);
}

#[test]
fn stream_ordered_memory_leaves_nothing_behind() {
    let machine = Machine::any();
    let mut tenant = machine.tenant("--memory 1GiB");
    let before = tenant.free();
    tenant.must("churn 100 3000");
    assert_eq!(tenant.free(), before);
}

#[test]
fn host_memory_is_not_charged_and_needs_no_context() {
    let machine = Machine::any();
    let mut tenant = Tenant::start(&mut machine.run("--memory 1GiB --name host", build::tenant()));
    tenant.must("cards");
    tenant.must("take host 1200");
    assert_eq!(machine.used("host"), [0]);
}

#[test]
fn a_destroyed_context_is_refunded_with_its_managed_memory() {
    let machine = Machine::any();
    let mut tenant = machine.tenant("--memory 2GiB --name reset");
    let empty = tenant.free();
    for command in ["take context 0", "drop", "take plain 100", "take managed 200", "reset"] {
        tenant.must(command);
    }
    assert_eq!(machine.used("reset"), [0]);
    tenant.must("open 0");
    assert_eq!(tenant.free(), empty);
}

#[test]
fn shared_memory_is_charged_once_for_as_long_as_it_exists() {
    for how in ["descriptor", "handle"] {
        let machine = Machine::any();
        let mut importer = machine.tenant("--memory 2GiB --name shared");
        let alone = importer.free();
        let mut owner = machine.tenant("--join shared");
        let both = importer.free();
        let [pid, fd] = owner.must(&format!("share {how} 256"))[..] else { panic!() };
        importer.must(&format!("import {how} {pid} {fd} 256"));
        assert_eq!(both - importer.free(), 256 * MIB, "{how}: charged once");
        drop(owner);
        assert_eq!(machine.used("shared"), [2 * GIB - alone + 256 * MIB], "{how}: outlives its owner");
        assert_eq!(alone - importer.free(), 256 * MIB, "{how}: outlives its owner");
        importer.must("drop");
        assert_eq!(importer.free(), alone, "{how}: refunded in the end");
    }
}

#[test]
fn a_quota_too_small_for_a_context_is_named() {
    let machine = Machine::any();
    let refusal = machine.refusal(machine.run("--memory 66MiB", build::tenant()).arg("open 0"));
    assert_eq!(
        refusal,
        "78 gpuslice: a quota of 66MiB is too small for one context on this card; give it 1GiB or more"
    );
}

#[test]
fn two_halves_of_a_card_are_admitted_and_a_third_slice_is_not() {
    let machine = Machine::any();
    let _halves = [(); 2].map(|()| machine.tenant("--device 0 --memory 50%"));
    assert!(machine.refusal(&mut machine.run("--device 0 --memory 1GiB", "true")).starts_with("75 "));
}

#[test]
fn what_a_program_in_no_slice_holds_is_not_promised() {
    let machine = Machine::any();
    let mut outsider = Tenant::open(&mut machine.bare(build::tenant()));
    outsider.must("take plain 2048");
    assert!(machine.refusal(&mut machine.run("--device 0 --memory 99%", "true")).contains("in no slice use 2."));
}
