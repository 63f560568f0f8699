//! Every way to take, share and give back memory, and the queries about it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use gpuslice_driver::cann::abi::*;
use gpuslice_driver::cuda::abi::{self as cuda, AllocationProperties, LOCATION_DEVICE};
use gpuslice_driver::{Memory, simulated};

use super::devices::{current, opened};
use super::{lock, outcome, outcome_of};
use crate::cuda::Outcome;
use crate::cuda::api::mappings::*;
use crate::cuda::api::memory::*;
use crate::cuda::api::pointers::*;
use crate::cuda::driver::{Call, Resource, enter};
use crate::cuda::memory::{Block, Kind, PAGE};
use crate::ffi::{In, Out};

const P2P_BYTES: u64 = 512 << 20;

/// A pool keeps what is freed to it, until it is trimmed.
#[derive(Default)]
struct Pool {
    in_use: BTreeMap<DevicePointer, u64>,
    spare: Vec<(DevicePointer, u64)>,
}

static POOLS: Mutex<BTreeMap<Handle, Pool>> = Mutex::new(BTreeMap::new());

runtime! {
    rtMemGetInfoEx(pool: i32, free: Out<u64>, total: Out<u64>) => {
        let memory = pool_memory(pool)?;
        free.set(memory.free).and(total.set(memory.total))
    };
    rtsMemGetInfo(pool: i32, free: Out<u64>, total: Out<u64>) => forward!(rtMemGetInfoEx(pool, free, total));
    rtMemGetInfo(free: Out<u64>, total: Out<u64>) => call!(rtMemGetInfoEx(pool::HBM, free, total));
    rtMemGetInfoByType(device: Ordinal, kind: u32, info: Out<Sizes>) => {
        TYPES_WITH_SIZES.contains(&kind).then_some(()).ok_or(NOT_SUPPORTED)?;
        in_driver(|call| {
            let Memory { total, free } = call.card(device)?.memory()?;
            info.set(if kind.is_multiple_of(2) { [[total, free], [total, free], [0; 2]] } else { Sizes::default() })
        })
    };

    rtMalloc rtMallocCached(out: Out<u64>, bytes: u64, kind: u32, module: u16) => match Pages::of_type(kind) {
        Some(pages) => opened().and_then(|()| call!(cuMemAlloc_v2(out, pages.round(bytes)))),
        None => call!(cuMemAllocHost_v2(out, bytes)),
    };
    rtMemAlloc(out: Out<u64>, bytes: u64, policy: u32, advice: u32, config: usize) => {
        call!(cuMemAlloc_v2(out, Pages::of_policy(policy).round(bytes)))
    };
    rtsMalloc(out: Out<u64>, bytes: u64, policy: u32, advice: u32, config: usize) => {
        forward!(rtMemAlloc(out, bytes, policy, advice, config))
    };
    rtDvppMalloc rtDvppMallocWithFlag rtMbufAlloc rtMbufAllocEx(out: Out<u64>, bytes: u64) => {
        call!(cuMemAlloc_v2(out, bytes))
    };
    rtBuffAlloc(bytes: u64, out: Out<u64>) => call!(cuMemAlloc_v2(out, bytes));
    rtMemAllocManaged(out: Out<u64>, bytes: u64) => call!(cuMemAllocManaged(out, bytes, 1));
    rtMallocHost(out: Out<u64>, bytes: u64) => call!(cuMemAllocHost_v2(out, bytes));
    rtFree rtDvppFree rtMemFreeManaged rtMbufFree rtBuffFree rtFreeHost(pointer: u64) => call!(cuMemFree_v2(pointer));
    rtsFree rtFreeWithDevSync(pointer: u64) => forward!(rtFree(pointer));

    rtHostRegisterV2(start: u64, bytes: u64, flags: u32) => call!(cuMemHostRegister_v2(start, bytes, 0));
    rtsHostUnregister(start: u64) => call!(cuMemHostUnregister(start));
    rtHostGetDevicePointer(pointer: u64, out: Out<u64>) => current().and_then(|_| in_driver(|call| {
        call.engine.memory.find(pointer).filter(|(_, it)| it.block.is_registered()).ok_or(INVALID_VALUE)?;
        out.set(pointer)
    }));
    rtsPointerGetAttributes(pointer: u64, out: Out<PointerAttributes>) => in_driver(|call| {
        let mapping = call.engine.memory.find(Some(pointer).filter(|&it| it != 0).ok_or(INVALID_VALUE)?).map(|it| it.1);
        let location = mapping.map_or(location::UNREGISTERED, |mapping| match mapping.kind {
            Kind::Device => location::DEVICE,
            Kind::Managed => location::MANAGED,
            Kind::Pinned => location::HOST,
        });
        let device = mapping.map_or(0, |mapping| mapping.block.device as u32);
        out.set(PointerAttributes { device, location, ..Default::default() })
    });
    rtMemGetAddressRange(pointer: u64, start: Out<u64>, bytes: Out<u64>) => {
        call!(cuMemGetAddressRange_v2(start, bytes, pointer)).map_err(|_| INVALID_VALUE)
    };
    rtMemGetAccess(pointer: u64, user: usize, flags: Out<u64>) => call!(cuMemGetAccess(flags, user, pointer));
    rtMemManagedPrefetchAsync(start: u64, bytes: u64, to: Location, flags: u32, stream: Handle) => {
        call!(cuMemPrefetchAsync_v2(start, bytes, to, flags, stream))
    };
    rtMemManagedAdvise(start: u64, bytes: u64, advice: u16, place: Location) => {
        call!(cuMemAdvise_v2(start, bytes, i32::from(advice) + 1, place))
    };

    rtMemPoolCreate(pool: Out<Handle>, properties: In<PoolProperties>) => {
        let handle = outcome_of(|handle| call!(cuMemPoolCreate(handle, In::of(&on_device(properties.get()?.device)))))?;
        lock(&POOLS).insert(handle, Pool::default());
        pool.set(handle)
    };
    rtMemPoolMallocAsync(out: Out<u64>, bytes: u64, handle: Handle, stream: Handle) => with_pool(handle, |pool| {
        let pointer = match pool.spare.iter().position(|&(_, size)| size == bytes) {
            Some(at) => pool.spare.swap_remove(at).0,
            None => outcome_of(|pointer| call!(cuMemAllocFromPoolAsync(pointer, bytes, handle, stream)))?,
        };
        pool.in_use.insert(pointer, bytes);
        out.set(pointer)
    });
    rtMemPoolFreeAsync(pointer: u64, stream: Handle) => {
        let give_back = |pool: &mut Pool| pool.in_use.remove_entry(&pointer).map(|freed| pool.spare.push(freed));
        lock(&POOLS).values_mut().find_map(give_back).ok_or(INVALID_VALUE)
    };
    rtMemPoolGetAttr(handle: Handle, attribute: i32, value: Out<u64>) => with_pool(handle, |pool| {
        current().expect("the runtime would crash");
        let reserved = pool.in_use.values().chain(pool.spare.iter().map(|(_, bytes)| bytes)).sum();
        if attribute == POOL_RESERVED_NOW { value.set(reserved) } else { Err(NOT_SUPPORTED) }
    });
    rtMemPoolSetAttr(pool: Handle, attribute: i32, value: In<u64>) => call!(cuMemPoolSetAttribute(pool, attribute, value));
    rtMemPoolTrimTo(handle: Handle, keep: u64) => with_pool(handle, trim);
    rtMemPoolDestroy(handle: Handle) => {
        with_pool(handle, |pool| if pool.in_use.is_empty() { trim(pool) } else { Err(INVALID_VALUE) })?;
        lock(&POOLS).remove(&handle);
        Ok(())
    };

    rtMallocPhysical(out: Out<Handle>, bytes: u64, properties: In<PhysicalProperties>, flags: u64) => {
        let PhysicalProperties { side, device, .. } = properties.get()?;
        let mut properties = on_device(device);
        properties.location.kind = if side == SIDE_DEVICE { LOCATION_DEVICE } else { 0 };
        call!(cuMemCreate(out, bytes, In::of(&properties), 0))
    };
    rtsMemMallocPhysical(out: Out<Handle>, bytes: u64, policy: u32, config: *const MallocConfig) => {
        // SAFETY: the caller passes null or a configuration.
        let device = unsafe { MallocConfig::device(config) }.unwrap_or(current()?.1);
        call!(cuMemCreate(out, bytes, In::of(&on_device(device)), 0))
    };
    rtFreePhysical(handle: Handle) => call!(cuMemRelease(handle));
    rtsMemFreePhysical(handle: In<Handle>) => forward!(rtFreePhysical(handle.get()?));
    rtReserveMemAddress(out: Out<u64>, bytes: u64) => call!(cuMemAddressReserve(out, bytes, 0, 0, 0));
    rtReleaseMemAddress(start: u64) => {
        let bytes = outcome_of(|bytes| {
            in_driver(|call| bytes.set(*call.engine.memory.reservations.get(&start).ok_or(INVALID_VALUE)?))
        })?;
        call!(cuMemAddressFree(start, bytes))
    };
    rtMemGetAllocationGranularity(properties: usize, option: i32, bytes: Out<u64>) => {
        simulated::fault("no-mapping").map_or_else(|| bytes.set(PAGE), |_| Err(NOT_SUPPORTED))
    };
    rtMemSetAccess(start: u64, bytes: u64, rights: In<Access>, count: usize) => (0..count).try_for_each(|at| {
        let Access { flags, device, .. } = rights.nth(at)?;
        let right = cuda::Access { location: on_device(device as Ordinal).location, flags: flags as i32 };
        call!(cuMemSetAccess(start, bytes, In::of(&right), 1))
    });
    rtMapMem(at: u64, bytes: u64, offset: u64, handle: Handle, flags: u64) => {
        call!(cuMemMap(at, bytes, offset, handle, 0))?;
        // The card that has the memory needs no grant.
        in_driver(|call| call.engine.memory.mappings.get_mut(&at).map(|it| it.users = 1 << it.block.device).ok_or(INVALID_VALUE))
    };
    rtUnmapMem(at: u64) => in_driver(|call| {
        call.engine.advance();
        call.engine.memory.mappings.remove(&at).map(drop).ok_or(INVALID_VALUE)
    });
    rtMemRetainAllocationHandle(address: u64, out: Out<Handle>) => in_driver(|call| {
        let block = call.engine.memory.find(address).ok_or(INVALID_VALUE)?.1.block.clone();
        out.set(call.add(Resource::Block(block)))
    });
    rtMemExportToShareableHandle(handle: Handle, kind: i32, flags: u64, out: Out<u64>) => in_driver(|call| {
        let block = block_of(call, handle)?;
        block.share_contents()?;
        out.set(u64::from(block.object.share()?) << 32 | u64::from(block.object.handle))
    });
    rtMemImportFromShareableHandle(number: u64, device: Ordinal, out: Out<Handle>) => in_driver(|call| {
        let (client, object) = ((number >> 32) as u32, number as u32);
        let block = Block::imported(call.card(device)?.duplicate(client, object)?, device, simulated::block_id(client, object))?;
        out.set(call.add(Resource::Block(block)))
    });
}

