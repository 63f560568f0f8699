//! Slices that share a card. The bounds tell the right behaviour from the wrong one; the benchmarks give the figures.

use std::ops::RangeInclusive;

use rustix::process::Signal;

use crate::hami::pod::Pod;
use crate::support::{GIB, Machine, OUT_OF_MEMORY, Tenant, can_make_namespaces, processor, stdout};

/// The percentage of the time that each gets while all of them keep launching.
pub fn compete<const N: usize>(mut tenants: [&mut Tenant; N], entries: [&str; N]) -> [u64; N] {
    let mut round = |milliseconds| {
        tenants.iter_mut().zip(entries).for_each(|(it, entry)| it.send(&format!("work {entry} 2000 {milliseconds}")));
        tenants.each_mut().map(|tenant| tenant.reply().1[0])
    };
    round(300);
    round(2000)
}

#[track_caller]
pub fn assert_within<const N: usize>(got: [u64; N], bounds: [RangeInclusive<u64>; N]) {
    eprintln!("got {got:?}");
    assert!(got.iter().zip(&bounds).all(|(got, bounds)| bounds.contains(got)), "{got:?}, not {bounds:?}");
}

fn pair(machine: &Machine, first: &str, second: &str) -> [Tenant; 2] {
    [("a", first), ("b", second)].map(|(name, options)| machine.tenant(&format!("--device 0 --name {name} {options}")))
}

#[test]
fn saturating_tenants_get_three_to_seven() {
    let (_alone, machine) = (processor(), Machine::any());
    let mut tenants = pair(&machine, "--compute 30%", "--compute 70%");
    assert_within(compete(tenants.each_mut(), ["graph", "kernel"]), [24..=34, 58..=74]);
    assert!(machine.slice("a")["waited_seconds"].as_f64().unwrap() > 0.1);
}

#[test]
fn shares_over_the_whole_shrink_in_proportion() {
    let (_alone, machine) = (processor(), Machine::any());
    let mut tenants = pair(&machine, "--compute 30%", "--compute 90%");
    assert_within(compete(tenants.each_mut(), ["kernel"; 2]), [19..=28, 62..=79]);
}

#[test]
fn a_burst_slice_takes_what_is_idle_and_gives_it_back() {
    let (_alone, machine) = (processor(), Machine::any());
    let [mut burst, mut capped] = pair(&machine, "--compute 10% --burst", "--compute 60%");
    assert_within(compete([&mut burst], ["kernel"]), [85..=100]);
    assert_within(compete([&mut burst, &mut capped], ["kernel"; 2]), [28..=44, 53..=64]);
}

#[test]
fn a_slice_with_no_share_yields_to_one_that_comes_later() {
    let (_alone, machine) = (processor(), Machine::any());
    let mut tenants = pair(&machine, "--memory 1GiB", "--compute 80%");
    assert_within(compete(tenants.each_mut(), ["kernel"; 2]), [12..=28, 66..=84]);
}

#[test]
fn high_priority_goes_before_trainers() {
    let (_alone, machine) = (processor(), Machine::any());
    let mut trainers = pair(&machine, "--compute 35% --burst", "--compute 35% --burst");
    let mut server = machine.tenant("--device 0 --compute 30% --name server");
    trainers.iter_mut().for_each(|trainer| trainer.send("work kernel 500 60000"));
    let [normal, high] = ["normal", "HIGH"].map(|priority| {
        stdout(&mut machine.gpuslice(&format!("set server --priority {priority}")));
        server.must("serve");
        server.must("serve")[0]
    });
    assert!(high + 500 < normal, "{high} µs, and {normal} µs without priority");
}

#[test]
fn a_neighbour_that_is_stopped_or_killed_holds_nobody_up() {
    let (_alone, machine) = (processor(), Machine::any());
    let [mut other, mut halted] = pair(&machine, "--compute 10% --burst", "--compute 90% --burst --priority high");
    halted.send("work kernel 2000 60000");
    for signal in [Signal::STOP, Signal::STOP, Signal::KILL] {
        halted.signal(Signal::CONT);
        assert_within([other.must("work kernel 2000 400")[0]], [0..=45]);
        halted.signal(signal);
        assert_within([other.must("work kernel 2000 600")[0]], [70..=100]);
    }
}

#[test]
fn a_flood_that_had_the_card_to_itself_is_metered_and_can_be_capped() {
    let (_alone, machine) = (processor(), Machine::any());
    let mut tenant = machine.tenant("--compute 20% --burst --name a");
    tenant.must("work flood 0 50");
    tenant.must("launch flood 200");
    tenant.must("sync");
    assert!(machine.slice("a")["cards"][0]["gpu_seconds"].as_f64().unwrap() > 0.15);
    tenant.send("work flood 0 2500");
    stdout(&mut machine.gpuslice("set a --no-burst"));
    tenant.reply();
    assert!(machine.slice("a")["throttled_seconds"].as_f64().unwrap() > 0.2);
}

#[test]
fn new_shares_hold_in_a_running_slice() {
    let (_alone, machine) = (processor(), Machine::any());
    let mut tenant = machine.tenant("--name a");
    tenant.must("work kernel 2000 100");
    stdout(&mut machine.gpuslice("set a --compute 20"));
    assert_within(compete([&mut tenant], ["kernel"]), [14..=23]);
    // A minute of debt, which a higher share must shorten.
    stdout(&mut machine.gpuslice("set a --compute 0.1%"));
    tenant.must("launch kernel 100");
    tenant.must("sync");
    stdout(&mut machine.gpuslice("set a --compute 60%"));
    assert_within(compete([&mut tenant], ["kernel"]), [45..=64]);
}

#[test]
fn hami_pods_take_turns_through_the_nodes_folder() {
    let _alone = processor();
    let Some(machine) = can_make_namespaces().then(Machine::any) else { return };
    let pods = ["a", "b"].map(|name| Pod::new(&machine, name));
    let mut tenants = [(0, 20, 2), (1, 70, 3)].map(|(at, share, gib)| {
        let mut tenant = pods[at].tenant(&format!("CUDA_DEVICE_SM_LIMIT={share} CUDA_DEVICE_MEMORY_LIMIT_0={gib}g"));
        assert_eq!(
            (tenant.must("info")[1], tenant.status(&format!("take plain {}", gib << 10))),
            (gib * GIB, OUT_OF_MEMORY)
        );
        tenant
    });
    assert_within(compete(tenants.each_mut(), ["kernel"; 2]), [16..=24, 61..=74]);
    assert_within([0, 1].map(|at| pods[at].region().utilization(0)), [12..=26, 50..=76]);
}
