//! Who is let onto a card, and in which order.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use gpuslice_ledger::{Folder, Slice, Terms};
use insta::assert_snapshot;
use rustix::process::{Pid, Signal, kill_process};

use crate::commands::nested;
use crate::support::{DEADLINE, GIB, Machine, Tenant, build, eventually, processor, stdout};

/// A `run --wait` that has said that it waits. It runs until it is dropped.
struct Waiter(Child);

impl Waiter {
    fn new(machine: &Machine, options: &str) -> Self {
        let mut command = machine.run(&format!("--wait {options}"), "sleep");
        command.arg(DEADLINE.as_secs().to_string());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap();
        assert!(line.starts_with("gpuslice: waiting: "), "{line}");
        Self(child)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn names(machine: &Machine) -> Vec<String> {
    machine.list().iter().map(|slice| slice["name"].as_str().unwrap().into()).collect()
}

#[test]
fn a_refusal_names_who_holds_what() {
    let machine = Machine::simulated();
    let _promised = Tenant::idle(&mut machine.run("--device 0 --memory 8GiB --name big", build::tenant()));
    let mut unlimited = machine.tenant("--device 0 --name greedy");
    unlimited.must("take plain 954");
    let mut outsider = Tenant::open(&mut machine.bare(build::tenant()));
    outsider.must("take plain 4026");
    assert_snapshot!(machine.refusal(&mut machine.run("--device 0 --memory 4GiB", "true")), @r#"75 gpuslice: Simulated CUDA card (GPU-51000000) has room for 3.01GiB of its 16GiB, not for 4GiB: "big" of [USER] has 8GiB, "greedy" of [USER] has 1GiB, processes in no slice use 3.99GiB; ask for less, or use --wait or --overcommit"#);
    stdout(&mut machine.run("--device 0 --memory 3GiB", "true"));
    stdout(&mut machine.run("--device 0 --memory 4GiB --overcommit", "true"));
    stdout(&mut machine.run("--device 0", "true"));
    assert_eq!(machine.tenant("--memory 4GiB").must("cards"), [1]);
    drop(outsider);
    stdout(&mut machine.run("--device 0 --memory 7GiB", "true"));
}

#[test]
fn slices_within_a_quota_promise_nothing_more() {
    let machine = Machine::simulated();
    let mut inner = Tenant::open(&mut nested(&machine, "--device 0 --memory 10GiB", "--memory 10GiB"));
    inner.must("take plain 4000");
    let _loose = Tenant::open(&mut nested(&machine, "--device 0", "--memory 4GiB"));
    stdout(&mut machine.run("--device 0 --memory 2GiB", "true"));
    assert!(machine.refusal(&mut machine.run("--device 0 --memory 3GiB", "true")).starts_with("75 "));
}

#[test]
fn of_many_that_apply_at_once_exactly_those_that_fit_get_in() {
    let (_alone, machine) = (processor(), Machine::simulated());
    let start = |_| {
        let mut command = machine.run("--memory 5GiB", "sh");
        command.args(["-c", "echo in; cat"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        Waiter(command.spawn().unwrap())
    };
    let mut applicants: Vec<Waiter> = (0..24).map(start).collect();
    let got_in = |it: &mut Waiter| BufReader::new(it.0.stdout.take().unwrap()).lines().next().is_some();
    assert_eq!(applicants.iter_mut().map(got_in).filter(|&got_in| got_in).count(), 6);
    let on_first = machine.list().into_iter().filter(|it| it["cards"][0]["uuid"].as_str().unwrap().ends_with('0'));
    assert_eq!(on_first.count(), 3);
}

#[test]
fn those_who_wait_start_in_order() {
    let machine = Machine::simulated();
    let _stays = machine.tenant("--device 0 --memory 4GiB --name a");
    let leaves = machine.tenant("--device 0 --memory 8GiB --name b");
    let large = Waiter::new(&machine, "--device 0 --memory 12GiB --name large");
    // It would fit now, but the large one came first.
    let _small = Waiter::new(&machine, "--device 0 --memory 2GiB --name small");
    stdout(&mut machine.run("--wait --device 1 --memory 2GiB", "true"));
    drop(leaves);
    eventually(|| names(&machine) == ["a", "large"]);
    drop(large);
    eventually(|| names(&machine) == ["a", "small"]);
}

#[test]
fn one_who_waits_and_is_stopped_or_killed_holds_nobody_up() {
    for signal in [Signal::STOP, Signal::KILL] {
        let machine = Machine::simulated();
        let _full = machine.tenant("--device 0 --memory 12GiB --name a");
        let first = Waiter::new(&machine, "--device 0 --memory 12GiB");
        let _second = Waiter::new(&machine, "--device 0 --memory 2GiB --name b");
        kill_process(Pid::from_child(&first.0), signal).unwrap();
        eventually(|| names(&machine) == ["a", "b"]);
    }
}

#[test]
fn a_card_takes_256_slices() {
    let machine = Machine::simulated();
    let terms = Terms { cards: vec![(gpuslice_driver::simulated::card_uuid(0), 16 * GIB)], ..Terms::default() };
    let create = |at: u32| Slice::create(&Folder::named(machine.path()), &at.to_string().parse().unwrap(), &terms);
    let _crowd: Vec<_> = (0..255).map(|at| create(at).unwrap()).collect();
    let _last = machine.tenant("--device 0");
    assert_snapshot!(machine.refusal(&mut machine.run("--device 0 --overcommit", "true")), @"75 gpuslice: Simulated CUDA card (GPU-51000000) has 256 slices, which is the most that a card can have; use --wait");
    assert_eq!(machine.tenant("").must("cards"), [1]);
}

#[test]
fn a_slice_set_up_by_variables_is_promised_only_the_cards_that_it_uses() {
    let machine = Machine::simulated();
    let _tenant = Tenant::open(&mut machine.preloaded(build::tenant(), &[("GPUSLICE_MEMORY", "12GiB")]));
    assert!(machine.refusal(&mut machine.run("--device 0 --memory 5GiB", "true")).starts_with("75 "));
    stdout(&mut machine.run("--device 1 --memory 5GiB", "true"));
}
