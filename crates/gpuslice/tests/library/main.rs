//! Tests of the library, each in a process of its own under the built command.
//!
//! A test runs on simulated cards. One that says `real` runs on the machine's first GPU instead, if
//! `GPUSLICE_TEST_GPU` is set, and is named `any_card_…`.

mod adaptors;
mod buffers;
mod contract;
mod current;
mod device;
mod direct;
mod errors;
mod file;
mod host;
mod last_error;
mod native;
mod pool;
mod prefetch;
mod residency;
mod runner;
mod support;
