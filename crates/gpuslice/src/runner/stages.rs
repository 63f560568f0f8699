//! One run, from its preparation to the end of its drain.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::Graph;
use super::config::Config;
use super::diagnostics::{Collectors, CounterGroup, Dumper};
use super::launch::{self, Kit};
use super::pipeline::Progress;
use super::plan::Plan;
use crate::file::File;
use crate::{Event, Result};

/// When each stage of a run began and ended. Between the first two, it has waited for other runs and streams.
#[derive(Clone, Debug)]
pub struct Report {
    pub prepare: Range<Instant>,
    pub launch: Range<Instant>,
    pub drain: Range<Instant>,
}

/// All that a run has.
pub(super) struct Order {
    pub graph: Arc<Graph>,
    pub config: Config,
    pub words: Vec<u64>,
    pub files: Vec<Option<File>>,
    pub events: Vec<Event>,
    pub earlier: Vec<Arc<Progress>>,
}

impl Order {
    pub fn carry_out(self, kit: &mut Kit, progress: &Progress) -> Result<Report> {
        let Self { graph, config, words, files, events, earlier } = self;
        let (_current, begun) = (graph.card.make_current()?, Instant::now());
        graph.card.beside_captures(|_| {
            let plan = Plan::of(&graph, config.engine, config.dump);
            let counters = CounterGroup::of(&config, graph.card)?;
            let dumper = Dumper::of(&graph, &config);
            let prepare = begun..Instant::now();

            earlier.into_iter().for_each(|other| *other.has_run.wait());
            events.iter().try_for_each(Event::synchronize)?;
            let mut collectors = Collectors::start(&graph, &config, counters.as_ref(), kit, begun)?;
            let launched = Instant::now();
            let outcome = launch::run(
                launch::Job { graph: &graph, plan, config: &config, files: &files },
                words,
                kit,
                &mut collectors,
                dumper.as_ref(),
            );
            let collected = collectors.stop();
            let _ = progress.has_run.set(());
            let launch = launched..Instant::now();

            // A run that has failed is the one whose diagnostics are wanted most.
            let written = collected.and_then(|it| it.write(&graph, &config, [prepare.clone(), launch.clone()]));
            let written = written.and(dumper.iter().try_for_each(Dumper::write_manifest));
            outcome.and(written).map(|()| Report { drain: launch.end..Instant::now(), prepare, launch })
        })
    }
}
