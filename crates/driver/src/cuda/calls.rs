//! The calls of the CUDA driver API that gpuslice makes itself.

use std::ffi::{c_char, c_void};

use super::abi::*;

bind! {
    cuInit(flags: u32);
    cuDriverGetVersion(version: *mut i32);
    cuDeviceGetAttribute(value: *mut i32, attribute: i32, device: Ordinal);
    cuDeviceGetUuid(uuid: *mut [u8; 16], device: Ordinal);
    cuDevicePrimaryCtxRetain(context: *mut Handle, device: Ordinal);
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
