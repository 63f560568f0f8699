//! The runner: a few threads, each of which takes a run through all its stages.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::bindings::Bound;
use super::config::Config;
use super::footprint::Footprint;
use super::launch::Kit;
use super::stages::{Order, Report};
use super::{Binding, Graph, Settings};
use crate::{Card, Error, Event, Result, StreamRef};

const DEEPEST: usize = 64;

thread_local! {
    /// Tells which runner this thread serves, by taking its runs or their host tasks. 0 for none.
    pub(super) static WORKS_FOR: Cell<usize> = const { Cell::new(0) };
}

/// Runs graphs, several at once. Two that touch the same memory or file, which one of them writes, launch in the order
/// of their submission. Dropping it waits for all runs, unless one of those drops it.
pub struct Runner {
    card: Card,
    depth: usize,
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    submitted: Condvar,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<(Order, Run)>,
    in_flight: Vec<Run>,
    is_closing: bool,
}

/// A run that has been submitted. It goes on if this is dropped.
#[derive(Clone)]
pub struct Run(Arc<Progress>);

pub(super) struct Progress {
    footprint: Footprint,
    /// Set once none of its tasks is left to run.
    pub has_run: OnceLock<()>,
    outcome: Mutex<Option<Result<Report>>>,
    ended: Condvar,
}

impl Runner {
    /// `depth` is how many runs may be between their submission and the end of their drain.
    pub fn new(card: Card, depth: usize) -> Result<Self> {
        if !(1..=DEEPEST).contains(&depth) {
            return Err(Error::Invalid(format!("a runner's depth is 1 to {DEEPEST}, not {depth}")));
        }
        let mut runner = Self { card, depth, shared: Arc::default(), threads: Vec::new() };
        for _ in 0..depth {
            let (shared, kit) = (runner.shared.clone(), Kit::new(card)?);
            runner
                .threads
                .push(std::thread::Builder::new().name("gpuslice-run".into()).spawn(move || shared.serve(kit))?);
        }
        Ok(runner)
    }

    /// Waits until the pipeline has room, for at most `timeout`. Tells whether it has.
    pub fn wait_for_room(&self, timeout: Duration) -> bool {
        let is_full = |state: &mut State| state.in_flight.len() >= self.depth;
        !self.shared.ended.wait_while_for(&mut self.shared.state.lock(), is_full, timeout).timed_out()
    }

    /// Waits for room in the pipeline, and returns. The run launches once `after` have done what they were given so far.
    ///
    /// # Safety
    /// The graph's memory and the bindings' exist until the run is done, and each task touches only what it declares.
    pub unsafe fn submit(
        &self,
        graph: &Arc<Graph>,
        bindings: &[(&str, Binding)],
        settings: &Settings,
        after: &[StreamRef<'_>],
    ) -> Result<Run> {
        if graph.card != self.card {
            return Err(Error::Invalid(format!("the graph is on {:?}, and the runner on {:?}", graph.card, self.card)));
        }
        let Bound { words, files, footprint } = Bound::new(graph, bindings)?;
        let mut events = Vec::new();
        for (at, &stream) in after.iter().enumerate() {
            if after[..at].iter().all(|other| other.raw() != stream.raw()) && stream.can_be_waited_for(self.card)? {
                events.push(Event::new(self.card).and_then(|event| event.record(stream).map(|()| event))?);
            }
        }
        let mut state = self.shared.state.lock();
        self.shared.ended.wait_while(&mut state, |state| state.in_flight.len() >= self.depth);
        // Only now, since the run that has made room may have had the same prefix.
        let config = Config::resolve(settings, graph)?;
        let earlier = state.in_flight.iter().filter(|other| other.0.footprint.clashes_with(&footprint));
        let earlier = earlier.map(|other| other.0.clone()).collect();
        let run = Run(Arc::new(Progress {
            footprint,
            has_run: OnceLock::new(),
            outcome: None.into(),
            ended: Condvar::new(),
        }));
        state.waiting.push_back((Order { graph: graph.clone(), config, words, files, events, earlier }, run.clone()));
        state.in_flight.push(run.clone());
        self.shared.submitted.notify_one();
        Ok(run)
    }

    /// Waits for all runs that have been submitted. Their outcomes stay with them.
    pub fn drain(&self) {
        let runs = self.shared.state.lock().in_flight.clone();
        runs.iter().for_each(|run| drop(run.wait()));
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.shared.state.lock().is_closing = true;
        self.shared.submitted.notify_all();
        // A forked child has none of the threads, and an exiting process no use for them. Nor can a run wait for itself.
        if crate::runtime::check_open().is_ok() && WORKS_FOR.get() != self.shared.identity() {
            self.threads.drain(..).for_each(|thread| drop(thread.join()));
        }
    }
}

impl Shared {
    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn serve(&self, mut kit: Kit) {
        WORKS_FOR.set(self.identity());
        loop {
            let mut state = self.state.lock();
            self.submitted.wait_while(&mut state, |state| state.waiting.is_empty() && !state.is_closing);
            let Some((order, run)) = state.waiting.pop_front() else { return };
            drop(state);
            // This lets go of the graph and the prefix, so both are free once the run is seen to be done.
            let outcome = catch_unwind(AssertUnwindSafe(|| order.carry_out(&mut kit, &run.0)));
            let outcome =
                outcome.unwrap_or_else(|_| Err(std::io::Error::other("a fault in gpuslice ended the run").into()));
            let _ = run.0.has_run.set(());
            let mut state = self.state.lock();
            *run.0.outcome.lock() = Some(outcome);
            state.in_flight.retain(|other| !Arc::ptr_eq(&other.0, &run.0));
            drop(state);
            run.0.ended.notify_all();
            self.ended.notify_all();
        }
    }
}

impl Run {
    /// Tells whether its drain is over, after waiting for at most `timeout`.
    pub fn is_done_within(&self, timeout: Duration) -> bool {
        let mut outcome = self.0.outcome.lock();
        self.0.ended.wait_while_for(&mut outcome, |outcome| outcome.is_none(), timeout);
        outcome.is_some()
    }

    pub fn wait(&self) -> Result<Report> {
        let mut outcome = self.0.outcome.lock();
        self.0.ended.wait_while(&mut outcome, |outcome| outcome.is_none());
        outcome.as_ref().map_or(Err(Error::Cancelled), |it| it.as_ref().cloned().map_err(Error::again))
    }
}
