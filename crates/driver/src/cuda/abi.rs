//! The types and constants of the CUDA driver API that gpuslice uses.

use std::ffi::c_void;

use crate::device::Place;

pub type Status = i32;
pub const SUCCESS: Status = 0;
pub const INVALID_VALUE: Status = 1;
pub const OUT_OF_MEMORY: Status = 2;
pub const NOT_INITIALIZED: Status = 3;
pub const NO_DEVICE: Status = 100;
pub const INVALID_DEVICE: Status = 101;
pub const INVALID_CONTEXT: Status = 201;
pub const INVALID_HANDLE: Status = 400;
pub const NOT_FOUND: Status = 500;
pub const NOT_READY: Status = 600;
pub const ILLEGAL_ADDRESS: Status = 700;
pub const ALREADY_REGISTERED: Status = 712;
pub const NOT_REGISTERED: Status = 713;
pub const NOT_PERMITTED: Status = 800;
pub const NOT_SUPPORTED: Status = 801;
pub const CAPTURE_UNSUPPORTED: Status = 900;
pub const CAPTURE_INVALIDATED: Status = 901;
pub const CAPTURE_MERGE: Status = 902;
pub const CAPTURE_UNMATCHED: Status = 903;
pub const CAPTURE_UNJOINED: Status = 904;
pub const CAPTURE_ISOLATION: Status = 905;
pub const CAPTURE_IMPLICIT: Status = 906;
pub const CAPTURED_EVENT: Status = 907;

/// Any opaque object of the driver: a context, stream, event, module, function, graph, pool or array.
pub type Handle = usize;
pub type DevicePointer = u64;
pub type Ordinal = i32;

pub const LEGACY_STREAM: Handle = 1;
pub const PER_THREAD_STREAM: Handle = 2;
pub const STREAM_NON_BLOCKING: u32 = 1;
pub const EVENT_DISABLE_TIMING: u32 = 2;
pub const CAPTURE_MODE_GLOBAL: i32 = 0;
pub const CAPTURE_MODE_RELAXED: i32 = 2;
pub const ATTACH_GLOBAL: u32 = 1;
pub const ATTRIBUTE_MULTIPROCESSORS: i32 = 16;
pub const ATTRIBUTE_CAPABILITY: [i32; 2] = [75, 76];
pub const ATTRIBUTE_INTEGRATED: i32 = 18;
pub const POINTER_IS_MANAGED: i32 = 8;
pub const ALLOCATION_MANAGED: i32 = 2;
pub const LOCATION_DEVICE: i32 = 1;
const LOCATION_HOST: i32 = 2;
pub const ALLOCATION_PINNED: i32 = 1;
pub const ATTRIBUTE_PAGEABLE_ACCESS: i32 = 88;
pub const ATTRIBUTE_CONCURRENT_MANAGED: i32 = 89;
pub const ATTRIBUTE_HOST_PAGE_TABLES: i32 = 100;
pub const ATTRIBUTE_VIRTUAL_MEMORY: i32 = 102;
pub const ATTRIBUTE_FABRIC_HANDLES: i32 = 128;
pub const ATTRIBUTE_DECOMPRESSION: i32 = 136;
pub const POINTER_CONTEXT: i32 = 1;
pub const POINTER_MEMORY_TYPE: i32 = 2;
pub const POINTER_ON_DEVICE: i32 = 3;
pub const POINTER_ORDINAL: i32 = 9;
pub const POINTER_RANGE_START: i32 = 11;
pub const POINTER_RANGE_SIZE: i32 = 12;
pub const SOURCE_IN_STREAM_ORDER: i32 = 1;
pub const FUNCTION_MOST_SHARED_BYTES: i32 = 8;
pub const MEMORY_TYPE_HOST: u32 = 1;
pub const MEMORY_TYPE_DEVICE: u32 = 2;
pub const HOST_PORTABLE_AND_MAPPED: u32 = 3;
pub const HANDLE_DESCRIPTOR: i32 = 1;
pub const HANDLE_FABRIC: i32 = 8;
pub const USAGE_DECOMPRESSION: u64 = 2;
pub const POOL_RELEASE_THRESHOLD: i32 = 4;
pub const GRANULARITY_RECOMMENDED: i32 = 1;
pub const READ_WRITE: i32 = 3;
pub const ADVISE_PREFERRED_LOCATION: i32 = 3;
pub const USER_OBJECT_NO_SYNC: u32 = 1;
pub const USER_OBJECT_MOVE: u32 = 1;
pub const LOOKUP_PER_THREAD: u64 = 2;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Location {
    pub kind: i32,
    pub id: i32,
}

/// The fields that `CUmemAllocationProp` and `CUmemPoolProps` both begin with.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AllocationProperties {
    pub kind: i32,
    pub handle_types: i32,
    pub location: Location,
}

/// Either of them whole, with all other fields zero.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FullProperties {
    pub first: AllocationProperties,
    unused: [u64; 2],
    /// Of a pool.
    pub usage: u64,
    reserved: [u64; 6],
}

/// `CUmemAccessDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Access {
    pub location: Location,
    pub flags: i32,
}

impl Location {
    pub fn of(place: Place, card: Ordinal) -> Self {
        match place {
            Place::Card => Self { kind: LOCATION_DEVICE, id: card },
            Place::Host => Self { kind: LOCATION_HOST, id: 0 },
        }
    }
}

impl FullProperties {
    pub fn on(card: Ordinal, kind: i32, handle_types: i32) -> Self {
        let first = AllocationProperties { kind, handle_types, location: Location::of(Place::Card, card) };
        Self { first, unused: [0; 2], usage: 0, reserved: [0; 6] }
    }
}

impl Access {
    /// Lets each of these cards read and write.
    pub fn of(users: &[u32]) -> Vec<Self> {
        users.iter().map(|&card| Self { location: Location::of(Place::Card, card as i32), flags: READ_WRITE }).collect()
    }
}

/// `CUmemcpyAttributes`.
#[repr(C)]
pub struct CopyAttributes {
    pub source_order: i32,
    pub hints_and_flags: [i32; 5],
}

/// The first fields of `CUlaunchConfig`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: Handle,
}

/// `CUDA_LAUNCH_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LaunchParams {
    pub function: Handle,
    pub config: LaunchConfig,
    pub arguments: *mut *mut c_void,
}
