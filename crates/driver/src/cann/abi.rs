//! The types and constants of the CANN runtime that gpuslice uses, as in CANN 9.1. Every enum has 32 bits.

pub use crate::cuda::abi::Location;

pub type Status = i32;
pub const SUCCESS: Status = 0;
pub const INVALID_VALUE: Status = 107_000;
pub const INVALID_DEVICE: Status = 107_001;
pub const NO_CONTEXT: Status = 107_002;
pub const INVALID_MEMORY_TYPE: Status = 107_016;
pub const INVALID_HANDLE: Status = 107_017;
pub const STREAM_CAPTURED: Status = 107_027;
pub const EVENT_CAPTURED: Status = 107_028;
pub const NOT_SUPPORTED: Status = 207_000;
pub const OUT_OF_MEMORY: Status = 207_001;
pub const NO_DEVICE: Status = 207_004;
pub const INTERNAL_ERROR: Status = 507_000;
pub const STREAM_PENDING: Status = 507_004;
pub const EVENT_PENDING: Status = 507_006;
pub const CAPTURE_INVALIDATED: Status = 507_903;
/// For a call that this version of the runtime lacks.
pub const NOT_FOUND: Status = NOT_SUPPORTED;

/// Any opaque object of the runtime: a context, stream, event, model, pool or piece of physical memory.
pub type Handle = usize;
pub type DevicePointer = u64;
/// A device's number among those that the process sees.
pub type Ordinal = i32;

pub const EVENT_ORDERS_STREAMS: u32 = 1;
pub const EVENT_MARKS_PROGRESS: u32 = 2;
pub const EVENT_TIMED: u32 = 8;
pub const CAPTURE_MODE_RELAXED: i32 = 2;
pub const COPY_BY_ADDRESSES: i32 = 8;
pub const THREAD_LEVEL: i32 = 0;
pub const REGISTER_MAPPED_AND_PINNED: u32 = 0x1000_0002;
pub const HUGE_PAGES: u32 = 1;
pub const GRANULARITY_RECOMMENDED: i32 = 1;
pub const READ_WRITE: u32 = 3;
pub const ADVISE_PREFERRED_LOCATION: u16 = 2;
pub const POOL_RELEASE_THRESHOLD: i32 = 4;
pub const ATTACH_GLOBAL: u32 = 1;
pub const SIDE_DEVICE: u32 = 1;
pub const POOL_RESERVED_NOW: i32 = 5;
/// The kind of shareable handle that is one 64-bit number.
pub const SHAREABLE_NUMBER: i32 = 1;
/// Cube and Vector.
pub const CORE_KINDS: [i32; 2] = [0, 1];

/// The types of `rtMemGetInfoEx`.
pub mod pool {
    pub const DDR: i32 = 0;
    pub const HBM: i32 = 1;
}

/// `rtMemLocationType`.
pub mod location {
    pub const HOST: u32 = 0;
    pub const DEVICE: u32 = 1;
    pub const UNREGISTERED: u32 = 2;
    pub const MANAGED: u32 = 3;
    pub const HOST_NUMA: u32 = 4;
}

/// The calls that `rtGeneralCtrl` stands for, as far as they are work.
pub mod general {
    pub const COPY: u32 = 0;
    pub const FFTS_WITH_FLAG: u32 = 2;
    pub const FFTS: u32 = 3;
    pub const STARS: u32 = 6;
    pub const STARS_WITH_FLAG: u32 = 11;
    pub const MULTIPLE: u32 = 13;
}

/// The types of `rtMemGetInfoByType` whose answer is a [`Sizes`].
pub const TYPES_WITH_SIZES: std::ops::RangeInclusive<u32> = 1..=4;
/// The total and the free bytes in normal, in huge and in 1 GiB pages.
pub type Sizes = [[u64; 2]; 3];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pages {
    Normal,
    HugeFirst,
    Huge,
    Giant,
}

impl Pages {
    /// From the memory type of `rtMalloc`. `None` for host memory.
    #[inline]
    pub fn of_type(bits: u32) -> Option<Self> {
        const HOST: [u32; 2] = [0x81, 0x90];
        (!HOST.contains(&(bits & 0x3FF))).then_some(match bits {
            _ if bits & 0x3_0000 != 0 => Self::Giant,
            _ if bits & 0x4800 != 0 => Self::Huge,
            _ if bits & 0x9000 != 0 => Self::Normal,
            _ => Self::HugeFirst,
        })
    }

    #[inline]
    pub fn of_policy(policy: u32) -> Self {
        match policy & 0xFF {
            1 | 4 => Self::Huge,
            2 | 5 => Self::Normal,
            6 | 7 => Self::Giant,
            _ => Self::HugeFirst,
        }
    }

    /// What the card gives for a request of `bytes`.
    #[inline]
    pub fn round(self, bytes: u64) -> u64 {
        let granule = match self {
            Self::Giant => 1 << 30,
            Self::Huge => 2 << 20,
            Self::HugeFirst if bytes > 1 << 20 => 2 << 20,
            Self::HugeFirst | Self::Normal => 32,
        };
        bytes.saturating_add(granule - 1) & !(granule - 1)
    }
}

/// `rtDrvMemProp_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct PhysicalProperties {
    pub side: u32,
    pub device: Ordinal,
    pub module: u32,
    pub page_type: u32,
    pub memory_type: u32,
    pub reserved: u64,
}

/// `rtPtrAttributes_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct PointerAttributes {
    pub device: u32,
    pub location: u32,
    pub page_size: u32,
    pub reserved: [u32; 4],
}

/// `rtMemAccessDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Access {
    pub flags: u32,
    pub device: u32,
    pub location: u32,
    pub reserved: [u8; 12],
}

/// `rtMemPoolProps`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct PoolProperties {
    pub side: u32,
    pub device: Ordinal,
    pub handle_type: i32,
    pub most: u64,
    pub reserved: u64,
}

/// `rtMallocConfig_t`. Each attribute is a tag and two words of value.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MallocConfig {
    pub attributes: *const [u32; 3],
    pub count: usize,
}

impl MallocConfig {
    /// The device that it names. Of several, the last holds.
    ///
    /// # Safety
    /// `config` is null or a valid `rtMallocConfig_t`.
    pub unsafe fn device(config: *const Self) -> Option<Ordinal> {
        const DEVICE_TAG: u32 = 2;
        // SAFETY: the caller vouches for the configuration, and so for its array.
        let attributes = unsafe {
            let config = config.as_ref().filter(|config| !config.attributes.is_null())?;
            std::slice::from_raw_parts(config.attributes, config.count)
        };
        attributes.iter().rfind(|[tag, ..]| *tag == DEVICE_TAG).map(|&[_, device, _]| device as Ordinal)
    }
}
