//! HIP's streams and events, for the pacer. A device's ordinal stands for its context.

use std::cell::RefCell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpuslice_driver::hip::abi::*;
use gpuslice_ledger::Uuid;

use super::cards::{current_device, node_of, use_device};
use super::runtime;
use crate::hook::Hook;
use crate::pacer::{Pacer, Streams};
use crate::process::Process;

/// The pacer passes only streams and markers that still exist.
pub struct HipStreams;

/// The stream that `stream` means in a call to `hook`.
#[inline]
pub fn named_stream(hook: &Hook, stream: Handle) -> Handle {
    match stream {
        NULL_STREAM | LEGACY_STREAM if hook.name.to_bytes().ends_with(b"_spt") => PER_THREAD_STREAM,
        LEGACY_STREAM => NULL_STREAM,
        named => named,
    }
}

#[inline]
pub fn device_of(stream: Handle) -> Option<Ordinal> {
    let (api, mut device) = (runtime()?, 0);
    match stream {
        NULL_STREAM | LEGACY_STREAM | PER_THREAD_STREAM => current_device(api).ok(),
        // SAFETY: HIP checks the stream, and the output is a live local.
        _ => (unsafe { api.hipStreamGetDevice(stream, &mut device) } == SUCCESS).then_some(device),
    }
}

/// The ids of a thread's own streams, which HIP waits for and destroys when the thread ends.
#[derive(Default)]
struct ThreadStreams {
    ids: Vec<u64>,
    /// A forked child has nothing to do with them.
    process: Option<&'static Process>,
}

impl ThreadStreams {
    fn id(&mut self, on_device: u64) -> u64 {
        static NEXT_ODD: AtomicU64 = AtomicU64::new(1);
        self.ids.iter().copied().find(|id| id >> 56 == on_device >> 56).unwrap_or_else(|| {
            self.process = Process::current();
            self.ids.push(NEXT_ODD.fetch_add(2, Relaxed) ^ on_device);
            self.ids[self.ids.len() - 1]
        })
    }
}

impl Drop for ThreadStreams {
    fn drop(&mut self) {
        let is_own = |made_in: &&Process| Process::current().is_some_and(|process| std::ptr::eq(process, *made_in));
        let Some((process, api)) = self.process.filter(is_own).zip(runtime()) else { return };
        for &id in &self.ids {
            // SAFETY: the thread has used this device, and its stream there still exists.
            let wait =
                || unsafe { (api.hipSetDevice((id >> 56) as Ordinal), api.hipStreamSynchronize(PER_THREAD_STREAM)) };
            process.hip.pacer.without_markers(id, wait);
        }
    }
}

impl Streams for HipStreams {
    const OUT_OF_MEMORY: i32 = OUT_OF_MEMORY;

    fn pacer(process: &Process) -> &Pacer {
        &process.hip.pacer
    }

    #[inline]
    fn is_running(stream: Handle) -> bool {
        let mut capturing = 0;
        // SAFETY: HIP checks the stream, and the output is a live local.
        runtime().is_some_and(|api| unsafe { api.hipStreamIsCapturing(stream, &mut capturing) } == SUCCESS)
            && capturing == 0
    }

    /// ROCm 6 has no ids. A stream's handle is an even address, which leaves the top byte for the device.
    #[inline]
    fn id_of(stream: Handle) -> Option<u64> {
        let on_device = (device_of(stream)? as u64) << 56;
        if stream != PER_THREAD_STREAM {
            return Some(stream as u64 ^ on_device);
        }
        // Made after HIP's own state of the thread, so it ends before that.
        thread_local!(static OF_THREAD: RefCell<ThreadStreams> = RefCell::default());
        OF_THREAD.try_with(|streams| streams.borrow_mut().id(on_device)).ok()
    }

    fn locate(stream: Handle) -> Option<(Handle, Uuid)> {
        let (process, api, device) = (Process::current()?, runtime()?, device_of(stream)?);
        use_device(process, api, device).ok()?;
        Some((device as Handle, node_of(process, api, device)?.card()))
    }

    /// The null stream depends on the thread's device, and a query of it makes other streams wait for one another.
    #[inline]
    fn is_shared(stream: Handle) -> bool {
        stream != NULL_STREAM && stream != PER_THREAD_STREAM
    }

    fn drained(_: Handle, stream: Handle) -> bool {
        let api = runtime().filter(|_| Self::is_shared(stream) && Self::is_running(stream));
        // SAFETY: the stream exists.
        api.is_none_or(|api| unsafe { api.hipStreamQuery(stream) } != NOT_READY)
    }

    /// An event belongs to the device that was current when it was made.
    fn new_marker(device: Handle) -> Option<Handle> {
        let (api, device, mut event) = (runtime()?, device as Ordinal, 0);
        let other = Some(current_device(api).ok()?).filter(|&current| current != device);
        // SAFETY: both devices exist, and the output is a live local.
        unsafe {
            other.map(|_| api.hipSetDevice(device));
            let status = api.hipEventCreateWithFlags(&mut event, EVENT_DISABLE_TIMING | EVENT_DISABLE_SYSTEM_FENCE);
            other.map(|current| api.hipSetDevice(current));
            (status == SUCCESS).then_some(event)
        }
    }

    #[inline]
    fn place(marker: Handle, stream: Handle) -> bool {
        // SAFETY: both exist.
        Self::is_running(stream)
            && runtime().is_some_and(|api| unsafe { api.hipEventRecord(marker, stream) } == SUCCESS)
    }

    fn finished(&marker: &Handle) -> bool {
        // SAFETY: the marker exists.
        runtime().is_none_or(|api| unsafe { api.hipEventQuery(marker) } != NOT_READY)
    }

    fn discard(marker: Handle) {
        // SAFETY: the marker exists, and the pacer forgets it.
        runtime().map(|api| unsafe { api.hipEventDestroy(marker) });
    }

    fn exchange_capture_mode(mode: &mut i32) {
        // SAFETY: the mode is live.
        runtime().map(|api| unsafe { api.hipThreadExchangeStreamCaptureMode(mode) });
    }
}
