//! Hooks that tell the pacer when a stream must not be queried: during a capture, and once it is destroyed.

use gpuslice_driver::hip::abi::*;

use super::cards::current_device;
use super::managed::forget_vanished;
use super::streams::{HipStreams, named_stream};
use super::{LIBRARY, runtime};
use crate::pacer::{Word, begin_capture, end_capture, release_stream};
use crate::process::Process;

hooks! {
    hipStreamBeginCapture hipStreamBeginCapture_spt(stream: Handle, mode: Word) => {
        |_, native| begin_capture::<HipStreams>(native)
    }
    hipStreamBeginCaptureToGraph(stream: Handle, a: Word, b: Word, c: Word, d: Word, mode: Word) => {
        |_, native| begin_capture::<HipStreams>(native)
    }
    hipStreamEndCapture hipStreamEndCapture_spt(stream: Handle, graph: Word) => {
        |hook, native| end_capture::<HipStreams>(named_stream(hook, stream), native)
    }
    hipStreamDestroy(stream: Handle) => { |_, native| release_stream::<HipStreams>(stream, native) }
    hipDeviceReset() => { |_, native| reset(native) }
}

/// It destroys the streams of the current device.
fn reset(native: impl Fn() -> Status) -> Status {
    let Some((process, api)) = Process::current().zip(runtime()) else { return native() };
    let mut status = SUCCESS;
    process.hip.pacer.destroying_contexts(|| {
        let device = current_device(api);
        status = native();
        device.into_iter().filter(|_| status == SUCCESS).map(|device| device as Handle).collect()
    });
    if status == SUCCESS {
        forget_vanished(process, api);
    }
    status
}
