//! Tests through the built command and its libraries.
//!
//! Those under `any_card` run on the simulator, or on the machine's first GPU if `GPUSLICE_TEST_GPU` is set.

mod any_card {
    pub mod compute;
    mod conformance;
    mod memory;
    mod monitoring;
    pub mod neighbours;
    mod operating;
    mod reach;
    mod soak;
}
mod admission;
mod amd;
mod ascend {
    mod memory;
    mod pods;
    mod queries;
    mod work;
}
mod bad_input;
mod cards;
mod commands;
mod containers;
mod crashes;
mod fuzz;
mod guest;
mod hami;
mod kube;
mod metrics;
mod portable;
mod replay;
mod replay_log;
mod report;
mod set;
mod stray;
mod support;
mod top;
mod turns;
mod users;
mod vendors;
