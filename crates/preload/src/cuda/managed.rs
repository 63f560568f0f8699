//! Hooks on managed memory, which never passes the meter.

use std::sync::Mutex;

use gpuslice_driver::cuda::abi::*;

use crate::guest::lock;
use crate::process::Process;

/// The pools whose memory is managed.
#[derive(Default)]
pub struct Pools(Mutex<Vec<Handle>>);

hooks! {
    cuMemAllocManaged(pointer: *mut DevicePointer, bytes: usize, flags: u32) => {
        // SAFETY: this is the output of the call.
        |_, native| unsafe { allocate(Process::current(), pointer, bytes, native) }
    }
    cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz(pointer: *mut DevicePointer, bytes: usize, pool: Handle, stream: Handle) => {
        |_, native| {
            let process = Process::current().filter(|process| lock(&process.cuda.managed_pools.0).contains(&pool));
            // SAFETY: this is the output of the call.
            unsafe { allocate(process, pointer, bytes, native) }
        }
    }
    cuMemFree_v2(pointer: DevicePointer) => { |_, native| free(pointer, native) }
    cuMemFreeAsync cuMemFreeAsync_ptsz(pointer: DevicePointer, stream: Handle) => { |_, native| free(pointer, native) }
    cuMemPoolCreate(pool: *mut Handle, properties: *const AllocationProperties) => {
        // SAFETY: the call has just read the properties and written the pool.
        |_, native| note_pool(native(), || unsafe { (*pool, (*properties).kind) })
    }
    cuMemGetDefaultMemPool cuMemGetMemPool(pool: *mut Handle, location: *const Location, kind: i32) => {
        // SAFETY: the call has just written the pool.
        |_, native| note_pool(native(), || unsafe { (*pool, kind) })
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
    let mut status = SUCCESS;
    let charged = process.managed.allocate(bytes as u64, || {
        status = native();
        // SAFETY: the caller vouches for the pointer after a success.
        (status == SUCCESS).then(|| unsafe { *pointer })
    });
    charged.map_or(OUT_OF_MEMORY, |()| status)
}

#[inline(always)]
fn free(pointer: DevicePointer, native: impl Fn() -> Status) -> Status {
    let Some(process) = Process::current().filter(|process| process.managed.ever_used()) else { return native() };
    let mut status = SUCCESS;
    process.managed.free(pointer, || {
        status = native();
        status == SUCCESS
    });
    status
}
