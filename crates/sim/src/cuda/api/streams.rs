//! Streams, events and capture, with the real driver's rules for what spoils a capture.

use std::ffi::c_void;
use std::sync::Arc;

use gpuslice_driver::cuda::abi::*;

use crate::cuda::Outcome;
use crate::cuda::capture::{Capture, Clock, UserObject};
use crate::cuda::driver::{CAPTURE_MODE, Call, Event, Resource};
use crate::cuda::engine::{Operation, Progress};
use crate::ffi::Out;

exports! {
    cuStreamCreate cuStreamCreateWithPriority(stream: Out<Handle>, flags: u32) => |call| {
        let (context, device) = (call.current()?, call.context()?.device);
        stream.set(call.new_stream(context, device, flags & STREAM_NON_BLOCKING == 0))
    };
    cuStreamDestroy_v2(stream: Handle) => |call| {
        call.engine.streams.get_mut(&stream).map(|stream| stream.destroyed = true).ok_or(INVALID_HANDLE)
    };
    cuStreamGetId cuStreamGetId_ptsz(stream: Handle, id: Out<u64>) => |call| {
        let stream = call.stream(stream)?;
        call.check_not_capturing(stream).and_then(|()| id.set(stream as u64))
    };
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
        let stream = call.stream(stream)?;
        let event = call.events.get(&event).ok_or(INVALID_HANDLE)?;
        let (progress, captured_in) = (event.recorded.as_ref().map(|it| it.0), event.captured_in.clone());
        match (captured_in, call.capture_of(stream)) {
            (Some((graph, point)), _) => join(call, stream, graph, point),
            (None, Some(capture)) if progress.is_some() => capture.spoil(CAPTURE_ISOLATION),
            _ => call.queue(stream, progress.map(Operation::Wait)).map(drop),
        }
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
        let (time, graph) = (Arc::default(), call.engine.streams[&stream].capture);
        let captured_in = graph.map(|graph| (graph, call.captures[&graph].clocks[&stream].clone()));
        let stamp = graph.is_none().then(|| Operation::Stamp(Arc::clone(&time)));
        let recorded = Some((call.queue(stream, stamp)?, time));
        call.events.insert(event, Event { context, recorded, captured_in });
        Ok(())
    };
    cuEventQuery(event: Handle) => |call| event_progress(call, event)?.map_or(Ok(()), |progress| query(call, progress));
    cuEventSynchronize(event: Handle) => |call| event_progress(call, event)?.map_or(Ok(()), |it| call.wait(it));
    cuEventElapsedTime cuEventElapsedTime_v2(milliseconds: Out<f32>, start: Handle, end: Handle) => |call| {
        call.engine.advance();
        let time = |event| {
            let event = call.events.get(&event).ok_or(INVALID_HANDLE)?;
            event.captured_in.as_ref().map_or(Ok(()), |_| Err(CAPTURED_EVENT))?;
            let (_, time) = event.recorded.as_ref().ok_or(INVALID_HANDLE)?;
            time.get().copied().ok_or(NOT_READY)
        };
        milliseconds.set((time(end)? - time(start)?).as_secs_f32() * 1e3)
    };

    cuStreamBeginCapture_v2 cuStreamBeginCapture_v2_ptsz(stream: Handle, mode: i32) => |call| {
        let stream = call.stream(stream)?;
        if is_legacy(call, stream) || call.capture_of(stream).is_some() {
            return Err(CAPTURE_UNSUPPORTED);
        }
        let graph = call.new_handle();
        call.captures.insert(graph, Capture::new(stream, mode));
        join(call, stream, graph, Clock::new())
    };
    cuStreamEndCapture cuStreamEndCapture_ptsz(stream: Handle, made: Out<Handle>) => |call| {
        let stream = call.stream(stream)?;
        let graph = call.engine.streams[&stream].capture.ok_or(INVALID_VALUE)?;
        let others = call.capture_of(stream).filter(|capture| capture.origin != stream);
        others.map_or(Ok(()), |capture| capture.spoil(CAPTURE_UNMATCHED))?;
        call.engine.streams.values_mut().filter(|it| it.capture == Some(graph)).for_each(|it| it.capture = None);
        let operations = call.captures.remove(&graph).ok_or(INVALID_VALUE)?.finish()?;
        call.resources.insert(graph, Resource::Graph(operations));
        made.set(graph)
    };
    cuStreamIsCapturing cuStreamIsCapturing_ptsz(stream: Handle, status: Out<i32>) => |call| {
        status.set(capture_status(call, stream)?.0)
    };
    cuStreamGetCaptureInfo_v2 cuStreamGetCaptureInfo_v2_ptsz cuStreamGetCaptureInfo_v3 cuStreamGetCaptureInfo_v3_ptsz(
        stream: Handle, status: Out<i32>, id: Out<u64>, graph: Out<Handle>
    ) => |call| {
        let (found, handle) = capture_status(call, stream)?;
        // These two may be null, and are given only for a capture that is sound.
        let _ = (found == 1).then(|| (id.set(handle as u64), graph.set(handle)));
        status.set(found)
    };
    cuUserObjectCreate(
        object: Out<Handle>, data: usize, end: extern "C" fn(*mut c_void), count: u32, flags: u32
    ) => |call| {
        (count == 1 && flags == USER_OBJECT_NO_SYNC).then_some(()).ok_or(NOT_SUPPORTED)?;
        object.set(call.add(Resource::UserObject(Arc::new(UserObject { data, end }))))
    };
    cuUserObjectRelease(object: Handle) => |call| call.remove(object);
    cuGraphRetainUserObject(graph: Handle, object: Handle, count: u32, flags: u32) => |call| {
        let Some(Resource::UserObject(kept)) = call.resources.get(&object) else { return Err(INVALID_VALUE) };
        let (keep, driver) = (Operation::Keep(kept.clone()), &mut **call);
        match (driver.captures.get_mut(&graph), driver.resources.get_mut(&graph)) {
            (Some(Capture { operations, .. }), _) | (_, Some(Resource::Graph(operations))) => operations.push(keep),
            _ => return Err(INVALID_VALUE),
        }
        if flags & USER_OBJECT_MOVE != 0 { call.remove(object) } else { Ok(()) }
    };
    cuThreadExchangeStreamCaptureMode(mode: Out<i32>) => |_| {
        mode.replace(CAPTURE_MODE.get()).map(|it| CAPTURE_MODE.set(it))
    };
}

