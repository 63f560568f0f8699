//! NVIDIA: the CUDA driver API, NVML, and the requests that both send to the kernel driver.

pub mod abi;
mod calls;
mod card;
pub mod cupti;
pub mod nvml;
pub mod nvrtc;
pub mod proc;
pub mod rm;
mod runtime;
mod work;

use std::ffi::c_void;

pub use calls::Api;

use crate::vendor::Visible;
use crate::{Route, Uuid, Vendor, label};

pub static VENDOR: Vendor = Vendor {
    name: "cuda",
    maker: "NVIDIA",
    tool: "nvidia-smi",
    version_file: "/proc/driver/nvidia/version",
    numbered: None,
    device_files: "nvidia",
    reserve: 0,
    routes: &[Route::Plain, Route::StreamOrdered, Route::Managed],
    monitor: || Ok(Box::new(nvml::Session::open()?)),
    start: || Ok(Box::new(runtime::CudaRuntime::start()?)),
    // A number in the variable counts among the slice's cards.
    visible: |_, own| Visible::by(VISIBLE_DEVICES, own),
    // Some programs can read only numbers in the variable, so it is left out where it would hide nothing.
    showing: |_, cards| vec![(VISIBLE_DEVICES, cards.map(visibility))],
};

pub const LIBRARY: &str = "libcuda.so.1";
pub const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
pub const CONTROL_FILE: &str = "/dev/nvidiactl";

/// Small kernels with a known effect, for trials and for file IO. The simulator has a host function for each.
pub const KERNELS: &str = include_str!("kernels.ptx");

/// Loads a library of the toolkit: the one that the loader finds or has already, or else the one in CUDA's folder.
fn load_from_toolkit(name: &'static str) -> Result<impl Fn(&std::ffi::CStr) -> *mut c_void, crate::Error> {
    let home = std::env::var("CUDA_HOME").or(std::env::var("CUDA_PATH")).unwrap_or("/usr/local/cuda".into());
    let folders = [String::new(), format!("{home}/lib64/"), format!("{home}/extras/CUPTI/lib64/")];
    let older = name.replace(".13", ".12");
    crate::binding::load(
        name,
        folders.into_iter().flat_map(move |folder| [name, &older].map(|name| format!("{folder}{name}"))),
    )
}

pub fn parse_uuid(text: &str) -> Option<Uuid> {
    Uuid::try_parse(text.trim().strip_prefix("GPU-")?).ok()
}

/// The value of [`VISIBLE_DEVICES`] that shows exactly `cards`.
pub fn visibility(cards: &[Uuid]) -> String {
    cards.iter().map(|&card| label(card)).collect::<Vec<_>>().join(",")
}
