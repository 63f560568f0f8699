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

#[test]
fn made_up_amd_cards_leave_room_for_a_real_one() {
    assert_eq!(stdout(&mut stray(&Machine::of("hip"), "made-up-cards")), "40 0\n");
}

/// The simulated kernel driver answers AMD's requests on any machine, but lists the cards only on an AMD one.
#[test]
fn memory_on_an_amd_card_that_is_not_listed_stops_the_program() {
    let machine = Machine::simulated();
    insta::assert_snapshot!(machine.refusal(&mut stray(&machine, "made-up-cards")), @"78 gpuslice: memory was taken on the card 1000003, which /sys does not list, so the quota cannot be enforced; mount /sys");
}
