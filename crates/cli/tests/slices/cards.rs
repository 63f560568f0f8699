//! Slices on a machine of several cards.

use crate::support::{CONTEXT, GIB, MIB, Machine, OUT_OF_MEMORY, Tenant, build, stdout};

/// The simulated cards that a program in such a slice sees, by their number on the machine.
fn cards_seen(machine: &Machine, options: &str, visible: Option<&str>) -> Vec<u64> {
    let mut command = machine.run(options, build::tenant());
    command.env("GPUSLICE_SIM_CARDS", "4").envs(visible.map(|list| ("CUDA_VISIBLE_DEVICES", list)));
    Tenant::start(&mut command).must("cards")
}

#[test]
fn a_slice_sees_only_its_cards() {
    let machine = Machine::simulated();
    assert_eq!(cards_seen(&machine, "--device 3,1,3", None), [3, 1]);
    assert_eq!(cards_seen(&machine, "--device gpu-5102", None), [2]);
    assert_eq!(cards_seen(&machine, "--device ALL", Some("1")), [0, 1, 2, 3]);
    assert_eq!(cards_seen(&machine, "--device auto:2", Some("1,2,3")), [1, 2]);
    assert_eq!(cards_seen(&machine, "", Some("2, 3")), [2, 3]);
    assert_eq!(cards_seen(&machine, "", None), [0]);
}

#[test]
fn a_new_slice_goes_where_there_is_room() {
    let machine = Machine::simulated();
    let _first = machine.tenant("--memory 12GiB");
    assert_eq!(machine.tenant("--memory 12GiB").must("cards"), [1]);
}

#[test]
fn a_program_that_picks_card_zero_gets_the_slices_first() {
    let machine = Machine::simulated();
    let mut command = machine.run("--device 1", "env");
    assert_eq!(Tenant::start(command.arg("CUDA_VISIBLE_DEVICES=0").arg(build::tenant())).must("cards"), [1]);
    assert!(!stdout(&mut machine.run("--device all", "env")).contains("CUDA_VISIBLE_DEVICES"));
}

#[test]
fn each_card_has_its_own_quota() {
    let machine = Machine::simulated();
    let mut tenant = machine.tenant("--device 0,1 --memory 25% --name wide");
    tenant.must("take plain 4000");
    tenant.must("open 1");
    tenant.must("take plain 3000");
    assert_eq!(tenant.status("take plain 2000"), OUT_OF_MEMORY);
    assert_eq!(machine.used("wide"), [4000 * MIB + CONTEXT, 3000 * MIB + CONTEXT]);
}

#[test]
fn managed_memory_is_charged_on_every_card_that_it_could_move_to() {
    let machine = Machine::simulated();
    let mut tenant = machine.tenant("--device 0,1 --memory 1GiB --name wide");
    tenant.must("take managed 500");
    assert_eq!(machine.used("wide"), [500 * MIB + CONTEXT, 0]);
    tenant.must("open 1");
    assert_eq!(machine.used("wide"), [500 * MIB + CONTEXT; 2]);
    tenant.must("drop");
    assert_eq!(machine.used("wide"), [CONTEXT; 2]);
}

#[test]
fn processes_that_each_call_their_card_zero_are_charged_apart() {
    let machine = Machine::simulated();
    let _slice = Tenant::idle(&mut machine.run("--device all --memory 1GiB --name pair", build::tenant()));
    let _tenants = [("GPU-5100", 100), ("GPU-5101", 200)].map(|(card, size)| {
        let mut command = machine.run("--join pair", "env");
        let mut tenant = Tenant::open(command.arg(format!("CUDA_VISIBLE_DEVICES={card}")).arg(build::tenant()));
        tenant.must(&format!("take plain {size}"));
        tenant
    });
    assert_eq!(machine.used("pair"), [100 * MIB + CONTEXT, 200 * MIB + CONTEXT]);
}

#[test]
fn a_full_card_refuses_within_the_quota_and_nothing_is_charged() {
    let machine = Machine::simulated();
    let mut tenant = machine.tenant("--device 0 --memory 6GiB --name small");
    let mut neighbour = Tenant::open(&mut machine.bare(build::tenant()));
    let surplus = neighbour.free() - GIB;
    neighbour.must(&format!("take plain {}", surplus / MIB));
    assert_eq!(tenant.free(), GIB);
    assert_eq!(tenant.status("take plain 2048"), OUT_OF_MEMORY);
    assert_eq!(tenant.status("take managed 2048"), OUT_OF_MEMORY);
    assert_eq!(machine.used("small"), [CONTEXT]);
}

#[test]
fn a_free_that_fails_is_not_refunded() {
    let machine = Machine::simulated();
    for (fault, route) in [("kernel-free=31", "plain"), ("cuMemFree_v2=999", "managed")] {
        let mut tenant = Tenant::open(machine.run("--memory 1GiB", build::tenant()).env("GPUSLICE_SIM_FAULTS", fault));
        tenant.must(&format!("take {route} 100"));
        tenant.status("drop");
        assert_eq!(tenant.free(), GIB - CONTEXT - 100 * MIB, "{fault}");
    }
}
