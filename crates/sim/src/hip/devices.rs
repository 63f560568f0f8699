//! Devices.

use std::mem::MaybeUninit;

use gpuslice_driver::cuda::abi as cuda;
use gpuslice_driver::hip::abi::*;
use gpuslice_driver::simulated::{self, CARD_BYTES, HIP_CARD_NAME};

use super::runtime::{DEVICE, ask, release};
use crate::cuda::Outcome;
use crate::cuda::api::contexts::attribute_value;
use crate::ffi::Out;

calls! {
    hipInit(flags: u32) => |_| Ok(());
    hipRuntimeGetVersion(version: Out<i32>) => |_| version.set(release());
    hipGetDeviceCount(count: Out<i32>) => |_| count.set(ask(|call| Ok(call.cards.len() as i32))?);
    hipSetDevice(device: Ordinal) => |_| index(device).map(|_| DEVICE.set(device));
    hipGetDevice(device: Out<Ordinal>) => |_| device.set(DEVICE.get());
    hipDeviceGetPCIBusId(text: Out<u8>, capacity: i32, device: Ordinal) => |_| {
        text.set_text(capacity.max(0) as usize, &format!("0000:{:02x}:00.0", simulated::bus(index(device)?)))
    };
    hipDeviceGetAttribute(value: Out<i32>, attribute: i32, device: Ordinal) => |_| {
        index(device)?;
        value.set(match attribute {
            ATTRIBUTE_INTEGRATED => simulated::fault("unified-memory").unwrap_or(0),
            ATTRIBUTE_TOTAL_MEMORY => i32::MAX,
            ATTRIBUTE_CONCURRENT_MANAGED => attribute_value(cuda::ATTRIBUTE_CONCURRENT_MANAGED),
            ATTRIBUTE_PAGEABLE_ACCESS => attribute_value(cuda::ATTRIBUTE_PAGEABLE_ACCESS),
            ATTRIBUTE_HOST_PAGE_TABLES => attribute_value(cuda::ATTRIBUTE_HOST_PAGE_TABLES),
            ATTRIBUTE_VIRTUAL_MEMORY => attribute_value(cuda::ATTRIBUTE_VIRTUAL_MEMORY),
            _ => return Err(INVALID_VALUE),
        })
    };
    hipDeviceTotalMem(bytes: Out<u64>, device: Ordinal) => |_| index(device).and_then(|_| bytes.set(CARD_BYTES));
    hipGetDeviceProperties hipGetDevicePropertiesR0000(found: Out<OldProperties>, device: Ordinal) => |_| {
        found.set(OldProperties { name: name(device)?, total: CARD_BYTES })
    };
    hipGetDevicePropertiesR0600(found: Out<MaybeUninit<Properties>>, device: Ordinal) => |_| {
        let name = name(device)?;
        found.set(MaybeUninit::new(Properties { name, uuid: [0; 16], luid: [0; 8], luid_mask: 0, total: CARD_BYTES }))
    };
    hipDeviceSynchronize() => |_| cuda!(contexts::cuCtxSynchronize());
    hipDeviceReset() => |_| cuda!(contexts::cuDevicePrimaryCtxReset_v2(DEVICE.get()));
}

/// The card's place on the machine.
fn index(device: Ordinal) -> Outcome<u32> {
    ask(|call| Ok(call.card(device)?.index()))
}

fn name(device: Ordinal) -> Outcome<[u8; 256]> {
    index(device).map(|_| std::array::from_fn(|at| HIP_CARD_NAME.as_bytes().get(at).copied().unwrap_or(0)))
}
