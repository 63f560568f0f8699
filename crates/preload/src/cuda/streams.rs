//! CUDA's streams and events, for the pacer.

use gpuslice_driver::cuda::Api;
use gpuslice_driver::cuda::abi::*;
use gpuslice_ledger::Uuid;

use super::driver;
use crate::hook::Hook;
use crate::pacer::{Pacer, Streams};
use crate::process::Process;

/// The pacer passes only streams, markers and contexts that still exist.
pub struct CudaStreams;

/// The stream that `stream` means in a call to `hook`.
#[inline]
pub fn named_stream(hook: &Hook, stream: Handle) -> Handle {
    match stream {
        0 if matches!(hook.name.to_bytes().last_chunk(), Some(b"_ptsz" | b"_ptds")) => PER_THREAD_STREAM,
        0 => LEGACY_STREAM,
        named => named,
    }
}

pub fn card_of(api: &Api, device: Ordinal) -> Option<Uuid> {
    let mut uuid = [0; 16];
    // SAFETY: the output is a live local.
    (unsafe { api.cuDeviceGetUuid(&mut uuid, device) } == SUCCESS).then(|| Uuid::from_bytes(uuid))
}

/// # Safety
/// `context` exists.
unsafe fn within<R>(api: &Api, context: Handle, work: impl FnOnce() -> Option<R>) -> Option<R> {
    // SAFETY: the caller vouches for the context, and the pop follows a successful push.
    unsafe {
        (api.cuCtxPushCurrent_v2(context) == SUCCESS).then(|| {
            let result = work();
            api.cuCtxPopCurrent_v2(&mut 0);
            result
        })?
    }
}

impl Streams for CudaStreams {
    const OUT_OF_MEMORY: i32 = OUT_OF_MEMORY;

    fn pacer(process: &Process) -> &Pacer {
        &process.cuda.pacer
    }

    #[inline]
    fn is_running(stream: Handle) -> bool {
        let mut capturing = 0;
        // SAFETY: the stream is one that the program is using, and the output is a live local.
        driver().is_some_and(|api| unsafe { api.cuStreamIsCapturing(stream, &mut capturing) } == SUCCESS)
            && capturing == 0
    }

    #[inline]
    fn id_of(stream: Handle) -> Option<u64> {
        let mut id = 0;
        // SAFETY: the stream is one that the program is using, and the output is a live local.
        (unsafe { driver()?.cuStreamGetId(stream, &mut id) } == SUCCESS).then_some(id)
    }

    fn locate(stream: Handle) -> Option<(Handle, Uuid)> {
        let (api, mut context, mut device) = (driver()?, 0, 0);
        // SAFETY: the stream exists, so its context does. The outputs are live locals.
        unsafe {
            (api.cuStreamGetCtx(stream, &mut context) == SUCCESS).then_some(())?;
            within(api, context, || (api.cuCtxGetDevice(&mut device) == SUCCESS).then_some(()))?;
        }
        Some((context, card_of(api, device)?))
    }

    #[inline]
    fn is_shared(stream: Handle) -> bool {
        stream != PER_THREAD_STREAM
    }

    fn drained(context: Handle, stream: Handle) -> bool {
        let Some(api) = driver() else { return true };
        // SAFETY: the context and the stream exist.
        let status = unsafe { within(api, context, || Self::is_running(stream).then(|| api.cuStreamQuery(stream))) };
        status != Some(NOT_READY)
    }

    fn new_marker(context: Handle) -> Option<Handle> {
        let (api, mut event) = (driver()?, 0);
        // SAFETY: the context exists, and the output is a live local.
        let create = || unsafe {
            within(api, context, || (api.cuEventCreate(&mut event, EVENT_DISABLE_TIMING) == SUCCESS).then_some(event))
        };
        Self::unobtrusively(create)
    }

    #[inline]
    fn place(marker: Handle, stream: Handle) -> bool {
        // SAFETY: both exist.
        Self::is_running(stream) && driver().is_some_and(|api| unsafe { api.cuEventRecord(marker, stream) } == SUCCESS)
    }

    fn finished(&marker: &Handle) -> bool {
        // SAFETY: the marker exists.
        driver().is_none_or(|api| unsafe { api.cuEventQuery(marker) } != NOT_READY)
    }

    fn discard(marker: Handle) {
        // SAFETY: the marker exists, and the pacer forgets it.
        driver().map(|api| unsafe { api.cuEventDestroy_v2(marker) });
    }

    fn exchange_capture_mode(mode: &mut i32) {
        // SAFETY: the mode is live.
        driver().map(|api| unsafe { api.cuThreadExchangeStreamCaptureMode(mode) });
    }
}
