//! The way of one launch through the pacer, on the program's own thread.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuslice_ledger::Member;
use gpuslice_ledger::backlog::{Coast, Verdict};
use gpuslice_ledger::pace::{self, MICROSECOND, MILLISECOND};

use super::calls::close_at_exit;
use super::{Handle, Lane, LaneState, NoMarker, Pacer, Streams, Work};
use crate::guest::{KeptErrno, lock};

impl Pacer {
    /// Waits for the slice's turn, then calls `launch`, which tells whether the work was queued.
    #[inline]
    pub(super) fn submit<S: Streams>(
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
        let coasts = !work.kind.blocking && lane.coast.pass(work.kind.key);
        let (marker, admitted) = if coasts { (None, 0) } else { self.admit::<S>(member, &lane, work)? };
        let queued = launch();
        if let Some(marker) = marker {
            let state = &mut *lock(&lane.state);
            if queued && S::place(marker, work.stream) {
                // The first launch of a kernel loads it, which is no time on the card.
                let now = if state.backlog.busy_since().is_some() { admitted } else { pace::now() };
                state.backlog.push(Some(marker), work.kind.key, now);
                self.have_sampled::<S>(member, &lane, state);
            } else {
                state.backlog.spare.push(marker);
            }
        }
        if work.kind.blocking {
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
            state.computing = work.kind.is_kernel;
            let backlog = &mut state.backlog;
            backlog.push_coasted(lane.coast.close(), now);
            if limited && backlog.wants_settling(now, &outlook) {
                S::unobtrusively(|| backlog.settle(now, S::finished, || false));
            }
            let mut verdict = backlog.verdict(work.kind.key, now, &outlook);
            if verdict == Verdict::Crowded {
                S::unobtrusively(|| backlog.make_room(now, S::finished));
                verdict = backlog.verdict(work.kind.key, now, &outlook);
            }
            if verdict == Verdict::Go
                && limited
                && backlog.is_venture(work.kind.key)
                && self.is_spread_thin(now - arrived)
            {
                verdict = Verdict::Crowded;
            }
            if verdict == Verdict::Go || backlog.force(now) {
                let counted = backlog.must_count(work.kind.key, now, &outlook);
                let wanted = counted && backlog.wants_marker(work.kind.key, now);
                let marked = wanted || !S::is_shared(lane.stream) || self.is_capturing();
                let take = || backlog.spare.pop().or_else(|| S::new_marker(lane.context)).ok_or(NoMarker);
                let marker = marked.then(take).transpose()?;
                let is_flood = backlog.is_flood(now);
                if is_flood || !marked {
                    lane.flooded_at.store(now, Relaxed);
                }
                match (marked, counted) {
                    (true, _) => {}
                    (false, true) => backlog.push(None, work.kind.key, now),
                    (false, false) => backlog.push_uncounted(now),
                }
                let (may_coast, count) = backlog.coasting(work.kind.key, &outlook);
                lane.coast.allow(work.kind.key, may_coast, if is_flood && !marked { count } else { 0 });
                if work.kind.blocking {
                    backlog.begin_blocking_call(now);
                }
                if !marked || work.kind.blocking {
                    self.have_sampled::<S>(member, lane, &mut state);
                }
                return Ok((marker, now));
            }
            let slack = if outlook.unhindered { backlog.wait_for_room(now) } else { backlog.slack(now) };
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
            self.first_work.get_or_init(close_at_exit::<S>);
            self.lanes_sampled.fetch_add(1, Relaxed);
            member.note_work(now, true, state.computing.then_some(lane.card).as_slice());
            // The sampler is gone only when the process is exiting.
            let _ = self.sampler::<S>(member).send((lane.clone(), now));
        }
    }

    /// A new stream for each task would get round the limit on one stream's queue, so those wait for a while too.
    fn is_spread_thin(&self, waited: u64) -> bool {
        const MANY_LANES: usize = 8;
        self.lanes_sampled.load(Relaxed) >= MANY_LANES && waited < 5 * MILLISECOND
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
