//! The types, constants and calls of the CUDA driver API that gpuslice uses.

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
pub const LOCATION_HOST: i32 = 2;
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

/// Passes the table of typed calls to the macro `$then`.
#[macro_export]
macro_rules! cuda_calls {
    ($then:ident) => {
        $then! {
            cuInit(flags: u32);
            cuDriverGetVersion(version: *mut i32);
            cuGetProcAddress(name: *const c_char, found: *mut *mut c_void, version: i32, flags: u64);
            cuGetProcAddress_v2(name: *const c_char, found: *mut *mut c_void, version: i32, flags: u64, why: *mut i32);
            cuDeviceGetAttribute(value: *mut i32, attribute: i32, device: Ordinal);
            cuDeviceGetUuid(uuid: *mut [u8; 16], device: Ordinal);
            cuDevicePrimaryCtxRetain(context: *mut Handle, device: Ordinal);
            cuDevicePrimaryCtxRelease_v2(device: Ordinal);
            cuDevicePrimaryCtxGetState(device: Ordinal, flags: *mut u32, active: *mut i32);
            cuCtxFromGreenCtx(context: *mut Handle, green: Handle);
            cuCtxGetCurrent(context: *mut Handle);
            cuCtxSetCurrent(context: Handle);
            cuCtxPushCurrent_v2(context: Handle);
            cuCtxPopCurrent_v2(context: *mut Handle);
            cuCtxGetDevice(device: *mut Ordinal);
            cuCtxSynchronize();
            cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
            cuMemAlloc_v2(pointer: *mut DevicePointer, bytes: usize);
            cuMemAllocAsync(pointer: *mut DevicePointer, bytes: usize, stream: Handle);
            cuMemAllocManaged(pointer: *mut DevicePointer, bytes: usize, flags: u32);
            cuMemFree_v2(pointer: DevicePointer);
            cuPointerGetAttribute(value: *mut c_void, attribute: i32, pointer: DevicePointer);
            cuModuleLoadData(module: *mut Handle, image: *const c_void);
            cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
            cuLaunchKernel(
                function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
                shared_bytes: u32, stream: Handle, arguments: *mut *mut c_void, extra: *mut *mut c_void
            );
            cuStreamGetId(stream: Handle, id: *mut u64);
            cuStreamGetCtx(stream: Handle, context: *mut Handle);
            cuStreamQuery(stream: Handle);
            cuStreamIsCapturing(stream: Handle, capturing: *mut i32);
            cuThreadExchangeStreamCaptureMode(mode: *mut i32);
            cuEventCreate(event: *mut Handle, flags: u32);
            cuEventRecord(event: Handle, stream: Handle);
            cuEventQuery(event: Handle);
            cuEventDestroy_v2(event: Handle);
            cuEventSynchronize(event: Handle);
            cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);
            cuDeviceGetCount(count: *mut i32);
            cuPointerGetAttributes(count: u32, names: *const i32, values: *const *mut c_void, pointer: DevicePointer);
            cuMemHostAlloc(pointer: *mut DevicePointer, bytes: usize, flags: u32);
            cuMemFreeHost(pointer: DevicePointer);
            cuMemHostRegister_v2(pointer: DevicePointer, bytes: usize, flags: u32);
            cuMemHostUnregister(pointer: DevicePointer);
            cuIpcGetMemHandle(handle: *mut [u8; 64], pointer: DevicePointer);
            cuMemPoolCreate(pool: *mut Handle, properties: *const FullProperties);
            cuMemPoolSetAttribute(pool: Handle, attribute: i32, value: *const c_void);
            cuMemPoolDestroy(pool: Handle);
            cuMemAllocFromPoolAsync(pointer: *mut DevicePointer, bytes: usize, pool: Handle, stream: Handle);
            cuMemFreeAsync(pointer: DevicePointer, stream: Handle);
            cuMemGetAllocationGranularity(bytes: *mut usize, properties: *const FullProperties, option: i32);
            cuMemAddressReserve(start: *mut DevicePointer, bytes: usize, alignment: usize, hint: u64, flags: u64);
            cuMemAddressFree(start: DevicePointer, bytes: usize);
            cuMemCreate(page: *mut u64, bytes: usize, properties: *const FullProperties, flags: u64);
            cuMemRelease(page: u64);
            cuMemMap(at: DevicePointer, bytes: usize, offset: usize, page: u64, flags: u64);
            cuMemSetAccess(start: DevicePointer, bytes: usize, rights: *const Access, count: usize);
            cuMemUnmap(start: DevicePointer, bytes: usize);
            cuMemcpyAsync(to: DevicePointer, from: DevicePointer, bytes: usize, stream: Handle);
            cuMemcpyBatchAsync_v2(
                to: *const DevicePointer, from: *const DevicePointer, bytes: *const u64, count: usize,
                attributes: *const CopyAttributes, firsts: *const usize, kinds: usize, stream: Handle
            );
            cuMemGetAddressRange_v2(start: *mut DevicePointer, bytes: *mut u64, pointer: DevicePointer);
            cuLaunchHostFunc(stream: Handle, function: extern "C" fn(*mut c_void), data: *mut c_void);
            cuModuleUnload(module: Handle);
            cuFuncGetParamInfo(function: Handle, index: usize, offset: *mut usize, bytes: *mut usize);
            cuFuncSetAttribute(function: Handle, attribute: i32, value: i32);
            cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut u32, function: Handle, threads: u32, shared: usize);
            cuMemsetD8Async(to: DevicePointer, value: u8, bytes: usize, stream: Handle);
            cuMemPrefetchAsync_v2(start: DevicePointer, bytes: usize, to: Location, flags: u32, stream: Handle);
            cuMemAdvise_v2(start: DevicePointer, bytes: usize, advice: i32, place: Location);
            cuStreamCreate(stream: *mut Handle, flags: u32);
            cuStreamDestroy_v2(stream: Handle);
            cuStreamSynchronize(stream: Handle);
            cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
            cuStreamGetCaptureInfo_v2(
                stream: Handle, status: *mut i32, id: *mut u64, graph: *mut Handle, nodes: *mut c_void,
                count: *mut usize
            );
            cuUserObjectCreate(
                object: *mut Handle, data: *mut c_void, end: extern "C" fn(*mut c_void), count: u32, flags: u32
            );
            cuGraphRetainUserObject(graph: Handle, object: Handle, count: u32, flags: u32);
        }
    };
}