fn in_driver(body: impl FnOnce(&mut Call) -> Outcome) -> Outcome {
    outcome(enter("cann", body))
}

fn on_device(id: Ordinal) -> AllocationProperties {
    AllocationProperties { kind: 1, handle_types: 0, location: Location { kind: LOCATION_DEVICE, id } }
}

fn with_pool(handle: Handle, change: impl FnOnce(&mut Pool) -> Outcome) -> Outcome {
    change(lock(&POOLS).get_mut(&handle).ok_or(INVALID_HANDLE)?)
}

fn trim(pool: &mut Pool) -> Outcome {
    pool.spare.drain(..).try_for_each(|(pointer, _)| call!(cuMemFree_v2(pointer)))
}

/// The card has HBM only, of which a small part serves peers, and no 1 GiB pages.
fn pool_memory(pool: i32) -> Outcome<Memory> {
    let mut card = Memory::default();
    opened()?;
    call!(cuMemGetInfo_v2(Out::to(&mut card.free), Out::to(&mut card.total)))?;
    match pool {
        1 | 4 | 5 | 12 | 13 => Ok(card),
        8 | 9 | 15 | 16 => Ok(Memory { total: P2P_BYTES, free: card.free.min(P2P_BYTES) }),
        0 | 2 | 3 | 6 | 7 => Ok(Memory::default()),
        10 | 11 | 14 | 17 => Err(NOT_SUPPORTED),
        _ => Err(INVALID_MEMORY_TYPE),
    }
}
