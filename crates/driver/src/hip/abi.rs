//! The types and constants of HIP that gpuslice uses. They are the same in ROCm 6 and 7.

use std::ffi::c_void;

pub use crate::cuda::abi::{
    ADVISE_PREFERRED_LOCATION, ALLOCATION_PINNED, Access, AllocationProperties, FullProperties,
    GRANULARITY_RECOMMENDED, HANDLE_DESCRIPTOR, HOST_PORTABLE_AND_MAPPED, LOCATION_DEVICE, Location,
    POOL_RELEASE_THRESHOLD, STREAM_NON_BLOCKING, USER_OBJECT_MOVE, USER_OBJECT_NO_SYNC,
};

pub type Status = i32;
pub const SUCCESS: Status = 0;
pub const INVALID_VALUE: Status = 1;
pub const OUT_OF_MEMORY: Status = 2;
pub const NO_DEVICE: Status = 100;
pub const INVALID_HANDLE: Status = 400;
pub const NOT_FOUND: Status = 500;
pub const NOT_READY: Status = 600;

/// Any opaque object of the runtime: a stream, event, module, function, graph, pool or array.
pub type Handle = usize;
pub type DevicePointer = u64;
pub type Ordinal = i32;

/// That of the thread's current device.
pub const NULL_STREAM: Handle = 0;
/// Another name for [`NULL_STREAM`], which not every call takes.
pub const LEGACY_STREAM: Handle = 1;
pub const PER_THREAD_STREAM: Handle = 2;
pub const EVENT_DISABLE_TIMING: u32 = 2;
/// Recording the event flushes no caches.
pub const EVENT_DISABLE_SYSTEM_FENCE: u32 = 0x2000_0000;
pub const ATTACH_GLOBAL: u32 = 1;
pub const HOST: Ordinal = -1;
pub const COPY_BY_ADDRESSES: i32 = 4;
pub const MEMORY_HOST: i32 = 1;
pub const MEMORY_DEVICE: i32 = 2;
pub const MEMORY_MANAGED: i32 = 3;
pub const MEMORY_ARRAY: i32 = 10;
pub const ATTRIBUTE_CONCURRENT_MANAGED: i32 = 9;
pub const ATTRIBUTE_PAGEABLE_ACCESS: i32 = 65;
pub const ATTRIBUTE_HOST_PAGE_TABLES: i32 = 66;
pub const ATTRIBUTE_VIRTUAL_MEMORY: i32 = 89;
pub const ATTRIBUTE_INTEGRATED: i32 = 16;
/// Its value stops at `i32::MAX`.
pub const ATTRIBUTE_TOTAL_MEMORY: i32 = 84;

/// A release of ROCm, as `hipRuntimeGetVersion` gives it.
pub const fn version(major: i32, minor: i32) -> i32 {
    major * 10_000_000 + minor * 100_000
}

/// `hipAmdFileRead` and `hipAmdFileWrite`, which only `hipGetProcAddress` finds. The last output is an `errno`, or its
/// negative.
pub type FileCall = unsafe extern "C" fn(u64, DevicePointer, u64, i64, *mut u64, *mut i32) -> Status;

/// `dim3`. Calls take it by value, in two registers or on the stack, so no number of words can stand for it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dim3 {
    pub x: u32,
    pub y: u32,
    pub z: u32,
}

/// `hipExtent`. By value it goes on the stack on x86-64, and behind a pointer on aarch64.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Extent {
    pub width: usize,
    pub height: usize,
    pub depth: usize,
}

/// `hipPitchedPtr`, which travels like an [`Extent`].
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pitched {
    pub pointer: DevicePointer,
    pub pitch: usize,
    pub width: usize,
    pub height: usize,
}

/// The first fields of `hipDeviceProp_tR0000`, the layout of ROCm 5.
#[repr(C)]
pub struct OldProperties {
    pub name: [u8; 256],
    pub total: u64,
}

/// The first fields of `hipDeviceProp_tR0600`.
#[repr(C)]
pub struct Properties {
    pub name: [u8; 256],
    pub uuid: [u8; 16],
    pub luid: [u8; 8],
    pub luid_mask: u32,
    pub total: u64,
}

/// `hipPointerAttribute_t`.
#[repr(C)]
#[derive(Default)]
pub struct PointerAttributes {
    pub kind: i32,
    pub device: Ordinal,
    pub device_pointer: u64,
    pub host_pointer: u64,
    pub is_managed: i32,
    pub flags: u32,
}

/// The first fields of `HIP_LAUNCH_CONFIG`, and of `hipLaunchConfig_t`, whose `shared_bytes` fills the padding too.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LaunchConfig {
    pub grid: Dim3,
    pub block: Dim3,
    pub shared_bytes: u32,
    pub stream: Handle,
}

/// `hipLaunchParams`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LaunchParams {
    pub function: Handle,
    pub grid: Dim3,
    pub block: Dim3,
    pub arguments: *mut *mut c_void,
    pub shared_bytes: usize,
    pub stream: Handle,
}

/// `hipFunctionLaunchParams`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ModuleLaunchParams {
    pub function: Handle,
    pub config: LaunchConfig,
    pub arguments: *mut *mut c_void,
}
