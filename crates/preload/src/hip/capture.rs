//! Hooks that tell the pacer when a stream must not be queried: during a capture, and once it is destroyed.
//! A query of an event reads the stream that it was recorded on, so the same holds for those.

use gpuslice_driver::hip::abi::*;

use super::cards::current_device;
use super::managed::forget_vanished;
use super::streams::{HipStreams, named_stream};
use super::{LIBRARY, runtime};
use crate::pacer::{Streams, Word, begin_capture, end_capture, release_stream};
use crate::process::Process;

hooks! {
    hipStreamBeginCapture hipStreamBeginCapture_spt(stream: Handle, mode: Word) => {
        |hook, native| without_markers(named_stream(hook, stream), || begin_capture::<HipStreams>(native))
    }
    hipStreamBeginCaptureToGraph(stream: Handle, a: Word, b: Word, c: Word, d: Word, mode: Word) => {
        |hook, native| without_markers(named_stream(hook, stream), || begin_capture::<HipStreams>(native))
    }
    // This is how a stream joins a capture.
    hipStreamWaitEvent hipStreamWaitEvent_spt(stream: Handle, event: Handle, flags: Word) => {
        |hook, native| match Process::current() {
            Some(process) if process.hip.pacer.is_capturing() => without_markers(named_stream(hook, stream), native),
            _ => native(),
        }
    }
    hipStreamEndCapture hipStreamEndCapture_spt(stream: Handle, graph: Word) => {
        |hook, native| end_capture::<HipStreams>(named_stream(hook, stream), native)
    }
    hipStreamDestroy(stream: Handle) => {
        |_, native| without_markers(stream, || release_stream::<HipStreams>(stream, native))
    }
    hipDeviceReset() => { |_, native| reset(native) }
}

fn without_markers(stream: Handle, call: impl Fn() -> Status) -> Status {
    match Process::current().and_then(|process| Some((process, HipStreams::id_of(stream)?))) {
        Some((process, id)) => process.hip.pacer.without_markers(id, call),
        None => call(),
    }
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
