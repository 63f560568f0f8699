//! `gpuslice list`: the slices that are running.

use std::io::{self, Write};
use std::path::Path;

use gpuslice_driver::cuda::{CONTROL_FILE, uuid_text};
use gpuslice_ledger::anchor::Anchor;
use gpuslice_ledger::{Bytes, CardUse, Error, Folder, Name, Snapshot};
use serde_json::json;

use crate::failure::Outcome;
use crate::simulate;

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

/// In the order of their names. A slice that cannot be read goes to `unreadable`.
pub fn running(unreadable: impl Fn(Error)) -> Outcome<Vec<(Name, Snapshot)>> {
    let folder = Folder::chosen();
    let anchors = [Path::new(CONTROL_FILE), &simulate::control_file(folder.path())].map(Anchor::open);
    let anchors: Vec<Anchor> = anchors.into_iter().flatten().collect();
    let mut files = folder.files()?;
    if Folder::from_variable().is_none() {
        files.extend(Folder::of_container().and_then(|common| common.files().ok()).unwrap_or_default());
    }
    files.sort();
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
    let card = |card: &CardUse| {
        json!({
            "uuid": uuid_text(card.uuid),
            "memory_limit": card.memory_limit,
            "memory_used": card.memory_used,
            "compute_limit": card.compute_limit.map(|share| share.percent()),
            "compute_used": card.compute_used,
        })
    };
    let cards: Vec<_> = slice.cards.iter().map(card).collect();
    let parent = slice.parent.as_ref().map(Name::as_str);
    json!({ "name": name.as_str(), "parent": parent, "pids": slice.pids, "cards": cards })
}

fn as_table(slices: &[(Name, Snapshot)]) -> String {
    /// As much of a UUID as `--device` needs.
    const SHORT_UUID: usize = 12;
    const PIDS_SHOWN: usize = 4;
    let or = |value: Option<String>, absent: &str| value.unwrap_or_else(|| absent.into());
    let mut rows = vec![["NAME", "CARD", "MEMORY", "QUOTA", "COMPUTE", "CAP", "PIDS"].map(String::from)];
    for (name, slice) in slices {
        let mut pids: Vec<String> = slice.pids.iter().take(PIDS_SHOWN).map(u32::to_string).collect();
        pids.extend((slice.pids.len() > PIDS_SHOWN).then(|| format!("and {} more", slice.pids.len() - PIDS_SHOWN)));
        rows.extend(slice.cards.iter().map(|card| {
            [
                name.to_string(),
                uuid_text(card.uuid)[..SHORT_UUID].into(),
                Bytes(card.memory_used).to_string(),
                or(card.memory_limit.map(|limit| Bytes(limit).to_string()), "none"),
                or(card.compute_used.map(|used| format!("{used:.0}%")), "unknown"),
                or(card.compute_limit.map(|limit| limit.to_string()), "none"),
                pids.join(" "),
            ]
        }));
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; 7] = std::array::from_fn(width);
    let line =
        |row: &[String; 7]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}
