//! When each task ran. There is room for every task from the start, so no record is lost.
//!
//! A task on a stream has one event, at its end, since each costs about a microsecond. It is taken to start once it was
//! launched, its predecessors had ended and its stream was free.

use std::collections::VecDeque;
use std::time::Instant;

use crate::runner::config::Config;
use crate::runner::launch::{Kit, LANES, Record};
use crate::runner::{Graph, Timeline};
use crate::{Event, Result};

/// The oldest are read, and used again, once this many wait.
const MOST_EVENTS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Stream(u32),
    Block(u32),
    Host(u32),
}

/// In nanoseconds from the start of the run.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    pub place: Place,
}

pub struct Clock {
    begun: Instant,
    /// By task. One that has not run has none.
    pub spans: Vec<Option<Span>>,
    /// For the timeline's phases: each launch's first task, start and end.
    pub launches: Option<Vec<(u32, u64, u64)>>,
    unread: VecDeque<(u32, u32, Event)>,
    /// An event, and its time. Times are summed along each lane, since the runtime gives them as short floats.
    origin: (Event, u64),
    latest: [Option<(Event, u64)>; LANES],
    /// The tasks on streams, in the order of their launches.
    queued: Vec<u32>,
}

impl Clock {
    pub fn start(graph: &Graph, config: &Config, kit: &Kit, begun: Instant) -> Result<Self> {
        let origin = Event::timed(graph.card)?;
        origin.record(kit.lanes.stream(0)).and_then(|()| origin.synchronize())?;
        let (origin, launches) =
            ((origin, begun.elapsed().as_nanos() as u64), (config.timeline == Timeline::Phases).then(Vec::new));
        let (unread, latest, queued) = Default::default();
        Ok(Self { begun, spans: vec![None; graph.len()], launches, unread, origin, latest, queued })
    }

    pub fn time(&self, moment: Instant) -> u64 {
        (moment - self.begun).as_nanos() as u64
    }

    pub fn queued(&mut self, task: u32, lane: u32, begun: Instant, kit: &mut Kit) -> Result {
        let now = self.time(Instant::now());
        let event = kit.timed_events.pop().map_or_else(|| Event::timed(self.origin.0.card()), Ok)?;
        event.record(kit.lanes.stream(lane))?;
        self.unread.push_back((task, lane, event));
        self.queued.push(task);
        self.spans[task as usize] = Some(Span { start: now, end: now, place: Place::Stream(lane) });
        self.note_launch(task, begun);
        self.read_events(MOST_EVENTS, kit)
    }

    fn note_launch(&mut self, task: u32, begun: Instant) {
        if let Some(launch) = self.launches.is_some().then(|| (task, self.time(begun), self.time(Instant::now()))) {
            self.launches.iter_mut().for_each(|launches| launches.push(launch));
        }
    }

    /// Until no more than `left` are unread.
    pub fn read_events(&mut self, left: usize, kit: &mut Kit) -> Result {
        while self.unread.len() > left
            && let Some((task, lane, event)) = self.unread.pop_front()
        {
            let (before, time) = self.latest[lane as usize].as_ref().unwrap_or(&self.origin);
            let end = time + event.synchronize().and_then(|()| event.since(before))?.as_nanos() as u64;
            self.spans[task as usize].iter_mut().for_each(|span| span.end = end);
            kit.timed_events.extend(self.latest[lane as usize].replace((event, end)).map(|(spare, _)| spare));
        }
        Ok(())
    }

    pub fn ran_on_host(&mut self, task: u32, thread: u32, times: [Instant; 2]) {
        let [start, end] = times.map(|moment| self.time(moment));
        self.spans[task as usize] = Some(Span { start, end, place: Place::Host(thread) });
    }

    pub fn resided(&mut self, tasks: &[u32], launched: Instant, records: &[Record]) {
        let first = records[..tasks.len()].iter().map(|record| record[0]).min().unwrap_or(0);
        let base = self.time(launched);
        for (&task, &[start, end, block]) in tasks.iter().zip(records) {
            let [start, end] = [start, end].map(|time| base + time.saturating_sub(first));
            self.spans[task as usize] = Some(Span { start, end, place: Place::Block(block as u32) });
        }
        self.note_launch(tasks[0], launched);
    }

    pub fn place_starts(&mut self, graph: &Graph) {
        let mut free_at = [0; LANES];
        for &task in &self.queued {
            let ends = graph.predecessors(task).iter().filter_map(|&earlier| self.spans[earlier as usize]);
            let ready = ends.map(|span| span.end).max().unwrap_or(0);
            let Some(Span { start, end, place: Place::Stream(lane) }) = &mut self.spans[task as usize] else {
                continue;
            };
            // The two clocks can differ by microseconds, which must not turn the order round.
            let earliest = ready.max(free_at[*lane as usize]);
            *end = (*end).max(earliest);
            (*start, free_at[*lane as usize]) = ((*start).clamp(earliest, *end), *end);
        }
    }
}
