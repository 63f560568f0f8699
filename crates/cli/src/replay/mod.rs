//! `gpuslice replay`: runs a logged series of allocations on a memory resource, and measures it.

mod log;

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use gpuslice::memory::{ALIGNMENT, Async, AsyncOptions, Direct, Kind, Pool, PoolSizes, Shared};
use gpuslice::{Address, Card, Stream, StreamRef};
use gpuslice_ledger::{Bytes, Quota};
use log::{Log, Step};

use crate::failure::{Failure, Outcome};
use crate::simulate;

/// Replay a log of allocations, from gpuslice or RMM, on memory resources
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpuslice replay log.csv
  gpuslice replay log.csv --resource pool,async,plain
  gpuslice replay log.csv --maximum 8GiB --simulate cuda

Exit status: 2 for a wrong command line or log; 75 where a resource runs out of memory.")]
pub struct Options {
    /// A CSV file from the logging adaptor
    log: PathBuf,
    /// The resources to compare, one after the other
    #[arg(long, short, value_delimiter = ',', ignore_case = true, default_value = "pool")]
    resource: Vec<Choice>,
    /// The card's index
    #[arg(long, value_name = "INDEX", default_value_t = 0)]
    device: u32,
    /// What a pool takes before the replay, like 1GiB or 25%
    #[arg(long, value_name = "SIZE")]
    initial: Option<String>,
    /// The most that gpuslice's pool may hold
    #[arg(long, value_name = "SIZE")]
    maximum: Option<String>,
    #[command(flatten)]
    simulate: simulate::Choice,
}

#[derive(Clone, Copy, ValueEnum)]
enum Choice {
    /// gpuslice's pool
    Pool,
    /// gpuslice's pool over plain memory, without mapping pages
    PoolOverPlain,
    /// The driver's stream-ordered pool
    Async,
    /// The driver's plain allocation
    #[value(alias = "cuda")]
    Plain,
    /// The driver's managed memory
    Managed,
}

impl Choice {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    fn make(self, card: Card, sizes: PoolSizes) -> gpuslice::Result<Shared> {
        Ok(match self {
            Self::Pool => Pool::new(card, sizes)?,
            Self::PoolOverPlain => Pool::over(Arc::new(Direct::device(card)), sizes)?,
            Self::Async => Arc::new(Async::new(card, AsyncOptions { initial: sizes.initial, ..Default::default() })?),
            Self::Plain => Arc::new(Direct::device(card)),
            Self::Managed => Arc::new(Direct::managed(card)),
        })
    }
}

impl From<gpuslice::Error> for Failure {
    fn from(error: gpuslice::Error) -> Self {
        match error {
            gpuslice::Error::OutOfMemory { .. } => Self::no_room(error),
            gpuslice::Error::NoSuchCard { .. } | gpuslice::Error::Invalid(_) => Self::usage(error),
            _ => Self::new(1, error),
        }
    }
}

pub fn replay(options: &Options) -> Outcome {
    options.simulate.enter()?;
    let (initial, maximum) = (size("--initial", &options.initial)?, size("--maximum", &options.maximum)?);
    let log = File::open(&options.log).map_err(|why| why.to_string()).and_then(Log::read);
    let log = log.map_err(|problem| Failure::usage(format!("cannot replay {:?}: {problem}", options.log)))?;

    let card = Card::new(options.device)?;
    let total = card.memory()?.total;
    let [initial, maximum] = [initial, maximum].map(|size| size.map(|size| size.bytes(total) as usize));
    let sizes = PoolSizes { initial: initial.unwrap_or(0), maximum };
    let owned = (1..log.streams()).map(|_| Stream::new(card)).collect::<Result<Vec<_>, _>>()?;
    let streams: Vec<_> = [StreamRef::DEFAULT].into_iter().chain(owned.iter().map(Stream::view)).collect();

    let (steps, unfreed, failures) = (log.steps.len(), log.unfreed().len(), log.failures);
    let out = &mut io::stdout();
    writeln!(out, "operations: {steps}, never freed: {unfreed}, logged failures left out: {failures}")?;
    writeln!(out, "{:15} {:>12} {:>11} {:>14}", "RESOURCE", "NS/OPERATION", "PEAK LIVE", "PEAK RESERVED")?;
    for choice in &options.resource {
        let (time, reserved) = measure(&log, card, &streams, || choice.make(card, sizes)).map_err(|mut failure| {
            failure.message.insert_str(0, &format!("{}: ", choice.name()));
            failure
        })?;
        let (each, live) = (time.as_nanos() as f64 / steps as f64, Bytes(log.peak_live as u64));
        let reserved = reserved.map_or("unknown".into(), |bytes| Bytes(bytes).to_string());
        writeln!(out, "{:15} {each:>12.0} {live:>11} {reserved:>14}", choice.name())?;
    }
    Ok(())
}

fn size(flag: &str, text: &Option<String>) -> Outcome<Option<Quota>> {
    text.as_deref().map(str::parse::<Quota>).transpose().map_err(|error| Failure::usage(error.naming(flag)))
}

/// The time of all steps, and the most that the resource has held.
fn measure(
    log: &Log,
    card: Card,
    streams: &[StreamRef],
    make: impl FnOnce() -> gpuslice::Result<Shared>,
) -> Outcome<(Duration, Option<u64>)> {
    let (_current, free_before) = (card.make_current()?, card.memory()?.free);
    let resource = make()?;
    let mut addresses: Vec<Address> = vec![0; log.blocks];
    let mut perform = |&Step { is_free, block, stream, bytes, line }: &Step| {
        let outcome = match is_free {
            // SAFETY: this is the block as it was asked for, and nothing uses it.
            true => unsafe { resource.deallocate(addresses[block], bytes, ALIGNMENT, streams[stream]) },
            false => resource.allocate(bytes, ALIGNMENT, streams[stream]).map(|address| addresses[block] = address),
        };
        outcome.map_err(|error| {
            let mut failure = Failure::from(error);
            failure.message.insert_str(0, &format!("line {line}: "));
            failure
        })
    };
    // Asking the card takes longer than a step, so it is asked only at the peak of live memory and at the end.
    let (mut time, mut least_free) = (Duration::ZERO, free_before);
    for steps in <[_; 2]>::from(log.steps.split_at(log.steps_to_peak)) {
        let start = Instant::now();
        steps.iter().try_for_each(&mut perform)?;
        time += start.elapsed();
        least_free = least_free.min(card.memory()?.free);
    }
    log.unfreed().try_for_each(|&step| perform(&Step { is_free: true, ..step }))?;
    card.synchronize()?;
    let reserved = match (&*resource as &dyn std::any::Any).downcast_ref::<Pool>() {
        Some(pool) => Some(pool.usage().peak_reserved as u64),
        None => (resource.kind() == Kind::Device).then_some(free_before - least_free),
    };
    Ok((time, reserved))
}
