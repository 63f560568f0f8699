//! Each scope's statistics, with those of the scopes within it.

use std::io::{self, Write};

use super::clock::Span;
use super::{Micros, Quoted, separator};
use crate::runner::{Graph, NONE};

/// Of the tasks that have run. Times are in nanoseconds.
#[derive(Clone, Copy)]
pub struct Total {
    pub tasks: usize,
    pub busy: u64,
    start: u64,
    end: u64,
}

impl Total {
    fn add(&mut self, other: Self) {
        let (start, end) = (self.start.min(other.start), self.end.max(other.end));
        *self = Self { tasks: self.tasks + other.tasks, busy: self.busy + other.busy, start, end };
    }
}

pub fn totals(graph: &Graph, spans: &[Option<Span>]) -> Vec<Total> {
    let mut totals = vec![Total { tasks: 0, busy: 0, start: u64::MAX, end: 0 }; graph.scopes.len()];
    for (node, span) in graph.nodes.iter().zip(spans) {
        if let Some(Span { start, end, .. }) = *span {
            totals[node.scope as usize].add(Total { tasks: 1, busy: end.saturating_sub(start), start, end });
        }
    }
    // Each comes after its parent.
    for (scope, described) in graph.scopes.iter().enumerate().skip(1).rev() {
        let own = totals[scope];
        totals[described.parent as usize].add(own);
    }
    totals
}

/// The first fields of a scope's object.
pub fn identify(out: &mut impl Write, graph: &Graph, scope: usize) -> io::Result<()> {
    let described = &graph.scopes[scope];
    let parent = if described.parent == NONE { "null".into() } else { described.parent.to_string() };
    write!(out, "{}{{\"scope\":{scope},\"name\":{},\"parent\":{parent}", separator(scope), Quoted(&described.name))
}

pub fn write(out: &mut impl Write, graph: &Graph, totals: &[Total], peaks: &[u64]) -> io::Result<()> {
    write!(out, "[")?;
    for (scope, (&Total { tasks, busy, start, end }, peak)) in totals.iter().zip(peaks).enumerate() {
        let (busy, wall) = (Micros(busy), Micros(end.saturating_sub(start)));
        identify(out, graph, scope)?;
        write!(out, ",\"tasks\":{tasks},\"busy_us\":{busy},\"wall_us\":{wall},\"peak_bytes\":{peak}}}")?;
    }
    writeln!(out, "]")
}
