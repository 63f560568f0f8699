//! The thread that looks once a tick for work in flight, and charges the tick if it finds any.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use gpuslice_ledger::backlog::FLOOD_GAP;
use gpuslice_ledger::pace::{self, Activity, Sampling};
use gpuslice_ledger::{Member, Uuid};

use super::{Lane, Pacer, Streams};
use crate::guest::lock;

/// After this many idle ticks the thread sleeps until the next launch, which then has to wake it.
const TICKS_AWAKE: u32 = 8;
/// A stream may end with work still queued, or with its thread. So idle lanes are dropped when there are more than this.
const MAX_IDLE_LANES: usize = 256;

pub fn run<S: Streams>(pacer: &Pacer, member: &Member, arrivals: &Receiver<Arc<Lane>>) {
    let mut lanes: Vec<Arc<Lane>> = Vec::new();
    let mut cards: BTreeMap<Uuid, (Sampling, Option<Activity>)> = BTreeMap::new();
    let (mut tick, mut idle_ticks) = (0, 0);
    loop {
        if idle_ticks > TICKS_AWAKE {
            lanes.extend(arrivals.recv());
        }
        let before = pace::now();
        tick = pace::next_tick(tick, before);
        std::thread::sleep(Duration::from_nanos(pace::sampling_time(tick).saturating_sub(before)));
        lanes.extend(arrivals.try_iter());

        let may_query = pacer.contexts.try_read();
        if pacer.closed.load(Relaxed) {
            return;
        }
        lanes.retain(|lane| {
            let (activity, in_flight) = look::<S>(lane, member, may_query.is_ok());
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
        idle_ticks = if lanes.is_empty() { idle_ticks + 1 } else { 0 };
    }
}

/// Gives the work to be charged, and whether the lane has to be looked at again.
fn look<S: Streams>(lane: &Lane, member: &Member, may_query: bool) -> (Option<Activity>, bool) {
    let since = lane.flooded_at.load(Relaxed);
    if pace::now() < since + FLOOD_GAP {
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
