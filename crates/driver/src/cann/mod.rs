//! Huawei Ascend: the CANN runtime, and DCMI, which manages the cards. A card is known by its physical ID.

pub mod abi;
mod calls;
mod card;
pub mod dcmi;
mod runtime;
mod work;

pub use calls::Api;

use crate::vendor::{Visible, indexes};
use crate::{Route, Uuid, Vendor};

pub const LIBRARY: &str = "libruntime.so";
/// The public interface, which is a layer on [`LIBRARY`].
pub const ACL_LIBRARY: &str = "libascendcl.so";
const VISIBLE_DEVICES: &str = "ASCEND_RT_VISIBLE_DEVICES";

pub static VENDOR: Vendor = Vendor {
    name: "cann",
    maker: "Ascend",
    tool: "npu-smi info",
    version_file: "/usr/local/Ascend/driver/version.info",
    numbered: Some("NPU"),
    device_files: "davinci",
    reserve: 128 << 20,
    routes: &[Route::Plain, Route::StreamOrdered, Route::Managed],
    monitor: || Ok(Box::new(dcmi::Session::open()?)),
    start: || Ok(Box::new(runtime::CannRuntime::start()?)),
    visible: |machine, _| Visible::by(VISIBLE_DEVICES, machine),
    showing: |machine, cards| vec![(VISIBLE_DEVICES, cards.map(|cards| ascending(machine, cards)))],
};

/// The runtime refuses a list in any other order.
fn ascending(machine: &[Uuid], cards: &[Uuid]) -> String {
    indexes(machine, &machine.iter().copied().filter(|card| cards.contains(card)).collect::<Vec<_>>())
}
