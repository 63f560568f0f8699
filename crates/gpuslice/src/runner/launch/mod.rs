//! The launch stage. One thread issues the steps in their order, and puts off those that wait for the host.

mod host;
mod lanes;
mod resident;
mod temporaries;
mod work;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use host::{Errand, Finished, Hosts};
pub use lanes::{LANES, Lanes, Point};
pub use resident::Record;
use resident::{Report, Stays};
use rustc_hash::{FxHashMap, FxHashSet};
use temporaries::Temporaries;

use super::Graph;
use super::config::Config;
use super::diagnostics::{Collectors, Dumper};
use super::plan::{Group, Plan, Step, TEMPORARIES_AT_ONCE};
use super::program::Program;
use crate::file::File;
use crate::{Card, Error, Event, Result};

/// The streams and events that one run after another uses. It carries nothing over from one to the next.
pub struct Kit {
    pub lanes: Lanes,
    pub timed_events: Vec<Event>,
    report: Option<Report>,
}

impl Kit {
    pub fn new(card: Card) -> Result<Self> {
        Ok(Self { lanes: Lanes::new(card)?, timed_events: Vec::new(), report: None })
    }
}

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub graph: &'a Graph,
    pub plan: &'a Plan,
    pub config: &'a Config,
    pub files: &'a [Option<File>],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Not issued yet, or running on the host.
    Open,
    Queued(Point),
    /// Done, failed or cancelled.
    Over,
}

impl State {
    #[inline]
    fn point(self) -> Option<Point> {
        if let Self::Queued(point) = self { Some(point) } else { None }
    }
}

struct Launch<'r, 'scope, 'a> {
    job: Job<'a>,
    words: Vec<u64>,
    kit: &'r mut Kit,
    collectors: &'r mut Collectors<'a>,
    dumper: Option<&'a Dumper<'a>>,
    hosts: Hosts<'scope, 'a>,
    temporaries: Temporaries<'a>,
    states: Vec<State>,
    /// By step, its successors that are not issued yet.
    awaited: Vec<u32>,
    /// By an open step: those that it holds up, each with how many of its waits are settled.
    held_up: FxHashMap<u32, Vec<(u32, usize)>>,
    ready: BinaryHeap<Reverse<(u32, usize)>>,
    /// The bytes of temporaries that steps have begun and are not using yet: by step, and in all.
    early: FxHashMap<u32, u64>,
    early_bytes: u64,
    /// The tasks that failed or were cancelled, and the failures.
    void: FxHashSet<u32>,
    failures: Vec<(u32, Error)>,
}

/// Returns once nothing of the run is left on the card or the host.
pub fn run<'a>(
    job: Job<'a>,
    words: Vec<u64>,
    kit: &mut Kit,
    collectors: &mut Collectors<'a>,
    dumper: Option<&'a Dumper<'a>>,
) -> Result {
    std::thread::scope(|scope| {
        let (held_up, ready, early, early_bytes, void, failures) = Default::default();
        let (hosts, temporaries) = (Hosts::new(scope, job, dumper), Temporaries::new(job));
        let (states, awaited) = (vec![State::Open; job.plan.steps.len()], job.plan.successors.clone());
        Launch {
            job,
            words,
            kit,
            collectors,
            dumper,
            hosts,
            temporaries,
            states,
            awaited,
            held_up,
            ready,
            early,
            early_bytes,
            void,
            failures,
        }
        .run()
    })
}

