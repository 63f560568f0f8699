//! What a run touches, to tell whether it must wait for another.

use std::ops::Range;

use super::graph::{Graph, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Space {
    Memory,
    File((u64, u64)),
    /// A token or a parameter, by its graph and its slot.
    Slot(u32, u32),
}

#[derive(Clone, Debug)]
pub struct Touched {
    pub space: Space,
    pub range: Range<u64>,
    pub is_written: bool,
}

/// In order. Two ranges overlap only if neither is written.
#[derive(Default)]
pub struct Footprint(pub Vec<Touched>);

impl Footprint {
    /// With its parameters still as slots.
    pub fn of(graph: &Graph) -> Self {
        let mut all = Vec::<Touched>::new();
        for (slot, range, is_written) in graph.order.touched() {
            let space = match &graph.slots[slot as usize].source {
                Source::Addresses => Space::Memory,
                Source::File(file) => Space::File(file.identity()),
                Source::Token | Source::Parameter(_) => Space::Slot(graph.serial, slot),
                Source::Temporary { .. } => continue,
            };
            match all
                .last_mut()
                .filter(|it| (it.space, it.range.end, it.is_written) == (space, range.start, is_written))
            {
                Some(last) => last.range.end = range.end,
                None => all.push(Touched { space, range, is_written }),
            }
        }
        Self(all)
    }

    /// Gives the labels of two that overlap, of which at least one is written. Those of one label never do.
    pub fn clash<'a, Label: Copy>(all: impl Iterator<Item = (&'a Touched, Label)>) -> Option<(Label, Label)> {
        let mut all: Vec<_> = all.collect();
        all.sort_by_key(|(it, _)| (it.space, it.range.start));
        // The one that reaches furthest so far, of those that are read and of those that are written.
        let mut furthest: [Option<(&Touched, Label)>; 2] = [None; 2];
        for (next, label) in all {
            let mut rivals = furthest[usize::from(!next.is_written)..].iter().flatten();
            if let Some(&(_, other)) = rivals.find(|(it, _)| it.space == next.space && it.range.end > next.range.start)
            {
                return Some((other, label));
            }
            let own = &mut furthest[usize::from(next.is_written)];
            *own =
                own.filter(|(it, _)| it.space == next.space && it.range.end > next.range.end).or(Some((next, label)));
        }
        None
    }

    pub fn clashes_with(&self, other: &Self) -> bool {
        Self::clash(self.0.iter().chain(&other.0).map(|it| (it, ()))).is_some()
    }
}
