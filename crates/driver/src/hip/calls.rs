//! The calls of HIP that gpuslice makes itself.

use std::ffi::{c_char, c_void};

use super::abi::*;

bind! {
    hipGetDevice(device: *mut Ordinal);
    hipSetDevice(device: Ordinal);
    hipDeviceGetAttribute(value: *mut i32, attribute: i32, device: Ordinal);
    hipDeviceGetPCIBusId(text: *mut c_char, capacity: i32, device: Ordinal);
    hipDeviceSynchronize();
    hipMemGetInfo(free: *mut u64, total: *mut u64);
    hipMalloc(pointer: *mut DevicePointer, bytes: usize);
    hipMallocManaged(pointer: *mut DevicePointer, bytes: usize, flags: u32);
    hipFree(pointer: DevicePointer);
    hipPointerGetAttributes(attributes: *mut PointerAttributes, pointer: DevicePointer);
    hipStreamGetDevice(stream: Handle, device: *mut Ordinal);
    hipStreamQuery(stream: Handle);
    hipStreamSynchronize(stream: Handle);
    hipStreamIsCapturing(stream: Handle, capturing: *mut i32);
    hipThreadExchangeStreamCaptureMode(mode: *mut i32);
    hipEventCreateWithFlags(event: *mut Handle, flags: u32);
    hipEventRecord(event: Handle, stream: Handle);
    hipEventQuery(event: Handle);
    hipEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);
    hipEventDestroy(event: Handle);
    hipRuntimeGetVersion(version: *mut i32);
    hipGetDeviceCount(count: *mut i32);
    hipGetStreamDeviceId(stream: Handle);
    hipGetLastError();
    hipPeekAtLastError();
    hipHostMalloc(pointer: *mut DevicePointer, bytes: usize, flags: u32);
    hipHostFree(pointer: DevicePointer);
    hipHostRegister(pointer: DevicePointer, bytes: usize, flags: u32);
    hipHostUnregister(pointer: DevicePointer);
    hipIpcGetMemHandle(handle: *mut [u8; 64], pointer: DevicePointer);
    hipMemPoolCreate(pool: *mut Handle, properties: *const FullProperties);
    hipMemPoolSetAttribute(pool: Handle, attribute: i32, value: *const c_void);
    hipMemPoolDestroy(pool: Handle);
    hipMallocFromPoolAsync(pointer: *mut DevicePointer, bytes: usize, pool: Handle, stream: Handle);
    hipFreeAsync(pointer: DevicePointer, stream: Handle);
    hipMemGetAllocationGranularity(bytes: *mut usize, properties: *const FullProperties, option: i32);
    hipMemAddressReserve(start: *mut DevicePointer, bytes: usize, alignment: usize, hint: u64, flags: u64);
    hipMemAddressFree(start: DevicePointer, bytes: usize);
    hipMemCreate(page: *mut u64, bytes: usize, properties: *const FullProperties, flags: u64);
    hipMemRelease(page: u64);
    hipMemMap(at: DevicePointer, bytes: usize, offset: usize, page: u64, flags: u64);
    hipMemSetAccess(start: DevicePointer, bytes: usize, rights: *const Access, count: usize);
    hipMemUnmap(start: DevicePointer, bytes: usize);
    hipMemcpyAsync(to: DevicePointer, from: DevicePointer, bytes: usize, kind: i32, stream: Handle);
    hipMemGetAddressRange(start: *mut DevicePointer, bytes: *mut u64, pointer: DevicePointer);
    hipMemGetAccess(flags: *mut u64, user: *const Location, pointer: DevicePointer);
    hipLaunchHostFunc(stream: Handle, function: extern "C" fn(*mut c_void), data: *mut c_void);
    hipGetProcAddress(name: *const c_char, found: *mut usize, version: i32, flags: u64, why: *mut i32);
    hipInit(flags: u32);
    hipModuleLoadData(module: *mut Handle, image: *const c_void);
    hipModuleUnload(module: Handle);
    hipModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    hipModuleLaunchKernel(
        function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Handle, arguments: *const *const u64, extra: usize
    );
    hipMemsetAsync(to: DevicePointer, value: i32, bytes: usize, stream: Handle);
    hipMemPrefetchAsync(start: DevicePointer, bytes: usize, to: Ordinal, stream: Handle);
    hipMemAdvise(start: DevicePointer, bytes: usize, advice: i32, place: Ordinal);
    hipStreamCreateWithFlags(stream: *mut Handle, flags: u32);
    hipStreamDestroy(stream: Handle);
    hipStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
    hipStreamGetCaptureInfo_v2(
        stream: Handle, status: *mut i32, id: *mut u64, graph: *mut Handle, nodes: *mut c_void,
        count: *mut usize
    );
    hipUserObjectCreate(
        object: *mut Handle, data: *mut c_void, end: extern "C" fn(*mut c_void), count: u32, flags: u32
    );
    hipGraphRetainUserObject(graph: Handle, object: Handle, count: u32, flags: u32);
}
