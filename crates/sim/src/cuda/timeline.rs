//! The time of the cards, shared by all processes through the control file. As on a real card, the streams of one
//! process run side by side, and processes take turns.

use std::fs::OpenOptions;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpuslice_driver::simulated::MOST_CARDS;
use memmap2::MmapRaw;

/// A process keeps the card for this long at most while others wait.
const TIME_SLICE: Duration = Duration::from_millis(2);
const PROCESS_BITS: u32 = 16;

/// For each card, the microsecond until which it is taken, above a tag of the process that has it then.
type Cards = [AtomicU64; MOST_CARDS as usize];

static SHARED: LazyLock<Option<MmapRaw>> = LazyLock::new(|| {
    const BYTES: u64 = size_of::<Cards>() as u64;
    // In a shared folder, another user may have put a link in its place.
    let mut options = OpenOptions::new();
    let file =
        options.read(true).write(true).custom_flags(libc::O_NOFOLLOW).open(super::client::control_path().ok()?).ok()?;
    file.metadata().ok().filter(|found| found.nlink() == 1 && [0, BYTES].contains(&found.len()))?;
    file.set_len(BYTES).ok()?;
    MmapRaw::map_raw(&file).ok()
});

/// A moment, and its microsecond on the clock that processes share.
static ORIGIN: LazyLock<(Instant, u64)> = LazyLock::new(|| {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    (Instant::now(), time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000)
});

fn cards() -> Option<&'static Cards> {
    // SAFETY: the mapping is page-aligned, of this length and never unmapped, and any bytes are valid atomics.
    SHARED.as_ref().map(|mapping| unsafe { &*mapping.as_ptr().cast() })
}

/// False if the control file cannot be written.
pub fn open() -> bool {
    LazyLock::force(&ORIGIN);
    cards().is_some()
}

/// Books the next part of work that could begin at `ready` and still needs `left`. Gives its end and its length.
pub fn book(card: usize, ready: Instant, left: Duration) -> (Instant, Duration) {
    /// A booking from before the machine was restarted may lie further ahead than any queue reaches.
    const FURTHEST: u64 = 10_000_000;
    let length = left.min(TIME_SLICE);
    let Some(word) = cards().and_then(|cards| cards.get(card)) else { return (ready + length, length) };
    let me = u64::from(std::process::id()) % (1 << PROCESS_BITS);
    let from = ORIGIN.1 + ready.saturating_duration_since(ORIGIN.0).as_micros() as u64;
    let mut delay = 0;
    let _ = word.fetch_update(Relaxed, Relaxed, |word| {
        let taken_until = Some(word >> PROCESS_BITS).filter(|&until| until < from + FURTHEST).unwrap_or(0);
        delay = if word % (1 << PROCESS_BITS) == me { 0 } else { taken_until.saturating_sub(from) };
        Some(taken_until.max(from + delay + length.as_micros() as u64) << PROCESS_BITS | me)
    });
    (ready + Duration::from_micros(delay) + length, length)
}
