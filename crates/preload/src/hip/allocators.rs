//! Hooks on the calls that take device memory. The meter charges it; these only make sure that the meter can.

use gpuslice_driver::hip::abi::*;

use super::cards::{current_device, use_device};
use super::{LIBRARY, runtime};
use crate::checks;
use crate::hook::outermost;
use crate::pacer::Word;
use crate::process::Process;

hooks! {
    hipMalloc(pointer: Word, bytes: usize) => {
        |_, native| allocate(native, |process| {
            check_current(process);
            if bytes > 0 && !process.hip.meter.has_seen_memory() {
                checks::unseen_memory(&process.member, "device memory was taken");
            }
        })
    }
    hipArrayCreate hipArray3DCreate(a: Word, b: Word) => { |_, native| allocate(native, check_current) }
    hipExtMallocWithFlags hipMipmappedArrayCreate(a: Word, b: Word, c: Word) => {
        |_, native| allocate(native, check_current)
    }
    hipMallocPitch(a: Word, b: Word, c: Word, d: Word) => { |_, native| allocate(native, check_current) }
    hipMemAllocPitch hipMallocArray(a: Word, b: Word, c: Word, d: Word, e: Word) => {
        |_, native| allocate(native, check_current)
    }
    hipMalloc3D(a: Word, b: Extent) => { |_, native| allocate(native, check_current) }
    hipMalloc3DArray(a: Word, b: Word, c: Extent, d: Word) => { |_, native| allocate(native, check_current) }
    hipMallocMipmappedArray(a: Word, b: Word, c: Extent, d: Word, e: Word) => {
        |_, native| allocate(native, check_current)
    }
    hipMallocAsync(a: Word, b: Word, stream: Handle) => { |_, native| allocate(native, |it| check_stream(it, stream)) }
    hipMallocFromPoolAsync(a: Word, b: Word, c: Word, stream: Handle) => {
        |_, native| allocate(native, |process| check_stream(process, stream))
    }
    hipMemCreate(a: Word, b: Word, properties: *const AllocationProperties, d: Word) => {
        |_, native| allocate(native, |process| {
            // SAFETY: the call has just read the properties.
            let location = unsafe { (*properties).location };
            check(process, (location.kind == LOCATION_DEVICE).then_some(location.id));
        })
    }
}

/// `check` runs after a success.
fn allocate(native: impl Fn() -> Status, check: impl FnOnce(&'static Process)) -> Status {
    let Some(process) = Process::get() else { return native() };
    process.hip.meter.note_asking();
    outermost(&native, || {
        let status = native();
        if status == SUCCESS {
            check(process);
        }
        status
    })
}

fn check(process: &'static Process, device: Option<Ordinal>) {
    if let Some((api, device)) = runtime().zip(device) {
        // The meter refuses the same to whatever takes memory there.
        let _ = use_device(process, api, device);
    }
}

fn check_current(process: &'static Process) {
    check(process, runtime().and_then(|api| current_device(api).ok()));
}

fn check_stream(process: &'static Process, stream: Handle) {
    check(process, super::streams::device_of(stream));
}
