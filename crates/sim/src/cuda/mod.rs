//! A simulated `libcuda.so.1` and `libnvidia-ml.so.1`.

#[macro_use]
mod driver;
mod api;
mod client;
mod engine;
mod memory;
mod nvml;
mod timeline;

/// The error is a CUDA status.
type Outcome<T = ()> = Result<T, i32>;
