//! Hooks that tell the pacer when a stream must not be queried: during a capture, and once it is destroyed.

use gpuslice_driver::cuda::abi::*;

use super::streams::{id_of, is_running, named_stream};
use super::{Hook, Word};
use crate::process::Process;

hooks! {
    cuStreamBeginCapture cuStreamBeginCapture_ptsz(stream: Handle) => { |_, native| begin(native) }
    cuStreamBeginCapture_v2 cuStreamBeginCapture_v2_ptsz
    cuStreamBeginCaptureToCig cuStreamBeginCaptureToCig_ptsz(stream: Handle, a: Word) => { |_, native| begin(native) }
    cuStreamBeginRecaptureToGraph
    cuStreamBeginRecaptureToGraph_ptsz(stream: Handle, a: Word, b: Word, c: Word, d: Word) => {
        |_, native| begin(native)
    }
    cuStreamBeginCaptureToGraph
    cuStreamBeginCaptureToGraph_ptsz(stream: Handle, a: Word, b: Word, c: Word, d: Word, e: Word) => {
        |_, native| begin(native)
    }
    cuStreamEndCapture cuStreamEndCapture_ptsz(stream: Handle, graph: Word) => {
        |hook, native| end(hook, stream, native)
    }
    cuStreamEndCaptureToCig cuStreamEndCaptureToCig_ptsz(stream: Handle) => { |hook, native| end(hook, stream, native) }
    cuStreamDestroy cuStreamDestroy_v2(stream: Handle) => {
        |_, native| {
            if let Some(process) = Process::current() {
                // A stream that is in a capture has been released already.
                is_running(stream).then(|| id_of(stream).map(|id| process.cuda.pacer.release_stream(id)));
            }
            native()
        }
    }
}

fn begin(native: impl Fn() -> Status) -> Status {
    let Some(process) = Process::current() else { return native() };
    process.cuda.pacer.begin_capture();
    let status = native();
    if status != SUCCESS {
        process.cuda.pacer.end_capture();
    }
    status
}

/// A call that fails may have ended the capture too, so the stream is asked.
fn end(hook: &Hook, stream: Handle, native: impl Fn() -> Status) -> Status {
    let Some(process) = Process::current() else { return native() };
    let stream = named_stream(hook, stream);
    let was_capturing = !is_running(stream);
    let status = native();
    if was_capturing && is_running(stream) {
        process.cuda.pacer.end_capture();
    }
    status
}