fn is_legacy(call: &Call, stream: Handle) -> bool {
    call.contexts.values().any(|context| context.legacy_stream == stream)
}

/// Puts the stream in the capture of `graph`, after `point`.
fn join(call: &mut Call, stream: Handle, graph: Handle, point: Clock) -> Outcome {
    let (is_legacy, driver) = (is_legacy(call, stream), &mut **call);
    let capture = driver.captures.get_mut(&graph).ok_or(INVALID_VALUE)?;
    if is_legacy {
        return capture.spoil(CAPTURE_IMPLICIT);
    }
    if *driver.engine.streams.get_mut(&stream).ok_or(INVALID_HANDLE)?.capture.get_or_insert(graph) != graph {
        return capture.spoil(CAPTURE_MERGE);
    }
    capture.order_after(stream, point)
}

/// With the handle of the capture's graph.
fn capture_status(call: &mut Call, stream: Handle) -> Outcome<(i32, Handle)> {
    let stream = queried(call, stream)?;
    let others = if call.captures.is_empty() { Vec::new() } else { call.ordered_with(stream) };
    if others.into_iter().any(|other| call.capture_of(other).is_some()) {
        return Err(CAPTURE_IMPLICIT);
    }
    let graph = call.engine.streams[&stream].capture;
    Ok(graph.map_or((0, 0), |graph| (1 + i32::from(call.captures[&graph].invalidated), graph)))
}

fn query(call: &mut Call, progress: Progress) -> Outcome {
    call.engine.advance();
    if call.engine.reached(progress) { call.engine.fault.map_or(Ok(()), Err) } else { Err(NOT_READY) }
}

/// The ends of the stream, and of those that the legacy stream waits for.
fn stream_tails(call: &mut Call, handle: Handle) -> Outcome<Vec<Progress>> {
    let stream = queried(call, handle)?;
    let streams = [vec![stream], if is_legacy(call, stream) { call.ordered_with(stream) } else { Vec::new() }].concat();
    streams.iter().try_for_each(|&stream| call.check_not_capturing(stream))?;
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
    if let Some((graph, _)) = event.captured_in {
        return call.captures.get_mut(&graph).map_or(Err(CAPTURED_EVENT), |capture| capture.spoil(CAPTURED_EVENT));
    }
    call.check_unsafe_call().map(|()| progress)
}
