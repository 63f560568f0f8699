//! CANN's streams and events, for the pacer, and the hooks that tell when a stream's work does not run.

use std::sync::Mutex;

use gpuslice_driver::cann::abi::*;
use gpuslice_ledger::Uuid;
use rustc_hash::FxHashSet;

use super::devices::{in_use, note_context};
use super::{LIBRARY, runtime};
use crate::guest::lock;
use crate::hook::outermost;
use crate::pacer::{Pacer, Streams, Word, begin_capture, end_capture, release_stream};
use crate::process::Process;

/// The streams that are bound to a model or are updating one. As in a capture, their work runs only with the model.
pub type ModelStreams = Mutex<FxHashSet<Handle>>;

hooks! {
    rtStreamBeginCapture(stream: Handle, mode: i32) => { |_, native| begin_capture::<CannStreams>(native) }
    rtStreamBeginCaptureToModel(stream: Handle, model: Handle, mode: i32) => {
        |_, native| begin_capture::<CannStreams>(native)
    }
    rtStreamEndCapture(stream: Handle, model: Word) => { |_, native| end_capture::<CannStreams>(stream, native) }
    rtModelBindStream rtsModelBindStream(model: Handle, stream: Handle, flags: u32) => {
        |_, native| bind(stream, &native)
    }
    rtsStreamBeginTaskUpdate(stream: Handle, tasks: Handle) => { |_, native| bind(stream, &native) }
    rtsStreamEndTaskUpdate(stream: Handle) => { |_, native| unbind(stream, &native) }
    rtModelUnbindStream rtsModelUnbindStream(model: Handle, stream: Handle) => {
        |_, native| unbind(stream, &native)
    }
    rtStreamDestroy rtStreamDestroyForce(stream: Handle) => { |_, native| destroy(stream, &native) }
    rtsStreamDestroy(stream: Handle, flags: u64) => { |_, native| destroy(stream, &native) }
}

fn bind(stream: Handle, native: &impl Fn() -> Status) -> Status {
    outermost(native, || begin_capture::<CannStreams>(|| noting_bound(stream, true, native())))
}

fn unbind(stream: Handle, native: &impl Fn() -> Status) -> Status {
    outermost(native, || end_capture::<CannStreams>(stream, || noting_bound(stream, false, native())))
}

fn noting_bound(stream: Handle, is_bound: bool, status: Status) -> Status {
    if let Some(process) = Process::current().filter(|_| status == SUCCESS) {
        let mut streams = lock(&process.cann.model_streams);
        let _ = if is_bound { streams.insert(stream) } else { streams.remove(&stream) };
    }
    status
}

fn is_bound(stream: Handle) -> bool {
    Process::current().is_some_and(|process| lock(&process.cann.model_streams).contains(&stream))
}

fn destroy(stream: Handle, native: &impl Fn() -> Status) -> Status {
    outermost(native, || {
        // A model that is destroyed lets go of its streams unseen.
        if is_bound(stream) {
            end_capture::<CannStreams>(stream, || noting_bound(stream, false, SUCCESS));
        }
        release_stream::<CannStreams>(stream, native)
    })
}

#[inline]
pub fn current_context() -> Option<Handle> {
    let mut context = 0;
    // SAFETY: the output is a live local.
    (unsafe { runtime()?.rtCtxGetCurrent(&mut context) } == SUCCESS).then_some(context)
}

/// The pacer passes only streams, markers and contexts that still exist. The runtime takes a launch only on a stream of
/// the thread's own context, so that is the stream's.
pub struct CannStreams;

impl Streams for CannStreams {
    const OUT_OF_MEMORY: i32 = OUT_OF_MEMORY;

    fn pacer(process: &Process) -> &Pacer {
        &process.cann.pacer
    }

    fn is_running(stream: Handle) -> bool {
        // The default stream cannot be captured, and asking would leave an error behind.
        if stream == 0 {
            return true;
        }
        let mut status = 0;
        // SAFETY: the stream is one that the program is using, and the outputs are live locals. Where the call fails,
        // as in a runtime that cannot capture, the status stays 0.
        runtime().map(|api| unsafe { api.rtStreamGetCaptureInfo(stream, &mut status, &mut 0) });
        status == 0 && !is_bound(stream)
    }

    #[inline]
    fn id_of(stream: Handle) -> Option<u64> {
        // Both are addresses, and so differ.
        if stream == 0 { current_context() } else { Some(stream) }.map(|id| id as u64)
    }

    fn locate(_: Handle) -> Option<(Handle, Uuid)> {
        let process = Process::current()?;
        let (context, device) = (current_context()?, in_use(process)?);
        note_context(process, context, device);
        Some((context, device.card))
    }

    #[inline]
    fn is_shared(_: Handle) -> bool {
        true
    }

    fn drained(context: Handle, stream: Handle) -> bool {
        // SAFETY: both exist. Only the sampler asks this, and its thread has no context that it would lose.
        runtime().is_none_or(|api| unsafe {
            api.rtCtxSetCurrent(context) != SUCCESS
                || !Self::is_running(stream)
                || api.rtStreamQuery(stream) != STREAM_PENDING
        })
    }

    fn new_marker(_: Handle) -> Option<Handle> {
        let (api, mut event) = (runtime()?, 0);
        // SAFETY: the output is a live local. The smallest cards have only the older call.
        let made = unsafe {
            api.rtEventCreateExWithFlag(&mut event, EVENT_MARKS_PROGRESS) == SUCCESS
                || api.rtEventCreateWithFlag(&mut event, EVENT_MARKS_PROGRESS) == SUCCESS
        };
        made.then_some(event)
    }

    #[inline]
    fn place(marker: Handle, stream: Handle) -> bool {
        let may_record = || Process::current().is_some_and(|process| process.cann.pacer.is_capturing());
        // SAFETY: both exist.
        let record = || runtime().is_some_and(|api| unsafe { api.rtEventRecord(marker, stream) } == SUCCESS);
        (!may_record() || Self::is_running(stream)) && record()
    }

    fn finished(&marker: &Handle) -> bool {
        let mut is_done = 0;
        // SAFETY: the marker exists, and the output is a live local. `rtEventQuery` refuses events of this kind.
        runtime().is_none_or(|api| unsafe { api.rtEventQueryStatus(marker, &mut is_done) } != SUCCESS) || is_done != 0
    }

    fn discard(marker: Handle) {
        // SAFETY: the marker exists, and the pacer forgets it.
        runtime().map(|api| unsafe { api.rtEventDestroy(marker) });
    }

    /// CANN's capture modes forbid only synchronous copies and fills.
    fn exchange_capture_mode(_: &mut i32) {}
}
