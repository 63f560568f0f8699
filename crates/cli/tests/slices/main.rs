//! Tests through the built command and its libraries.
//!
//! Those under `any_card` run on the simulator, or on the machine's first GPU if `GPUSLICE_TEST_GPU` is set.

mod any_card {
    pub mod compute;
    mod conformance;
    mod memory;
    mod monitoring;
    mod reach;
}
mod bad_input;
mod cards;
mod commands;
mod containers;
mod crashes;
mod guest;
mod metrics;
mod replay;
mod support;
mod top;
