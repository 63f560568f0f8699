//! Infers the order. A read waits for the last write, and a write for the reads since, or else for that write.
//!
//! What has been touched is cut into segments, all of whose bytes have the same history. Pure logic.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::runner::NONE;

#[derive(Clone, Copy)]
struct Segment {
    start: u64,
    /// Equal to the start once it has been merged into another.
    end: u64,
    writer: u32,
    /// The first of a list in `readers`. The halves of a segment share theirs.
    readers: u32,
}

#[derive(Default)]
pub struct Order {
    segments: Vec<Segment>,
    /// By a space and a start.
    places: BTreeMap<(u32, u64), u32>,
    /// A task, and the next entry.
    readers: Vec<(u32, u32)>,
}

#[derive(Clone, Copy)]
pub struct Touch {
    pub task: u32,
    pub is_write: bool,
}

impl Order {
    /// Calls `wait_for` with each task that this touch comes after, perhaps twice or with the task itself. `hint` is the
    /// caller's to keep with the range; it spares the search while the range stays one segment.
    #[inline]
    pub fn touch(
        &mut self,
        space: u32,
        range: Range<u64>,
        hint: &mut u32,
        touch: Touch,
        mut wait_for: impl FnMut(u32),
    ) {
        match self.segments.get(*hint as usize) {
            _ if range.is_empty() => {}
            Some(known) if (known.start, known.end) == (range.start, range.end) => {
                self.note(*hint, touch, &mut wait_for)
            }
            _ => *hint = self.touch_all(space, range, touch, &mut wait_for),
        }
    }

    #[inline(always)]
    fn note(&mut self, segment: u32, Touch { task, is_write }: Touch, wait_for: &mut impl FnMut(u32)) {
        let segment = &mut self.segments[segment as usize];
        if segment.writer != NONE && (!is_write || segment.readers == NONE) {
            wait_for(segment.writer);
        }
        if !is_write {
            self.readers.push((task, std::mem::replace(&mut segment.readers, self.readers.len() as u32)));
            return;
        }
        let mut next = std::mem::replace(&mut segment.readers, NONE);
        while let Some(&(reader, later)) = self.readers.get(next as usize) {
            wait_for(reader);
            next = later;
        }
        segment.writer = task;
    }

    fn add(&mut self, space: u32, segment: Segment) -> u32 {
        self.places.insert((space, segment.start), self.segments.len() as u32);
        self.segments.push(segment);
        self.segments.len() as u32 - 1
    }

    fn cut(&mut self, space: u32, at: u64) {
        let before = self.places.range((space, 0)..(space, at)).next_back().map(|(_, &segment)| segment as usize);
        if let Some(before) = before.filter(|&before| self.segments[before].end > at) {
            self.add(space, Segment { start: at, ..self.segments[before] });
            self.segments[before].end = at;
        }
    }

    /// Gives the segment that begins the range.
    fn touch_all(&mut self, space: u32, range: Range<u64>, touch: Touch, wait_for: &mut impl FnMut(u32)) -> u32 {
        self.cut(space, range.start);
        self.cut(space, range.end);
        let (mut at, mut first) = (range.start, NONE);
        while at < range.end {
            let segment = match self.places.range((space, at)..(space, range.end)).next() {
                Some((&(_, start), &segment)) if start == at => segment,
                next => {
                    let end = next.map_or(range.end, |(&(_, start), _)| start);
                    self.add(space, Segment { start: at, end, writer: NONE, readers: NONE })
                }
            };
            self.note(segment, touch, wait_for);
            let Segment { start, end, .. } = self.segments[segment as usize];
            at = end;
            if first == NONE {
                first = segment;
            } else if touch.is_write {
                self.places.remove(&(space, start));
                (self.segments[first as usize].end, self.segments[segment as usize].end) = (end, start);
            }
        }
        first
    }

    #[inline]
    pub fn reads(&self) -> usize {
        self.readers.len()
    }

    pub fn is_written(&self, space: u32) -> bool {
        self.places
            .range((space, 0)..=(space, u64::MAX))
            .any(|(_, &segment)| self.segments[segment as usize].writer != NONE)
    }

    /// Each segment's space and range, and whether it is written, in that order.
    pub fn touched(&self) -> impl Iterator<Item = (u32, Range<u64>, bool)> {
        let segments = self.places.iter().map(|(&(space, _), &segment)| (space, self.segments[segment as usize]));
        segments.map(|(space, it)| (space, it.start..it.end, it.writer != NONE))
    }
}
