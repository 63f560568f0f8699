//! Every way to take, share and give back memory.

use std::os::fd::IntoRawFd;
use std::sync::Arc;

use gpuslice_driver::cuda::abi::*;
use gpuslice_driver::cuda::rm::class;
use gpuslice_driver::simulated::{self, UNSEEN_MEMORY};

use crate::cuda::Outcome;
use crate::cuda::driver::{Call, Resource};
use crate::cuda::engine::Operation;
use crate::cuda::memory::{Block, Kind, Mapping, PAGE};
use crate::ffi::{In, Out};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ArrayShape<const DIMENSIONS: usize> {
    extent: [u64; DIMENSIONS],
    format: u32,
    channels: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct IpcHandle {
    client: u32,
    object: u32,
    offset: u64,
    bytes: u64,
    unused: [u64; 5],
}

exports! {
    cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) => |call| {
        let memory = call.current_card()?.memory()?;
        free.set(memory.free).and(total.set(memory.total))
    };
    cuMemAlloc_v2(pointer: Out<u64>, bytes: u64) => |call| pointer.set(allocate(call, Kind::Device, bytes)?);
    cuMemAllocPitch_v2(pointer: Out<u64>, pitch: Out<u64>, width: u64, height: u64, element: u32) => |call| {
        let row = width.checked_next_multiple_of(512).ok_or(OUT_OF_MEMORY)?;
        pointer.set(allocate(call, Kind::Device, row.saturating_mul(height))?).and(pitch.set(row))
    };
    cuMemAllocManaged(pointer: Out<u64>, bytes: u64, flags: u32) => |call| {
        pointer.set(allocate(call, Kind::Managed, bytes)?)
    };
    cuMemAllocHost_v2 cuMemHostAlloc(pointer: Out<u64>, bytes: u64) => |call| {
        pointer.set(allocate(call, Kind::Pinned, bytes)?)
    };
    cuMemFree_v2 cuMemFreeHost cuIpcCloseMemHandle(pointer: u64) => |call| release(call, pointer, false);
    cuMemHostRegister_v2(start: u64, bytes: u64, flags: u32) => |call| {
        call.check_unsafe_call()?;
        let (context, device) = (call.current()?, call.context()?.device);
        (!call.engine.memory.overlaps(start, bytes)).then_some(()).ok_or(ALREADY_REGISTERED)?;
        (bytes > 0 && call.engine.memory.is_pageable(start)).then_some(()).ok_or(INVALID_VALUE)?;
        let block = Block::registered(call.card(device)?.alloc(class::HOST_MEMORY, bytes)?, device, start, bytes);
        call.engine.memory.map(Mapping { context, ..Mapping::of(block, bytes, Kind::Pinned) });
        Ok(())
    };
    cuMemHostUnregister(start: u64) => |call| release(call, start, true).map_err(|it| match it {
        INVALID_VALUE => NOT_REGISTERED,
        other => other,
    });

    cuMemAllocAsync cuMemAllocAsync_ptsz(pointer: Out<u64>, bytes: u64, stream: Handle) => |call| {
        let stream = call.stream(stream)?;
        let device = call.engine.streams[&stream].device;
        pointer.set(allocate_in_order(call, device, Kind::Device, bytes, stream)?)
    };
    cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz(
        pointer: Out<u64>, bytes: u64, pool: Handle, stream: Handle
    ) => |call| {
        let Some(&Resource::Pool { device, managed }) = call.resources.get(&pool) else { return Err(INVALID_VALUE) };
        let stream = call.stream(stream)?;
        pointer.set(allocate_in_order(call, device, if managed { Kind::Managed } else { Kind::Device }, bytes, stream)?)
    };
    cuMemFreeAsync cuMemFreeAsync_ptsz(pointer: u64, stream: Handle) => |call| {
        call.queue(stream, [Operation::Free(pointer)]).map(drop)
    };
    cuMemPoolCreate(pool: Out<Handle>, properties: In<AllocationProperties>) => |call| {
        let AllocationProperties { kind, location, .. } = properties.get()?;
        call.card(location.id)?;
        pool.set(call.add(Resource::Pool { device: location.id, managed: kind == ALLOCATION_MANAGED }))
    };
    cuDeviceGetDefaultMemPool(pool: Out<Handle>, device: Ordinal) => |call| {
        let handle = call.card(device).map(|_| 0x100 + device as Handle)?;
        call.resources.insert(handle, Resource::Pool { device, managed: false });
        pool.set(handle)
    };
    cuMemPoolTrimTo(pool: Handle, keep: u64) => |call| {
        call.engine.advance();
        call.resources.get(&pool).map(drop).ok_or(INVALID_VALUE)
    };
    cuMemPoolSetAttribute(pool: Handle, attribute: i32, value: In<u64>) => |call| {
        let Some(Resource::Pool { .. }) = call.resources.get(&pool) else { return Err(INVALID_VALUE) };
        if attribute == POOL_RELEASE_THRESHOLD { value.get().map(drop) } else { Err(NOT_SUPPORTED) }
    };
    cuMemPoolDestroy cuArrayDestroy cuMemRelease(handle: Handle) => |call| call.remove(handle);

    cuArrayCreate_v2(array: Out<Handle>, shape: In<ArrayShape<2>>) => |call| array.set(make_array(call, shape.get()?)?);
    cuArray3DCreate_v2(array: Out<Handle>, shape: In<ArrayShape<3>>) => |call| {
        array.set(make_array(call, shape.get()?)?)
    };

    cuMemGetAllocationGranularity(bytes: Out<u64>, properties: usize, option: i32) => |_| bytes.set(PAGE);
    cuMemCreate(handle: Out<Handle>, bytes: u64, properties: In<AllocationProperties>, flags: u64) => |call| {
        let location = properties.get().ok().filter(|_| bytes.is_multiple_of(PAGE)).ok_or(INVALID_VALUE)?.location;
        let (device, kind) =
            if location.kind == LOCATION_DEVICE { (location.id, Kind::Device) } else { (0, Kind::Pinned) };
        let block = new_block(call, device, kind, bytes)?;
        handle.set(call.add(Resource::Block(block)))
    };

    cuMemExportToShareableHandle(fd: Out<i32>, handle: Handle, kind: i32, flags: u64) => |call| {
        let block = block_of(call, handle)?;
        block.share_contents()?;
        fd.set(block.object.export()?.into_raw_fd())
    };
    cuMemImportFromShareableHandle(handle: Out<Handle>, fd: usize, kind: i32) => |call| {
        let (object, id) = call.current_card()?.import(fd as i32)?;
        let block = Block::imported(object, call.context()?.device, id)?;
        handle.set(call.add(Resource::Block(block)))
    };
    cuIpcGetMemHandle(handle: Out<IpcHandle>, pointer: u64) => |call| {
        let &Mapping { ref block, offset, bytes, .. } = call.engine.memory.mappings.get(&pointer).ok_or(INVALID_VALUE)?;
        block.share_contents()?;
        let (client, object) = (block.object.share()?, block.object.handle);
        handle.set(IpcHandle { client, object, offset, bytes, unused: [0; 5] })
    };
    cuIpcOpenMemHandle_v2(pointer: Out<u64>, handle: IpcHandle, flags: u32) => |call| {
        let IpcHandle { client, object, offset, bytes, .. } = handle;
        let duplicate = call.current_card()?.duplicate(client, object)?;
        let block = Block::imported(duplicate, call.context()?.device, simulated::block_id(client, object))?;
        offset.checked_add(bytes).filter(|&end| end <= block.len()).ok_or(INVALID_VALUE)?;
        let context = call.current()?;
        pointer.set(call.engine.memory.map(Mapping { offset, context, ..Mapping::of(block, bytes, Kind::Device) }))
    };
}

