//! What the simulator and a real card must agree on, with no slice in the way.

use crate::support::{MIB, Machine, Tenant, build};

fn bare(machine: &Machine) -> Tenant {
    Tenant::open(&mut machine.bare(build::tenant()))
}

#[test]
fn memory_is_taken_in_pages_and_given_back() {
    let machine = Machine::any();
    let mut tenant = bare(&machine);
    let before = tenant.free();
    for route in ["plain", "array", "mapped", "exported", "async"] {
        tenant.must(&format!("take {route} 64"));
        assert_eq!(before - tenant.free(), 64 * MIB, "{route}");
        tenant.must("drop");
        assert_eq!(tenant.free(), before, "{route}");
    }
    tenant.must("take odd 8");
    assert_eq!(before - tenant.free(), 8 * MIB);
}

#[test]
fn calls_fail_with_the_drivers_own_statuses() {
    let machine = Machine::any();
    let mut tenant = machine.observer();
    assert_eq!(tenant.status("take plain 2"), 3, "not initialised");
    tenant.must("cards");
    assert_eq!(tenant.status("take plain 2"), 201, "no context");
    assert_eq!(tenant.status("open 99"), 101, "no such device");
    tenant.must("open 0");
    assert_eq!(tenant.status("take plain 0"), 1, "invalid value");
    assert_eq!(tenant.status("take plain 1000000"), 2, "out of memory");
    assert_eq!(tenant.status("fork 2"), 3, "no CUDA after a fork");
}

#[test]
fn work_is_deferred_and_ordered_by_events() {
    let machine = Machine::any();
    let [status, milliseconds, word] = bare(&machine).must("order")[..] else { panic!() };
    assert_eq!((status, word), (600, 41));
    assert!(milliseconds >= 50, "{milliseconds}");
}

#[test]
fn a_graph_replays_what_was_captured() {
    let machine = Machine::any();
    assert_eq!(bare(&machine).must("capture 0"), [60]);
}

#[test]
fn shared_memory_has_the_same_contents_in_both_processes() {
    let machine = Machine::any();
    let (mut owner, mut other) = (bare(&machine), bare(&machine));
    for how in ["descriptor", "handle"] {
        let [pid, fd] = owner.must(&format!("share {how} 2"))[..] else { panic!() };
        owner.must("poke 1234");
        owner.must("sync");
        other.must(&format!("import {how} {pid} {fd} 2"));
        assert_eq!(other.must("peek"), [1234]);
        other.must("poke 5678");
        other.must("sync");
        assert_eq!(owner.must("peek"), [5678]);
    }
}
