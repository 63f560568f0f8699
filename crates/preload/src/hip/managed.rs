//! Managed memory, which begins as the host's and moves to a card with no request.

use gpuslice_driver::hip::Api;
use gpuslice_driver::hip::abi::*;
use gpuslice_ledger::Bytes;

use super::cards::{current_device, use_device};
use super::{LIBRARY, runtime};
use crate::guest::stop;
use crate::hook::outermost;
use crate::managed::{Origin, around_free};
use crate::pacer::Word;
use crate::process::Process;

hooks! {
    hipMallocManaged(pointer: *mut DevicePointer, bytes: usize, flags: u32) => {
        // SAFETY: a successful call writes the address.
        |_, native| outermost(&native, || allocate(bytes, native, || unsafe { *pointer }))
    }
    __hipRegisterManagedVar(module: Word, pointer: Word, initial: u64, name: Word, bytes: u64, alignment: Word) => {
        |_, native| outermost(&native, || {
            charge_variable(initial, bytes);
            native()
        })
    }
    hipFree hipFreeHost hipHostFree(pointer: DevicePointer) => { |_, native| around_free(pointer, native) }
    hipFreeAsync(pointer: DevicePointer, stream: Handle) => { |_, native| around_free(pointer, native) }
}

fn allocate(bytes: usize, native: impl Fn() -> Status, start: impl FnOnce() -> u64) -> Status {
    let Some((process, api)) = Process::get().zip(runtime()) else { return native() };
    process.hip.meter.note_asking();
    match current_device(api) {
        Ok(device) => use_device(process, api, device)
            .and_then(|()| process.managed.around_allocation(bytes, native, start))
            .unwrap_or(OUT_OF_MEMORY),
        // Where HIP cannot start, this has failed just as the program's own call would have.
        Err(status) => status,
    }
}

/// A `__managed__` variable. ROCm 7 makes it only later, so it is listed at the address of its initial value. The call
/// returns nothing, and so cannot be refused.
fn charge_variable(initial: u64, bytes: u64) {
    if Process::get().is_some_and(|it| it.managed.allocate(Origin::Driver, bytes, || Some(initial)).is_err()) {
        stop(format_args!("a managed variable of {} does not fit in the quota; ask for more", Bytes(bytes)));
    }
}

/// Refunds what has gone with a reset.
pub fn forget_vanished(process: &Process, api: &Api) {
    process.managed.forget_unless(Origin::Call, |start| {
        let mut found = PointerAttributes::default();
        // SAFETY: the output is a live local.
        unsafe { api.hipPointerGetAttributes(&mut found, start) == SUCCESS && found.is_managed != 0 }
    });
}
