//! The `ioctl` requests that ROCm's runtime, ROCr, sends to `/dev/kfd`. One that fails returns -1 and sets `errno`.

use std::ffi::c_ulong;

const GET_VERSION: c_ulong = 0x8008_4B01;
pub const CREATE_QUEUE: c_ulong = 0xC058_4B02;
pub const ALLOC: c_ulong = 0xC028_4B16;
pub const FREE: c_ulong = 0x4008_4B17;
pub const AVAILABLE: c_ulong = 0xC010_4B23;

/// The flag of an [`Alloc`] that takes the card's own memory.
pub const VRAM: u32 = 1;
/// The driver rounds a size up to this.
pub const PAGE: u64 = 4096;

const SIZE_BITS: c_ulong = 0x3FFF << 16;

layouts! {
    Alloc[40] { address: u64, size: u64, handle: u64, offset: u64, gpu_id: u32, flags: u32 }
    Available[16] { bytes: u64, gpu_id: u32, unused: u32 }
    Queue[88] { addresses: [u64; 4], ring_size: u32, gpu_id: u32, unused: [u32; 12] }
}

/// Which of the requests above this is, and the size of its argument. A newer ROCr may append fields to that.
#[inline]
pub fn decode(request: c_ulong) -> Option<(c_ulong, usize)> {
    // The kernel reads only 32 bits.
    let is_it = |known: &c_ulong| (request ^ known) & 0xFFFF_FFFF & !SIZE_BITS == 0;
    let known = [GET_VERSION, CREATE_QUEUE, ALLOC, FREE, AVAILABLE].into_iter().find(is_it)?;
    Some((known, ((request & SIZE_BITS) >> 16) as usize))
}
