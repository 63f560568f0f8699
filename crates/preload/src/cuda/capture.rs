//! Hooks that tell the pacer when a stream must not be queried: during a capture, and once it is destroyed.

use gpuslice_driver::cuda::abi::*;

use super::LIBRARY;
use super::streams::{CudaStreams, named_stream};
use crate::hook::Hook;
use crate::pacer::{Word, begin_capture, end_capture, release_stream};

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
    cuStreamDestroy cuStreamDestroy_v2(stream: Handle) => { |_, native| release_stream::<CudaStreams>(stream, native) }
}

fn end(hook: &Hook, stream: Handle, native: impl Fn() -> Status) -> Status {
    end_capture::<CudaStreams>(named_stream(hook, stream), native)
}

fn begin(native: impl Fn() -> Status) -> Status {
    begin_capture::<CudaStreams>(native)
}
