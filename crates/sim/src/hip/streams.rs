//! Streams, events and capture.

use std::ffi::c_void;

use gpuslice_driver::cuda::abi::CAPTURED_EVENT;
use gpuslice_driver::hip::abi::*;

use super::outcome;
use super::runtime::ask;
use crate::cuda::api::streams::*;
use crate::cuda::driver::Call;
use crate::ffi::Out;

calls! {
    hipStreamCreate(stream: Out<Handle>) => |_| cuda!(streams::cuStreamCreate(stream, 0));
    hipStreamCreateWithFlags hipStreamCreateWithPriority(stream: Out<Handle>, flags: u32) => |_| {
        cuda!(streams::cuStreamCreate(stream, flags))
    };
    hipStreamDestroy(stream: Handle) => |_| {
        let _ = ask(|call| call.stream(stream).and_then(|stream| call.wait(call.tail(stream))));
        cuda!(streams::cuStreamDestroy_v2(stream))
    };
    hipStreamGetDevice(stream: Handle, device: Out<Ordinal>) => |_| {
        device.set(ask(|call| call.stream(stream).map(|it| call.contexts[&call.engine.streams[&it].context].device))?)
    };
    hipStreamQuery hipStreamQuery_spt(stream: Handle) => |null| on(null.unless(stream), cuStreamQuery);
    hipStreamSynchronize hipStreamSynchronize_spt(stream: Handle) => |null| {
        on(null.unless(stream), cuStreamSynchronize)
    };
    hipStreamWaitEvent hipStreamWaitEvent_spt(stream: Handle, event: Handle, flags: u32) => |null| {
        cuda!(streams::cuStreamWaitEvent(null.unless(stream), event, flags))
    };

    hipEventCreate hipEventCreateWithFlags(event: Out<Handle>) => |_| cuda!(streams::cuEventCreate(event, 0));
    hipEventDestroy(event: Handle) => |_| on(event, cuEventDestroy_v2);
    hipEventRecord hipEventRecord_spt(event: Handle, stream: Handle) => |null| {
        cuda!(streams::cuEventRecord(event, null.unless(stream)))
    };
    hipEventQuery(event: Handle) => |_| ask(|call| read_stream_of(call, event)).and_then(|()| on(event, cuEventQuery));
    hipEventSynchronize(event: Handle) => |_| {
        ask(|call| read_stream_of(call, event)).and_then(|()| on(event, cuEventSynchronize))
    };
    hipEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) => |_| {
        // SAFETY: the output is the caller's.
        outcome(unsafe { cuEventElapsedTime(milliseconds, start, end) })
    };

    hipStreamBeginCapture hipStreamBeginCapture_spt(stream: Handle, mode: i32) => |null| {
        cuda!(streams::cuStreamBeginCapture_v2(null.unless(stream), mode))
    };
    hipStreamEndCapture hipStreamEndCapture_spt(stream: Handle, graph: Out<Handle>) => |null| {
        cuda!(streams::cuStreamEndCapture(null.unless(stream), graph))
    };
    hipStreamIsCapturing hipStreamIsCapturing_spt(stream: Handle, status: Out<i32>) => |null| {
        bind_for(null.unless(stream))?;
        // SAFETY: the output is the caller's.
        outcome(unsafe { cuStreamIsCapturing(null.unless(stream), status) })
    };
    hipStreamGetCaptureInfo_v2(stream: Handle, status: Out<i32>, id: Out<u64>, graph: Out<Handle>) => |_| {
        cuda!(streams::cuStreamGetCaptureInfo_v2(stream, status, id, graph))
    };
    hipUserObjectCreate(
        object: Out<Handle>, data: usize, end: extern "C" fn(*mut c_void), count: u32, flags: u32
    ) => |_| cuda!(streams::cuUserObjectCreate(object, data, end, count, flags));
    hipGraphRetainUserObject(graph: Handle, object: Handle, count: u32, flags: u32) => |_| {
        cuda!(streams::cuGraphRetainUserObject(graph, object, count, flags))
    };
    hipThreadExchangeStreamCaptureMode(mode: Out<i32>) => |_| {
        // SAFETY: the mode is the caller's.
        outcome(unsafe { cuThreadExchangeStreamCaptureMode(mode) })
    };
}

/// As the real one does, with no check that the stream still exists.
fn read_stream_of(call: &mut Call, event: Handle) -> crate::cuda::Outcome {
    let Some(((stream, _), _)) = call.events.get(&event).and_then(|event| event.recorded.clone()) else {
        return Ok(());
    };
    if call.engine.streams.get(&stream).is_none_or(|it| it.destroyed) {
        used_after_free()
    }
    call.capture_of(stream).map_or(Ok(()), |capture| capture.spoil(CAPTURED_EVENT))
}

/// Waits for the thread's own streams, and destroys them, when the thread ends.
pub struct ThreadEnd(pub std::thread::ThreadId);

impl Drop for ThreadEnd {
    fn drop(&mut self) {
        let _ = ask(|call| {
            let all = call.contexts.values().flat_map(|context| &context.per_thread_streams);
            let own: Vec<Handle> = all.filter(|(thread, _)| *thread == self.0).map(|&(_, stream)| stream).collect();
            own.into_iter()
                .try_for_each(|stream| call.wait(call.tail(stream)).map(|()| drop(call.engine.streams.remove(&stream))))
        });
    }
}

/// Only a default stream depends on the thread's device. A thread that asks about another must not start using a card.
fn bind_for(handle: Handle) -> crate::cuda::Outcome {
    if handle <= PER_THREAD_STREAM { super::runtime::bind_context() } else { Ok(()) }
}

fn on(handle: Handle, call: unsafe extern "C" fn(Handle) -> Status) -> crate::cuda::Outcome {
    // SAFETY: the driver checks the handle.
    bind_for(handle).and_then(|()| outcome(unsafe { call(handle) }))
}
