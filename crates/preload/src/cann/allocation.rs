//! Hooks on the calls that take and free memory by its address.

use gpuslice_driver::cann::abi::*;

use super::devices::{in_use, named};
use super::holdings::Holding;
use super::{LIBRARY, enter, pools};
use crate::charge::Charge;
use crate::guest::lock;
use crate::hook::outermost;
use crate::pacer::Word;
use crate::process::Process;

hooks! {
    rtMalloc rtMallocCached(out: *mut DevicePointer, bytes: u64, kind: u32, module: Word) => {
        // SAFETY: `out` is the output of the call.
        |_, native| Pages::of_type(kind).map_or_else(native, |pages| unsafe { allocate(out, pages.round(bytes), &native) })
    }
    rtMemAlloc rtsMalloc(out: *mut DevicePointer, bytes: u64, policy: u32, advice: u32, config: Word) => {
        // SAFETY: `out` is the output of the call.
        |_, native| unsafe { allocate(out, Pages::of_policy(policy).round(bytes), &native) }
    }
    rtDvppMalloc(out: *mut DevicePointer, bytes: u64, module: Word) => {
        // SAFETY: `out` is the output of the call.
        |_, native| unsafe { allocate(out, Pages::HugeFirst.round(bytes), &native) }
    }
    rtDvppMallocWithFlag rtMemAllocManaged(out: *mut DevicePointer, bytes: u64, flags: u32, module: Word) => {
        // SAFETY: `out` is the output of the call.
        |_, native| unsafe { allocate(out, Pages::HugeFirst.round(bytes), &native) }
    }
    // SAFETY: `out` is the output of the call.
    rtMbufAlloc(out: *mut DevicePointer, bytes: u64) => { |_, native| unsafe { allocate(out, bytes, &native) } }
    rtMbufAllocEx(out: *mut DevicePointer, bytes: u64, flags: u64, group: i32) => {
        // SAFETY: `out` is the output of the call.
        |_, native| unsafe { allocate(out, bytes, &native) }
    }
    // SAFETY: `out` is the output of the call.
    rtBuffAlloc(bytes: u64, out: *mut DevicePointer) => { |_, native| unsafe { allocate(out, bytes, &native) } }
    rtFree rtsFree rtFreeWithDevSync rtDvppFree rtMemFreeManaged rtMbufFree rtBuffFree(pointer: DevicePointer) => {
        |_, native| free(pointer, native)
    }
    rtMemPoolFreeAsync(pointer: DevicePointer, stream: Handle) => { |_, native| free(pointer, native) }
    // Whoever takes a buffer from the queue frees it.
    rtMemQueueEnQueue(device: Ordinal, queue: u32, buffer: DevicePointer) => { |_, native| free(buffer, native) }
}

/// Reserves `bytes` on the named device or else the current one, and gives the charge to `keep` if `native` succeeds.
/// With no device, the runtime has no memory to give.
#[inline]
pub fn charging(
    device: Option<Ordinal>,
    bytes: u64,
    native: &impl Fn() -> Status,
    keep: impl FnOnce(&'static Process, Charge),
) -> Status {
    let Some(process) = enter() else { return native() };
    outermost(native, || {
        let Some(device) = device.map_or_else(|| in_use(process), |it| named(process, it)) else { return native() };
        let reserve = || Charge::reserve(&process.member, device.card, bytes);
        let Ok(mut charge) = reserve().or_else(|why| if pools::recount(process) { reserve() } else { Err(why) }) else {
            return OUT_OF_MEMORY;
        };
        let status = native();
        if status == SUCCESS {
            charge.confirm(bytes);
            keep(process, charge);
        }
        status
    })
}

/// # Safety
/// If `native` succeeds, it has written an address to `out`.
#[inline]
unsafe fn allocate(out: *mut DevicePointer, bytes: u64, native: &impl Fn() -> Status) -> Status {
    charging(None, bytes, native, |process, charge| {
        // SAFETY: the caller vouches for it.
        lock(&process.cann.holdings).pointers.insert(unsafe { *out }, Holding::Alone(charge));
    })
}

/// The memory is unlisted first, as its address may be reused at once. So a nested call finds nothing to refund.
#[inline]
fn free(pointer: DevicePointer, native: impl Fn() -> Status) -> Status {
    let Some(holdings) = enter().map(|process| &process.cann.holdings) else { return native() };
    let holding = lock(holdings).pointers.remove(&pointer);
    let status = native();
    match holding {
        Some(holding) if status != SUCCESS => drop(lock(holdings).pointers.insert(pointer, holding)),
        Some(pooled @ Holding::InPool { .. }) => lock(holdings).release(pooled),
        _ => {}
    }
    status
}
