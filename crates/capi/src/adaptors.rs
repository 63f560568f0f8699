use std::ffi::{CString, c_char, c_int, c_void};

use gpuslice::memory::*;

use crate::arguments::null;
use crate::resources::{exactly, gpuslice_resource, handle, shared};
use crate::status::{attempt, give};

/// Refuses what would take its live blocks past the limit. Like each adaptor, it keeps a reference to its upstream.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_limiting_create(
    upstream: *mut gpuslice_resource,
    limit: usize,
    out: Option<&mut *mut gpuslice_resource>,
) -> c_int {
    give(out, || handle(Limiting::new(shared(upstream)?, limit)))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_limiting_used(limiting: *mut gpuslice_resource, out: Option<&mut usize>) -> c_int {
    give(out, || exactly(limiting).map(Limiting::used))
}

/// Gives the alignment to blocks of `threshold` bytes or more, and any alignment on request.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_aligned_create(
    upstream: *mut gpuslice_resource,
    alignment: usize,
    threshold: usize,
    out: Option<&mut *mut gpuslice_resource>,
) -> c_int {
    give(out, || handle(Aligned::new(shared(upstream)?, alignment, threshold)?))
}

/// Has each managed block moved to the card as it is handed out.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_prefetching_create(
    upstream: *mut gpuslice_resource,
    out: Option<&mut *mut gpuslice_resource>,
) -> c_int {
    give(out, || handle(Prefetching::new(shared(upstream)?)))
}

/// May free blocks, and must not throw. True has the request tried again.
pub type gpuslice_retry_fn = Option<unsafe extern "C" fn(bytes: usize, user: *mut c_void) -> bool>;

/// Calls the function when the upstream is out of memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_on_failure_create(
    upstream: *mut gpuslice_resource,
    should_retry: gpuslice_retry_fn,
    user: *mut c_void,
    out: Option<&mut *mut gpuslice_resource>,
) -> c_int {
    give(out, || {
        let (should_retry, user) = (should_retry.ok_or_else(|| null("callback"))?, user as usize);
        // SAFETY: the C caller vouches for the function.
        handle(OnFailure::new(shared(upstream)?, move |bytes| Ok(unsafe { should_retry(bytes, user as _) })))
    })
}

/// Replaces the file with a log in RMM's CSV format.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_logging_create(
    upstream: *mut gpuslice_resource,
    path: *const c_char,
    out: Option<&mut *mut gpuslice_resource>,
) -> c_int {
    give(out, || {
        // SAFETY: the C caller passes null or a C string.
        handle(Logging::to_file(shared(upstream)?, unsafe { crate::arguments::path(path) }?)?)
    })
}

/// Fails if any line could not be written since the last call.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_logging_flush(logging: *mut gpuslice_resource) -> c_int {
    attempt(|| exactly::<Logging>(logging)?.flush())
}

#[repr(C)]
#[derive(Default)]
pub struct gpuslice_counter {
    current: i64,
    peak: i64,
    total: i64,
}

#[repr(C)]
#[derive(Default)]
pub struct gpuslice_counters {
    bytes: gpuslice_counter,
    blocks: gpuslice_counter,
}

fn for_c(counters: Counters) -> gpuslice_counters {
    let one = |Counter { current, peak, total }| gpuslice_counter { current, peak, total };
    gpuslice_counters { bytes: one(counters.bytes), blocks: one(counters.blocks) }
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_statistics_create(
    upstream: *mut gpuslice_resource,
    out: Option<&mut *mut gpuslice_resource>,
) -> c_int {
    give(out, || handle(Statistics::new(shared(upstream)?)))
}

/// Since the last push that is still open.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_statistics_get(
    statistics: *mut gpuslice_resource,
    out: Option<&mut gpuslice_counters>,
) -> c_int {
    give(out, || exactly(statistics).map(Statistics::counters).map(for_c))
}

/// Starts counting from zero.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_statistics_push(statistics: *mut gpuslice_resource) -> c_int {
    attempt(|| exactly(statistics).map(Statistics::push).map(drop))
}

/// Gives the counters since the last push, and adds them to those before it.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_statistics_pop(
    statistics: *mut gpuslice_resource,
    out: Option<&mut gpuslice_counters>,
) -> c_int {
    give(out, || exactly::<Statistics>(statistics)?.pop().map(for_c))
}

/// Knows each live block, to find leaks.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_tracking_create(
    upstream: *mut gpuslice_resource,
    with_stacks: bool,
    out: Option<&mut *mut gpuslice_resource>,
) -> c_int {
    give(out, || handle(shared(upstream).map(if with_stacks { Tracking::with_stacks } else { Tracking::new })?))
}

/// `stack` is empty unless stacks are kept, and lasts until the function returns.
pub type gpuslice_block_fn =
    Option<unsafe extern "C" fn(pointer: *mut c_void, bytes: usize, stack: *const c_char, user: *mut c_void)>;

/// Calls the function for each outstanding block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_tracking_visit(
    tracking: *mut gpuslice_resource,
    visit: gpuslice_block_fn,
    user: *mut c_void,
) -> c_int {
    attempt(|| {
        let visit = visit.ok_or_else(|| null("callback"))?;
        for Outstanding { address, bytes, stack } in exactly::<Tracking>(tracking)?.outstanding() {
            let stack = stack.and_then(|stack| CString::new(stack.to_string()).ok()).unwrap_or_default();
            // SAFETY: the C caller vouches for the function.
            unsafe { visit(address as _, bytes, stack.as_ptr(), user) };
        }
        Ok(())
    })
}
