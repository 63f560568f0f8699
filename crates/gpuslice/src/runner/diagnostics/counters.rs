//! Hardware counters for each task. A measured task has the card to itself, among the runs of this process.

use std::io::{self, Write};

use gpuslice_driver::cuda::cupti::{Group, RANGES, Session};
use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::runner::Graph;
use crate::runner::config::Config;
use crate::{Card, Result, StreamRef};

/// The hardware has one session at a time.
static TURN: Mutex<()> = Mutex::new(());
/// By card. Written while a task is measured, and read while any other is launched.
static GATES: [RwLock<()>; 256] = [const { RwLock::new(()) }; 256];

/// The first task of each launch, its count of tasks, and its values.
pub type Rows = Vec<(u32, usize, Vec<f64>)>;

pub struct CounterGroup {
    card: Card,
    context: usize,
    group: Group,
}

impl CounterGroup {
    /// The card is the thread's.
    pub fn of(config: &Config, card: Card) -> Result<Option<Self>> {
        if config.metrics.is_empty() {
            return Ok(None);
        }
        // It is current already, so this only tells which it is.
        let context = card.device()?.make_current()?;
        Ok(Some(Self { card, context, group: Group::new(context, card.ordinal(), &config.metrics)? }))
    }
}

pub struct Counters<'a> {
    card: Card,
    session: Session<'a>,
    rows: Rows,
    /// Dropped after the session.
    _turn: MutexGuard<'static, ()>,
}

#[inline]
pub fn beside_counters<T>(card: Card, work: impl FnOnce() -> T) -> T {
    let _beside = GATES[card.ordinal() as usize].read();
    work()
}

impl<'a> Counters<'a> {
    pub fn start(group: &'a CounterGroup) -> Result<Self> {
        let turn = TURN.lock();
        Ok(Self {
            card: group.card,
            session: Session::new(group.context, &group.group)?,
            rows: Vec::new(),
            _turn: turn,
        })
    }

    pub fn measure<T>(&mut self, tasks: &[u32], stream: StreamRef<'_>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.session.ranges == RANGES {
            self.read()?;
        }
        let _alone = GATES[self.card.ordinal() as usize].write();
        self.card.synchronize()?;
        let outcome = self.session.measure(|| work().and_then(|done| stream.synchronize(self.card).map(|()| done)))?;
        self.rows.push((tasks[0], tasks.len(), Vec::new()));
        outcome
    }

    fn read(&mut self) -> Result {
        let values = self.session.read()?;
        self.rows.iter_mut().rev().zip(values.into_iter().rev()).for_each(|(row, values)| row.2 = values);
        Ok(())
    }

    pub fn stop(mut self) -> Result<Rows> {
        self.read().map(|()| self.rows)
    }
}

pub fn write(out: impl Write, graph: &Graph, metrics: &[String], rows: &Rows) -> io::Result<()> {
    let mut table = csv::Writer::from_writer(out);
    table.write_record(["task", "name", "tasks"].into_iter().chain(metrics.iter().map(String::as_str)))?;
    for (task, count, values) in rows {
        // A spreadsheet would take it for a formula.
        let guard = if graph.name(*task).starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
        let first = [task.to_string(), format!("{guard}{}", graph.name(*task)), count.to_string()];
        table.write_record(first.into_iter().chain(values.iter().map(f64::to_string)))?;
    }
    table.flush()
}
