//! What is particular to AMD's cards, on the simulator.

mod cards;
mod compute;
mod hami;
mod memory;
mod portable;
mod real_library;

use std::path::PathBuf;
use std::process::Command;

use crate::support::{Machine, Tenant, build};

const FAULTS: &str = "GPUSLICE_SIM_FAULTS";

fn machine() -> Machine {
    Machine::of("hip")
}

fn program() -> PathBuf {
    build::portable("hip")
}

fn run(machine: &Machine, options: &str) -> Command {
    machine.run(options, program())
}

fn tenant(machine: &Machine, options: &str) -> Tenant {
    Tenant::open(&mut run(machine, options))
}

/// The command must end with status 78 and one line that has `cause`.
#[track_caller]
fn assert_stops(machine: &Machine, command: &mut Command, cause: &str) {
    let refusal = machine.refusal(command);
    assert!(refusal.starts_with("78 gpuslice: ") && refusal.contains(cause), "{refusal}");
}
