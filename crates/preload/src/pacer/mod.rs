//! Holds launches to the slice's cap and turns, on any vendor's streams. The rules are in the ledger.

mod calls;
mod launch;
mod sampler;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

pub use calls::{Kind, Word, begin_capture, end_capture, pace, paced, release_stream};
use gpuslice_ledger::backlog::{Backlog, Coast};
use gpuslice_ledger::pace::{MILLISECOND, TICK, now};
use gpuslice_ledger::{Member, Uuid};
use rustc_hash::FxHashMap;

use crate::guest::{KeptErrno, lock, spawn_deaf, stop};
use crate::process::Process;

/// A vendor's stream, context or event.
pub type Handle = usize;

/// What the pacer needs of a vendor. A marker is an event that tells when the work before it has finished.
pub trait Streams: 'static {
    /// The status of a launch that cannot be followed for want of a marker.
    const OUT_OF_MEMORY: i32;

    fn pacer(process: &Process) -> &Pacer;
    /// Whether a launch on the stream would run now. One into a capture runs nothing, and must be left alone.
    fn is_running(stream: Handle) -> bool;
    /// Unlike the handle, this differs between default streams. It may come again once the stream is destroyed.
    fn id_of(stream: Handle) -> Option<u64>;
    /// The stream's context and card.
    fn locate(stream: Handle) -> Option<(Handle, Uuid)>;
    /// Whether the handle means the same stream on every thread.
    fn is_shared(stream: Handle) -> bool;
    /// A stream that cannot be queried has drained.
    fn drained(context: Handle, stream: Handle) -> bool;
    fn new_marker(context: Handle) -> Option<Handle>;
    fn place(marker: Handle, stream: Handle) -> bool;
    /// A marker that cannot be queried has finished.
    fn finished(marker: &Handle) -> bool;
    fn discard(marker: Handle);
    /// Sets the calling thread's capture mode, and gives the one before in its place.
    fn exchange_capture_mode(mode: &mut i32);

    /// Runs `queries` of markers in such a way that they disturb no stream capture.
    fn unobtrusively<R>(queries: impl FnOnce() -> R) -> R {
        /// All vendors number it alike.
        const RELAXED: i32 = 2;
        let mut mode = RELAXED;
        Self::exchange_capture_mode(&mut mode);
        let result = queries();
        Self::exchange_capture_mode(&mut mode);
        result
    }
}

struct Work {
    stream: Handle,
    stream_id: u64,
    kind: Kind,
}

/// A stream as the pacer sees it. The sampler asks the stream itself only while it has launches after its last marker.
struct Lane {
    /// Tells this lane from those of other processes.
    tag: u64,
    stream: Handle,
    context: Handle,
    card: Uuid,
    /// The time of the last launch that was part of a flood, or may begin one.
    flooded_at: AtomicU64,
    coast: Coast,
    /// Whether the stream has been destroyed, by itself or with its context.
    gone: AtomicBool,
    state: Mutex<LaneState>,
}

impl Lane {
    fn forget_unmarked(&self) {
        let mut state = lock(&self.state);
        self.coast.close();
        state.backlog.forget_unmarked();
    }
}

#[derive(Default)]
struct LaneState {
    backlog: Backlog<Handle>,
    sampled: bool,
    /// Whether the last launch was a kernel.
    computing: bool,
}

type Lanes = FxHashMap<u64, Arc<Lane>>;

#[derive(Default)]
pub struct Pacer {
    lanes: RwLock<Lanes>,
    /// Takes each lane that has become busy, with the time.
    to_sampler: OnceLock<Sender<(Arc<Lane>, u64)>>,
    /// Written while a context may be going away, since its markers and streams go with it.
    contexts: RwLock<()>,
    /// Any stream may join a capture, and a query would then spoil it. So while there is one, every launch is marked.
    captures: AtomicUsize,
    lanes_sampled: AtomicUsize,
    first_work: OnceLock<()>,
    closed: AtomicBool,
}

