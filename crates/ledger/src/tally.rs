//! What has happened to a slice's memory on one card, for those who ask why a request was refused.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, SystemTime};

#[repr(C)]
pub struct Tally {
    pub peak: AtomicU64,
    refusals: AtomicU64,
    bytes: AtomicU64,
    pid: AtomicU64,
    unix_milliseconds: AtomicU64,
    program: [AtomicU64; 2],
}

/// A request for memory that did not fit in the quota.
#[derive(Clone, Debug)]
pub struct Refused {
    pub bytes: u64,
    pub pid: u32,
    /// As the kernel names the process. It is the user's text.
    pub program: String,
    pub time: SystemTime,
}

impl Tally {
    pub fn note_refusal(&self, bytes: u64) {
        let name = std::fs::read("/proc/self/comm").unwrap_or_default();
        let mut words = [0u64; 2];
        bytemuck::bytes_of_mut(&mut words).iter_mut().zip(name.trim_ascii_end()).for_each(|(to, &from)| *to = from);
        self.program.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
        self.bytes.store(bytes, Relaxed);
        self.pid.store(std::process::id().into(), Relaxed);
        self.unix_milliseconds.store(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64, Relaxed);
        self.refusals.fetch_add(1, Release);
    }

    pub fn refusals(&self) -> u64 {
        self.refusals.load(Acquire)
    }

    pub fn last_refusal(&self) -> Option<Refused> {
        let words = self.program.each_ref().map(|cell| cell.load(Relaxed));
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(self.unix_milliseconds.load(Relaxed));
        (self.refusals() > 0).then(|| Refused {
            bytes: self.bytes.load(Relaxed),
            pid: self.pid.load(Relaxed) as u32,
            program: String::from_utf8_lossy(bytemuck::bytes_of(&words)).trim_end_matches('\0').into(),
            time,
        })
    }
}
