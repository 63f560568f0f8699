//! The thread that looks once a tick for work in flight, and charges the tick if it finds any. It also keeps the slice
//! in touch with its neighbours.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use gpuslice_ledger::backlog::FLOOD_GAP;
use gpuslice_ledger::pace::{self, Activity, MAX_STRIDE, MILLISECOND, Sampling, TICK};
use gpuslice_ledger::{Member, Uuid};

use super::{Lane, Pacer, Streams};
use crate::guest::lock;
use crate::process::Process;

/// After this long with nothing to do, the thread sleeps until the next launch, which then has to wake it.
const AWAKE: u64 = 20 * MILLISECOND;
/// Less than it takes a new neighbour to make its context.
const CHORES_EVERY: u64 = 200 * MILLISECOND;
/// A stream may end with work still queued, or with its thread. So idle lanes are dropped when there are more than
/// this.
const MAX_IDLE_LANES: usize = 256;

/// What a look at one lane has found.
struct Finding {
    activity: Option<Activity>,
    in_flight: bool,
    computing: bool,
    /// The time for which it is sure to stay busy.
    slack: u64,
}

pub fn run<S: Streams>(pacer: &Pacer, member: &Member, arrivals: &Receiver<(Arc<Lane>, u64)>) {
    // Each with the time at which it became busy, until it has been looked at.
    let mut lanes: Vec<(Arc<Lane>, u64)> = Vec::new();
    let mut cards: BTreeMap<Uuid, (Sampling, Option<Activity>)> = BTreeMap::new();
    let (mut tick, mut needed_at, mut slack, mut chores_at) = (0, 0, 0u64, 0);
    let mut worked_at = None;
    loop {
        let now = pace::now();
        member.tend(now);
        if now >= chores_at {
            chores_at = now + CHORES_EVERY;
            Process::current().inspect(|process| process.report());
        }
        if !lanes.is_empty() {
            worked_at = Some(now);
        }
        // The debt and the turn are the whole slice's, and no reason for a process that does nothing to stay up.
        let has_worked_within = |time| worked_at.is_some_and(|at| now < at + time);
        let debt = member.outlook(now).debt;
        if !lanes.is_empty() || debt > 0 && has_worked_within(CHORES_EVERY) {
            needed_at = now + debt;
        }
        let nap = match debt {
            _ if !lanes.is_empty() || member.has_turn() && has_worked_within(AWAKE) => 0,
            _ if now > needed_at + AWAKE || member.is_in_line() => CHORES_EVERY,
            // Waking takes longer than a short burst of work, so be awake before the gate opens.
            debt => debt.saturating_sub(2 * TICK).min(CHORES_EVERY),
        };
        if nap > 0 {
            let Ok(lane) = arrivals.recv_timeout(Duration::from_nanos(nap)) else { continue };
            lanes.push(lane);
        }
        let now = pace::now();
        tick = pace::next_tick(tick, now + slack.saturating_sub(TICK));
        std::thread::sleep(Duration::from_nanos(pace::sampling_time(tick).saturating_sub(now)));
        lanes.extend(arrivals.try_iter());

        let may_query = pacer.contexts.try_read();
        if pacer.closed.load(Relaxed) {
            return;
        }
        let (mut computing, mut least_slack) = (Vec::new(), MAX_STRIDE);
        lanes.retain_mut(|(lane, arrived)| {
            let found = look::<S>(lane, may_query.is_ok());
            let arrived = std::mem::replace(arrived, u64::MAX);
            let activity = found.activity.map(|activity| Activity { since: activity.since.min(arrived), ..activity });
            let on_card = &mut cards.entry(lane.card).or_default().1;
            *on_card = on_card.take().into_iter().chain(activity).reduce(Activity::and);
            computing.extend((found.in_flight && found.computing).then_some(lane.card));
            least_slack = least_slack.min(found.slack);
            pacer.lanes_sampled.fetch_sub(usize::from(!found.in_flight), Relaxed);
            found.in_flight
        });
        slack = if lanes.is_empty() { 0 } else { least_slack };
        if may_query.is_ok() {
            drop_idle_lanes::<S>(pacer, lanes.len());
        }
        drop(may_query);

        let now = pace::now();
        tick = pace::last_tick_due(tick, now);
        for (&card, (sampling, activity)) in &mut cards {
            if let Some(sample) = sampling.observe(tick, activity.take()) {
                member.charge(card, &sample);
            }
        }
        member.note_work(now, pacer.lanes_sampled.load(Relaxed) > 0, &computing);
    }
}

fn look<S: Streams>(lane: &Lane, may_query: bool) -> Finding {
    let since = lane.flooded_at.load(Relaxed);
    if pace::now() < since + 2 * FLOOD_GAP || lane.coast.is_flowing() {
        // A query would say no more, and the flood would sleep on the locks that it takes.
        let activity = Some(Activity { since, stall: None, moving: true });
        return Finding { activity, in_flight: true, computing: true, slack: 0 };
    }
    let state = &mut *lock(&lane.state);
    let now = pace::now();
    state.backlog.push_coasted(lane.coast.close(), now);
    if may_query {
        S::unobtrusively(|| state.backlog.settle(now, S::finished, || S::drained(lane.context, lane.stream)));
    }
    state.sampled = state.backlog.busy_since().is_some();
    let (activity, slack) = (state.backlog.activity(now, lane.tag), state.backlog.slack(now));
    Finding { activity, in_flight: state.sampled, computing: state.computing, slack }
}

fn drop_idle_lanes<S: Streams>(pacer: &Pacer, busy: usize) {
    if pacer.lanes().len() > busy + MAX_IDLE_LANES {
        // Where the only reference is the table's, the lane is neither sampled nor in a launch.
        for (_, lane) in pacer.lanes_mut().extract_if(|_, lane| Arc::strong_count(lane) == 1) {
            lock(&lane.state).backlog.spare.drain(..).for_each(S::discard);
        }
    }
}
