//! The `ioctl` requests that CUDA and NVML send to the resource manager (RM) in NVIDIA's kernel driver.
//!
//! The layouts hold for drivers 535 and later. A request has succeeded when `ioctl` returns 0 and its status is 0.

use std::ffi::c_ulong;

pub use crate::argument::{Argument, Plain};

pub const NO_MEMORY: u32 = 0x51;
pub const INVALID_ARGUMENT: u32 = 0x1F;
pub const OBJECT_NOT_FOUND: u32 = 0x57;

pub const FREE: u8 = 0x29;
pub const CONTROL: u8 = 0x2A;
pub const ALLOC: u8 = 0x2B;
pub const DUP: u8 = 0x34;
pub const SHARE: u8 = 0x35;
pub const HEAP: u8 = 0x4A;
pub const CARD_INFO: u8 = 200;
pub const TRANSFER: u8 = 211;
pub const EXPORT_DMA_BUF: u8 = 217;

/// The request by which CUDA has the unified-memory driver confirm a new range of managed memory. It is a bare number.
pub const VALIDATE_MANAGED: c_ulong = 72;
pub const MANAGED_FILE: &str = "/dev/nvidia-uvm";

/// Both directions, and the type `'F'`.
const FAMILY: c_ulong = 0xC000_4600;

/// The request that carries a `T`.
pub const fn request<T>(number: u8) -> c_ulong {
    FAMILY | (size_of::<T>() as c_ulong) << 16 | number as c_ulong
}

/// The number and the argument size of a request, if it is one of the driver's.
#[inline]
pub fn decode(request: c_ulong) -> Option<(u8, usize)> {
    (request & 0xC000_FF00 == FAMILY).then_some((request as u8, (request >> 16 & 0x3FFF) as usize))
}

pub mod class {
    pub const CLIENTS: [u32; 3] = [0, 1, 0x41];
    pub const DEVICE: u32 = 0x80;
    pub const SUBDEVICE: u32 = 0x2080;
    pub const DEVICE_MEMORY: u32 = 0x40;
    pub const HOST_MEMORY: u32 = 0x3E;
    /// A CUDA context makes exactly one.
    pub const CONTEXT_SHARE: u32 = 0x9067;
}

pub mod control {
    pub const ID_INFO: u32 = 0x202;
    pub const ID_INFO_V2: u32 = 0x205;
    pub const SUBDEVICE_UUID: u32 = 0x2080_014A;
    pub const FB_INFO: u32 = 0x2080_1301;
    pub const FB_INFO_V2: u32 = 0x2080_1303;
    pub const EXPORT: u32 = 0x3D05;
    pub const IMPORT: u32 = 0x3D06;
    pub const EXPORT_MANY: u32 = 0x3D0B;
    pub const IMPORT_MANY: u32 = 0x3D0C;
}

/// What an [`FbEntry`] asks for. Values are in KiB.
pub mod fb {
    pub const TOTAL_RAM: u32 = 8;
    pub const HEAP_SIZE: u32 = 9;
    pub const HEAP_FREE: u32 = 0x16;
    pub const TOTALS: [u32; 6] = [7, TOTAL_RAM, HEAP_SIZE, 0xA, 0x20, 0x33];
    pub const FREES: [u32; 3] = [0x12, HEAP_FREE, 0x34];
}

layouts! {
    /// The short form of [`ALLOC`]. The long form begins with the same five fields.
    Alloc[32] { client: u32, parent: u32, handle: u32, class: u32, params: u64, params_size: u32, status: u32 }
    AllocLong[48] {
        client: u32, parent: u32, handle: u32, class: u32, params: u64, rights: u64, params_size: u32, flags: u32,
        status: u32,
    }
    /// The start of the parameters of the memory classes. The driver writes the real size back.
    MemoryParams[72] { unused: [u32; 16], size: u64 }
    Free[16] { client: u32, parent: u32, handle: u32, status: u32 }
    Control[32] { client: u32, object: u32, command: u32, flags: u32, params: u64, params_size: u32, status: u32 }
    Dup[28] { client: u32, parent: u32, handle: u32, source_client: u32, source_handle: u32, flags: u32, status: u32 }
    /// Lets other processes duplicate an object.
    Share[24] { client: u32, handle: u32, policy: [u32; 3], status: u32 }
    /// The older way to allocate, free and query memory. What `data` means depends on `function`.
    Heap[184] {
        client: u32, parent: u32, function: u32, unused: [u32; 2], status: u32, total: u64, free: u64, data: [u32; 36],
    }
    /// Wraps any other request.
    Transfer[16] { number: u32, size: u32, argument: u64 }
    CardInfo[72] {
        valid: u8, domain: u32, bus: u8, slot: u8, function: u8, pci_ids: u32, gpu_id: u32, unused: [u64; 6],
    }
    /// The start of [`EXPORT_DMA_BUF`].
    DmaBuf[552] {
        fd: i32, client: u32, total: u32, count: u32, index: u32, size: u64, flags: u32, handles: [u32; 128],
    }
    ManagedRange[24] { start: u64, bytes: u64, status: u32 }
    IdInfo[12] { gpu_id: u32, flags: u32, instance: u32 }
    /// The UUID is 16 bytes if `length` says so, else text.
    SubdeviceUuid[268] { index: u32, flags: u32, length: u32, data: [u8; 256] }
    FbEntry[8] { index: u32, value: u32 }
    FbList[16] { count: u32, entries: u64 }
    Export[24] { kind: u32, device: u32, parent: u32, handle: u32, fd: i32, flags: u32 }
    Import[20] { fd: i32, kind: u32, device: u32, parent: u32, handle: u32 }
    /// Puts `handles` in a descriptor from position `index` on. A null handle empties its position.
    ExportMany[2128] {
        fd: i32, device: u32, capacity: u16, metadata: [u8; 64], handles: [u32; 512], count: u16, index: u16,
    }
    ImportMany[652] { fd: i32, parent: u32, handles: [u32; 128], kinds: [u8; 128], count: u16, index: u16 }
}

impl Heap {
    pub const FREE: u32 = 3;
    pub const INFO: u32 = 5;

    pub fn handle(&self) -> u32 {
        self.data[1]
    }

    /// The size, if this request takes device memory.
    pub fn device_bytes(&self) -> Option<u64> {
        const VIRTUAL: u32 = 0x80000;
        let (attributes, size) = match self.function {
            2 => (4, 12),
            6 => (6, 12),
            14 => (4, 10),
            _ => return None,
        };
        let on_card = self.data[3] & VIRTUAL == 0 && self.data[attributes] >> 25 & 3 == 0;
        on_card.then(|| u64::from(self.data[size]) | u64::from(self.data[size + 1]) << 32)
    }
}
