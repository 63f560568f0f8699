//! `gpuslice set`.

use insta::assert_snapshot;
use serde_json::json;

use crate::commands::nested;
use crate::support::{GIB, Machine, OUT_OF_MEMORY, Tenant, build, stdout};

#[test]
fn a_lower_quota_takes_nothing_away_and_a_higher_one_gives_room() {
    let machine = Machine::simulated();
    let mut tenant = machine.tenant("--memory 4GiB --name a");
    tenant.must("take plain 2048");
    tenant.must("poke 7");
    stdout(&mut machine.gpuslice("set a --memory 1g"));
    assert_eq!((&tenant.must("info")[..2], tenant.status("take plain 2")), (&[0, GIB][..], OUT_OF_MEMORY));
    assert_eq!(tenant.must("peek"), [7]);
    stdout(&mut machine.gpuslice("set a --memory 50%"));
    tenant.must("take plain 5000");
    stdout(&mut machine.gpuslice("set a --memory None"));
    assert_eq!(tenant.must("info")[1], 16 * GIB);
}

#[test]
fn only_what_is_named_changes() {
    let machine = Machine::simulated();
    let _tenant = machine.tenant("--memory 2GiB --compute 30% --name a");
    let after = |change: &str| {
        stdout(&mut machine.gpuslice(&format!("set a {change}")));
        let it = machine.slice("a");
        json!([it["cards"][0]["memory_limit"], it["cards"][0]["compute_limit"], it["burst"], it["priority"]])
    };
    assert_eq!(after("--burst --priority high"), json!([2 * GIB, 30.0, true, "high"]));
    assert_eq!(after("--compute 60"), json!([2 * GIB, 60.0, true, "high"]));
    assert_eq!(after("--no-burst --compute none"), json!([2 * GIB, null, false, "high"]));
}

#[test]
fn a_later_process_does_not_bring_the_old_limits_back() {
    let machine = Machine::simulated();
    let start =
        || Tenant::open(&mut machine.preloaded(build::tenant(), &[("GPUSLICE_NAME", "a"), ("GPUSLICE_MEMORY", "1G")]));
    let _first = start();
    stdout(&mut machine.gpuslice("set a --memory 3GiB"));
    assert_eq!(start().must("info")[1], 3 * GIB);
}

#[test]
fn a_slice_can_lower_its_own_limits_but_not_raise_them() {
    let machine = Machine::simulated();
    let _tenants = ["a", "b"].map(|name| machine.tenant(&format!("--memory 2GiB --compute 30% --name {name}")));
    let _inner = Tenant::open(&mut nested(&machine, "--join a", "--memory 1GiB --compute 10% --name inner"));
    let from_inside = |words: &str| {
        let mut command = machine.run("--join a", "env");
        command.args(["-u", "GPUSLICE_SLICE"]).arg(build::gpuslice()).arg("set").args(words.split(' '));
        command
    };
    let raises = ["a --memory 3GiB", "a --memory 25%", "a --memory none", "a --compute 31", "a --compute none"];
    for words in raises.into_iter().chain(["a --burst", "a --priority high", "b --compute 90"]) {
        let refusal = machine.refusal(&mut from_inside(words));
        assert!(refusal.starts_with("78 gpuslice: a program in the slice \"a\" cannot raise the limits"), "{refusal}");
    }
    stdout(&mut from_inside("inner --memory 2GiB --compute 30"));
    stdout(&mut from_inside("a --compute 20"));
    assert_eq!(machine.slice("a")["cards"][0]["compute_limit"], 20.0);
}

