//! Requests that no runtime would send. The kernel driver's own answer to them stands.

use std::process::Command;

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
