//! AMD: the HIP runtime, and KFD, the kernel driver below it.

pub mod abi;
mod calls;
mod card;
mod files;
pub mod kfd;
mod monitor;
mod runtime;
pub mod topology;
pub mod visibility;
mod work;

use std::ffi::CStr;

pub use calls::Api;

use crate::{Route, Vendor};

/// A card's number is KFD's `gpu_id`.
pub static VENDOR: Vendor = Vendor {
    name: "hip",
    maker: "AMD",
    tool: "amd-smi",
    version_file: "/sys/module/amdgpu/version",
    numbered: Some("AMD"),
    device_files: "renderD",
    reserve: 0,
    routes: &[Route::Plain, Route::StreamOrdered, Route::Managed],
    monitor: || Ok(Box::new(monitor::Sysfs::open()?)),
    start: || Ok(Box::new(runtime::HipRuntime::start()?)),
    visible: |machine, _| visibility::visible(machine),
    showing: visibility::showing,
};

pub const LIBRARY: &str = "libamdhip64.so";
/// The names that programs know it by.
pub const LIBRARIES: [&CStr; 4] = [c"libamdhip64.so.7", c"libamdhip64.so.6", c"libamdhip64.so.5", c"libamdhip64.so"];
