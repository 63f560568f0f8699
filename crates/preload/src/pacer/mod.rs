//! Holds launches to the slice's cap and turns, on any vendor's streams. The rules are in the ledger.

mod sampler;

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use gpuslice_ledger::backlog::{Backlog, Verdict};
use gpuslice_ledger::coast::Coast;
use gpuslice_ledger::pace::{self, MICROSECOND, MILLISECOND};
use gpuslice_ledger::{Member, Uuid};
use rustc_hash::FxHashMap;

use crate::guest::{KeptErrno, lock, spawn_deaf, stop};

/// A vendor's stream, context or event.
pub type Handle = usize;

/// What the pacer needs of a vendor. A marker is an event that tells when the work before it has finished.
pub trait Streams: 'static {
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
    /// Runs `queries` of markers in such a way that they disturb no stream capture.
    fn unobtrusively<R>(queries: impl FnOnce() -> R) -> R;
    /// Arranges for [`Pacer::close`] to be called before the driver shuts down.
    fn close_at_exit();
}

pub struct Work {
    pub stream: Handle,
    /// Unlike the handle, this is never reused, and differs between default streams.
    pub stream_id: u64,
    /// The same for launches that should take equally long.
    pub key: u64,
    /// Whether the work may be done before the call returns.
    pub blocking: bool,
    /// Unlike a copy, a kernel takes the card from other processes.
    pub is_kernel: bool,
}

/// A stream as the pacer sees it. The sampler asks the stream itself only while it has launches after its last marker.
struct Lane {
    /// Tells this lane from those of other processes.
    tag: u64,
    stream: Handle,
    context: Handle,
    card: Uuid,
    /// The time of the last launch that was part of a flood.
    flooded_at: AtomicU64,
    coast: Coast,
    /// Whether it has gone with its context.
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

pub struct NoMarker;

impl Pacer {
    fn lanes(&self) -> RwLockReadGuard<'_, Lanes> {
        self.lanes.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn lanes_mut(&self) -> RwLockWriteGuard<'_, Lanes> {
        self.lanes.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the slice's turn, then calls `launch`, which tells whether the work was queued.
    #[inline]
    pub fn submit<S: Streams>(
        &'static self,
        member: &'static Member,
        work: &Work,
        launch: impl FnOnce() -> bool,
    ) -> Result<(), NoMarker> {
        // Atomic instructions are slow next to a launch, so a thread keeps its last lane at hand.
        thread_local!(static LAST: Cell<Option<(u64, Arc<Lane>)>> = const { Cell::new(None) });
        let last = LAST.try_with(Cell::take).ok().flatten();
        let last = last.filter(|(id, lane)| *id == work.stream_id && !lane.gone.load(Relaxed));
        let Some(lane) = last.map(|(_, lane)| lane).or_else(|| self.lane::<S>(work)) else {
            // The driver knows no such stream, and will say so.
            launch();
            return Ok(());
        };
        let coasts = !work.blocking && lane.coast.pass(work.key);
        let (marker, admitted) = if coasts { (None, 0) } else { self.admit::<S>(member, &lane, work)? };
        let queued = launch();
        if let Some(marker) = marker {
            let state = &mut *lock(&lane.state);
            if queued && S::place(marker, work.stream) {
                // The first launch of a kernel loads it, which is no time on the card.
                let now = if state.backlog.busy_since().is_some() { admitted } else { pace::now() };
                state.backlog.push(Some(marker), work.key, now);
                self.have_sampled::<S>(member, &lane, state);
            } else {
                state.backlog.spare.push(marker);
            }
        }
        if work.blocking {
            lock(&lane.state).backlog.end_blocking_call();
        }
        let _ = LAST.try_with(|last| last.set(Some((work.stream_id, lane))));
        Ok(())
    }

    fn lane<S: Streams>(&self, work: &Work) -> Option<Arc<Lane>> {
        let known = self.lanes().get(&work.stream_id).cloned();
        known.or_else(|| {
            let (context, card) = S::locate(work.stream)?;
            let tag = fastrand::u64(..) ^ u64::from(std::process::id());
            let lane = Arc::new(Lane {
                tag,
                stream: work.stream,
                context,
                card,
                flooded_at: 0.into(),
                coast: Coast::default(),
                gone: false.into(),
                state: Mutex::default(),
            });
            Some(self.lanes_mut().entry(work.stream_id).or_insert(lane).clone())
        })
    }

