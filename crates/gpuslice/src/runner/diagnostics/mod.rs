//! A run's collectors, and the files that they become. All of it is the run's own.

mod clock;
mod counters;
mod dependencies;
mod dump;
mod prefix;
mod scopes;
mod timeline;

use std::ops::Range;
use std::time::Instant;

use clock::Clock;
pub use counters::CounterGroup;
use counters::{Counters, Rows};
pub use dump::Dumper;
pub use prefix::Prefix;

use super::config::Config;
use super::launch::{Kit, Record};
use super::{Dump, Graph, Timeline};
use crate::{Error, Result, StreamRef};

const TIMELINE: &str = "timeline.json";
const COUNTERS: &str = "counters.csv";
const SCOPES: &str = "scopes.json";
const MANIFEST: &str = "dump/manifest.json";
const GRAPH_FILES: [&str; 3] = ["graph.json", "graph.dot", "graph.scopes.dot"];

impl Config {
    /// What follows the prefix in the name of each.
    pub(super) fn files(&self) -> Vec<&'static str> {
        let single = [
            (self.timeline != Timeline::Off, TIMELINE),
            (self.dump != Dump::Off, MANIFEST),
            (!self.metrics.is_empty(), COUNTERS),
            (self.scopes, SCOPES),
        ];
        let all = single.into_iter().chain(GRAPH_FILES.map(|name| (self.dependencies, name)));
        all.filter_map(|(is_on, name)| is_on.then_some(name)).collect()
    }
}

pub struct Collectors<'a> {
    graph: &'a Graph,
    clock: Option<Clock>,
    counters: Option<Counters<'a>>,
    /// By scope, the most bytes of temporaries.
    peaks: Vec<u64>,
    /// The first thing that went wrong, and was no task's fault.
    failure: Option<Error>,
}

/// What is left of them once the card is done.
pub struct Collected {
    clock: Option<Clock>,
    rows: Rows,
    peaks: Vec<u64>,
}

impl<'a> Collectors<'a> {
    /// Waits for its turn at the counters, if it has any.
    pub fn start(
        graph: &'a Graph,
        config: &Config,
        group: Option<&'a CounterGroup>,
        kit: &Kit,
        begun: Instant,
    ) -> Result<Self> {
        let counters = group.map(Counters::start).transpose()?;
        let clock = config.is_timed().then(|| Clock::start(graph, config, kit, begun)).transpose()?;
        Ok(Self { graph, clock, counters, peaks: Vec::new(), failure: None })
    }

    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    #[inline]
    pub fn now(&self) -> Option<Instant> {
        self.clock.as_ref().map(|_| Instant::now())
    }

    /// All that a run puts on the card goes through here, so that no run's counters count another's work.
    #[inline]
    pub fn counting<T>(&mut self, tasks: &[u32], stream: StreamRef<'_>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match &mut self.counters {
            None => counters::beside_counters(self.graph.card, work),
            Some(counters) => counters.measure(tasks, stream, work),
        }
    }

    #[inline]
    pub fn queued(&mut self, task: u32, lane: u32, begun: Option<Instant>, kit: &mut Kit) {
        if let Some(Err(error)) =
            self.clock.as_mut().zip(begun).map(|(clock, begun)| clock.queued(task, lane, begun, kit))
        {
            self.fail(error);
        }
    }

    pub fn ran_on_host(&mut self, task: u32, thread: u32, times: [Instant; 2]) {
        self.clock.iter_mut().for_each(|clock| clock.ran_on_host(task, thread, times));
    }

    pub fn resided(&mut self, tasks: &[u32], launched: Instant, records: &[Record]) {
        self.clock.iter_mut().for_each(|clock| clock.resided(tasks, launched, records));
    }

    /// To be called once all is issued. It reads the times while the card is still at work.
    pub fn launched(&mut self, kit: &mut Kit, held: Vec<(u64, u64)>) -> Result {
        self.peaks = held.into_iter().map(|(_, most)| most).collect();
        let read = self.clock.iter_mut().try_for_each(|clock| clock.read_events(0, kit));
        self.failure.take().map_or(read, Err)
    }

    /// Lets the next run have the counters.
    pub fn stop(self) -> Result<Collected> {
        let rows = self.counters.map(Counters::stop).transpose()?.unwrap_or_default();
        Ok(Collected { clock: self.clock, rows, peaks: self.peaks })
    }
}

impl Collected {
    /// `stages` are the preparation and the launch.
    pub fn write(mut self, graph: &Graph, config: &Config, stages: [Range<Instant>; 2]) -> Result {
        let Some(prefix) = &config.prefix else { return Ok(()) };
        if !config.metrics.is_empty() {
            prefix.write(COUNTERS, |out| counters::write(out, graph, &config.metrics, &self.rows))?;
        }
        let Some(clock) = &mut self.clock else { return Ok(()) };
        clock.place_starts(graph);
        if config.timeline != Timeline::Off {
            let stages = (config.timeline == Timeline::Phases).then_some(stages);
            prefix.write(TIMELINE, |out| timeline::write(out, graph, clock, stages))?;
        }
        let totals = scopes::totals(graph, &clock.spans);
        if config.scopes {
            prefix.write(SCOPES, |out| scopes::write(out, graph, &totals, &self.peaks))?;
        }
        if config.dependencies {
            let drawing = dependencies::Drawing::new(graph, &clock.spans, &totals);
            let [json, dot, folded] = GRAPH_FILES;
            prefix.write(json, |out| drawing.json(out))?;
            prefix.write(dot, |out| drawing.dot(out))?;
            prefix.write(folded, |out| drawing.folded(out))?;
        }
        Ok(())
    }
}

/// As a JSON string.
struct Quoted<'a>(&'a str);

impl std::fmt::Display for Quoted<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&serde_json::to_string(self.0).map_err(|_| std::fmt::Error)?)
    }
}

/// Nanoseconds, as microseconds with all their digits.
struct Micros(u64);

impl std::fmt::Display for Micros {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

/// What goes before an entry of a JSON list.
fn separator(at: usize) -> &'static str {
    if at == 0 { "\n" } else { ",\n" }
}
