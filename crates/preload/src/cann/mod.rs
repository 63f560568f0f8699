//! The Ascend adapter. All is metered at the calls of CANN's runtime, which its public ACL layer goes through.

mod acl;
mod allocation;
mod cores;
mod dcmi;
mod devices;
mod holdings;
mod physical;
mod pools;
mod queries;
mod streams;
mod work;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

pub use acl::LIBRARY as ACL;
pub use dcmi::LIBRARY as DCMI;
use gpuslice_driver::cann::Api;

use crate::guest::stop;
use crate::hook::Library;
use crate::pacer::Pacer;
use crate::process::Process;

pub static LIBRARY: Library = Library::new(
    &[c"libruntime.so"],
    |name| matches!(name, [b'r', b't', b'A'..=b'Z', ..] | [b'r', b't', b's', b'A'..=b'Z', ..]),
    &[
        &allocation::HOOKS,
        &cores::HOOKS,
        &devices::HOOKS,
        &physical::HOOKS,
        &pools::HOOKS,
        &queries::HOOKS,
        &streams::HOOKS,
        &work::HOOKS,
        &work::by_number::HOOKS,
    ],
)
// The name is one that any project might give a library.
.marked_by(c"rtGetDevicePhyIdByIndex");

/// Whether this process, or one that it was forked from, has had a device.
static HAD_DEVICE: AtomicBool = AtomicBool::new(false);

pub struct Cann {
    devices: devices::Devices,
    holdings: Mutex<holdings::Holdings>,
    pacer: Pacer,
    model_streams: streams::ModelStreams,
    /// The percentage of the cores, where that stands in the place of a share of time.
    core_percent: Option<u32>,
    /// A forked child has its parent's core limits on record, and the runtime cannot set them again.
    is_barred: bool,
}

impl Cann {
    pub fn new(core_percent: Option<u32>) -> Self {
        Self {
            devices: devices::Devices::default(),
            holdings: Mutex::default(),
            pacer: Pacer::default(),
            model_streams: Default::default(),
            core_percent,
            is_barred: core_percent.is_some() && HAD_DEVICE.load(Relaxed),
        }
    }
}

/// The runtime, if the program has loaded it.
#[inline]
fn runtime() -> Option<&'static Api> {
    static API: OnceLock<Api> = OnceLock::new();
    // SAFETY: the lookup is in the runtime, which stays loaded.
    LIBRARY.api(&API, |find| unsafe { Api::resolve(find) })
}

/// How every hook begins: the settings are checked, and so is a fork. `None` outside any slice.
#[inline]
fn enter() -> Option<&'static Process> {
    let process = Process::get()?;
    if process.cann.is_barred {
        stop("this process was forked after its parent had used the NPU, so its cores cannot be limited; use spawn");
    }
    Some(process)
}
