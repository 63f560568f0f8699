//! Tells whether memory that was shared between processes still exists.
//!
//! Such memory lives while any process has imported it, or any descriptor stands for it, wherever that was passed.
//! Those descriptors all belong to one device file, the anchor. So each holder locks a byte of that file, in the range
//! of the memory's [`Token`], and the kernel keeps the count.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::account::Record;
use crate::locks::{self, Mode};

/// Far from any byte that the vendor's own code might lock.
const BASE: u64 = 1 << 62;
/// Room for a process's byte and for every position in a descriptor, with gaps so that no two locks merge.
const BYTES_PER_TOKEN: u64 = 1 << 18;

/// Names one piece of shared memory. Two pieces with the same token only stay charged for longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(pub(crate) u32);

impl Token {
    pub fn from_key(key: u64) -> Self {
        Self((key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - Record::TOKEN_BITS)) as u32)
    }

    fn range(self) -> Range<u64> {
        let start = BASE + u64::from(self.0) * BYTES_PER_TOKEN;
        start..start + BYTES_PER_TOKEN
    }

    fn process_byte(self) -> Range<u64> {
        locks::byte(self.range().end - 2)
    }

    fn descriptor_byte(self, position: u16) -> Range<u64> {
        locks::byte(self.range().start + 2 * u64::from(position))
    }
}

/// Tells a file from all others that are open.
pub fn identity(file: impl AsFd) -> io::Result<u64> {
    let found = rustix::fs::fstat(file)?;
    Ok((found.st_dev.rotate_left(40) ^ found.st_ino).max(1))
}

pub struct Anchor {
    file: File,
    pub(crate) identity: u64,
    /// How often this process holds each token.
    holds: Mutex<HashMap<Token, usize>>,
}

impl Anchor {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::of(File::open(path)?)
    }

    pub(crate) fn of(file: File) -> io::Result<Self> {
        Ok(Self { identity: identity(&file)?, file, holds: Mutex::default() })
    }

    fn holds(&self) -> MutexGuard<'_, HashMap<Token, usize>> {
        self.holds.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps the memory charged for as long as this process has the result.
    pub fn hold(&self, token: Token) -> Option<Hold<'_>> {
        let mut holds = self.holds();
        locks::take(&self.file, Mode::Shared, token.process_byte()).ok().filter(|&taken| taken)?;
        *holds.entry(token).or_default() += 1;
        Some(Hold { anchor: self, token })
    }

    /// Keeps the memory charged for as long as `descriptor`, or any copy of it, is open. False if it cannot.
    pub fn tie(&self, descriptor: BorrowedFd<'_>, position: u16, token: Token) -> bool {
        identity(descriptor).is_ok_and(|found| found == self.identity)
            && locks::take(descriptor, Mode::Shared, token.descriptor_byte(position)).is_ok_and(|taken| taken)
    }

    /// What is tied to a descriptor, by position.
    pub fn tied_to(descriptor: BorrowedFd<'_>) -> HashMap<u16, Token> {
        let facts =
            std::fs::read_to_string(format!("/proc/self/fdinfo/{}", descriptor.as_raw_fd())).unwrap_or_default();
        let starts = facts
            .lines()
            .filter(|line| line.starts_with("lock:"))
            .filter_map(|line| line.split_whitespace().nth_back(1)?.parse::<u64>().ok()?.checked_sub(BASE));
        starts.map(|at| ((at % BYTES_PER_TOKEN / 2) as u16, Token((at / BYTES_PER_TOKEN) as u32))).collect()
    }

    pub fn untie(descriptor: BorrowedFd<'_>, position: u16, token: Token) {
        let _ = locks::release(descriptor, token.descriptor_byte(position));
    }

    pub(crate) fn is_held(&self, token: Token) -> bool {
        self.holds().contains_key(&token) || locks::held(&self.file, token.range())
    }

    /// False once the program has closed the descriptor behind our back.
    pub(crate) fn is_open(&self) -> bool {
        identity(&self.file).is_ok_and(|found| found == self.identity)
    }
}

pub struct Hold<'a> {
    anchor: &'a Anchor,
    token: Token,
}

impl Hold<'_> {
    pub fn token(&self) -> Token {
        self.token
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut holds = self.anchor.holds();
        let count = holds.entry(self.token).or_insert(1);
        *count -= 1;
        if *count == 0 {
            holds.remove(&self.token);
            let _ = locks::release(&self.anchor.file, self.token.process_byte());
        }
    }
}
