//! Streams, events, models and launches. A kernel from a loaded binary is one of the simulated CUDA card's, with a
//! thread for each block. Any other spins for the nanoseconds in its first argument.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{c_char, c_void};
use std::sync::Mutex;

use gpuslice_driver::cann::abi::*;
use gpuslice_driver::cuda::abi::{NOT_READY, STREAM_NON_BLOCKING, USER_OBJECT_MOVE, USER_OBJECT_NO_SYNC};

use super::{lock, outcome_of};
use crate::cuda::Outcome;
use crate::cuda::api::contexts::cuCtxSynchronize;
use crate::cuda::api::copies::*;
use crate::cuda::api::launches::*;
use crate::cuda::api::streams::*;
use crate::cuda::driver::CAPTURE_MODE;
use crate::ffi::{In, Out};

/// The block of a kernel's arguments.
pub type Arguments = In<u64>;

/// Added to the handle of a function that was found by its name.
const LOADED: Handle = 0x5100_0000;

/// The model that each stream is bound to. Its work is recorded as in a capture, which the runtime does not admit to.
static BOUND: Mutex<BTreeMap<Handle, Handle>> = Mutex::new(BTreeMap::new());
/// The events of the newer kind, which `rtEventQuery` refuses.
static REUSABLE: Mutex<BTreeSet<Handle>> = Mutex::new(BTreeSet::new());
/// A model takes each function only once.
static CALLBACKS: Mutex<BTreeSet<(Handle, usize)>> = Mutex::new(BTreeSet::new());