#[test]
fn changes_that_are_wrong_or_would_not_hold() {
    let machine = Machine::simulated();
    let _tenants =
        ["a", "b"].map(|name| machine.tenant(&format!("--device 0 --memory 6GiB --compute 30 --name {name}")));
    let _inner = Tenant::open(&mut nested(&machine, "--join a", "--memory 1GiB --name inner"));
    let mut unseen = machine.run("--device 1 --name unseen", build::tenant());
    let _unseen = Tenant::open(unseen.env("GPUSLICE_SIM_FAULTS", "no-device-files"));
    let mut unhooked = machine.run("--device 1 --name unhooked", build::tenant());
    let _unhooked = Tenant::open(unhooked.env("TENANT_ACCESS", "unhooked"));
    let changes = [
        "c --compute 5",
        "a --memory 8",
        "a --memory 1GiB --compute 0.5",
        "a --memory 17GiB",
        "a --memory 1MiB",
        "a --memory 11GiB",
        "inner --memory 7GiB",
        "inner --compute 40",
        "inner --priority high",
        "unseen --memory 1GiB",
        "unhooked --compute 10",
    ];
    assert_snapshot!(changes.map(|words| machine.refusal(&mut machine.gpuslice(&format!("set {words}")))).join("\n"), @r#"
    2 gpuslice: no slice named "c" is running; see `gpuslice list`
    78 gpuslice: the memory quota "8" has no unit; write 8GiB or 8MiB
    78 gpuslice: the compute share "0.5" is ambiguous; write 50% or 0.5%
    78 gpuslice: a quota of 17GiB is larger than GPU-51000000-0000-4000-8000-000000000000, which has 16GiB; ask for less
    78 gpuslice: a quota of 1MiB is too small for one context on this card; give it 1GiB or more
    75 gpuslice: Simulated CUDA card (GPU-51000000) has room for 10GiB of its 16GiB, not for 11GiB: "b" of [USER] has 6GiB; ask for less, or use --overcommit
    78 gpuslice: a slice cannot raise its limits: "a" has 6GiB, not 7GiB; ask for less
    78 gpuslice: a slice cannot raise its limits: "a" has 30%, not 40%; ask for less
    78 gpuslice: a slice cannot raise its limits: "a" has normal priority, not high; ask for less
    78 gpuslice: a program in "unseen" gets its memory to the GPU past the meter, so the limit would not hold; `gpuslice doctor` shows what does
    78 gpuslice: a program in "unhooked" gets its work to the GPU past the meter, so the limit would not hold; `gpuslice doctor` shows what does
    "#);
    assert_eq!(machine.slice("a")["cards"][0]["memory_limit"], 6 * GIB);
    stdout(&mut machine.gpuslice("set a --memory 11GiB --overcommit"));
}

#[test]
fn a_first_quota_needs_room_and_an_inner_slices_use_counts_once() {
    let machine = Machine::simulated();
    let _others = [("a", ""), ("b", "--memory 4GiB")]
        .map(|(name, quota)| machine.tenant(&format!("--device 0 --name {name} {quota}")));
    assert!(machine.refusal(&mut machine.gpuslice("set a --memory 13GiB")).starts_with("75 "));
    let mut inner = Tenant::open(&mut nested(&machine, "--join a", "--memory 10GiB --name inner"));
    inner.must("take plain 9000");
    stdout(&mut machine.gpuslice("set inner --memory 11GiB"));
}

#[test]
fn a_raise_that_is_being_decided_keeps_others_from_the_same_room() {
    let machine = Machine::simulated();
    let _tenant = machine.tenant("--device 0 --memory 1GiB --name a");
    let address = stdout(machine.run("--join a", "sh").args(["-c", "printf %s $GPUSLICE_SLICE"]));
    let slice = gpuslice_ledger::Slice::open(&gpuslice_ledger::Address::parse(address.as_bytes()).unwrap()).unwrap();
    slice.ask_for("12GiB".parse().ok(), u64::MAX);
    assert!(machine.refusal(&mut machine.run("--device 0 --memory 5GiB", "true")).starts_with("75 "));
    // As if the command had been killed a while ago.
    slice.ask_for("12GiB".parse().ok(), 1);
    stdout(&mut machine.run("--device 0 --memory 5GiB", "true"));
}

/// On Ascend, a slice that is made from variables asks for a card's size only if its quota is a percentage.
#[test]
fn a_percentage_of_a_card_of_unknown_size_is_refused() {
    let machine = Machine::of("cann");
    let variables = [("GPUSLICE_NAME", "a"), ("GPUSLICE_MEMORY", "1GiB")];
    let mut tenant = Tenant::open(&mut machine.preloaded(build::portable("cann"), &variables));
    let mut from_inside = machine.preloaded(build::gpuslice(), &variables);
    assert_snapshot!(machine.refusal(from_inside.args(["set", "a", "--memory", "100%"])), @r#"78 gpuslice: a program in the slice "a" cannot raise the limits of "a"; do it from outside"#);
    assert_snapshot!(machine.refusal(&mut machine.gpuslice("set a --memory 50%")), @"78 gpuslice: the slice does not know the size of NPU-1000003, so 50% of it cannot be told; give a size, like 8GiB");
    assert_eq!([tenant.status("take plain 600"), tenant.status("take plain 600")], [0, OUT_OF_MEMORY]);
}
