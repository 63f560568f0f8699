//! Managed memory. What the program asks for is charged at its calls, and the rest as the driver maps it.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::offset_of;
use std::sync::Mutex;

use gpuslice_driver::cuda::Api;
use gpuslice_driver::cuda::abi::*;
use gpuslice_driver::cuda::rm::{self, Argument, ManagedRange};

use super::contexts::CREATING;
use super::{LIBRARY, driver};
use crate::guest::{lock, path_of};
use crate::managed::{Origin, around_free};
use crate::process::Process;

/// The pools whose memory is managed.
#[derive(Default)]
pub struct Pools(Mutex<Vec<Handle>>);

thread_local! {
    /// Whether this thread is in a call whose managed memory is charged by its hook.
    static IN_CALL: Cell<bool> = const { Cell::new(false) };
}

hooks! {
    cuMemAllocManaged(pointer: *mut DevicePointer, bytes: usize, flags: u32) => {
        // SAFETY: this is the output of the call.
        |_, native| unsafe { allocate(Process::current(), pointer, bytes, native) }
    }
    cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz(
        pointer: *mut DevicePointer, bytes: usize, pool: Handle, stream: Handle
    ) => {
        |_, native| {
            let process = Process::current().filter(|process| lock(&process.cuda.managed_pools.0).contains(&pool));
            // SAFETY: this is the output of the call.
            unsafe { allocate(process, pointer, bytes, native) }
        }
    }
    cuMemFree_v2(pointer: DevicePointer) => { |_, native| around_free(pointer, native) }
    cuMemFreeAsync cuMemFreeAsync_ptsz(pointer: DevicePointer, stream: Handle) => {
        |_, native| around_free(pointer, native)
    }
    cuModuleUnload cuLibraryUnload(owner: Handle) => {
        |_, native| {
            let status = native();
            Process::current().inspect(|process| forget_vanished(process, Origin::Driver));
            status
        }
    }
    cuMemPoolCreate(pool: *mut Handle, properties: *const AllocationProperties) => {
        // SAFETY: the call has just read the properties and written the pool.
        |_, native| note_pool(in_call(native), || unsafe { (*pool, (*properties).kind) })
    }
    cuMemGetDefaultMemPool cuMemGetMemPool(pool: *mut Handle, location: *const Location, kind: i32) => {
        // SAFETY: the call has just written the pool.
        |_, native| note_pool(in_call(native), || unsafe { (*pool, kind) })
    }
    cuMemPoolDestroy(pool: Handle) => {
        |_, native| {
            // First, since the handle may be reused at once. A default pool refuses to go, and is put back.
            let was_managed = Process::current().is_some_and(|process| {
                lock(&process.cuda.managed_pools.0).extract_if(.., |known| *known == pool).count() > 0
            });
            let status = native();
            if was_managed && status != SUCCESS {
                note_pool(SUCCESS, || (pool, ALLOCATION_MANAGED));
            }
            status
        }
    }
}

/// Makes a call in which the ranges that the driver maps do not count. A pool maps far more than it will ever use.
fn in_call(native: impl FnOnce() -> Status) -> Status {
    IN_CALL.set(true);
    let status = native();
    IN_CALL.set(false);
    status
}

/// Charges or refuses a range that the driver has mapped of its own accord. `send` makes the request.
///
/// # Safety
/// `pointer` is the argument of a request [`rm::VALIDATE_MANAGED`] on `fd`.
pub unsafe fn validate_range(process: &Process, fd: c_int, pointer: u64, send: &mut dyn FnMut() -> bool) {
    if IN_CALL.get() || path_of(fd).as_os_str() != rm::MANAGED_FILE {
        send();
        return;
    }
    // SAFETY: on that file, this request takes a range.
    let argument = unsafe { Argument::new(pointer, size_of::<ManagedRange>()) };
    let range = || argument.read::<ManagedRange>().unwrap_or_default();
    // The one small range that each context has is part of its overhead.
    if CREATING.get() && range().bytes <= 2 << 20 {
        send();
        return;
    }
    let validate = || (send() && range().status == 0).then(|| range().start);
    if process.managed.allocate(Origin::Driver, range().bytes, validate).is_err() {
        argument.skip(offset_of!(ManagedRange, status)).write(rm::NO_MEMORY);
    }
}

/// Refunds what has gone with its context or module.
pub fn forget_vanished(process: &Process, origin: Origin) {
    process.managed.forget_unless(origin, |start| {
        let mut managed = 0u64;
        // SAFETY: the output is a live local, and large enough for a boolean.
        let ask =
            |api: &Api| unsafe { api.cuPointerGetAttribute((&raw mut managed).cast(), POINTER_IS_MANAGED, start) };
        driver().map(ask) == Some(SUCCESS) && managed != 0
    });
}

/// `made` gives the pool and its kind, and is called only after a success.
fn note_pool(status: Status, made: impl FnOnce() -> (Handle, i32)) -> Status {
    if let Some(process) = Process::current().filter(|_| status == SUCCESS)
        && let (pool, ALLOCATION_MANAGED) = made()
    {
        let mut pools = lock(&process.cuda.managed_pools.0);
        if !pools.contains(&pool) {
            pools.push(pool);
        }
    }
    status
}

/// # Safety
/// A successful `native` writes an address to `pointer`.
unsafe fn allocate(
    process: Option<&Process>,
    pointer: *mut DevicePointer,
    bytes: usize,
    native: impl Fn() -> Status,
) -> Status {
    let Some(process) = process else { return native() };
    // SAFETY: the caller vouches for the pointer after a success.
    process.managed.around_allocation(bytes, || in_call(native), || unsafe { *pointer }).unwrap_or(OUT_OF_MEMORY)
}
