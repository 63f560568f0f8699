//! Devices and contexts.

use std::sync::atomic::Ordering::Relaxed;

use gpuslice_driver::cuda::abi::*;
use gpuslice_driver::cuda::rm::class;
use gpuslice_driver::device::Addressing;
use gpuslice_driver::{Uuid, simulated};

use crate::cuda::Outcome;
use crate::cuda::client::{Card, is_nvidia};
use crate::cuda::driver::{CONTEXT_STACK, Call, Context, INITIALISED_BY, run_engine};
use crate::cuda::memory::{addressing, remove_abandoned_contents};
use crate::cuda::nvml::CARD_NAME;
use crate::ffi::Out;

/// With the default stack, a context takes 64 MiB.
const CONTEXT_BYTES: u64 = 32 << 20;
const RESIDENT_THREADS: u64 = 32 << 10;
const DEFAULT_STACK: u64 = 1024;
const LIMIT_STACK: i32 = 0;

exports! {
    cuInit(flags: u32) => |call| if is_nvidia() { initialise(call) } else { Err(NO_DEVICE) };
    cuDriverGetVersion(version: Out<i32>) => |_| version.set(simulated::fault("driver-version").unwrap_or(13000));
    cuDeviceGetCount(count: Out<i32>) => |call| count.set(call.cards.len() as i32);
    cuDeviceGet(found: Out<Ordinal>, device: Ordinal) => |call| call.card(device).and_then(|_| found.set(device));
    cuDeviceGetName(name: Out<u8>, capacity: i32, device: Ordinal) => |call| {
        call.card(device).and_then(|_| name.set_text(capacity.max(0) as usize, CARD_NAME))
    };
    cuDeviceGetUuid cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: Ordinal) => |call| {
        uuid.set(call.card(device)?.uuid.into_bytes())
    };
    cuDeviceTotalMem_v2(bytes: Out<u64>, device: Ordinal) => |call| bytes.set(call.card(device)?.total);
    cuDeviceGetAttribute(value: Out<i32>, attribute: i32, device: Ordinal) => |call| {
        call.card(device).and_then(|_| value.set(attribute_value(attribute)))
    };
    cuDevicePrimaryCtxRetain(context: Out<Handle>, device: Ordinal) => |call| {
        let fresh = call.new_handle();
        let (handle, users) = call.primaries.get(&device).copied().unwrap_or((fresh, 0));
        if !call.contexts.contains_key(&handle) {
            make(call, handle, device)?;
        }
        call.primaries.insert(device, (handle, users + 1));
        context.set(handle)
    };
    cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2(device: Ordinal) => |call| {
        let (handle, users) = call.primaries.get_mut(&device).filter(|(_, users)| *users > 0).ok_or(INVALID_CONTEXT)?;
        *users -= 1;
        if let (handle, 0) = (*handle, *users) {
            destroy(call, handle);
        }
        Ok(())
    };
    cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2(device: Ordinal) => |call| {
        call.primaries.get(&device).copied().inspect(|&(handle, _)| destroy(call, handle));
        Ok(())
    };
    cuDevicePrimaryCtxGetState(device: Ordinal, flags: Out<u32>, active: Out<i32>) => |call| {
        flags.set(0)?;
        active.set(call.primaries.get(&device).is_some_and(|(handle, _)| call.contexts.contains_key(handle)).into())
    };
    cuCtxCreate_v2(context: Out<Handle>, flags: u32, device: Ordinal) => |call| context.set(create(call, device)?);
    cuCtxCreate_v3(context: Out<Handle>, affinities: usize, count: i32, flags: u32, device: Ordinal) => |call| {
        context.set(create(call, device)?)
    };
    cuCtxCreate_v4(context: Out<Handle>, options: usize, flags: u32, device: Ordinal) => |call| {
        context.set(create(call, device)?)
    };
    cuCtxDestroy_v2 cuCtxDetach(context: Handle) => |call| {
        call.contexts.get(&context).ok_or(INVALID_CONTEXT)?;
        destroy(call, context);
        CONTEXT_STACK.with_borrow_mut(|stack| stack.pop_if(|top| *top == context));
        Ok(())
    };
    cuCtxSetCurrent(context: Handle) => |_| {
        CONTEXT_STACK.with_borrow_mut(|stack| {
            stack.pop();
            stack.extend((context != 0).then_some(context));
        });
        Ok(())
    };
    cuCtxGetCurrent(context: Out<Handle>) => |_| {
        context.set(CONTEXT_STACK.with_borrow(|it| it.last().copied().unwrap_or(0)))
    };
    cuCtxPushCurrent_v2(context: Handle) => |call| {
        call.contexts.get(&context).map(|_| CONTEXT_STACK.with_borrow_mut(|it| it.push(context))).ok_or(INVALID_CONTEXT)
    };
    cuCtxPopCurrent_v2(context: Out<Handle>) => |_| {
        context.set(CONTEXT_STACK.with_borrow_mut(Vec::pop).ok_or(INVALID_CONTEXT)?).or(Ok(()))
    };
    cuCtxGetDevice(device: Out<Ordinal>) => |call| device.set(call.context()?.device);
    cuCtxSynchronize() => |call| {
        call.check_unsafe_call()?;
        let context = call.current()?;
        let streams = call.engine.streams.iter().filter(|(_, stream)| stream.context == context);
        let streams: Vec<Handle> = streams.map(|(&handle, _)| handle).collect();
        streams.into_iter().try_for_each(|stream| call.check_not_capturing(stream))?;
        call.wait_for_context(context)
    };
    cuCtxGetLimit(value: Out<u64>, limit: i32) => |call| {
        if limit == LIMIT_STACK { value.set(call.context()?.stack_bytes) } else { Err(NOT_SUPPORTED) }
    };
    cuCtxSetLimit(limit: i32, value: u64) => |call| {
        if limit == LIMIT_STACK { resize_stack(call, value) } else { Err(NOT_SUPPORTED) }
    };
}