    /// Gives the marker for the launch, and the time. A launch that needs no marker is put in the backlog at once.
    #[inline]
    fn admit<S: Streams>(
        &'static self,
        member: &'static Member,
        lane: &Arc<Lane>,
        work: &Work,
    ) -> Result<(Option<Handle>, u64), NoMarker> {
        let arrived = pace::now();
        let mut now = arrived;
        loop {
            let outlook = member.ask(now, lane.card, lane.tag);
            let limited = outlook.depth.is_some();
            let mut state = lock(&lane.state);
            state.computing = work.is_kernel;
            let backlog = &mut state.backlog;
            backlog.push_coasted(lane.coast.close(), now);
            if limited && backlog.wants_settling(now, &outlook) {
                S::unobtrusively(|| backlog.settle(now, S::finished, || false));
            }
            let mut verdict = backlog.verdict(work.key, now, &outlook);
            if verdict == Verdict::Crowded {
                S::unobtrusively(|| backlog.make_room(now, S::finished));
                verdict = backlog.verdict(work.key, now, &outlook);
            }
            if verdict == Verdict::Go && limited && backlog.is_venture(work.key) && self.is_spread_thin(now - arrived) {
                verdict = Verdict::Crowded;
            }
            if verdict == Verdict::Go || backlog.force(now) {
                let wanted = limited && backlog.wants_marker(work.key, now);
                let marked = wanted || !S::is_shared(lane.stream) || self.is_capturing();
                let take = || backlog.spare.pop().or_else(|| S::new_marker(lane.context)).ok_or(NoMarker);
                let marker = marked.then(take).transpose()?;
                let is_flood = backlog.is_flood(now);
                if is_flood {
                    lane.flooded_at.store(now, Relaxed);
                }
                match (marked, limited) {
                    (true, _) => {}
                    (false, true) => backlog.push(None, work.key, now),
                    (false, false) => backlog.push_unlimited(now),
                }
                if is_flood && !marked {
                    let (is_tiny, count) = backlog.coasting(work.key, &outlook);
                    lane.coast.allow(work.key, is_tiny, count);
                }
                if work.blocking {
                    backlog.begin_blocking_call(now);
                }
                if !marked || work.blocking {
                    self.have_sampled::<S>(member, lane, &mut state);
                }
                return Ok((marker, now));
            }
            let slack = backlog.slack(now);
            let own_work = state.sampled && self.lanes_sampled.load(Relaxed) == 1;
            drop(state);
            let _errno = KeptErrno::now();
            now = match verdict {
                Verdict::Held => member.pause(now, &outlook, own_work),
                _ => await_room(now - arrived, slack),
            };
        }
    }

    #[inline]
    fn have_sampled<S: Streams>(&'static self, member: &'static Member, lane: &Arc<Lane>, state: &mut LaneState) {
        if !std::mem::replace(&mut state.sampled, true) {
            let now = pace::now();
            self.first_work.get_or_init(S::close_at_exit);
            self.lanes_sampled.fetch_add(1, Relaxed);
            member.note_work(now, true, state.computing.then_some(lane.card).as_slice());
            // The sampler is gone only when the process is exiting.
            let _ = self.sampler::<S>(member).send((lane.clone(), now));
        }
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
        member.arrive(card, pace::now());
        self.sampler::<S>(member);
    }

    /// A new stream for each task would get round the limit on one stream's queue, so those wait for a while too.
    fn is_spread_thin(&self, waited: u64) -> bool {
        const MANY_LANES: usize = 8;
        self.lanes_sampled.load(Relaxed) >= MANY_LANES && waited < 5 * MILLISECOND
    }

    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.captures.load(SeqCst) > 0
    }

    /// Call before a capture begins. From its return, no stream is queried until [`Self::end_capture`].
    pub fn begin_capture(&self) {
        self.captures.fetch_add(1, SeqCst);
        self.lanes().values().for_each(|lane| lane.forget_unmarked());
    }

    pub fn end_capture(&self) {
        let _ = self.captures.fetch_update(SeqCst, SeqCst, |captures| captures.checked_sub(1));
    }

    /// Call before a stream is destroyed. From its return, the stream is not queried.
    pub fn release_stream(&self, stream_id: u64) {
        if let Some(lane) = self.lanes().get(&stream_id) {
            lane.forget_unmarked();
        }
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
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
        let deadline = pace::now() + 100 * MILLISECOND;
        while self.contexts.try_write().is_err() && pace::now() < deadline {
            std::thread::sleep(Duration::from_nanos(pace::TICK));
        }
    }
}

/// Waits a little for a crowded stream, which will not run dry within `slack`. Gives the time.
fn await_room(waited: u64, slack: u64) -> u64 {
    /// No sleep is as short as a small kernel.
    const SPIN: u64 = 30 * MICROSECOND;
    match slack {
        pace::TICK.. => std::thread::sleep(Duration::from_nanos(slack)),
        _ if waited < SPIN => std::thread::yield_now(),
        _ => std::thread::sleep(Duration::from_nanos((waited / 4).min(pace::TICK))),
    }
    pace::now()
}