struct NoMarker;

impl Pacer {
    fn lanes(&self) -> RwLockReadGuard<'_, Lanes> {
        self.lanes.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn lanes_mut(&self) -> RwLockWriteGuard<'_, Lanes> {
        self.lanes.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn sampler<S: Streams>(&'static self, member: &'static Member) -> &'static Sender<(Arc<Lane>, u64)> {
        self.to_sampler.get_or_init(|| {
            let (sender, lanes) = channel();
            if let Err(cause) = spawn_deaf("gpuslice", move || sampler::run::<S>(self, member, &lanes)) {
                stop(format_args!("cannot start the thread that meters GPU time: {cause}; allow more threads"));
            }
            sender
        })
    }

    /// Call before a context is made on `card`. From then on the slice keeps an eye on its neighbours there.
    pub fn arrive<S: Streams>(&'static self, member: &'static Member, card: Uuid) {
        let _errno = KeptErrno::now();
        member.arrive(card, now());
        self.sampler::<S>(member);
    }

    /// For a process whose work is never paced, but whose use is still to be reported.
    pub fn keep_reporting<S: Streams>(&'static self, member: &'static Member) {
        self.sampler::<S>(member);
    }

    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.captures.load(SeqCst) > 0
    }

    /// Call before a capture begins. From its return, no stream is queried until [`Self::end_capture`].
    fn begin_capture(&self) {
        self.captures.fetch_add(1, SeqCst);
        self.lanes().values().for_each(|lane| lane.forget_unmarked());
    }

    fn end_capture(&self) {
        let _ = self.captures.fetch_update(SeqCst, SeqCst, |captures| captures.checked_sub(1));
    }

    /// Call before a stream is destroyed. From its return, the stream is not queried.
    fn release_stream(&self, stream_id: u64) {
        let mut lanes = self.lanes_mut();
        if let Some(lane) = lanes.remove(&stream_id) {
            lane.gone.store(true, Relaxed);
            lane.forget_unmarked();
            // Its markers may be in flight, and must still go with their context.
            lanes.insert(lane.tag, lane);
        }
    }

    /// Runs `call`, from before which none of the stream's markers is queried. If they were in flight, the time of the
    /// call is charged, since it waits for them.
    pub fn without_markers<R>(&self, stream_id: u64, call: impl FnOnce() -> R) -> R {
        let lane = self.lanes().get(&stream_id).cloned();
        let busy = lane.filter(|lane| {
            let backlog = &mut lock(&lane.state).backlog;
            let since = backlog.busy_since().inspect(|&since| backlog.begin_blocking_call(since));
            lane.coast.close();
            backlog.forget_all();
            since.is_some()
        });
        let result = call();
        busy.inspect(|lane| lock(&lane.state).backlog.end_blocking_call());
        result
    }

    /// Runs `work` while no context can be destroyed.
    pub fn keeping_contexts<R>(&self, work: impl FnOnce() -> R) -> R {
        let _kept = self.contexts.read();
        work()
    }

    /// Runs `destroy` while the sampler keeps off the driver. It gives the contexts that are gone afterwards.
    pub fn destroying_contexts(&self, destroy: impl FnOnce() -> Vec<Handle>) {
        if self.closed.load(Relaxed) {
            return drop(destroy());
        }
        let _alone = self.contexts.write();
        let gone = destroy();
        for (_, lane) in self.lanes_mut().extract_if(|_, lane| gone.contains(&lane.context)) {
            lane.gone.store(true, Relaxed);
            lock(&lane.state).backlog.abandon();
        }
    }

    /// Waits for the sampler's last call to the driver, though not for long: where a signal handler has called `exit`,
    /// the sampler may be waiting for a lock of this very thread.
    fn close(&self) {
        self.closed.store(true, Relaxed);
        let deadline = now() + 100 * MILLISECOND;
        while self.contexts.try_write().is_err() && now() < deadline {
            std::thread::sleep(Duration::from_nanos(TICK));
        }
    }
}
