//! `gpuslice run`: makes or enters a slice, and becomes the program.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use gpuslice_driver::{Card, Vendor};
use gpuslice_ledger::setting::{self, Setting};
use gpuslice_ledger::{Error, Flags, Folder, Limits, Name, Slice, Terms};

use crate::admission::Application;
use crate::cards::Wish;
use crate::failure::{Failure, Outcome};
use crate::program::{self, EXIT_NOT_EXECUTABLE, EXIT_NOT_FOUND};
use crate::simulate;
use crate::{inventory, libraries, report};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Priority {
    Normal,
    High,
}

/// Run a program, and all its children, inside a slice of a GPU
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpuslice run --memory 8GiB --compute 30% -- python train.py
  gpuslice run --memory 25% --device 0,1 --name tune -- torchrun --nproc-per-node 2 tune.py
  gpuslice run --memory 6GiB --compute 20% --priority high -- python serve.py
  gpuslice run --memory 40GiB --compute 50% --burst --wait --report -- python train.py
  gpuslice run --join tune -- nvidia-smi

Exit status: the program's own; 2 for a wrong command line; 75 where the card has no room; 78 where \
a limit is malformed or cannot be enforced; \
126 and 127 as in a shell.")]
pub struct Options {
    /// The memory quota on each card, like 8GiB, 512MiB or 25% [default: no limit]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    memory: Option<String>,
    /// The share of each card's time, like 30% [default: no limit]
    #[arg(long, value_name = "SHARE", allow_hyphen_values = true)]
    compute: Option<String>,
    /// Also use time that other slices leave idle
    #[arg(long)]
    burst: bool,
    /// With high, the slice's work goes first, within its share [default: normal]
    #[arg(long, ignore_case = true)]
    priority: Option<Priority>,
    /// Queue until the card has room for the quota
    #[arg(long)]
    wait: bool,
    /// Start even if the card has no room for the quota
    #[arg(long)]
    overcommit: bool,
    /// In the end, print the peak memory, the GPU time and the time throttled
    #[arg(long)]
    report: bool,
    /// The cards: indexes or UUIDs, auto:N, or all [default: those in the vendor's visibility variable, else the one
    /// with most room]
    #[arg(long, value_name = "LIST")]
    device: Option<String>,
    /// A name for the slice [default: made from the program's]
    #[arg(long)]
    name: Option<String>,
    /// Enter a running slice of yours, instead of making one
    #[arg(long, value_name = "NAME", conflicts_with_all = ["memory", "compute", "device", "name"])]
    #[arg(conflicts_with_all = ["burst", "priority", "wait", "overcommit"])]
    join: Option<String>,
    #[command(flatten)]
    simulate: simulate::Choice,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn parse_name(text: &str) -> Outcome<Name> {
    text.parse().map_err(Failure::usage)
}

/// The slices that this command itself runs in, from the innermost.
pub fn enclosing() -> Outcome<Vec<Slice>> {
    Ok(Setting::from_environment().map(|setting| setting.enter()?.with_ancestors()).transpose()?.unwrap_or_default())
}

/// Refuses more GPU time, or an earlier turn, than the slices around a slice have.
pub fn check_within(enclosing: &[Slice], limits: Limits, flags: Flags) -> Outcome {
    for (outer, has) in enclosing.iter().filter_map(|outer| Some((outer, outer.limits().compute?))) {
        if let Some(asked) = limits.compute.filter(|&asked| asked > has) {
            return Err(Failure::beyond(outer, has, asked));
        }
        if flags.contains(Flags::HIGH_PRIORITY) && !outer.flags().contains(Flags::HIGH_PRIORITY) {
            return Err(Failure::beyond(outer, "normal priority", "high"));
        }
    }
    Ok(())
}

pub fn run(options: Options) -> Outcome<Infallible> {
    let limits = Limits {
        memory: options.memory.as_deref().map(str::parse).transpose()?,
        compute: options.compute.as_deref().map(str::parse).transpose()?,
    };
    let name = options.name.as_deref().map(parse_name).transpose()?;
    program::check(&options.command)?;
    options.simulate.enter()?;
    let enclosing = enclosing()?;

    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]);
    command.env(setting::PRELOAD_VARIABLE, libraries::preloading(&libraries::unpack_preload()?));
    let (slice, machine) = match &options.join {
        Some(name) => join(&parse_name(name)?, enclosing.first())?,
        None => create(&options, name, limits, &enclosing)?,
    };
    inventory::close();
    show_cards(&slice, &machine, &mut command);
    command.env(setting::SLICE, slice.address().text());
    let chain = slice.with_ancestors()?;
    chain.iter().try_for_each(Slice::stay_through_exec)?;

    let Err(error) = if options.report {
        chain[0].set_flags(Flags::METERED, true);
        report::supervise(&mut command, &chain[0])
    } else {
        Err(command.exec())
    };
    let status = if error.kind() == ErrorKind::NotFound { EXIT_NOT_FOUND } else { EXIT_NOT_EXECUTABLE };
    Err(Failure::new(
        status,
        format!("cannot run {:?}: {error}; check the file and its interpreter", options.command[0]),
    ))
}

