//! The order in which `run --wait` lets commands try for room.
//!
//! Each has a file that is named by its time of arrival and lists the cards that it could take. It keeps the file
//! locked and fresh, so one that is killed or stopped holds nobody up.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use gpuslice_ledger::locks::{self, Mode};
use gpuslice_ledger::{Uuid, open_file, pace};
use tempfile::NamedTempFile;

/// Abandoned files are deleted by it, so it must be one that nothing else uses.
const EXTENSION: &str = "gpuslice-waiting";
/// Well above the time of one try.
const FRESH_FOR: Duration = Duration::from_secs(3);

pub struct Ticket {
    file: NamedTempFile,
    cards: Vec<Uuid>,
}

impl Ticket {
    pub fn take(folder: &Path, cards: Vec<Uuid>) -> io::Result<Self> {
        let (arrival, suffix) = (format!("{:020}-", pace::now()), format!(".{EXTENSION}"));
        let mut file = tempfile::Builder::new().prefix(&arrival).suffix(&suffix).tempfile_in(folder)?;
        locks::take(file.as_file(), Mode::Shared, locks::byte(0))?;
        file.write_all(&cards.iter().flat_map(|card| card.into_bytes()).collect::<Vec<_>>())?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        Ok(Self { file, cards })
    }

    pub fn refresh(&self) -> io::Result<()> {
        self.file.as_file().set_modified(SystemTime::now())
    }

    /// The number of earlier commands that wait for any of the same cards.
    pub fn ahead(&self) -> io::Result<usize> {
        let own = self.file.path();
        self.refresh()?;
        let paths = fs::read_dir(own.parent().unwrap_or(own))?.flatten().map(|entry| entry.path());
        let earlier = paths.filter(|path| path.as_path() < own && path.extension().is_some_and(|it| it == EXTENSION));
        Ok(earlier.filter(|path| self.yields_to(path).unwrap_or(false)).count())
    }

    fn yields_to(&self, path: &Path) -> io::Result<bool> {
        let file = open_file(path, false)?;
        let fresh = file.metadata()?.modified()?.elapsed().unwrap_or_default() < FRESH_FOR;
        let alive = locks::held(&file, locks::byte(0));
        if !alive && !fresh {
            fs::remove_file(path)?;
        }
        let mut cards = Vec::new();
        file.take(4096).read_to_end(&mut cards)?;
        Ok(alive && fresh && cards.as_chunks().0.iter().any(|&card| self.cards.contains(&Uuid::from_bytes(card))))
    }
}
