//! The file in which the slices of a machine post their notices.
//!
//! Anybody may write it, so it is read and written by system calls only, and all in it expires. If it is damaged,
//! the next notices mend it. While it cannot be used, a slice behaves as if it were alone.

use std::fs::File;
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::bell::Bell;
use super::notice::{CLAIM_LIFE, Marks, Notice};
use crate::anchor::identity;
use crate::open::open_or_make_file;
use crate::pace::MILLISECOND;

/// The version is in the name, so that neighbours of another version do not meet.
const FILE: &str = "turns-1";
/// Sticky, so that the cleaner of `/tmp` spares it.
const MODE: u32 = 0o1666;
/// The first holds the bell.
const MAX_ROWS: usize = 8192;
const ROW: usize = size_of::<Notice>();
/// How often it is checked that the file is still the one that the others use.
const RECHECK: u64 = 500 * MILLISECOND;

struct Open {
    file: File,
    identity: u64,
    bell: Arc<Bell>,
}

pub struct Board {
    path: PathBuf,
    open: Option<Open>,
    recheck_at: u64,
    /// As last read, with room to spare.
    rows: Vec<Notice>,
    rows_used: usize,
}

impl Open {
    fn new(path: &Path) -> io::Result<Self> {
        let file = open_or_make_file(path, MODE)?;
        let found = file.metadata()?;
        if found.nlink() != 1 && found.mode() & 0o7777 != MODE {
            return Err(io::Error::other("a link to some other file"));
        }
        Ok(Self { identity: identity(&file)?, bell: Arc::new(Bell::of(&file)?), file })
    }
}

impl Board {
    pub fn in_folder(folder: &Path) -> Self {
        Self { path: folder.join(FILE), open: None, recheck_at: 0, rows: Vec::new(), rows_used: 0 }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether this user can take turns there.
    pub fn check(&self) -> Result<(), crate::Error> {
        Open::new(&self.path).map(drop).map_err(crate::Error::storage(&self.path))
    }

    fn refresh(&mut self, now: u64) {
        // The program may have closed the descriptor, and the number may now be that of a file of its own.
        if let Some(lost) = self.open.take_if(|open| identity(&open.file).ok() != Some(open.identity)) {
            let _not_ours = lost.file.into_raw_fd();
            self.recheck_at = 0;
        }
        if now >= self.recheck_at {
            self.open.take_if(|open| !open.file.metadata().is_ok_and(|found| found.nlink() > 0));
            self.open = self.open.take().or_else(|| Open::new(&self.path).ok());
            self.recheck_at = now + if self.open.is_some() { RECHECK } else { RECHECK / 10 };
        }
    }

    /// The live notices of all slices but `id`.
    pub fn read(&mut self, now: u64, id: u64) -> Vec<Notice> {
        self.refresh(now);
        let Some(open) = &self.open else { return Vec::new() };
        loop {
            self.rows_used = open.file.read_at(bytemuck::cast_slice_mut(&mut self.rows), 0).unwrap_or(0) / ROW;
            if self.rows_used < self.rows.len() || self.rows.len() == MAX_ROWS {
                break;
            }
            self.rows.resize((2 * self.rows.len()).max(16), Notice::default());
        }
        self.rows[..self.rows_used].iter().skip(1).filter(|row| row.id != id).filter_map(|row| row.aged(now)).collect()
    }

    /// Follows [`Self::read`]. Of two slices that take one free row, one finds it gone next time, and takes another.
    pub fn post(&mut self, notice: &Notice) {
        let Some(open) = &self.open else { return };
        let find = |wanted: &dyn Fn(&Notice) -> bool| (1..self.rows_used).find(|&at| wanted(&self.rows[at]));
        let own = find(&|row| row.id == notice.id);
        let repeat_after = match notice {
            _ if notice.is(Marks::PHASE) || notice.computing_cards != 0 => CLAIM_LIFE / 6,
            _ if notice.is_active(notice.at) => 50 * MILLISECOND,
            _ => 500 * MILLISECOND,
        };
        let gist = |it: &Notice| (it.marks, it.share, it.busy_cards, it.computing_cards, it.cards);
        let stands = |old: &Notice| gist(old) == gist(notice) && notice.at.abs_diff(old.at) < repeat_after;
        let at = own.or_else(|| find(&|row| !row.is_live(notice.at))).unwrap_or(self.rows_used.max(1));
        if at < MAX_ROWS && !own.is_some_and(|at| stands(&self.rows[at])) {
            let _ = open.file.write_at(bytemuck::bytes_of(notice), (at * ROW) as u64);
        }
    }

    /// Wakes the threads that wait with any of `bits`.
    pub fn ring(&self, bits: u32, now: u64) {
        if let Some(open) = self.open.as_ref().filter(|_| bits != 0) {
            let _ = open.file.write_at(&(now as u32).to_ne_bytes(), 0);
            open.bell.wake(bits);
        }
    }

    /// The bell, and its word at the last read.
    pub fn bell(&self) -> Option<(Arc<Bell>, u32)> {
        Some((self.open.as_ref()?.bell.clone(), *bytemuck::cast_slice(&self.rows).first()?))
    }
}
