//! The small GPU programs that `doctor` and `demo` run inside slices. Each prints one [`Report`].

use std::io;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use gpuslice_driver::device::{Address, Device, Kind, PoolOptions, RawPool, RawStream};
use gpuslice_driver::spinner::Spinner;
use gpuslice_driver::{Card, Error, Route, Vendor, label};
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Outcome};
use crate::simulate::vendor_parser;

const STEP: usize = 32 << 20;
/// No trial takes more than this, even if its quota should fail.
const CEILING: u64 = 4 << 30;
/// Managed memory has a lower one, because too much of it can hang a card.
pub const MANAGED_CEILING: u64 = 3 << 29;
const KERNEL: Duration = Duration::from_millis(2);

#[derive(clap::Args)]
pub struct Trial {
    #[arg(value_parser = vendor_parser())]
    vendor: &'static Vendor,
    #[command(subcommand)]
    job: Job,
}

#[derive(clap::Subcommand)]
enum Job {
    Plain,
    StreamOrdered,
    Managed,
    /// `plain`, in a child whose environment has lost the slice's variables
    Child,
    /// Takes more and more memory while it keeps the card busy
    Work {
        seconds: f64,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    /// The card's size as the program sees it.
    pub total: u64,
    /// What it had taken in the end, with its context.
    pub held: u64,
    pub refused: bool,
    /// The card or its runtime has no memory of the kind that was tried.
    pub is_unsupported: bool,
    /// The time of its kernels, in percent of the time that it ran.
    pub busy: f64,
}

/// Memory that is being taken in steps, and is held until the process ends.
struct Hoard<'a> {
    device: &'a dyn Device,
    pool: Option<RawPool>,
    steps: usize,
    report: Report,
}

impl<'a> Hoard<'a> {
    fn new(device: &'a dyn Device) -> Result<Self, Error> {
        let memory = device.memory()?;
        let report = Report { total: memory.total, held: memory.total - memory.free, ..Report::default() };
        Ok(Self { device, pool: None, steps: 0, report })
    }

    fn take(&mut self, route: Route) -> Result<Address, Error> {
        match route {
            Route::Plain => self.device.allocate(Kind::Device, STEP),
            Route::Managed => self.device.allocate(Kind::Managed, STEP),
            Route::StreamOrdered => {
                let pool = self.pool.map_or_else(|| self.device.new_pool(PoolOptions::default()), Ok)?;
                // SAFETY: the pool is this card's, and is never destroyed.
                unsafe { self.device.allocate_in_order(*self.pool.insert(pool), STEP, RawStream::DEFAULT) }
            }
        }
    }

    /// False once there is no more to be had.
    fn grow(&mut self, route: Route) -> Result<bool, Error> {
        let ceiling = if matches!(route, Route::Managed) { MANAGED_CEILING } else { CEILING };
        if self.report.refused || (self.steps * STEP) as u64 >= ceiling {
            return Ok(false);
        }
        match self.take(route) {
            Ok(_) => self.steps += 1,
            Err(Error::OutOfMemory) => self.report.refused = true,
            Err(Error::Unsupported(_)) => {
                self.report.is_unsupported = true;
                return Ok(false);
            }
            Err(error) => return Err(error),
        }
        self.report.held += if self.report.refused { 0 } else { STEP as u64 };
        Ok(true)
    }
}

fn fill(device: &dyn Device, route: Route) -> Result<Report, Error> {
    let mut hoard = Hoard::new(device)?;
    while hoard.grow(route)? {}
    Ok(hoard.report)
}

fn work(device: &dyn Device, length: Duration) -> Result<Report, Error> {
    let mut spinner = Spinner::new(device)?;
    let (mut hoard, start, mut kernels) = (Hoard::new(device)?, Instant::now(), 0);
    let steps = hoard.report.total.min(CEILING) as f64 / STEP as f64;
    while start.elapsed() < length {
        // The memory runs out about half-way through.
        let due = 2.0 * steps * start.elapsed().div_duration_f64(length);
        while (hoard.steps as f64) < due && hoard.grow(Route::Plain)? {}
        spinner.spin(KERNEL)?;
        kernels += 1;
    }
    device.synchronize()?;
    Ok(Report { busy: 100.0 * (KERNEL * kernels).div_duration_f64(start.elapsed()), ..hoard.report })
}

impl Trial {
    pub fn perform(self) -> Outcome {
        let on_card = |job: &dyn Fn(&dyn Device) -> Result<Report, Error>| {
            let runtime = (self.vendor.start)().map_err(Failure::unenforceable)?;
            let none = || Failure::unenforceable(format!("the {} runtime shows no card", self.vendor.maker));
            job(&**runtime.devices().first().ok_or_else(none)?).map_err(Failure::unenforceable)
        };
        let mut report = match self.job {
            Job::Plain => on_card(&|device| fill(device, Route::Plain)),
            Job::StreamOrdered => on_card(&|device| fill(device, Route::StreamOrdered)),
            Job::Managed => on_card(&|device| fill(device, Route::Managed)),
            Job::Work { seconds } => on_card(&|device| work(device, Duration::from_secs_f64(seconds))),
            Job::Child => {
                let mut child = Command::new(std::env::current_exe()?);
                child.args(["trial", self.vendor.name, "plain"]).env_remove(gpuslice_ledger::setting::SLICE);
                collect(child.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
            }
        }?;
        if !matches!(self.job, Job::Child) {
            report.held = report.held.saturating_sub(self.vendor.reserve);
        }
        Ok(serde_json::to_writer(io::stdout(), &report).map_err(io::Error::from)?)
    }
}

/// Starts a trial by way of `gpuslice run`, as a user would start a program.
pub fn start(card: &Card, run_options: &[&str], trial: &[&str]) -> Outcome<Child> {
    let own = std::env::current_exe()?;
    let mut command = Command::new(&own);
    command
        .args(["run", "--overcommit", "--device", &label(card.uuid)])
        .args(run_options)
        .arg("--")
        .arg(own)
        .args(["trial", Vendor::of(card.uuid).name])
        .args(trial);
    Ok(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
}

pub fn collect(trial: Child) -> Outcome<Report> {
    let output = trial.wait_with_output()?;
    serde_json::from_slice(&output.stdout).map_err(|_| {
        Failure::unenforceable(match String::from_utf8_lossy(&output.stderr).lines().last() {
            Some(line) => line.trim_start_matches("gpuslice: ").to_owned(),
            None => format!("the trial ended with {}", output.status),
        })
    })
}
