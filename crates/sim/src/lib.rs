//! Simulated cards behind the vendors' own library names. They start only where `gpuslice run --simulate` set them up.
//!
//! Stream work is deferred, kernels are host functions that really compute, and device memory is not host-readable.

mod cann;
mod cuda;
mod ffi;
mod hip;
