//! Requests that no runtime would send. The kernel driver's own answer to them stands.

use std::process::Command;

use gpuslice_driver::cuda::rm::OBJECT_NOT_FOUND;

use crate::support::{Machine, build, stdout};

fn stray(machine: &Machine, requests: &str) -> Command {
    let mut command = machine.preloaded(build::compile("stray", "stray.c"), &[("GPUSLICE_MEMORY", "1GiB")]);
    command.arg(requests);
    command
}

#[test]
fn an_argument_that_is_not_there_is_left_to_the_driver() {
    assert_eq!(stdout(&mut stray(&Machine::simulated(), "pointers")), "21 1\n");
}

#[test]
fn a_parent_that_does_not_exist_is_left_to_the_driver() {
    assert_eq!(
        stdout(&mut stray(&Machine::simulated(), "orphans")),
        format!("{OBJECT_NOT_FOUND} {OBJECT_NOT_FOUND}\n")
    );
}

#[test]
fn memory_on_a_card_that_cannot_be_told_stops_the_program_with_the_cause() {
    let machine = Machine::simulated();
    let forked = "open the card in the process that uses it";
    for (requests, remedy) in [("nameless", "mount /proc"), ("inherited-memory", forked), ("inherited-context", forked)]
    {
        let refusal = machine.refusal(&mut stray(&machine, requests));
        assert!(refusal.starts_with("78 ") && refusal.ends_with(remedy), "{requests}: {refusal}");
    }
}
