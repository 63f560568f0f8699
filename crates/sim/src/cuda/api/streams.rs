//! Streams, events and capture, with the real driver's rules for what spoils a capture.

use std::sync::Arc;

use gpuslice_driver::cuda::abi::*;

use crate::cuda::Outcome;
use crate::cuda::driver::{CAPTURE_MODE, Call, Event, Resource};
use crate::cuda::engine::{Capture, Operation, Progress};
use crate::ffi::Out;

exports! {
    cuStreamCreate cuStreamCreateWithPriority(stream: Out<Handle>, flags: u32) => |call| {
        let (context, device) = (call.current()?, call.context()?.device);
        stream.set(call.new_stream(context, device, flags & STREAM_NON_BLOCKING == 0))
    };
    cuStreamDestroy_v2(stream: Handle) => |call| {
        call.engine.streams.get_mut(&stream).map(|stream| stream.destroyed = true).ok_or(INVALID_HANDLE)
    };
    cuStreamGetId cuStreamGetId_ptsz(stream: Handle, id: Out<u64>) => |call| id.set(call.stream(stream)? as u64);
    cuStreamGetCtx cuStreamGetCtx_ptsz(stream: Handle, context: Out<Handle>) => |call| {
        let stream = call.stream(stream)?;
        context.set(call.engine.streams[&stream].context)
    };
    cuStreamQuery cuStreamQuery_ptsz(stream: Handle) => |call| {
        stream_tails(call, stream)?.into_iter().try_for_each(|tail| query(call, tail))
    };
    cuStreamSynchronize cuStreamSynchronize_ptsz(stream: Handle) => |call| {
        stream_tails(call, stream)?.into_iter().try_for_each(|tail| call.wait(tail))
    };
    cuStreamWaitEvent cuStreamWaitEvent_ptsz(stream: Handle, event: Handle, flags: u32) => |call| {
        let event = call.events.get(&event).ok_or(INVALID_HANDLE)?;
        let progress = event.captured_in.map_or(Ok(event.recorded.as_ref().map(|it| it.0)), |_| Err(NOT_SUPPORTED))?;
        call.queue(stream, progress.map(Operation::Wait)).map(drop)
    };

    cuEventCreate(event: Out<Handle>, flags: u32) => |call| {
        let (context, handle) = (call.current()?, call.new_handle());
        call.events.insert(handle, Event { context, ..Event::default() });
        event.set(handle)
    };
    cuEventDestroy_v2(event: Handle) => |call| call.events.remove(&event).map(drop).ok_or(INVALID_HANDLE);
    cuEventRecord cuEventRecord_ptsz(event: Handle, stream: Handle) => |call| {
        let stream = call.stream(stream)?;
        let context = call.engine.streams[&stream].context;
        call.events.get(&event).filter(|event| event.context == context).ok_or(INVALID_HANDLE)?;
        let (time, captured_in) = (Arc::default(), capture_of(call, stream).map(|_| stream));
        let recorded = Some((call.queue(stream, [Operation::Stamp(Arc::clone(&time))])?, time));
        call.events.insert(event, Event { context, recorded, captured_in });
        Ok(())
    };
    cuEventQuery(event: Handle) => |call| event_progress(call, event)?.map_or(Ok(()), |progress| query(call, progress));
    cuEventSynchronize(event: Handle) => |call| event_progress(call, event)?.map_or(Ok(()), |it| call.wait(it));
    cuEventElapsedTime cuEventElapsedTime_v2(milliseconds: Out<f32>, start: Handle, end: Handle) => |call| {
        call.engine.advance();
        let time = |event| {
            let (_, time) = call.events.get(&event).and_then(|it| it.recorded.as_ref()).ok_or(INVALID_HANDLE)?;
            time.get().copied().ok_or(NOT_READY)
        };
        milliseconds.set((time(end)? - time(start)?).as_secs_f32() * 1e3)
    };

    cuStreamBeginCapture_v2 cuStreamBeginCapture_v2_ptsz(stream: Handle, mode: i32) => |call| {
        let stream = call.stream(stream)?;
        let is_legacy = call.contexts.values().any(|context| context.legacy_stream == stream);
        let idle = call.engine.streams.get_mut(&stream).filter(|it| it.capture.is_none() && !is_legacy);
        let capture = Capture { operations: Vec::new(), mode, thread: std::thread::current().id(), invalidated: false };
        idle.map(|stream| stream.capture = Some(capture)).ok_or(CAPTURE_UNSUPPORTED)
    };
    cuStreamEndCapture cuStreamEndCapture_ptsz(stream: Handle, graph: Out<Handle>) => |call| {
        let stream = call.stream(stream)?;
        let capture = call.engine.streams.get_mut(&stream).and_then(|it| it.capture.take()).ok_or(INVALID_VALUE)?;
        if capture.invalidated {
            return Err(CAPTURE_INVALIDATED);
        }
        graph.set(call.add(Resource::Graph(capture.operations)))
    };
    cuStreamIsCapturing cuStreamIsCapturing_ptsz(stream: Handle, status: Out<i32>) => |call| {
        let stream = queried(call, stream)?;
        if call.ordered_with(stream).into_iter().any(|other| capture_of(call, other).is_some()) {
            return Err(CAPTURE_IMPLICIT);
        }
        status.set(capture_of(call, stream).map_or(0, |capture| 1 + i32::from(capture.invalidated)))
    };
    cuThreadExchangeStreamCaptureMode(mode: Out<i32>) => |_| {
        mode.replace(CAPTURE_MODE.get()).map(|it| CAPTURE_MODE.set(it))
    };
}

fn capture_of(call: &mut Call, stream: Handle) -> Option<&mut Capture> {
    call.engine.streams.get_mut(&stream)?.capture.as_mut()
}

fn query(call: &mut Call, progress: Progress) -> Outcome {
    call.engine.advance();
    if call.engine.reached(progress) { call.engine.fault.map_or(Ok(()), Err) } else { Err(NOT_READY) }
}

/// The ends of the stream, and of those that the legacy stream waits for.
fn stream_tails(call: &mut Call, handle: Handle) -> Outcome<Vec<Progress>> {
    let stream = queried(call, handle)?;
    let is_legacy = call.contexts.values().any(|context| context.legacy_stream == stream);
    let streams = [vec![stream], if is_legacy { call.ordered_with(stream) } else { Vec::new() }].concat();
    for &stream in &streams {
        if let Some(capture) = capture_of(call, stream) {
            capture.invalidated = true;
            return Err(CAPTURE_UNSUPPORTED);
        }
    }
    call.check_unsafe_call().map(|()| streams.into_iter().map(|stream| call.tail(stream)).collect())
}

fn queried(call: &mut Call, stream: Handle) -> Outcome<Handle> {
    call.stream(stream).map_err(|status| if status == INVALID_HANDLE { used_after_free() } else { status })
}

/// On a real card the program might get away with it, which no test should.
pub fn used_after_free() -> ! {
    eprintln!("simulated CUDA card: a destroyed stream or event was queried");
    std::process::abort()
}

/// `None` for an event that was never recorded.
fn event_progress(call: &mut Call, event: Handle) -> Outcome<Option<Progress>> {
    let Some(event) = call.events.get(&event) else { used_after_free() };
    let progress = event.recorded.as_ref().map(|it| it.0);
    if let Some(stream) = event.captured_in {
        capture_of(call, stream).into_iter().for_each(|capture| capture.invalidated = true);
        return Err(CAPTURED_EVENT);
    }
    call.check_unsafe_call().map(|()| progress)
}
