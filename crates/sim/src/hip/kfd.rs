//! ROCr's side of the kernel interface, through `ioctl`.

use std::ffi::c_ulong;
use std::fs::File;
use std::os::fd::AsRawFd;

use gpuslice_driver::hip::abi::{INVALID_VALUE, OUT_OF_MEMORY};
use gpuslice_driver::hip::kfd::{self, Alloc, Available, Queue};
use gpuslice_driver::simulated::{self, card_number};

use crate::cuda::Outcome;
use crate::cuda::memory::PAGE;

/// The buffers of a device's first queue.
pub const QUEUE_BYTES: u64 = 6 << 20;

pub fn is_used() -> bool {
    super::is_amd() && simulated::fault("no-device-files").is_none()
}

fn send<T>(file: &File, request: c_ulong, mut argument: T) -> Outcome<T> {
    // SAFETY: each caller passes the argument of its request, which outlives the call.
    match unsafe { libc::ioctl(file.as_raw_fd(), request, &raw mut argument) } {
        0 => Ok(argument),
        _ if std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM) => Err(OUT_OF_MEMORY),
        _ => Err(INVALID_VALUE),
    }
}

pub fn available(file: &File, card: u32) -> Outcome<u64> {
    send(file, kfd::AVAILABLE, Available { gpu_id: card_number(card), ..Default::default() }).map(|reply| reply.bytes)
}

/// Takes whole blocks, and gives the handle.
pub fn alloc(file: &File, card: u32, bytes: u64) -> Outcome<u64> {
    let size = bytes.checked_next_multiple_of(PAGE).ok_or(OUT_OF_MEMORY)?;
    let asked = Alloc { size, gpu_id: card_number(card), flags: kfd::VRAM, ..Default::default() };
    send(file, kfd::ALLOC, asked).map(|reply| reply.handle)
}

pub fn free(file: &File, handle: u64) {
    let _ = send(file, kfd::FREE, handle);
}

pub fn create_queue(file: &File, card: u32) -> Outcome {
    send(file, kfd::CREATE_QUEUE, Queue { gpu_id: card_number(card), ..Default::default() }).map(drop)
}
