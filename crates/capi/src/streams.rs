//! Streams, stream pools and events.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};

use gpuslice::memory::StreamPool;
use gpuslice::{Card, Error, Event, Stream, StreamRef};
use parking_lot::Mutex;

use crate::handles::Handles;
use crate::status::{attempt, give};

pub struct gpuslice_stream_pool;
pub struct gpuslice_event;

static OWNED: Mutex<BTreeMap<usize, Stream>> = Mutex::new(BTreeMap::new());
static STREAM_POOLS: Handles<gpuslice_stream_pool, StreamPool> = Handles::new("stream pool");
static EVENTS: Handles<gpuslice_event, Event> = Handles::new("event");
/// No handle of a vendor has this bit.
const LASTING: usize = 1 << 63;

/// For an argument from C, whose caller keeps the stream for as long as the header says.
#[inline(always)]
pub fn borrowed(stream: *mut c_void) -> StreamRef<'static> {
    let handle = stream as usize & !LASTING;
    // SAFETY: the C caller vouches for the stream's life.
    unsafe { if handle == stream as usize { StreamRef::from_raw(handle) } else { StreamRef::lasting(handle) } }
}

pub fn raw(stream: StreamRef<'_>) -> *mut c_void {
    stream.raw().0 as _
}

/// Marks a stream that is never destroyed, so that a pool need not ask the driver for its id. Pass the result
/// to gpuslice in place of the stream, and never to the vendor's calls.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_lasting(stream: *mut c_void) -> *mut c_void {
    (stream as usize | LASTING) as _
}

/// Gives a stream of the vendor that does not wait for the default one.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_stream_create(card: u32, out: Option<&mut *mut c_void>) -> c_int {
    give(out, || {
        let stream = Stream::new(Card::new(card)?)?;
        let handle = raw(stream.view());
        OWNED.lock().insert(handle as usize, stream);
        Ok(handle)
    })
}

/// For a stream from gpuslice_stream_create. Its work goes on.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_stream_release(stream: *mut c_void) -> c_int {
    attempt(|| {
        let owned = OWNED.lock().remove(&(stream as usize));
        let foreign = || format!("{stream:p} is no stream from gpuslice_stream_create; it may be released already");
        (owned.is_some() || stream.is_null()).then_some(()).ok_or_else(|| Error::Invalid(foreign()))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_stream_synchronize(card: u32, stream: *mut c_void) -> c_int {
    attempt(|| borrowed(stream).synchronize(Card::new(card)?))
}

/// Has the stream wait for what the event stands for now.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_stream_wait(stream: *mut c_void, event: *mut gpuslice_event) -> c_int {
    attempt(|| borrowed(stream).wait_for(EVENTS.get(event)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_stream_pool_create(
    card: u32,
    size: usize,
    out: Option<&mut *mut gpuslice_stream_pool>,
) -> c_int {
    give(out, || STREAM_POOLS.add(StreamPool::new(Card::new(card)?, size)?))
}

/// Lends the pool's streams in turn.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_stream_pool_next(
    streams: *mut gpuslice_stream_pool,
    out: Option<&mut *mut c_void>,
) -> c_int {
    give(out, || Ok(raw(STREAM_POOLS.get(streams)?.next())))
}

/// Destroys its streams too.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_stream_pool_release(streams: *mut gpuslice_stream_pool) -> c_int {
    attempt(|| STREAM_POOLS.remove(streams).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_event_create(card: u32, out: Option<&mut *mut gpuslice_event>) -> c_int {
    give(out, || EVENTS.add(Event::new(Card::new(card)?)?))
}

/// From now on the event stands for the work that the stream has been given so far.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_event_record(event: *mut gpuslice_event, stream: *mut c_void) -> c_int {
    attempt(|| EVENTS.get(event)?.record(borrowed(stream)))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_event_has_passed(event: *mut gpuslice_event, out: Option<&mut bool>) -> c_int {
    give(out, || EVENTS.get(event)?.has_passed())
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_event_synchronize(event: *mut gpuslice_event) -> c_int {
    attempt(|| EVENTS.get(event)?.synchronize())
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_event_release(event: *mut gpuslice_event) -> c_int {
    attempt(|| EVENTS.remove(event).map(drop))
}
