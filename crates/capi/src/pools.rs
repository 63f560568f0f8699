use std::ffi::{c_int, c_void};

use gpuslice::memory::{Pool, PoolSizes, Usage, default_pool, pinned_pool};
use gpuslice::{Address, Card};

use crate::resources::{RESOURCES, exactly, gpuslice_resource, shared};
use crate::status::{attempt, give};
use crate::streams::borrowed;

/// In bytes. Live blocks count by the sizes that were asked for; reserved is all that the pool holds.
#[repr(C)]
#[derive(Default)]
pub struct gpuslice_usage {
    live: usize,
    reserved: usize,
    peak_reserved: usize,
}

fn sizes(initial: usize, maximum: usize) -> PoolSizes {
    PoolSizes { initial, maximum: (maximum != 0).then_some(maximum) }
}

/// A pool of device memory. Here and below, a maximum of 0 is none.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_pool_create(
    card: u32,
    initial: usize,
    maximum: usize,
    out: Option<&mut *mut gpuslice_resource>,
) -> c_int {
    give(out, || RESOURCES.add(Pool::new(Card::new(card)?, sizes(initial, maximum))?))
}

/// A pool of the upstream's memory.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_pool_create_over(
    upstream: *mut gpuslice_resource,
    initial: usize,
    maximum: usize,
    out: Option<&mut *mut gpuslice_resource>,
) -> c_int {
    give(out, || RESOURCES.add(Pool::over(shared(upstream)?, sizes(initial, maximum))?))
}

/// A pool of page-locked host memory.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_pinned_pool_create(
    card: u32,
    initial: usize,
    maximum: usize,
    out: Option<&mut *mut gpuslice_resource>,
) -> c_int {
    give(out, || RESOURCES.add(pinned_pool(Card::new(card)?, sizes(initial, maximum))?))
}

/// The card's one default pool.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_default_pool(card: u32, out: Option<&mut *mut gpuslice_resource>) -> c_int {
    give(out, || RESOURCES.add(default_pool(Card::new(card)?)?))
}

/// Like gpuslice_deallocate, for a caller that has not kept the size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_pool_free(
    pool: *mut gpuslice_resource,
    pointer: *mut c_void,
    stream: *mut c_void,
) -> c_int {
    // SAFETY: the C caller's promise is passed on.
    attempt(|| unsafe { exactly::<Pool>(pool)?.free(pointer as Address, borrowed(stream)) }.map(drop))
}

/// Waits for the last uses of all free memory, and gives it back.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_pool_trim(pool: *mut gpuslice_resource) -> c_int {
    attempt(|| exactly::<Pool>(pool)?.trim().map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_pool_usage(pool: *mut gpuslice_resource, out: Option<&mut gpuslice_usage>) -> c_int {
    give(out, || {
        let Usage { live, reserved, peak_reserved } = exactly::<Pool>(pool)?.usage();
        Ok(gpuslice_usage { live, reserved, peak_reserved })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_pool_reset_peaks(pool: *mut gpuslice_resource) -> c_int {
    attempt(|| exactly(pool).map(Pool::reset_peaks))
}

/// A lower maximum takes nothing away until gpuslice_pool_trim.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_pool_set_maximum(pool: *mut gpuslice_resource, maximum: usize) -> c_int {
    attempt(|| exactly::<Pool>(pool).map(|pool| pool.set_maximum(sizes(0, maximum).maximum)))
}

/// Lets kernels of another card use the pool's memory.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_pool_share_with(pool: *mut gpuslice_resource, card: u32) -> c_int {
    attempt(|| exactly::<Pool>(pool)?.share_with(Card::new(card)?))
}
