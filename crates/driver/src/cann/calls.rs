//! The calls of the CANN runtime that gpuslice makes itself.

use std::ffi::{c_char, c_void};

use super::abi::*;

bind! {
    rtSetDevice(device: Ordinal);
    rtGetDevice(device: *mut Ordinal);
    rtGetDevicePhyIdByIndex(device: u32, physical: *mut u32);
    rtsGetPrimaryCtxState(device: Ordinal, flags: *mut u32, active: *mut i32);
    rtCtxGetCurrent(context: *mut Handle);
    rtCtxSetCurrent(context: Handle);
    rtsGetDeviceResLimit(device: Ordinal, kind: i32, cores: *mut u32);
    rtsSetDeviceResLimit(device: Ordinal, kind: i32, cores: u32);
    rtsSetStreamResLimit(stream: Handle, kind: i32, cores: u32);
    rtMemGetInfoEx(pool: i32, free: *mut u64, total: *mut u64);
    rtMalloc(pointer: *mut DevicePointer, bytes: u64, kind: u32, module: u16);
    rtMemAllocManaged(pointer: *mut DevicePointer, bytes: u64, flags: u32, module: u16);
    rtFree(pointer: DevicePointer);
    rtMemFreeManaged(pointer: DevicePointer);
    rtMemPoolCreate(pool: *mut Handle, properties: *const PoolProperties);
    rtMemPoolMallocAsync(pointer: *mut DevicePointer, bytes: u64, pool: Handle, stream: Handle);
    rtMemPoolFreeAsync(pointer: DevicePointer, stream: Handle);
    rtMemPoolGetAttr(pool: Handle, attribute: i32, value: *mut c_void);
    rtMemPoolTrimTo(pool: Handle, keep: u64);
    rtMemcpyAsync(to: DevicePointer, room: u64, from: DevicePointer, bytes: u64, kind: i32, stream: Handle);
    rtStreamCreate(stream: *mut Handle, priority: i32);
    rtStreamQuery(stream: Handle);
    rtStreamSynchronize(stream: Handle);
    rtStreamGetCaptureInfo(stream: Handle, status: *mut i32, model: *mut Handle);
    rtEventCreateWithFlag(event: *mut Handle, flags: u32);
    rtEventCreateExWithFlag(event: *mut Handle, flags: u32);
    rtEventRecord(event: Handle, stream: Handle);
    rtEventQueryStatus(event: Handle, is_done: *mut i32);
    rtEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);
    rtEventDestroy(event: Handle);
    rtEventSynchronize(event: Handle);
    rtGetDeviceCount(count: *mut i32);
    rtDeviceSynchronize();
    rtGetLastError(level: i32);
    rtPeekAtLastError(level: i32);
    rtsPointerGetAttributes(pointer: DevicePointer, attributes: *mut PointerAttributes);
    rtMallocHost(pointer: *mut DevicePointer, bytes: u64, module: u16);
    rtFreeHost(pointer: DevicePointer);
    rtHostRegisterV2(pointer: DevicePointer, bytes: u64, flags: u32);
    rtsHostUnregister(pointer: DevicePointer);
    rtHostGetDevicePointer(pointer: DevicePointer, on_device: *mut DevicePointer, flags: u32);
    rtMemPoolSetAttr(pool: Handle, attribute: i32, value: *const c_void);
    rtMemPoolDestroy(pool: Handle);
    rtMemGetAllocationGranularity(properties: *const PhysicalProperties, option: i32, bytes: *mut usize);
    rtReserveMemAddress(start: *mut DevicePointer, bytes: usize, alignment: usize, hint: u64, flags: u64);
    rtReleaseMemAddress(start: DevicePointer);
    rtMallocPhysical(page: *mut u64, bytes: usize, properties: *const PhysicalProperties, flags: u64);
    rtFreePhysical(page: u64);
    rtMapMem(at: DevicePointer, bytes: usize, offset: usize, page: u64, flags: u64);
    rtMemSetAccess(start: DevicePointer, bytes: usize, rights: *const Access, count: usize);
    rtUnmapMem(at: DevicePointer);
    rtMemsetAsync(to: DevicePointer, room: u64, value: u32, bytes: u64, stream: Handle);
    rtMemManagedPrefetchAsync(start: DevicePointer, bytes: usize, to: Location, flags: u32, stream: Handle);
    rtMemManagedAdvise(start: DevicePointer, bytes: u64, advice: u16, place: Location);
    rtMemGetAddressRange(pointer: DevicePointer, start: *mut DevicePointer, bytes: *mut u64);
    rtMemGetAccess(pointer: DevicePointer, user: *const [u32; 2], flags: *mut u64);
    rtsLaunchHostFunc(stream: Handle, function: extern "C" fn(*mut c_void), data: *mut c_void);
    rtsBinaryLoadFromData(image: *const u8, bytes: u64, options: usize, binary: *mut Handle);
    rtsBinaryUnload(binary: Handle);
    rtsFuncGetByName(binary: Handle, name: *const c_char, function: *mut Handle);
    rtLaunchKernelWithArgsArray(
        function: Handle, blocks: u32, stream: Handle, options: usize, arguments: *const *const u64
    );
    rtStreamDestroy(stream: Handle);
    rtStreamWaitEvent(stream: Handle, event: Handle);
    rtThreadExchangeCaptureMode(mode: *mut i32);
    rtModelDestroyRegisterCallback(model: Handle, end: extern "C" fn(*mut c_void), data: *mut c_void);
}
