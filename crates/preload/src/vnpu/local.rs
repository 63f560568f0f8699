//! The files that HAMi's Ascend exporter reads. It maps them, so they are never replaced or shortened. It sums their
//! slots, so the first carries the slice.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use gpuslice_ledger::open_or_make_file;

const BYTES: usize = 6512;
const MEMORY_LIMIT: usize = 0;
const MEMORY_USED: usize = 8;
const COMPUTE_LIMIT: usize = 16;
const ACTIVE_WORKERS: usize = 48;
const SLOT_PID: usize = 1080;
const SLOT_BYTES: usize = SLOT_PID + 8;
const SLOT_ACTIVE: usize = SLOT_PID + 72;
const MANAGER_PID: usize = 6200;
const INITIALISED: usize = 6220;
pub const CARDS_PER_FILE: usize = 8;

#[derive(Default)]
pub struct Figures {
    pub memory_limit: u64,
    pub compute_percent: u64,
    pub used: [u64; CARDS_PER_FILE],
    pub is_working: bool,
}

/// Writes only if something has changed, so that an idle pod causes no disk traffic. The file is opened for each use,
/// since the program could close a descriptor that was kept.
pub fn show(path: &Path, figures: &Figures) -> io::Result<()> {
    let (file, mut present) = (open_or_make_file(path, 0o666)?, [0; BYTES]);
    let length = file.read_at(&mut present, 0)?;
    let with_pid = |pid: &[u8]| {
        let mut all = [0; BYTES];
        let mut put = |at: usize, bytes: &[u8]| all[at..at + bytes.len()].copy_from_slice(bytes);
        put(MEMORY_LIMIT, &figures.memory_limit.to_ne_bytes());
        put(MEMORY_USED, &figures.used.iter().sum::<u64>().to_ne_bytes());
        put(COMPUTE_LIMIT, &figures.compute_percent.to_ne_bytes());
        put(ACTIVE_WORKERS, &u32::from(figures.is_working).to_ne_bytes());
        put(SLOT_BYTES, figures.used.map(u64::to_ne_bytes).as_flattened());
        [SLOT_ACTIVE, INITIALISED].into_iter().for_each(|at| put(at, &1u32.to_ne_bytes()));
        [SLOT_PID, MANAGER_PID].into_iter().for_each(|at| put(at, pid));
        all
    };
    let last_writer = &present[SLOT_PID..][..size_of::<u32>()];
    if length == BYTES && present == with_pid(last_writer) {
        return Ok(());
    }
    file.write_all_at(&with_pid(&std::process::id().to_ne_bytes()), 0)
}
