//! What a pointer is, and what is built on that.

use std::ffi::{c_int, c_void};

use gpuslice::residency::{Batch, DeviceView, Joint, Staging, copy, joint, prefetch, stage, zero};
use gpuslice::{Address, Card, Error, Residency, residency};

use crate::arguments::{array, null};
use crate::resources::{gpuslice_kind, gpuslice_resource, number_of, shared};
use crate::status::{attempt, give};
use crate::streams::borrowed;

/// In place of a kind, for pointers that have different ones.
pub const GPUSLICE_MIXED: gpuslice_kind = 4;

#[repr(C)]
#[derive(Default)]
pub struct gpuslice_residency {
    kind: gpuslice_kind,
    /// The card that it was made for, or -1.
    card: i32,
    /// Whether the CPU may touch it.
    on_host: bool,
    /// Whether a kernel may touch it.
    on_device: bool,
}

fn index(card: Option<Card>) -> i32 {
    card.map_or(-1, |card| card.ordinal() as i32)
}

/// Takes any address on any thread, reads nothing there, and makes no context.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_residency_of(pointer: *const c_void, out: Option<&mut gpuslice_residency>) -> c_int {
    give(out, || {
        let Residency { kind, card, on_host, on_device } = residency(pointer as Address)?;
        Ok(gpuslice_residency { kind: number_of(kind), card: index(card), on_host, on_device })
    })
}

/// Who can touch all of the pointers. NULL among them limits nobody.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_residency_joint(
    pointers: *const *const c_void,
    count: usize,
    out: Option<&mut gpuslice_residency>,
) -> c_int {
    give(out, || {
        // SAFETY: the C caller passes null or `count` pointers, which are as wide as an address.
        let addresses = unsafe { array(pointers.cast::<Address>(), count, "array of pointers")?.as_ref() };
        let Joint { kind, card, on_host, on_device } = joint(addresses)?;
        Ok(gpuslice_residency { kind: kind.map_or(GPUSLICE_MIXED, number_of), card: index(card), on_host, on_device })
    })
}

/// Gives the pointer by which kernels on the card may use the range, or refuses and names the remedy.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_device_view(
    pointer: *const c_void,
    bytes: usize,
    card: u32,
    out: Option<&mut *mut c_void>,
) -> c_int {
    give(out, || Ok(DeviceView::new(pointer as Address, bytes, Card::new(card)?)?.address() as _))
}

/// Of any kind of memory. The CPU does host memory, once it has waited for the stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_zero(pointer: *mut c_void, bytes: usize, stream: *mut c_void) -> c_int {
    // SAFETY: the C caller vouches for the range.
    attempt(|| unsafe { zero(pointer as Address, bytes, borrowed(stream)) })
}

/// Between any two kinds of memory, in the stream's order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_copy(
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
    stream: *mut c_void,
) -> c_int {
    // SAFETY: the C caller vouches for the ranges.
    attempt(|| unsafe { copy(to as Address, from as Address, bytes, borrowed(stream)) })
}

/// Has managed memory moved to the card. Any other memory is left alone, and no error is left behind.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_prefetch(pointer: *const c_void, bytes: usize, card: u32, stream: *mut c_void) -> c_int {
    attempt(|| prefetch(pointer as Address, bytes, Card::new(card)?, borrowed(stream)).map(drop))
}

/// Queues work on the stream that reads the batch, which starts at `offset` in the input. Anything but 0 stops staging.
pub type gpuslice_kernel_fn =
    Option<unsafe extern "C" fn(batch: *const c_void, bytes: usize, offset: usize, user: *mut c_void) -> c_int>;

/// Hands a kernel any input to read: whole and in place if the card of `scratch` can use it there, and otherwise in
/// copies of at most `batch` bytes, each a whole number of rows of `row` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_stage(
    input: *const c_void,
    bytes: usize,
    scratch: *mut gpuslice_resource,
    batch: usize,
    row: usize,
    stream: *mut c_void,
    kernel: gpuslice_kernel_fn,
    user: *mut c_void,
) -> c_int {
    attempt(|| {
        let (kernel, staging) =
            (kernel.ok_or_else(|| null("callback"))?, Staging { scratch: shared(scratch)?, batch, row });
        // SAFETY: the C caller vouches for the input and the function.
        unsafe {
            stage(input as Address, bytes, &staging, borrowed(stream), |Batch { view, offset }| {
                match kernel(view.address() as _, view.len(), offset, user) {
                    0 => Ok(()),
                    status => Err(Error::Invalid(format!("the callback gave {status} for the batch at {offset}"))),
                }
            })
        }
    })
}