pub fn attribute_value(attribute: i32) -> i32 {
    const THREADS_PER_BLOCK: i32 = 1;
    const WARP_SIZE: i32 = 10;
    const CAPABILITY_MAJOR: i32 = ATTRIBUTE_CAPABILITY[0];
    /// Unified addressing, managed memory, prefetching, cooperative launch, descriptor handles and pools.
    const SUPPORTED: [i32; 6] = [41, 83, 89, 95, 103, 115];
    match attribute {
        THREADS_PER_BLOCK => 1024,
        WARP_SIZE => 32,
        ATTRIBUTE_MULTIPROCESSORS => 16,
        CAPABILITY_MAJOR => 9,
        ATTRIBUTE_INTEGRATED => simulated::fault("unified-memory").unwrap_or(0),
        ATTRIBUTE_PAGEABLE_ACCESS => (addressing() != Addressing::None).into(),
        ATTRIBUTE_HOST_PAGE_TABLES => (addressing() == Addressing::Ats).into(),
        ATTRIBUTE_VIRTUAL_MEMORY => simulated::fault("no-mapping").is_none().into(),
        ATTRIBUTE_FABRIC_HANDLES | ATTRIBUTE_DECOMPRESSION => simulated::fault("blackwell").unwrap_or(0),
        other => SUPPORTED.contains(&other).into(),
    }
}

/// Opens the cards that the variables of the machine's vendor leave visible.
pub fn initialise(call: &mut Call) -> Outcome {
    if !call.cards.is_empty() {
        return Ok(());
    }
    let mut cards = Card::open_all()?;
    let machine: Vec<Uuid> = cards.iter().map(Card::identity).collect();
    if let Some(visible) = (simulated::vendor().visible)(&machine, &machine) {
        cards.retain(|card| visible.cards.contains(&card.identity()));
        cards.sort_by_key(|card| visible.cards.iter().position(|&uuid| uuid == card.identity()));
    }
    call.cards = Some(cards).filter(|cards| !cards.is_empty() && crate::cuda::timeline::open()).ok_or(NO_DEVICE)?;
    remove_abandoned_contents();
    std::thread::Builder::new().name("simulated-card".into()).spawn(run_engine).map_err(|_| OUT_OF_MEMORY)?;
    INITIALISED_BY.store(std::process::id(), Relaxed);
    Ok(())
}

fn make(call: &mut Call, handle: Handle, device: Ordinal) -> Outcome {
    let card = call.card(device)?;
    let _objects = [card.alloc(class::DEVICE_MEMORY, CONTEXT_BYTES)?, card.alloc(class::CONTEXT_SHARE, 0)?];
    let stack = Some(card.alloc(class::DEVICE_MEMORY, DEFAULT_STACK * RESIDENT_THREADS)?);
    let legacy_stream = call.new_stream(handle, device, true);
    let (per_thread_streams, small, stack_bytes) = (Vec::new(), Default::default(), DEFAULT_STACK);
    call.contexts
        .insert(handle, Context { device, legacy_stream, per_thread_streams, stack_bytes, stack, small, _objects });
    Ok(())
}

fn create(call: &mut Call, device: Ordinal) -> Outcome<Handle> {
    let handle = call.new_handle();
    make(call, handle, device)?;
    CONTEXT_STACK.with_borrow_mut(|stack| stack.push(handle));
    Ok(handle)
}

fn destroy(call: &mut Call, context: Handle) {
    let _ = call.wait_for_context(context);
    let driver = &mut **call;
    driver
        .captures
        .retain(|_, it| driver.engine.streams.get(&it.origin).is_some_and(|origin| origin.context != context));
    driver.engine.streams.retain(|_, stream| stream.context != context);
    for stream in driver.engine.streams.values_mut() {
        stream.capture.take_if(|graph| !driver.captures.contains_key(graph));
    }
    call.engine.memory.mappings.retain(|_, mapping| mapping.context != context);
    call.events.retain(|_, event| event.context != context);
    call.contexts.remove(&context);
}

/// Like the real driver, it frees the old stack first, and takes it back if the new one is refused.
fn resize_stack(call: &mut Call, bytes: u64) -> Outcome {
    let context = call.context()?;
    let before = context.stack_bytes;
    context.stack = None;
    let stack_of =
        |bytes: u64| call.current_card()?.alloc(class::DEVICE_MEMORY, bytes.saturating_mul(RESIDENT_THREADS));
    let (outcome, bytes, stack) = match stack_of(bytes) {
        Ok(stack) => (Ok(()), bytes, Some(stack)),
        Err(status) => (Err(status), before, stack_of(before).ok()),
    };
    let context = call.context()?;
    (context.stack_bytes, context.stack) = (bytes, stack);
    outcome
}