impl Launch<'_, '_, '_> {
    fn run(mut self) -> Result {
        for step in 0..self.states.len() as u32 {
            // Each step has its temporaries from here on, so none goes far ahead of the host.
            while self.catch_up(self.hosts.outstanding >= 2 * host::THREADS || self.early_bytes > TEMPORARIES_AT_ONCE) {
            }
            let lane = self.provide(step);
            self.consider(step, 0, lane);
        }
        while self.catch_up(true) {}
        self.end()
    }

    /// Goes on with one step that was put off. Tells whether there was one.
    #[inline]
    fn catch_up(&mut self, waits: bool) -> bool {
        if let Some(finished) = self.hosts.receive(waits && self.ready.is_empty()) {
            self.conclude(finished);
            return true;
        }
        self.ready.pop().map(|Reverse((step, settled))| self.consider(step, settled, None)).is_some()
    }

    #[inline]
    fn lane_for(&mut self, step: u32) -> u32 {
        self.kit.lanes.choose(self.job.plan.waits.of(step).iter().filter_map(|&it| self.states[it as usize].point()))
    }

    /// Temporaries are allocated in the steps' order, so a later step never has the memory that an earlier one needs.
    /// Gives the lane on which they were.
    #[inline]
    fn provide(&mut self, step: u32) -> Option<u32> {
        let (Job { graph, plan, .. }, mut chosen) = (self.job, None);
        for &slot in plan.temporaries.of(step) {
            while self.temporaries.ready_at(slot).is_none() {
                let lane = *chosen.get_or_insert_with(|| self.lane_for(step));
                let sealed = self.kit.lanes.seal(lane, |tail| self.awaited[tail as usize] > 0);
                match sealed.and_then(|()| self.temporaries.provide(slot, lane, &mut self.kit.lanes, &mut self.words)) {
                    Ok(()) => {
                        *self.early.entry(step).or_default() += graph.slots[slot as usize].len;
                        self.early_bytes += graph.slots[slot as usize].len;
                    }
                    Err(Error::OutOfMemory { .. }) if self.catch_up(true) => {}
                    Err(error) => {
                        let tasks = plan.steps[step as usize].tasks().iter().copied();
                        let users = tasks.filter(|&task| graph.temporaries(task).any(|other| other == slot));
                        let first = users.filter(|&task| self.void.insert(task)).min();
                        self.failures.extend(first.map(|task| (task, error)));
                        break;
                    }
                }
            }
        }
        chosen
    }

    fn end(mut self) -> Result {
        let collected = self.collectors.launched(self.kit, std::mem::take(&mut self.temporaries.held));
        let cancelled = self.void.len() - self.failures.len();
        if let Err(fault) = self.kit.lanes.finish() {
            // The card does not say whose it is, and spoils all that follows.
            let issued = (0..self.job.graph.len() as u32).rev().filter(|task| !self.void.contains(task));
            let mut names = Vec::new();
            for task in
                self.failures.first().map(|it| it.0).into_iter().chain(issued).filter(|&it| !self.job.is_on_host(it))
            {
                names.extend(Some(self.job.graph.name(task)).filter(|name| names.len() < 5 && !names.contains(name)));
            }
            return Err(Error::Task { name: names.join(" or "), cancelled, cause: Arc::new(fault) });
        }
        match self.failures.into_iter().min_by_key(|failure| failure.0) {
            Some((task, cause)) => {
                Err(Error::Task { name: self.job.graph.name(task).into(), cancelled, cause: Arc::new(cause) })
            }
            None => collected,
        }
    }

    #[inline]
    fn consider(&mut self, step: u32, settled: usize, lane: Option<u32>) {
        let waits = self.job.plan.waits.of(step);
        if let Some(open) = waits[settled..].iter().position(|&it| self.states[it as usize] == State::Open) {
            return self.held_up.entry(waits[settled + open]).or_default().push((step, settled + open));
        }
        waits.iter().for_each(|&earlier| self.awaited[earlier as usize] -= 1);
        if !self.early.is_empty() {
            self.early_bytes -= self.early.remove(&step).unwrap_or(0);
        }
        let (graph, tasks) = (self.job.graph, self.job.plan.steps[step as usize].tasks());
        if !self.void.is_empty() {
            for &task in tasks {
                if graph.predecessors(task).iter().any(|earlier| self.void.contains(earlier)) {
                    self.void.insert(task);
                }
            }
            if tasks.iter().all(|task| self.void.contains(task)) {
                return self.settle(step, State::Over);
            }
        }
        let lane = lane.unwrap_or_else(|| self.lane_for(step));
        match self.issue(step, lane) {
            Ok(State::Open) => {}
            Ok(state) => self.settle(step, state),
            Err(error) => {
                let first = tasks.iter().copied().filter(|&task| self.void.insert(task)).min();
                self.failures.extend(first.map(|task| (task, error)));
                self.settle(step, State::Over);
            }
        }
    }

    #[inline]
    fn settle(&mut self, step: u32, state: State) {
        self.states[step as usize] = state;
        if let Err(error) = self.temporaries.release(step, state.point(), &mut self.kit.lanes) {
            self.collectors.fail(error);
        }
        if !self.held_up.is_empty() {
            self.ready.extend(self.held_up.remove(&step).into_iter().flatten().map(Reverse));
        }
    }

    fn conclude(&mut self, Finished { step, thread, times, outcome }: Finished) {
        let task = self.job.plan.steps[step as usize].tasks()[0];
        self.collectors.ran_on_host(task, thread, times);
        if let Err(error) = outcome {
            self.void.insert(task);
            self.failures.push((task, error));
        }
        self.settle(step, State::Over);
    }

    #[inline]
    fn issue(&mut self, step: u32, lane: u32) -> Result<State> {
        let (job, planned) = (self.job, &self.job.plan.steps[step as usize]);
        let (is_on_host, mut after) = (job.is_on_host(planned.tasks()[0]), Vec::new());
        self.kit.lanes.seal(lane, |tail| self.awaited[tail as usize] > 0)?;
        let earlier = job.plan.waits.of(step).iter().filter_map(|&it| self.states[it as usize].point());
        for point in earlier.chain(job.plan.temporaries.of(step).iter().filter_map(|&it| self.temporaries.ready_at(it)))
        {
            match is_on_host {
                true => after.push(self.kit.lanes.mark(point)?.1.clone()),
                false => self.kit.lanes.wait(lane, point)?,
            }
        }
        match planned {
            Step::Task(task) if is_on_host => {
                let arguments = job.arguments(*task, &self.words).collect();
                self.hosts.send(Errand { step, task: *task, arguments, after }).map(|()| State::Open)
            }
            Step::Task(task) => self.queue(step, *task, lane).map(State::Queued),
            Step::Group(group) => self.reside(step, group, lane).map(|()| State::Over),
        }
    }

    #[inline]
    fn queue(&mut self, step: u32, task: u32, lane: u32) -> Result<Point> {
        let (job, words, stream) = (self.job, &self.words, self.kit.lanes.stream(lane));
        let begun = self.collectors.now();
        let mut work = || self.collectors.counting(&[task], stream, || job.queue(task, words, stream));
        let queued = match self.dumper.filter(|dumper| dumper.wants(task)) {
            None => work(),
            Some(dumper) => stream.synchronize(job.graph.card).and_then(|()| {
                let arguments: Vec<_> = job.arguments(task, words).collect();
                dumper.around(task, &arguments, || work().and_then(|()| stream.synchronize(job.graph.card)))
            }),
        };
        if queued.is_ok() {
            self.collectors.queued(task, lane, begun, self.kit);
        }
        let point = self.kit.lanes.advance(lane, step);
        queued.map(|()| point)
    }

    fn reside(&mut self, step: u32, group: &Group, lane: u32) -> Result {
        let Job { graph, config, .. } = self.job;
        let sound: Vec<_> =
            group.tasks.iter().copied().filter(|task| !self.void.is_empty() && !self.void.contains(task)).collect();
        // Where some are cancelled, the others get a program of their own.
        let instead = (1..group.tasks.len()).contains(&sound.len()).then(|| Program::new(graph, &sound));
        let tasks = if instead.is_some() { &sound } else { &group.tasks };
        self.kit.lanes.advance(lane, step);
        let report = self.kit.report.take().map_or_else(|| Report::new(graph.card), Ok)?;
        let (report, stream) = (&*self.kit.report.insert(report), self.kit.lanes.stream(lane));
        let stays = Stays { card: graph.card, stream, report, workers: config.workers, is_timed: config.is_timed() };
        // The records are placed by the time of the launch, so that must not wait for anything.
        if config.is_timed() {
            stream.synchronize(graph.card)?;
        }
        let (launched, records) =
            self.collectors.counting(tasks, stream, || stays.run(group, instead.as_ref(), &self.words))?;
        self.collectors.resided(tasks, launched, &records);
        Ok(())
    }
}
