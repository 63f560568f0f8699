//! `gpuslice top`: the cards, their slices and their processes, live.

mod columns;
mod history;
mod rows;
mod screen;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use ratatui::crossterm::terminal;

use crate::failure::{Failure, Outcome};
use crate::overview::Watcher;
use crate::simulate;
use columns::Widths;

/// Watch the cards, their slices and their processes
#[derive(clap::Args)]
#[command(after_help = "\
Keys: q or Esc quits; the arrows, PgUp, PgDn, Home and End scroll; p hides or shows the processes.

Examples:
  gpuslice top
  gpuslice top --interval 5
  gpuslice top --once")]
pub struct Options {
    /// The time between two looks, from 0.1 to 3600
    #[arg(long, value_name = "SECONDS", default_value = "1", allow_negative_numbers = true)]
    interval: String,
    /// Print one plain frame, as happens anyway when the output is no terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    simulate: simulate::Choice,
}

pub fn top(options: &Options) -> Outcome {
    let interval = parse_interval(&options.interval)?;
    options.simulate.enter()?;
    let can_draw = io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb");
    if can_draw && !options.once { screen::show(interval) } else { print_frame() }
}

pub fn parse_interval(text: &str) -> Outcome<Duration> {
    let seconds =
        text.strip_suffix('s').unwrap_or(text).parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    let refusal = || Failure::usage(format!("the interval {text:?} is not a number of seconds from 0.1 to 3600"));
    seconds.map(Duration::from_secs_f64).ok_or_else(refusal)
}

fn print_frame() -> Outcome {
    let mut watcher = Watcher::default();
    let overview = watcher.look()?;
    overview.faults().for_each(|fault| eprintln!("gpuslice: {fault}"));
    let rows = rows::of(&overview, &mut watcher);
    let width = io::stdout().is_terminal().then(terminal::size).and_then(Result::ok).filter(|&(width, _)| width > 0);
    let layout = Widths::of_text(&rows).fit(width.map_or(usize::MAX, |(width, _)| width.into()));
    let lines = [layout.header()].into_iter().chain(rows.iter().map(|row| layout.line(row, None)));
    let table: String = lines.map(|line| line.to_string().trim_end().to_owned() + "\n").collect();
    Ok(write!(io::stdout(), "{}\n{table}", rows::summary(&overview))?)
}
