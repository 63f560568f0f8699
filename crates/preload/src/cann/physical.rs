//! Hooks on physical memory, which is charged for as long as a handle, a mapping or a process of the slice has it.

use std::sync::Arc;

use gpuslice_driver::cann::abi::*;
use gpuslice_ledger::anchor::Token;

use super::allocation::charging;
use super::devices::named;
use super::holdings::Holdings;
use super::{LIBRARY, enter};
use crate::charge::Allocation;
use crate::guest::lock;
use crate::hook::outermost;
use crate::pacer::Word;
use crate::process::Process;

hooks! {
    rtMallocPhysical(out: *mut Handle, bytes: u64, properties: *const PhysicalProperties, flags: u64) => {
        // SAFETY: the caller passes null or the properties, and `out` is the output of the call.
        |_, native| unsafe {
            let device = properties.as_ref().filter(|it| it.side == SIDE_DEVICE).map(|it| it.device);
            device.map_or_else(native, |_| allocate(out, device, bytes, &native))
        }
    }
    rtsMemMallocPhysical(out: *mut Handle, bytes: u64, policy: u32, config: *const MallocConfig) => {
        // SAFETY: the caller passes null or a configuration, and `out` is the output of the call.
        |_, native| unsafe { allocate(out, MallocConfig::device(config), bytes, &native) }
    }
    rtFreePhysical(handle: Handle) => { |_, native| free(handle, &native) }
    // SAFETY: the caller passes null or the place of a handle.
    rtsMemFreePhysical(handle: *const Handle) => { |_, native| free(unsafe { handle.as_ref() }.map_or(0, |it| *it), &native) }
    rtMapMem rtsMemMap rtMemMapNoAccess(at: DevicePointer, bytes: u64, offset: u64, handle: Handle, flags: u64) => {
        |_, native| then(&native, |_, holdings| {
            let memory = holdings.handles.get(&handle)?.last()?.clone();
            holdings.mappings.insert(at, (bytes, memory)).map(drop)
        })
    }
    rtUnmapMem rtsMemUnmap(at: DevicePointer) => {
        |_, native| {
            let Some(holdings) = enter().map(|process| &process.cann.holdings) else { return native() };
            let mapping = lock(holdings).mappings.remove(&at);
            let status = native();
            lock(holdings).mappings.extend(mapping.filter(|_| status != SUCCESS).map(|mapping| (at, mapping)));
            status
        }
    }
    rtMemRetainAllocationHandle(address: DevicePointer, out: *mut Handle) => {
        |_, native| then(&native, |_, Holdings { mappings, handles, .. }| {
            let (_, (_, memory)) = mappings.range(..=address).next_back().filter(|(at, it)| address - *at < it.0)?;
            // SAFETY: the call has just written the handle.
            handles.entry(unsafe { *out }).or_default().push(memory.clone());
            Some(())
        })
    }
    rtMemExportToShareableHandle rtsMemExportToShareableHandle(handle: Handle, a: Word, b: Word, out: *mut u64) => {
        // SAFETY: the call has just written the number.
        |_, native| then(&native, |process, holdings| export(process, holdings, handle, unsafe { *out }))
    }
    rtMemExportToShareableHandleV2(handle: Handle, kind: i32, flags: u64, out: *mut u64) => {
        |_, native| then(&native, |process, holdings| {
            // SAFETY: for this kind, the call has just written a number.
            export(process, holdings, handle, (kind == SHAREABLE_NUMBER).then(|| unsafe { out.read_unaligned() })?)
        })
    }
    rtMemImportFromShareableHandle rtsMemImportFromShareableHandle(number: u64, device: Ordinal, out: *mut Handle) => {
        // SAFETY: the call has just written the handle.
        |_, native| then(&native, |process, holdings| import(process, holdings, number, device, unsafe { *out }))
    }
    rtMemImportFromShareableHandleV2(number: *const u64, kind: i32, flags: u64, device: Ordinal, out: *mut Handle) => {
        // SAFETY: for this kind, the call has just read a number, and written the handle.
        |_, native| then(&native, |process, holdings| unsafe {
            import(process, holdings, (kind == SHAREABLE_NUMBER).then(|| number.read_unaligned())?, device, *out)
        })
    }
}

/// Calls `note` if `native` succeeds.
fn then(native: &impl Fn() -> Status, note: impl FnOnce(&'static Process, &mut Holdings) -> Option<()>) -> Status {
    let Some(process) = enter() else { return native() };
    outermost(native, || {
        let status = native();
        if status == SUCCESS {
            note(process, &mut lock(&process.cann.holdings));
        }
        status
    })
}

/// # Safety
/// If `native` succeeds, it has written a handle to `out`.
unsafe fn allocate(out: *mut Handle, device: Option<Ordinal>, bytes: u64, native: &impl Fn() -> Status) -> Status {
    charging(device, bytes, native, |process, charge| {
        let memory = Arc::new((charge.card(), Allocation::own(charge)));
        // SAFETY: the caller vouches for it.
        lock(&process.cann.holdings).handles.insert(unsafe { *out }, vec![memory]);
    })
}

fn free(handle: Handle, native: &impl Fn() -> Status) -> Status {
    let Some(holdings) = enter().map(|process| &process.cann.holdings) else { return native() };
    outermost(native, || {
        let memory = {
            let handles = &mut lock(holdings).handles;
            let memory = handles.get_mut(&handle).and_then(Vec::pop);
            if handles.get(&handle).is_some_and(Vec::is_empty) {
                handles.remove(&handle);
            }
            memory
        };
        let status = native();
        if let Some(memory) = memory.filter(|_| status != SUCCESS) {
            lock(holdings).handles.entry(handle).or_default().push(memory);
        }
        status
    })
}

/// No descriptor stands for shared memory here, so its holders lock the slice's own file.
fn token(process: &Process, number: u64) -> Token {
    process.member.set_anchor(|| process.member.outermost_slice().path().into());
    Token::from_key(number)
}

fn export(process: &Process, holdings: &Holdings, handle: Handle, number: u64) -> Option<()> {
    holdings.handles.get(&handle)?.last()?.1.share(token(process, number)).map(drop)
}

fn import(
    process: &'static Process,
    holdings: &mut Holdings,
    number: u64,
    device: Ordinal,
    handle: Handle,
) -> Option<()> {
    let memory = (named(process, device)?.card, Allocation::imported(&process.member, token(process, number))?);
    holdings.handles.entry(handle).or_default().push(Arc::new(memory));
    Some(())
}
