//! The thread that looks once a tick for work in flight, and charges the tick if it finds any.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use gpuslice_ledger::backlog::FLOOD_GAP;
use gpuslice_ledger::pace::{self, Activity, MILLISECOND, Sampling, TICK};
use gpuslice_ledger::{Member, Uuid};

use super::{Lane, Pacer, Streams};
use crate::guest::lock;

/// After this long with nothing to do, the thread sleeps until the next launch, which then has to wake it.
const AWAKE: u64 = 20 * MILLISECOND;
/// A stream may end with work still queued, or with its thread. So idle lanes are dropped when there are more than
/// this.
const MAX_IDLE_LANES: usize = 256;

pub fn run<S: Streams>(pacer: &Pacer, member: &Member, arrivals: &Receiver<(Arc<Lane>, u64)>) {
    // Each with the time at which it became busy, until it has been looked at.
    let mut lanes: Vec<(Arc<Lane>, u64)> = Vec::new();
    let mut cards: BTreeMap<Uuid, (Sampling, Option<Activity>)> = BTreeMap::new();
    let (mut tick, mut needed_at) = (0, 0);
    loop {
        let now = pace::now();
        let debt = member.outlook(now, 0).debt;
        if !lanes.is_empty() || debt > 0 {
            needed_at = now + debt;
        }
        if now > needed_at + AWAKE {
            lanes.extend(arrivals.recv());
        } else if lanes.is_empty() && debt > 2 * TICK {
            // Waking takes longer than a short burst of work, so be awake before the gate opens.
            lanes.extend(arrivals.recv_timeout(Duration::from_nanos(debt - 2 * TICK)));
        }
        let now = pace::now();
        tick = pace::next_tick(tick, now);
        std::thread::sleep(Duration::from_nanos(pace::sampling_time(tick).saturating_sub(now)));
        lanes.extend(arrivals.try_iter());

        let may_query = pacer.contexts.try_read();
        if pacer.closed.load(Relaxed) {
            return;
        }
        lanes.retain_mut(|(lane, arrived)| {
            let (activity, in_flight) = look::<S>(lane, member, may_query.is_ok());
            let arrived = std::mem::replace(arrived, u64::MAX);
            let activity = activity.map(|activity| Activity { since: activity.since.min(arrived), ..activity });
            let on_card = &mut cards.entry(lane.card).or_default().1;
            *on_card = on_card.take().into_iter().chain(activity).reduce(Activity::and);
            pacer.lanes_sampled.fetch_sub(usize::from(!in_flight), Relaxed);
            in_flight
        });
        if may_query.is_ok() {
            drop_idle_lanes::<S>(pacer, lanes.len());
        }
        drop(may_query);

        tick = pace::last_tick_due(tick, pace::now());
        for (&card, (sampling, activity)) in &mut cards {
            if let Some(sample) = sampling.observe(tick, activity.take()) {
                member.charge(card, &sample);
            }
        }
    }
}

/// Gives the work to be charged, and whether the lane has to be looked at again.
fn look<S: Streams>(lane: &Lane, member: &Member, may_query: bool) -> (Option<Activity>, bool) {
    let since = lane.flooded_at.load(Relaxed);
    if pace::now() < since + 2 * FLOOD_GAP {
        // A query would say no more, and the flood would sleep on the locks that it takes.
        return (Some(Activity { since, stalled_lane: None, moving: true }), true);
    }
    let state = &mut *lock(&lane.state);
    let now = pace::now();
    if may_query {
        S::unobtrusively(|| state.backlog.settle(now, S::finished, || S::drained(lane.context, lane.stream)));
    }
    state.sampled = state.backlog.busy_since().is_some();
    (state.backlog.activity(now, member.outlook(now, lane.tag).debt, lane.tag), state.sampled)
}

fn drop_idle_lanes<S: Streams>(pacer: &Pacer, busy: usize) {
    if pacer.lanes().len() > busy + MAX_IDLE_LANES {
        // Where the only reference is the table's, the lane is neither sampled nor in a launch.
        for (_, lane) in pacer.lanes_mut().extract_if(|_, lane| Arc::strong_count(lane) == 1) {
            lock(&lane.state).backlog.spare.drain(..).for_each(S::discard);
        }
    }
}
