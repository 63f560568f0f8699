//! `gpuslice list`: the slices that are running.

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use gpuslice_driver::cuda::CONTROL_FILE;
use gpuslice_driver::{VENDORS, label};
use gpuslice_ledger::anchor::Anchor;
use gpuslice_ledger::{Bytes, CardUse, Error, Folder, Name, Refused, Snapshot};
use serde_json::json;
use unicode_width::UnicodeWidthStr;

use crate::failure::Outcome;
use crate::{simulate, text};

/// Show the slices that are running, with their use
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpuslice list
  gpuslice list --json | jq '.[].cards[].memory_used'")]
pub struct Options {
    /// Print an array of slices, with memory in bytes and compute in percent
    #[arg(long)]
    json: bool,
}

/// The device files by which shared memory is followed.
pub fn anchors() -> Vec<Anchor> {
    // Another user may have left a pipe there, whose opening would never end.
    let simulated = VENDORS.iter().map(|vendor| simulate::control_file(Folder::chosen().path(), vendor));
    simulated.filter(|path| path.is_file()).chain([CONTROL_FILE.into()]).flat_map(|path| Anchor::open(&path)).collect()
}

/// In the order of their names. A slice that cannot be read goes to `unreadable`.
pub fn running(unreadable: impl Fn(Error)) -> Outcome<Vec<(Name, Snapshot)>> {
    let mut files = Folder::visible().iter().map(Folder::files).collect::<Result<Vec<_>, _>>()?.concat();
    files.sort();
    let anchors = if files.is_empty() { Vec::new() } else { anchors() };
    let look = |(name, path): (Name, std::path::PathBuf)| {
        Some((name, Snapshot::take(&path, &anchors).map_err(&unreadable).ok()??))
    };
    Ok(files.into_iter().filter_map(look).collect())
}

pub fn list(options: &Options) -> Outcome {
    let slices = running(|error| eprintln!("gpuslice: {error}"))?;
    let text = if options.json {
        format!("{:#}", slices.iter().map(|(name, slice)| as_json(name, slice)).collect::<serde_json::Value>())
    } else if slices.is_empty() {
        "No slice is running.".into()
    } else {
        as_table(&slices)
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn as_json(name: &Name, slice: &Snapshot) -> serde_json::Value {
    let refusal = |it: &Refused| {
        let time = it.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        json!({ "bytes": it.bytes, "pid": it.pid, "program": it.program, "time": time })
    };
    let card = |card: &CardUse| {
        json!({
            "uuid": label(card.uuid),
            "memory_limit": card.memory_limit,
            "memory_used": card.memory_used,
            "memory_peak": card.memory_peak,
            "refusals": card.refusals,
            "last_refusal": card.last_refusal.as_ref().map(refusal),
            "gpu_seconds": card.gpu_time.map(|time| time.as_secs_f64()),
            "compute_limit": card.compute_limit.map(|share| share.percent()),
            "compute_used": card.compute_used,
        })
    };
    let cards: Vec<_> = slice.cards.iter().map(card).collect();
    json!({
        "name": name.as_str(),
        "user": text::user_name(slice.owner),
        "parent": slice.parent.as_ref().map(Name::as_str),
        "pids": slice.pids,
        "burst": slice.bursts(),
        "priority": slice.priority(),
        "throttled_seconds": slice.throttled.as_secs_f64(),
        "waited_seconds": slice.waited.as_secs_f64(),
        "cards": cards,
    })
}

fn as_table(slices: &[(Name, Snapshot)]) -> String {
    const PIDS_SHOWN: usize = 4;
    let or = |value: Option<String>, absent: &str| value.unwrap_or_else(|| absent.into());
    let mut rows =
        vec![["NAME", "USER", "CARD", "MEMORY", "PEAK", "QUOTA", "COMPUTE", "SHARE", "PIDS"].map(String::from)];
    let mut notes = String::new();
    for (name, slice) in slices {
        let name = text::printable(name.as_str());
        let mut pids: Vec<String> = slice.pids.iter().take(PIDS_SHOWN).map(u32::to_string).collect();
        pids.extend((slice.pids.len() > PIDS_SHOWN).then(|| format!("and {} more", slice.pids.len() - PIDS_SHOWN)));
        let manner =
            [if slice.bursts() { ", burst" } else { "" }, if slice.has_high_priority() { ", high" } else { "" }]
                .concat();
        for card in &slice.cards {
            rows.push([
                name.clone(),
                text::printable(&text::user_name(slice.owner)),
                text::short_card(card.uuid),
                Bytes(card.memory_used).to_string(),
                Bytes(card.memory_peak).to_string(),
                or(card.memory_limit.map(|limit| Bytes(limit).to_string()), "none"),
                or(card.compute_used.map(|used| format!("{used:.0}%")), "unknown"),
                or(card.compute_limit.map(|limit| limit.to_string()), "none") + &manner,
                pids.join(" "),
            ]);
            if let Some(last) = &card.last_refusal {
                notes +=
                    &format!("\n{name} on {} was {}", text::short_card(card.uuid), text::refusals(card.refusals, last));
            }
        }
    }
    let widths: [usize; 9] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let padded = |(cell, width): (&String, usize)| format!("{cell}{}", " ".repeat(width - cell.width() + 2));
    let lines = rows.iter().map(|row| row.iter().zip(widths).map(padded).collect::<String>().trim_end().to_owned());
    lines.chain((!notes.is_empty()).then_some(notes)).collect::<Vec<_>>().join("\n")
}