runtime! {
    rtStreamCreate(stream: Out<Handle>, priority: i32) => call!(cuStreamCreate(stream, STREAM_NON_BLOCKING));
    rtStreamDestroy rtStreamDestroyForce(stream: Handle) => call!(cuStreamDestroy_v2(stream));
    rtStreamQuery(stream: Handle) => pending_as(STREAM_PENDING, relaxed(|| call!(cuStreamQuery(stream))));
    rtStreamSynchronize(stream: Handle) => call!(cuStreamSynchronize(stream));
    rtDeviceSynchronize() => call!(cuCtxSynchronize());
    rtStreamWaitEvent(stream: Handle, event: Handle) => call!(cuStreamWaitEvent(stream, event, 0));

    rtEventCreate rtEventCreateWithFlag(event: Out<Handle>) => relaxed(|| call!(cuEventCreate(event, 0)));
    rtEventCreateExWithFlag(event: Out<Handle>) => {
        let made = outcome_of(|made| call!(rtEventCreate(made)))?;
        lock(&REUSABLE).insert(made);
        event.set(made)
    };
    rtEventDestroy(event: Handle) => call!(cuEventDestroy_v2(event));
    rtEventRecord(event: Handle, stream: Handle) => call!(cuEventRecord(event, stream));
    rtEventQuery(event: Handle) => {
        let is_reusable = lock(&REUSABLE).contains(&event);
        if is_reusable { Err(NOT_SUPPORTED) } else { pending_as(EVENT_PENDING, relaxed(|| call!(cuEventQuery(event)))) }
    };
    rtEventQueryStatus(event: Handle, is_done: Out<i32>) => match relaxed(|| call!(cuEventQuery(event))) {
        Err(NOT_READY) => is_done.set(0),
        outcome => outcome.and_then(|()| is_done.set(1)),
    };
    rtEventSynchronize(event: Handle) => call!(cuEventSynchronize(event));
    rtEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) => {
        pending_as(EVENT_PENDING, call!(cuEventElapsedTime(milliseconds, start, end)))
    };

    rtStreamBeginCapture(stream: Handle, mode: i32) => call!(cuStreamBeginCapture_v2(stream, mode));
    rtStreamEndCapture(stream: Handle, model: Out<Handle>) => call!(cuStreamEndCapture(stream, model));
    rtStreamGetCaptureInfo(stream: Handle, status: Out<i32>, model: Out<Handle>) => {
        assert!(stream != 0, "the runtime would log an error, and leave it as the thread's last");
        if lock(&BOUND).contains_key(&stream) {
            return status.set(0);
        }
        call!(cuStreamGetCaptureInfo_v2(stream, status, Out::to(&mut 0), model))
    };
    rtModelDestroyRegisterCallback(model: Handle, end: extern "C" fn(*mut c_void), data: usize) => {
        lock(&CALLBACKS).insert((model, end as usize)).then_some(()).ok_or(INVALID_VALUE)?;
        let object = outcome_of(|object| call!(cuUserObjectCreate(object, data, end, 1, USER_OBJECT_NO_SYNC)))?;
        call!(cuGraphRetainUserObject(model, object, 1, USER_OBJECT_MOVE))
    };
    rtModelDestroy(model: Handle) => call!(cuGraphDestroy(model));
    rtThreadExchangeCaptureMode(mode: Out<i32>) => call!(cuThreadExchangeStreamCaptureMode(mode));
    rtModelBindStream(model: Handle, stream: Handle, flags: u32) => {
        call!(cuStreamBeginCapture_v2(stream, CAPTURE_MODE_RELAXED)).map(|()| lock(&BOUND).extend([(stream, model)]))
    };
    rtModelUnbindStream(model: Handle, stream: Handle) => {
        lock(&BOUND).remove(&stream).filter(|&bound_to| bound_to == model).ok_or(INVALID_VALUE)?;
        call!(cuStreamEndCapture(stream, Out::to(&mut 0)))
    };
    rtsStreamBeginTaskUpdate(stream: Handle, tasks: Handle) => call!(rtModelBindStream(0, stream, 0));
    rtsStreamEndTaskUpdate(stream: Handle) => call!(rtModelUnbindStream(0, stream));
    rtGeneralCtrl(words: In<usize>, count: u32, call: u32) => match call {
        general::FFTS => launch(1, In::of(&(words.get()? as u64)), words.nth(1)?),
        _ => Err(NOT_SUPPORTED),
    };
    rtModelExecute(model: Handle, stream: Handle, flags: u32) => call!(cuGraphLaunch(model, stream));
    rtsModelExecute(model: Handle, timeout: i32) => call!(cuGraphLaunch(model, 0)).and(call!(cuStreamSynchronize(0)));

    rtKernelLaunch(function: Handle, blocks: u32, arguments: Arguments, size: u32, sm: usize, stream: Handle) => {
        launch(blocks, arguments, stream)
    };
    rtKernelLaunchWithFlagV2 rtAicpuKernelLaunchWithFlag rtVectorCoreKernelLaunch(
        function: Handle, blocks: u32, info: In<Arguments>, sm: usize, stream: Handle
    ) => launch(blocks, info.get()?, stream);
    rtKernelLaunchWithHandleV2 rtAicpuKernelLaunchExWithArgs(
        binary: Handle, key: u64, blocks: u32, info: In<Arguments>, sm: usize, stream: Handle
    ) => launch(blocks, info.get()?, stream);
    rtLaunchKernelByFuncHandleV3(function: Handle, blocks: u32, info: In<Arguments>, stream: Handle) => {
        launch(blocks, info.get()?, stream)
    };
    rtLaunchKernelWithArgsArray(function: Handle, blocks: u32, stream: Handle, config: usize, each: In<Arguments>) => {
        match function.checked_sub(LOADED) {
            Some(kernel @ ..0x100) => call!(cuLaunchKernel(kernel, blocks, 1, 1, 1, 1, 1, 0, stream, each)),
            _ => launch(blocks, each.get()?, stream),
        }
    };
    rtsBinaryLoadFromData(image: In<c_char>, bytes: u64, options: usize, binary: Out<Handle>) => {
        call!(cuModuleLoadData(binary, image))
    };
    rtsBinaryUnload(binary: Handle) => call!(cuModuleUnload(binary));
    rtsFuncGetByName(binary: Handle, name: In<c_char>, function: Out<Handle>) => {
        function.set(LOADED + outcome_of(|it| call!(cuModuleGetFunction(it, binary, name))).map_err(|_| INVALID_VALUE)?)
    };
    rtsLaunchHostFunc(stream: Handle, function: extern "C" fn(*mut c_void), data: usize) => {
        call!(cuLaunchHostFunc(stream, function, data))
    };
    rtLaunchSIMTKernelWithArgsArray(
        function: Handle, grid: Extent, block: Extent, shared: u64, stream: Handle, config: usize, each: In<Arguments>
    ) => launch(grid.0[0], each.get()?, stream);
    rtsLaunchKernelWithHostArgs rtsLaunchKernelWithDevArgs rtsLaunchKernelWithConfig(
        function: Handle, blocks: u32, stream: Handle, config: usize, arguments: Arguments, size: u32, a: usize, b: u32
    ) => launch(blocks, arguments, stream);

    rtMemcpy(to: u64, room: u64, from: u64, bytes: u64) => fits(room, bytes).and_then(|()| call!(cuMemcpy(to, from, bytes)));
    rtMemcpyAsync(to: u64, room: u64, from: u64, bytes: u64, kind: i32, stream: Handle) => {
        fits(room, bytes).and_then(|()| call!(cuMemcpyAsync(to, from, bytes, stream)))
    };
    rtMemsetAsync(to: u64, room: u64, value: u32, bytes: u64, stream: Handle) => {
        fits(room, bytes).and_then(|()| call!(cuMemsetD8Async(to, value as u8, bytes, stream)))
    };
}

#[repr(C)]
pub struct Extent([u32; 3]);

fn pending_as(status: Status, outcome: Outcome) -> Outcome {
    outcome.map_err(|found| if found == NOT_READY { status } else { found })
}

/// CANN's capture modes forbid no query.
fn relaxed(call: impl FnOnce() -> Outcome) -> Outcome {
    let before = CAPTURE_MODE.replace(CAPTURE_MODE_RELAXED);
    (call(), CAPTURE_MODE.set(before)).0
}

fn fits(room: u64, bytes: u64) -> Outcome {
    (bytes <= room).then_some(()).ok_or(INVALID_VALUE)
}

fn launch(blocks: u32, arguments: Arguments, stream: Handle) -> Outcome {
    const SPIN: Handle = 1;
    call!(cuLaunchKernel(SPIN, blocks, 1, 1, 1, 1, 1, 0, stream, In::of(&arguments)))
}
