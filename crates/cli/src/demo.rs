//! `gpuslice demo`: three greedy tenants on one card, with a live picture.

use std::io::{self, Write};
use std::process::Child;
use std::time::Duration;

use gpuslice_ledger::{Bytes, CardUse};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::failure::Outcome;
use crate::simulate;
use crate::{cards, inventory, list, trial};

/// Name, quota and share.
const TENANTS: [[&str; 3]; 3] = [["training", "3GiB", "40%"], ["serving", "2GiB", "20%"], ["notebook", "1GiB", "10%"]];

/// Watch three greedy programs being held to their slices of one card
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpuslice demo
  gpuslice demo --simulate cuda --seconds 20")]
pub struct Options {
    /// How long the programs run
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u32).range(1..=3600))]
    seconds: u32,
    #[command(flatten)]
    simulate: simulate::Choice,
}

struct Tenant {
    slice: String,
    program: Child,
    memory: ProgressBar,
    compute: ProgressBar,
}

pub fn demo(options: &Options) -> Outcome {
    let mut out = io::stdout();
    options.simulate.enter()?;
    let machine = match inventory::query() {
        Err(_) if !simulate::is_active() => {
            writeln!(out, "There is no GPU here, so this demo uses the simulator.")?;
            return simulate::enter(gpuslice_driver::VENDORS[0]);
        }
        found => found?,
    };
    let card = cards::choose(&machine, Some("auto"))?.remove(0);
    writeln!(out, "Three programs each try to take all of one card: {}, {}.\n", card.name, Bytes(card.memory.total))?;

    let picture = MultiProgress::with_draw_target(ProgressDrawTarget::stdout());
    let style = ProgressStyle::with_template("{prefix:17} {bar:30.cyan/dim} {msg}").map_err(io::Error::other)?;
    let bar = |label: String| picture.add(ProgressBar::new(100).with_style(style.clone()).with_prefix(label));
    let mut tenants = Vec::new();
    for [name, quota, share] in TENANTS {
        let slice = format!("demo-{name}-{}", std::process::id());
        let limits = ["--name", &slice, "--memory", quota, "--compute", share];
        let program = trial::start(&card, &limits, &["work", &options.seconds.to_string()])?;
        let (memory, compute) = (bar(format!("{name:9} memory")), bar(format!("{:9} compute", "")));
        tenants.push(Tenant { slice, program, memory, compute });
    }
    while tenants.iter_mut().any(|tenant| matches!(tenant.program.try_wait(), Ok(None))) {
        for (name, slice) in list::running(|_| {})? {
            let tenant = tenants.iter().find(|tenant| tenant.slice == name.as_str());
            tenant.zip(slice.cards.first()).inspect(|(tenant, used)| draw(tenant, used));
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    picture.clear()?;
    picture.set_draw_target(ProgressDrawTarget::hidden());

    writeln!(out, "{:9} {:6} {:17} {:4} GOT", "PROGRAM", "QUOTA", "HELD", "CAP")?;
    for ([name, quota, share], tenant) in TENANTS.into_iter().zip(tenants) {
        let report = trial::collect(tenant.program)?;
        let held = format!("{}{}", Bytes(report.held), if report.refused { ", refused" } else { "" });
        writeln!(out, "{name:9} {quota:6} {held:17} {share:4} {:.1}%", report.busy)?;
    }
    Ok(writeln!(out, "\nNow with a program of yours: gpuslice run --memory 8GiB --compute 30% -- python train.py")?)
}

fn draw(tenant: &Tenant, used: &CardUse) {
    let (quota, busy) = (used.memory_limit.unwrap_or(0), used.compute_used.unwrap_or(0.0));
    tenant.memory.set_length(quota);
    tenant.memory.set_position(used.memory_used);
    tenant.memory.set_message(format!("{} of {}", Bytes(used.memory_used), Bytes(quota)));
    tenant.compute.set_position(busy.round() as u64);
    used.compute_limit.inspect(|cap| tenant.compute.set_message(format!("{busy:.0}%, capped at {cap}")));
}
