//! Lowers the size of the card in HIP's answers. HIP reads it from `/sys` as it starts, so the meter cannot.

use gpuslice_driver::hip::abi::*;
use gpuslice_driver::hip::topology::Node;
use gpuslice_ledger::Room;

use super::cards::{self, current_device, node_of};
use super::{LIBRARY, runtime};
use crate::hook::outermost;
use crate::process::Process;

hooks! {
    hipMemGetInfo(free: *mut u64, total: *mut u64) => {
        |_, native| lower(None, native, |room, node| {
            // SAFETY: the call has just written those of the two that are not null.
            let (free, total) = unsafe { (free.as_mut(), total.as_mut()) };
            total.into_iter().for_each(|total| *total = room.total(*total));
            // The meter has lowered this. ROCr then takes off the scratch memory in use, and may wrap around.
            free.into_iter().filter(|free| **free > node.bytes).for_each(|free| *free = 0);
        })
    }
    hipDeviceTotalMem(total: *mut u64, device: Ordinal) => {
        // SAFETY: the call has just written it.
        |_, native| lower(Some(device), native, |room, _| unsafe { *total = room.total(*total) })
    }
    hipGetDeviceProperties hipGetDevicePropertiesR0000(found: *mut OldProperties, device: Ordinal) => {
        // SAFETY: the call has just written them.
        |_, native| lower(Some(device), native, |room, _| unsafe { (*found).total = room.total((*found).total) })
    }
    hipGetDevicePropertiesR0600(found: *mut Properties, device: Ordinal) => {
        // SAFETY: the call has just written them.
        |_, native| lower(Some(device), native, |room, _| unsafe { (*found).total = room.total((*found).total) })
    }
    hipDeviceGetAttribute(value: *mut u32, attribute: i32, device: Ordinal) => {
        |_, native| if attribute != ATTRIBUTE_TOTAL_MEMORY {
            native()
        } else {
            // SAFETY: the call has just written it.
            lower(Some(device), native, |room, _| unsafe { *value = room.total((*value).into()) as u32 })
        }
    }
}

/// Calls `clamp` after a success, if the device has a quota. No device means the current one.
fn lower(device: Option<Ordinal>, native: impl Fn() -> Status, clamp: impl FnOnce(Room, &Node)) -> Status {
    outermost(&native, || {
        let status = native();
        if status == SUCCESS
            && let Some((process, api)) = Process::get().zip(runtime())
            && let Some(node) = device.or_else(|| current_device(api).ok()).and_then(|it| node_of(process, api, it))
            && let Some(room) = cards::room(process, node.gpu_id)
        {
            clamp(room, node);
        }
        status
    })
}
