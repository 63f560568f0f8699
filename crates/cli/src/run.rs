//! `gpuslice run`: makes or enters a slice, and becomes the program.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use gpuslice_driver::cuda::{VISIBLE_DEVICES, visibility};
use gpuslice_driver::simulated;
use gpuslice_ledger::setting::{self, Setting};
use gpuslice_ledger::{Error, Folder, Limits, Name, Slice, Terms};

use crate::failure::{Failure, Outcome};
use crate::program::{self, EXIT_NOT_EXECUTABLE, EXIT_NOT_FOUND};
use crate::simulate::{self, Vendor};
use crate::{cards, inventory, libraries};

/// Run a program, and all its children, inside a slice of a GPU
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpuslice run --memory 8GiB --compute 30% -- python train.py
  gpuslice run --memory 25% --device 0,1 --name tune -- torchrun --nproc-per-node 2 tune.py
  gpuslice run --join tune -- nvidia-smi

Exit status: the program's own; 2 for a wrong command line; 78 where a limit is malformed or cannot be enforced; \
126 and 127 as in a shell.")]
pub struct Options {
    /// The memory quota on each card, like 8GiB, 512MiB or 25% [default: no limit]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    memory: Option<String>,
    /// The share of each card's time, like 30% [default: no limit]
    #[arg(long, value_name = "SHARE", allow_hyphen_values = true)]
    compute: Option<String>,
    /// The cards: indexes or UUIDs, auto:N, or all [default: those in CUDA_VISIBLE_DEVICES, else the one with most
    /// room]
    #[arg(long, value_name = "LIST")]
    device: Option<String>,
    /// A name for the slice [default: made from the program's]
    #[arg(long)]
    name: Option<String>,
    /// Enter a running slice of yours, instead of making one
    #[arg(long, value_name = "NAME", conflicts_with_all = ["memory", "compute", "device", "name"])]
    join: Option<String>,
    /// Use simulated cards: two, of 16GiB each
    #[arg(long, value_name = "VENDOR", ignore_case = true)]
    simulate: Option<Vendor>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn parse_name(text: &str) -> Outcome<Name> {
    text.parse().map_err(Failure::usage)
}

pub fn run(options: Options) -> Outcome<Infallible> {
    let limits = Limits {
        memory: options.memory.as_deref().map(str::parse).transpose()?,
        compute: options.compute.as_deref().map(str::parse).transpose()?,
    };
    let name = options.name.as_deref().map(parse_name).transpose()?;
    program::check(&options.command)?;
    options.simulate.map_or(Ok(()), simulate::enter)?;
    let enclosing = Setting::from_environment().map(|setting| setting.enter()?.with_ancestors()).transpose()?;
    let enclosing = enclosing.unwrap_or_default();

    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]);
    command.env(setting::PRELOAD_VARIABLE, libraries::preloading(&libraries::unpack_preload()?));
    let slice = match &options.join {
        Some(name) => join(&parse_name(name)?, enclosing.first())?,
        None => create(&options, name, limits, &enclosing)?,
    };
    // Some programs can read only numbers in this variable, so it is left out where it would hide nothing.
    match slice.cards() {
        Some(cards) if slice.hides_cards() => command.env(VISIBLE_DEVICES, visibility(&cards)),
        Some(_) => command.env_remove(VISIBLE_DEVICES),
        None => &mut command,
    };
    command.env(setting::SLICE, slice.address().text());
    let chain = slice.with_ancestors()?;
    chain.iter().try_for_each(Slice::stay_through_exec)?;

    let error = command.exec();
    let status = if error.kind() == ErrorKind::NotFound { EXIT_NOT_FOUND } else { EXIT_NOT_EXECUTABLE };
    Err(Failure::new(
        status,
        format!("cannot run {:?}: {error}; check the file and its interpreter", options.command[0]),
    ))
}

fn join(name: &Name, enclosing: Option<&Slice>) -> Outcome<Slice> {
    let slice = Slice::join(&Folder::chosen(), name).map_err(|error| match error {
        Error::NotRunning(_) => {
            Failure::usage(format!("no slice named {:?} is running; see `gpuslice list`", name.as_str()))
        }
        other => other.into(),
    })?;
    if let Some(outer) = enclosing
        && !Slice::open(&slice.address())?.with_ancestors()?.iter().any(|within| within.address() == outer.address())
    {
        let message =
            format!("a program cannot leave its slice, {:?}; join {:?} from outside", outer.name(), slice.name());
        return Err(Failure::unenforceable(message));
    }
    if slice.cards().is_some_and(|cards| cards.into_iter().any(simulated::is_simulated)) {
        simulate::enter(Vendor::Cuda)?;
    }
    Ok(slice)
}

fn create(options: &Options, name: Option<Name>, limits: Limits, enclosing: &[Slice]) -> Outcome<Slice> {
    for outer in enclosing {
        if let Some((has, asked)) = outer.limits().compute.zip(limits.compute).filter(|(has, asked)| asked > has) {
            let message =
                format!("a slice cannot raise its limits: {:?} has {has}, not {asked}; ask for less", outer.name());
            return Err(Failure::unenforceable(message));
        }
    }
    // Inside a slice, the cards are as large as its quota.
    let machine = if enclosing.is_empty() { inventory::remembered()? } else { inventory::query()? };
    let chosen = cards::choose(&machine, options.device.as_deref(), limits, enclosing.first())?;
    let terms = Terms {
        limits,
        cards: chosen.iter().map(|card| (card.uuid, card.memory.total)).collect(),
        hides_cards: chosen.iter().map(|card| card.uuid).ne(machine.iter().map(|card| card.uuid)),
        parent: enclosing.first().map(Slice::address),
    };
    let folder = Folder::chosen();
    Slice::remove_ended(&folder)?;
    Ok(match name {
        Some(name) => Slice::create(&folder, &name, &terms)?,
        None => create_unnamed(&folder, program::file_name(&options.command[0]), &terms)?,
    })
}

/// Takes the first free name of `python-1`, `python-2` and so on.
fn create_unnamed(folder: &Folder, program: &str, terms: &Terms) -> Result<Slice, Error> {
    let stem: String = program.chars().filter(|c| c.is_alphanumeric() || "-_.".contains(*c)).take(16).collect();
    let mut number = 0;
    loop {
        number += 1;
        let name = format!("{}-{number}", if stem.is_empty() { "slice" } else { &stem }).parse()?;
        match Slice::create(folder, &name, terms) {
            Err(Error::NameInUse(_) | Error::NotYours(_)) => {}
            result => return result,
        }
    }
}
