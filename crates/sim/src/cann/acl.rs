//! ACL, the public layer. As in CANN, each call goes on to the runtime as to another library.

use gpuslice_driver::cann::abi::*;

use super::devices::*;
use super::memory::*;
use super::work::*;
use crate::ffi::{In, Out};

/// `aclrtPhysicalMemProp`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Placement {
    kinds: [u32; 3],
    device: Ordinal,
    side: u32,
}

runtime! {
    aclInit aclFinalize() => Ok(());
    aclrtGetDeviceCount(count: Out<i32>) => forward!(rtGetDeviceCount(count));
    aclrtSetDevice(device: Ordinal) => forward!(rtSetDevice(device));
    aclrtGetDevice(device: Out<Ordinal>) => forward!(rtGetDevice(device));
    aclrtResetDevice(device: Ordinal) => forward!(rtDeviceReset(device));
    aclrtResetDeviceForce(device: Ordinal) => forward!(rtDeviceResetForce(device));
    aclrtCreateContext(context: Out<Handle>, device: Ordinal) => forward!(rtCtxCreateEx(context, 0, device));
    aclrtDestroyContext(context: Handle) => forward!(rtCtxDestroyEx(context));
    aclrtSetCurrentContext(context: Handle) => forward!(rtCtxSetCurrent(context));
    aclrtGetCurrentContext(context: Out<Handle>) => forward!(rtCtxGetCurrent(context));
    aclrtGetDeviceResLimit(device: Ordinal, kind: i32, cores: Out<u32>) => {
        forward!(rtsGetDeviceResLimit(device, kind, cores))
    };
    aclrtSetDeviceResLimit(device: Ordinal, kind: i32, cores: u32) => forward!(rtsSetDeviceResLimit(device, kind, cores));
    aclrtResetDeviceResLimit(device: Ordinal) => forward!(rtsResetDeviceResLimit(device));
    aclrtGetStreamResLimit(stream: Handle, kind: i32, cores: Out<u32>) => {
        forward!(rtsGetStreamResLimit(stream, kind, cores))
    };
    aclrtSetStreamResLimit(stream: Handle, kind: i32, cores: u32) => forward!(rtsSetStreamResLimit(stream, kind, cores));
    aclrtResetStreamResLimit(stream: Handle) => forward!(rtsResetStreamResLimit(stream));

    aclrtGetMemInfo(pool: i32, free: Out<u64>, total: Out<u64>) => forward!(rtMemGetInfoEx(pool, free, total));
    aclrtMalloc(out: Out<u64>, bytes: u64, policy: u32) => forward!(rtMalloc(out, padded(bytes)? + 32, type_of(policy), 0));
    aclrtMallocAlign32(out: Out<u64>, bytes: u64, policy: u32) => forward!(rtMalloc(out, padded(bytes)?, type_of(policy), 0));
    aclrtMallocCached(out: Out<u64>, bytes: u64, policy: u32) => {
        forward!(rtMallocCached(out, padded(bytes)? + 32, type_of(policy), 0))
    };
    aclrtMallocWithCfg(out: Out<u64>, bytes: u64, policy: u32, config: usize) => {
        forward!(rtsMalloc(out, bytes, policy, 0, config))
    };
    aclrtMallocHost(out: Out<u64>, bytes: u64) => forward!(rtMallocHost(out, bytes));
    aclrtFree(pointer: u64) => forward!(rtFree(pointer));
    aclrtFreeHost(pointer: u64) => forward!(rtFreeHost(pointer));
    aclrtMallocPhysical(out: Out<Handle>, bytes: u64, placement: In<Placement>, flags: u64) => {
        let Placement { device, side, .. } = placement.get()?;
        forward!(rtMallocPhysical(out, bytes, In::of(&PhysicalProperties { side, device, ..Default::default() }), flags))
    };
    aclrtFreePhysical(handle: Handle) => forward!(rtFreePhysical(handle));
    aclrtMemcpy(to: u64, room: u64, from: u64, bytes: u64) => call!(rtMemcpy(to, room, from, bytes));
    aclrtMemcpyAsync(to: u64, room: u64, from: u64, bytes: u64, kind: i32, stream: Handle) => {
        forward!(rtMemcpyAsync(to, room, from, bytes, kind, stream))
    };

    aclrtCreateStream(stream: Out<Handle>) => forward!(rtStreamCreate(stream, 0));
    aclrtDestroyStream(stream: Handle) => forward!(rtStreamDestroy(stream));
    aclrtSynchronizeStream(stream: Handle) => forward!(rtStreamSynchronize(stream));
    aclrtSynchronizeDevice() => forward!(rtDeviceSynchronize());
    aclrtCreateEvent aclrtCreateEventWithFlag(event: Out<Handle>) => call!(rtEventCreate(event));
    aclrtDestroyEvent(event: Handle) => forward!(rtEventDestroy(event));
    aclrtRecordEvent(event: Handle, stream: Handle) => forward!(rtEventRecord(event, stream));
    aclrtSynchronizeEvent(event: Handle) => forward!(rtEventSynchronize(event));
    aclrtEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) => {
        forward!(rtEventElapsedTime(milliseconds, start, end))
    };
    aclrtLaunchKernelWithHostArgs(function: Handle, blocks: u32, stream: Handle, config: usize, arguments: Arguments, size: u64) => {
        forward!(rtsLaunchKernelWithHostArgs(function, blocks, stream, config, arguments, size as u32, 0, 0))
    };
    aclmdlRICaptureBegin(stream: Handle, mode: i32) => forward!(rtStreamBeginCapture(stream, mode));
    aclmdlRICaptureEnd(stream: Handle, model: Out<Handle>) => forward!(rtStreamEndCapture(stream, model));
    aclmdlRIExecuteAsync(model: Handle, stream: Handle) => forward!(rtModelExecute(model, stream, 0));
    aclmdlRIExecute(model: Handle, timeout: i32) => forward!(rtsModelExecute(model, timeout));
}

fn padded(bytes: u64) -> Result<u64, Status> {
    (1..u64::MAX - 64).contains(&bytes).then(|| bytes.next_multiple_of(32)).ok_or(INVALID_VALUE)
}

/// The runtime has a bit for each of ACL's policies, in their order.
fn type_of(policy: u32) -> u32 {
    0x400 << (policy & 7)
}
