//! A simulated `libcuda.so.1` and `libnvidia-ml.so.1`. The other vendors' libraries are translated onto these calls.

#[macro_use]
pub mod driver;
pub mod api;
pub mod capture;
pub mod client;
mod cupti;
pub mod engine;
mod host_calls;
pub mod memory;
mod nvml;
mod timeline;

/// The error is a CUDA status.
pub type Outcome<T = ()> = Result<T, i32>;

/// Success is 0 with every vendor.
pub fn outcome(status: i32) -> Outcome {
    if status == 0 { Ok(()) } else { Err(status) }
}
