//! `gpuslice setup`: lets the users of a machine see each other's slices.

use std::io::{self, ErrorKind, Write};

use gpuslice_ledger::{Error, Folder};

use crate::failure::{Failure, Outcome};

/// Let all users of this machine see, and take turns with, each other's slices
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  sudo gpuslice setup

This makes the folder /var/lib/gpuslice, or the one in GPUSLICE_DIR. To undo it, remove the folder \
while no slice runs.")]
pub struct Options {}

pub fn setup() -> Outcome {
    let folder = Folder::set_up().map_err(|error| match error {
        Error::Storage { path, cause } if cause.kind() == ErrorKind::PermissionDenied => {
            Failure::unenforceable(format!("cannot set up {path:?}: {cause}; run this as root"))
        }
        other => other.into(),
    })?;
    Ok(writeln!(io::stdout(), "Slices that start from now on meet in {:?}.", folder.path())?)
}
