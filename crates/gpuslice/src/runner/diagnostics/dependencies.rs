//! The dependency graph, with its critical path by the times of this run.

use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::io::{self, Write};

use super::clock::Span;
use super::scopes::{Total, identify};
use super::{Micros, Quoted, separator};
use crate::runner::{Graph, NONE};

const STYLE: &str = "node [shape=box, style=rounded, fontname=Helvetica]; graph [fontname=Helvetica];";
const CRITICAL: &str = "color=red, penwidth=2";

pub struct Drawing<'a> {
    graph: &'a Graph,
    spans: &'a [Option<Span>],
    totals: &'a [Total],
    /// By task on the critical path, the one before it there.
    critical: Vec<Option<u32>>,
}

/// Within the quotes of a DOT label.
struct Label<'a>(&'a str);

impl fmt::Display for Label<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// Graphviz refuses a very long string.
        const LONGEST: usize = 1000;
        self.0.chars().take(LONGEST).try_for_each(|letter| match letter {
            '"' | '\\' => write!(out, "\\{letter}"),
            '&' => out.write_str("&amp;"),
            _ => out.write_char(if letter.is_control() { ' ' } else { letter }),
        })
    }
}

fn length(span: Option<Span>) -> u64 {
    span.map_or(0, |span| span.end.saturating_sub(span.start))
}

impl<'a> Drawing<'a> {
    pub fn new(graph: &'a Graph, spans: &'a [Option<Span>], totals: &'a [Total]) -> Self {
        // By task: the time of the longest path that ends with it, and the task before it there.
        let mut longest = Vec::<(u64, u32)>::with_capacity(graph.len());
        for (task, &span) in (0..).zip(spans) {
            let before = graph.predecessors(task).iter().map(|&earlier| (longest[earlier as usize].0, earlier)).max();
            longest.push(before.map_or((length(span), NONE), |(time, earlier)| (time + length(span), earlier)));
        }
        let (mut critical, mut next) = (vec![None; graph.len()], (0..graph.len()).max_by_key(|&task| longest[task].0));
        while let Some((task, &(_, before))) = next.and_then(|task| Some((task, longest.get(task)?))) {
            (critical[task], next) = (Some(before), Some(before as usize));
        }
        Self { graph, spans, totals, critical }
    }

    fn edges(&self) -> impl Iterator<Item = (u32, u32, bool)> {
        let into = move |to: u32| {
            self.graph.predecessors(to).iter().map(move |&from| (from, to, self.critical[to as usize] == Some(from)))
        };
        (0..self.graph.len() as u32).flat_map(into)
    }

    pub fn json(&self, out: &mut impl Write) -> io::Result<()> {
        write!(out, "{{\"scopes\":[")?;
        (0..self.totals.len())
            .try_for_each(|scope| identify(out, self.graph, scope).and_then(|()| write!(out, "}}")))?;
        write!(out, "],\n\"tasks\":[")?;
        for (at, (node, &span)) in self.graph.nodes.iter().zip(self.spans).enumerate() {
            let (name, after) = (Quoted(self.graph.name(at as u32)), self.graph.predecessors(at as u32));
            write!(
                out,
                "{}{{\"task\":{at},\"name\":{name},\"scope\":{},\"after\":{after:?},",
                separator(at),
                node.scope
            )?;
            let (has_run, is_critical) = (span.is_some(), self.critical[at].is_some());
            write!(out, "\"ran\":{has_run},\"us\":{},\"critical\":{is_critical}}}", Micros(length(span)))?;
        }
        writeln!(out, "]}}")
    }

    /// Each scope is a box around its tasks.
    pub fn dot(&self, out: &mut impl Write) -> io::Result<()> {
        let mut contents = vec![(Vec::new(), Vec::new()); self.totals.len()];
        (0..).zip(&self.graph.nodes).for_each(|(task, node)| contents[node.scope as usize].0.push(task));
        (0..).zip(&self.graph.scopes).skip(1).for_each(|(scope, it)| contents[it.parent as usize].1.push(scope));
        writeln!(out, "digraph {{\n{STYLE}")?;
        self.cluster(out, &contents, 0)?;
        for (from, to, is_critical) in self.edges() {
            if is_critical { writeln!(out, "{from}->{to} [{CRITICAL}]") } else { writeln!(out, "{from}->{to}") }?;
        }
        writeln!(out, "}}")
    }

    fn cluster(&self, out: &mut impl Write, contents: &[(Vec<u32>, Vec<usize>)], scope: usize) -> io::Result<()> {
        for &task in &contents[scope].0 {
            let (name, span) = (Label(self.graph.name(task)), self.spans[task as usize]);
            let style = if self.critical[task as usize].is_some() { CRITICAL } else { "" };
            match span {
                Some(_) => writeln!(out, "{task} [label=\"{name}\\n{} µs\" {style}]", Micros(length(span))),
                None => writeln!(out, "{task} [label=\"{name}\\nnot run\" style=dashed]"),
            }?;
        }
        for &inner in &contents[scope].1 {
            writeln!(out, "subgraph cluster{inner} {{ label=\"{}\"", Label(&self.graph.scopes[inner].name))?;
            self.cluster(out, contents, inner).and_then(|()| writeln!(out, "}}"))?;
        }
        Ok(())
    }

    /// Each scope is one node, and each edge counts those between their own tasks.
    pub fn folded(&self, out: &mut impl Write) -> io::Result<()> {
        let (scope_of, mut between) =
            (|task: u32| self.graph.nodes[task as usize].scope, BTreeMap::<_, (usize, bool)>::new());
        for (from, to, is_critical) in self.edges().filter(|&(from, to, _)| scope_of(from) != scope_of(to)) {
            let (count, has_critical) = between.entry((scope_of(from), scope_of(to))).or_default();
            (*count, *has_critical) = (*count + 1, *has_critical || is_critical);
        }
        let mut is_critical = vec![false; self.totals.len()];
        (0..)
            .zip(&self.critical)
            .filter(|(_, it)| it.is_some())
            .for_each(|(task, _)| is_critical[scope_of(task) as usize] = true);
        writeln!(out, "digraph {{\n{STYLE}")?;
        for (scope, (described, total)) in self.graph.scopes.iter().zip(self.totals).enumerate() {
            let (name, style) = (
                if scope == 0 { "the graph" } else { &described.name },
                if is_critical[scope] { CRITICAL } else { "" },
            );
            writeln!(
                out,
                "{scope} [label=\"{}\\n{} tasks, {} µs\" {style}]",
                Label(name),
                total.tasks,
                Micros(total.busy)
            )?;
            (scope > 0)
                .then(|| writeln!(out, "{}->{scope} [style=dotted, arrowhead=none]", described.parent))
                .transpose()?;
        }
        for ((from, to), (count, is_critical)) in between {
            writeln!(out, "{from}->{to} [label={count} {}]", if is_critical { CRITICAL } else { "" })?;
        }
        writeln!(out, "}}")
    }
}