pub fn block_of(call: &Call, handle: Handle) -> Outcome<Arc<Block>> {
    match call.resources.get(&handle) {
        Some(Resource::Block(block)) => Ok(block.clone()),
        _ => Err(INVALID_VALUE),
    }
}

pub fn new_block(call: &Call, device: Ordinal, kind: Kind, bytes: u64) -> Outcome<Arc<Block>> {
    let class = match kind {
        _ if bytes == 0 => return Err(INVALID_VALUE),
        Kind::Device => class::DEVICE_MEMORY,
        Kind::Managed => UNSEEN_MEMORY,
        Kind::Pinned => class::HOST_MEMORY,
    };
    Block::new(
        call.card(device)?.alloc(class, bytes)?,
        device,
        bytes.checked_next_multiple_of(PAGE).ok_or(OUT_OF_MEMORY)?,
    )
}

/// Small allocations share a page, as on a real card.
fn allocate(call: &mut Call, kind: Kind, bytes: u64) -> Outcome<DevicePointer> {
    call.check_unsafe_call()?;
    let (context, device) = (call.current()?, call.context()?.device);
    let (block, offset) = if kind != Kind::Pinned && (1..=PAGE / 2).contains(&bytes) {
        let (page, taken) = call.context()?.small[kind as usize].clone();
        let (page, offset) = match page.upgrade().filter(|_| taken + bytes <= PAGE) {
            Some(page) => (page, taken),
            None => (new_block(call, device, kind, PAGE)?, 0),
        };
        call.context()?.small[kind as usize] = (Arc::downgrade(&page), offset + bytes.next_multiple_of(512));
        (page, offset)
    } else {
        (new_block(call, device, kind, bytes)?, 0)
    };
    Ok(call.engine.memory.map(Mapping { offset, context, ..Mapping::of(block, bytes, kind) }))
}

/// Waits for the context first, as the real driver does.
fn release(call: &mut Call, pointer: u64, is_registered: bool) -> Outcome {
    call.check_unsafe_call()?;
    let context = call.current()?;
    let _ = call.wait_for_context(context);
    match call.engine.memory.mappings.get(&pointer) {
        Some(mapping) if mapping.block.is_registered() == is_registered => call.engine.memory.mappings.remove(&pointer),
        None if pointer == 0 => None,
        _ => return Err(INVALID_VALUE),
    };
    Ok(())
}

/// A simulated pool keeps nothing back.
fn allocate_in_order(
    call: &mut Call,
    device: Ordinal,
    kind: Kind,
    bytes: u64,
    stream: Handle,
) -> Outcome<DevicePointer> {
    if call.engine.streams[&stream].capture.is_some() {
        let at = call.engine.memory.reserve(bytes.min(simulated::CARD_BYTES));
        return call.queue(stream, [Operation::Allocate { at, bytes }]).map(|_| at);
    }
    call.engine.advance();
    let block = new_block(call, device, kind, bytes)?;
    Ok(call.engine.memory.map(Mapping::of(block, bytes, kind)))
}

fn make_array<const DIMENSIONS: usize>(call: &mut Call, shape: ArrayShape<DIMENSIONS>) -> Outcome<Handle> {
    let element = match shape.format {
        0x01 | 0x08 => 1,
        0x02 | 0x09 | 0x10 => 2,
        0x03 | 0x0A | 0x20 => 4,
        _ => return Err(NOT_SUPPORTED),
    };
    let bytes = shape.extent.iter().fold(element * u64::from(shape.channels), |all, &it| all.saturating_mul(it.max(1)));
    let device = call.context()?.device;
    let block = new_block(call, device, Kind::Device, bytes)?;
    Ok(call.add(Resource::Block(block)))
}
