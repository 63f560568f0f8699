//! The `gpuslice` command.

mod admission;
mod books;
mod cards;
mod demo;
mod doctor;
mod failure;
mod inventory;
mod kube;
mod libraries;
mod list;
mod manuals;
mod metrics;
mod overview;
mod program;
mod queue;
mod replay;
mod report;
mod run;
mod set;
mod setup;
mod simulate;
mod text;
mod top;
mod trial;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use failure::Outcome;

/// Share a GPU between unmodified programs, each with a memory quota and a share of its time.
#[derive(Parser)]
#[command(
    name = "gpuslice",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  gpuslice run --memory 8GiB --compute 30% -- python train.py
  gpuslice list
  gpuslice demo"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Options),
    List(list::Options),
    Set(set::Options),
    Setup(setup::Options),
    Top(top::Options),
    Metrics(metrics::Options),
    Kube(kube::Options),
    Doctor(doctor::Options),
    Demo(demo::Options),
    Replay(replay::Options),
    /// Write out the libraries: the one to preload in a container, and those that stand in for cuFile and hipFile
    #[command(after_help = "\
Example:
  gpuslice libs /opt/gpuslice
  LD_PRELOAD=/opt/gpuslice/libgpuslice_preload.so GPUSLICE_MEMORY=8GiB python train.py
  LD_PRELOAD=/opt/gpuslice/file/libcufile.so.0 python load.py")]
    Libs {
        /// The folder to write to; it is made if need be
        dir: PathBuf,
    },
    /// Write out the man pages, and the completions for bash, zsh and fish
    #[command(after_help = "Example:\n  gpuslice manuals ~/.local")]
    Manuals {
        /// They go into its `share` folder
        prefix: PathBuf,
    },
    #[command(hide = true)]
    Trial(trial::Trial),
}

fn execute(command: Command) -> Outcome {
    match command {
        Command::Run(options) => run::run(options).map(|never| match never {}),
        Command::List(options) => list::list(&options),
        Command::Set(options) => set::set(&options),
        Command::Setup(_) => setup::setup(),
        Command::Top(options) => top::top(&options),
        Command::Metrics(options) => metrics::metrics(&options),
        Command::Kube(options) => kube::kube(&options),
        Command::Doctor(options) => doctor::doctor(&options),
        Command::Demo(options) => demo::demo(&options),
        Command::Replay(options) => replay::replay(&options),
        Command::Libs { dir } => libraries::write_out(&dir),
        Command::Manuals { prefix } => manuals::write_out(Cli::command(), &prefix),
        Command::Trial(trial) => trial.perform(),
    }
}

fn main() -> ExitCode {
    execute(Cli::parse().command).map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
