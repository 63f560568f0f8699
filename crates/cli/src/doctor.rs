//! `gpuslice doctor`: what is enforced on this machine, proven by trying it.

use std::io::{self, Write};

use gpuslice_driver::{Card, Route, Vendor, cuda, label};
use gpuslice_ledger::{Board, Bytes, Folder};

use crate::failure::{Failure, Outcome};
use crate::simulate;
use crate::trial::{self, Report};
use crate::{cards, inventory, libraries, text};

const QUOTA: Bytes = Bytes(1 << 30);
const SHARE: f64 = 25.0;

/// Try the limits on this machine's cards, and report what holds
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpuslice doctor
  gpuslice doctor --device all

Exit status: 0 if every limit held, else 78.")]
pub struct Options {
    /// The cards to try, as for `run` [default: the one with most room]
    #[arg(long, value_name = "LIST")]
    device: Option<String>,
    #[command(flatten)]
    simulate: simulate::Choice,
}

#[derive(Default)]
struct Findings {
    failed: usize,
}

impl Findings {
    fn note(&mut self, subject: &str, finding: Outcome<String>) -> Outcome {
        self.failed += usize::from(finding.is_err());
        let (mark, text) = finding.map_or_else(|failure| ("FAILED", failure.message), |text| ("ok", text));
        Ok(writeln!(io::stdout(), "{mark:6} {subject:22} {text}")?)
    }
}

pub fn doctor(options: &Options) -> Outcome {
    options.simulate.enter()?;
    let mut findings = Findings::default();
    let shown = |path: std::path::PathBuf| format!("{path:?}");
    findings.note("gpuslice", Ok(platform()))?;
    findings.note("state folder", state_folder().map(shown))?;
    findings.note("preload library", libraries::unpack_preload().map(shown))?;
    let chosen = inventory::query().and_then(|all| cards::choose(&all, options.device.as_deref()));
    match chosen {
        Ok(cards) => {
            let vendor = Vendor::of(cards[0].uuid);
            findings.note("driver", Ok(format!("{}, {}", vendor.maker, driver_version(vendor))))?;
            cards.iter().try_for_each(|card| examine(card, &mut findings))?;
            if *vendor != cuda::VENDOR && !simulate::is_active() {
                let maker = vendor.maker;
                writeln!(
                    io::stdout(),
                    "{maker} support is tested on the simulator only, so please send us this report."
                )?;
            }
        }
        Err(failure) => findings.note("card", Err(failure))?,
    }
    match findings.failed {
        0 => Ok(writeln!(io::stdout(), "Memory quotas and compute caps hold here.")?),
        count => Err(Failure::unenforceable(format!("{count} of the checks failed; each says why above"))),
    }
}

/// What whoever reads the report has to know of the machine.
fn platform() -> String {
    let system = rustix::system::uname();
    let [kernel, machine] = [system.release(), system.machine()].map(|text| text.to_string_lossy());
    format!("{} on Linux {kernel}, {machine}", env!("CARGO_PKG_VERSION"))
}

fn driver_version(vendor: &Vendor) -> String {
    let told =
        if simulate::is_active() { Ok("simulated".into()) } else { std::fs::read_to_string(vendor.version_file) };
    text::printable(told.unwrap_or_default().lines().next().unwrap_or("of an unknown version"))
}

fn state_folder() -> Outcome<std::path::PathBuf> {
    let folder = Folder::chosen().create()?;
    Board::in_folder(&folder).check()?;
    Ok(folder)
}

fn examine(card: &Card, findings: &mut Findings) -> Outcome {
    findings.note("card", Ok(format!("{}, {}, {}", card.name, Bytes(card.memory.total), label(card.uuid))))?;
    let quota = QUOTA.to_string();
    let routes = [
        ("memory", "plain", Route::Plain),
        ("stream-ordered memory", "stream-ordered", Route::StreamOrdered),
        ("managed memory", "managed", Route::Managed),
        ("child process", "child", Route::Plain),
    ];
    for (subject, name, _) in routes.into_iter().filter(|(.., route)| Vendor::of(card.uuid).routes.contains(route)) {
        let finding = if (1..trial::MANAGED_CEILING + QUOTA.0).contains(&card.memory.free) {
            Err(Failure::unenforceable(format!(
                "not tried: only {} is free; try when there is more",
                Bytes(card.memory.free)
            )))
        } else {
            trial::start(card, &["--memory", &quota], &[name]).and_then(trial::collect).and_then(judge_memory)
        };
        findings.note(subject, finding)?;
    }
    let limits = ["--compute", &SHARE.to_string(), "--memory", &quota];
    let limits = if card.memory.total == 0 { &limits[..2] } else { &limits };
    findings
        .note("compute", trial::start(card, limits, &["work", "3"]).and_then(trial::collect).and_then(judge_compute))
}

fn judge_memory(report: Report) -> Outcome<String> {
    let (total, held) = (Bytes(report.total), Bytes(report.held));
    if report.is_unsupported {
        return Ok("this card or runtime has no such memory".into());
    }
    if report.total == QUOTA.0 && report.refused && report.held <= QUOTA.0 {
        return Ok(format!("saw a card of {total}, and was refused at {held}"));
    }
    Err(Failure::unenforceable(format!(
        "under a quota of {QUOTA}, saw a card of {total} and took {held}; please report this"
    )))
}

fn judge_compute(report: Report) -> Outcome<String> {
    const TOLERANCE: f64 = 5.0;
    let text = format!("kept the card busy for {:.1}% of the time under a cap of {SHARE}%", report.busy);
    match report.busy - SHARE {
        over if over > TOLERANCE => Err(Failure::unenforceable(format!("{text}; please report this"))),
        over if over < -TOLERANCE => Ok(format!("{text}; other programs may be using the card")),
        _ => Ok(text),
    }
}
