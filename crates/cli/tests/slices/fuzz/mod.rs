//! Seeded random input, on the simulator only. `GPUSLICE_TEST_FUZZ` multiplies the rounds.

#[path = "../../../../ledger/tests/fuzzing/mod.rs"]
mod fuzzing;
mod neighbours;
mod requests;
mod text;

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use gpuslice_ledger::{Folder, Snapshot};

use crate::support::Machine;

/// The program's slice once it has answered `open 0`, or else the message with which it was stopped.
fn slice_or_refusal(machine: &Machine, command: &mut Command) -> Result<Snapshot, String> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // It may have ended already.
    let _ = writeln!(child.stdin.as_mut().unwrap(), "open 0");
    let answered = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().is_some();
    let files = Folder::named(machine.path()).files().unwrap();
    let slice = files.iter().filter(|_| answered).find_map(|(_, path)| Snapshot::take(path, &[]).unwrap());
    let output = child.wait_with_output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    let is_refusal = matches!(output.status.code(), Some(2 | 78)) && message.starts_with("gpuslice: ");
    let is_sound = if answered { output.status.success() } else { is_refusal && message.lines().count() == 1 };
    assert!(is_sound, "{}: {message}\n{command:?}", output.status);
    if answered { Ok(slice.expect("the program is in a slice")) } else { Err(message) }
}
