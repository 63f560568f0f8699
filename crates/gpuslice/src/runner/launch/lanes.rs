//! A run's streams, and the events between them.
//!
//! Spreading tasks over streams costs events, and gains nothing while the card finishes tasks as fast as they are
//! launched. So a run spreads only while the card is behind.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::runner::NONE;
use crate::{Card, Event, Result, Stream, StreamRef};

pub const LANES: usize = 8;
const MARKS: usize = 16;
const PROBE_EVERY: u32 = 32;

/// After this many pieces of work on a lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Point {
    pub lane: u32,
    pub position: u32,
}

struct Lane {
    stream: Stream,
    position: u32,
    /// The step that is last on it.
    tail: u32,
    /// The latest events on it, from the oldest, with their positions.
    marks: VecDeque<(u32, Arc<Event>)>,
    /// How far it has waited for each other.
    seen: [u32; LANES],
}

pub struct Lanes {
    lanes: Vec<Lane>,
    probe: Event,
    issued: u32,
    is_spreading: bool,
    last: u32,
}

impl Lanes {
    pub fn new(card: Card) -> Result<Self> {
        let lane = |_| {
            Ok(Lane { stream: Stream::new(card)?, position: 0, tail: NONE, marks: VecDeque::new(), seen: [0; LANES] })
        };
        let lanes = (0..LANES).map(lane).collect::<Result<_>>()?;
        Ok(Self { lanes, probe: Event::new(card)?, issued: 0, is_spreading: true, last: 0 })
    }

    #[inline]
    pub fn stream(&self, lane: u32) -> StreamRef<'_> {
        self.lanes[lane as usize].stream.view()
    }

    /// Goes on with a lane that ends in one of `earlier`, if there is one.
    #[inline]
    pub fn choose(&mut self, mut earlier: impl Iterator<Item = Point>) -> u32 {
        if self.is_spreading {
            let ends_lane = earlier.find(|point| self.lanes[point.lane as usize].position == point.position);
            return ends_lane.map_or_else(|| (self.last = (self.last + 1) % LANES as u32, self.last).1, |it| it.lane);
        }
        self.last
    }

    /// An event at the point, or soon after it.
    pub fn mark(&mut self, Point { lane, position }: Point) -> Result<&(u32, Arc<Event>)> {
        let lane = &mut self.lanes[lane as usize];
        let at = lane.marks.partition_point(|mark| mark.0 < position);
        if at < lane.marks.len() {
            return Ok(&lane.marks[at]);
        }
        // A host task may still be waiting for the oldest.
        let spare = (lane.marks.len() >= MARKS).then(|| lane.marks.pop_front()).flatten().map(|mark| mark.1);
        let spare = spare.filter(|event| Arc::strong_count(event) == 1);
        let event = spare.map_or_else(|| Event::new(lane.stream.card()).map(Arc::new), Ok)?;
        event.record(lane.stream.view())?;
        lane.marks.push_back((lane.position, event));
        Ok(&lane.marks[lane.marks.len() - 1])
    }

    #[inline]
    pub fn wait(&mut self, lane: u32, point: Point) -> Result {
        if lane != point.lane && self.lanes[lane as usize].seen[point.lane as usize] < point.position {
            let (position, event) = self.mark(point)?.clone();
            self.stream(lane).wait_for(&event)?;
            self.lanes[lane as usize].seen[point.lane as usize] = position;
        }
        Ok(())
    }

    /// To be called before more goes on a lane. If its last step is still `awaited`, it gets an event of its own, so
    /// that nothing waits for more than that.
    #[inline]
    pub fn seal(&mut self, lane: u32, is_awaited: impl FnOnce(u32) -> bool) -> Result {
        let Lane { position, tail, .. } = self.lanes[lane as usize];
        if self.is_spreading && tail != NONE && is_awaited(tail) {
            self.mark(Point { lane, position })?;
        }
        Ok(())
    }

    /// Counts work that has been put on the lane, for `step` or for none.
    #[inline]
    pub fn advance(&mut self, lane: u32, step: u32) -> Point {
        let on = &mut self.lanes[lane as usize];
        (on.position, on.tail, self.issued) = (on.position + 1, step, self.issued + 1);
        let point = Point { lane, position: on.position };
        if self.issued.is_multiple_of(PROBE_EVERY) {
            // A failure shows at the end.
            self.is_spreading = self.issued == PROBE_EVERY || !self.probe.has_passed().unwrap_or(true);
            let _ = self.probe.record(self.stream(lane));
        }
        point
    }

    /// Waits for all lanes, and readies them for another run.
    pub fn finish(&mut self) -> Result {
        let mut outcome = Ok(());
        for lane in &mut self.lanes {
            outcome = outcome.and(if lane.position > 0 { lane.stream.synchronize() } else { Ok(()) });
            (lane.position, lane.tail, lane.seen) = (0, NONE, [0; LANES]);
            lane.marks.iter_mut().for_each(|mark| mark.0 = 0);
        }
        (self.issued, self.is_spreading, self.last) = (0, true, 0);
        outcome
    }
}