fn show_cards(slice: &Slice, machine: &[Card], command: &mut Command) {
    let Some(cards) = slice.cards().filter(|cards| !cards.is_empty()) else { return };
    let shown = slice.flags().contains(Flags::HIDES_CARDS).then_some(&cards[..]);
    for (variable, value) in (Vendor::of(cards[0]).showing)(&inventory::uuids(machine), shown) {
        match value {
            Some(value) => command.env(variable, value),
            None => command.env_remove(variable),
        };
    }
}

/// Gives the machine's cards too, where the slice's have to be found among them.
fn join(name: &Name, enclosing: Option<&Slice>) -> Outcome<(Slice, Vec<Card>)> {
    let slice = Slice::join(name)?;
    if let Some(outer) = enclosing
        && !Slice::open(&slice.address())?.with_ancestors()?.iter().any(|within| within.address() == outer.address())
    {
        let message =
            format!("a program cannot leave its slice, {:?}; join {:?} from outside", outer.name(), slice.name());
        return Err(Failure::unenforceable(message));
    }
    let cards = slice.cards().unwrap_or_default();
    simulate::follow(cards.iter().copied())?;
    let numbering = cards.first().map(|&card| Vendor::of(card)).filter(|vendor| vendor.numbered.is_some());
    Ok((slice, numbering.map(inventory::of).transpose()?.unwrap_or_default()))
}

fn create(options: &Options, name: Option<Name>, limits: Limits, enclosing: &[Slice]) -> Outcome<(Slice, Vec<Card>)> {
    let mut flags = Flags::APPLYING;
    flags.set(Flags::BURST, options.burst);
    flags.set(Flags::HIGH_PRIORITY, options.priority == Some(Priority::High));
    check_within(enclosing, limits, flags)?;
    let machine = if enclosing.is_empty() { inventory::remembered()? } else { cards_within(enclosing)? };
    let folder = Folder::chosen();
    let make = |cards: &[Card]| {
        let mut flags = flags;
        flags.set(Flags::HIDES_CARDS, cards.iter().map(|card| card.uuid).ne(machine.iter().map(|card| card.uuid)));
        let cards = cards.iter().map(|card| (card.uuid, card.memory.total)).collect();
        let terms = Terms { limits, cards, flags, parent: enclosing.first().map(Slice::address) };
        Ok(match &name {
            Some(name) => Slice::create(&folder, name, &terms)?,
            None => create_unnamed(&folder, program::file_name(&options.command[0]), &terms)?,
        })
    };
    // Within a quota, nothing more is promised.
    let is_covered = enclosing.iter().any(|outer| outer.limits().memory.is_some());
    let needs = limits.memory.filter(|_| !is_covered && !options.overcommit);
    let wish = Wish::new(&machine, options.device.as_deref(), limits, enclosing.first())?;
    Slice::remove_ended(&folder)?;
    Ok((Application { wish, needs }.admit(options.wait, make)?, machine))
}

/// Inside a slice, the cards are as large as its quota. Not every vendor's monitor shows them so.
fn cards_within(enclosing: &[Slice]) -> Outcome<Vec<Card>> {
    let mut cards = inventory::query()?;
    for Card { uuid, memory, .. } in &mut cards {
        memory.total = enclosing.iter().filter_map(|outer| outer.quota_on(*uuid)).fold(memory.total, u64::min);
        memory.free = memory.free.min(memory.total);
    }
    Ok(cards)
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
