//! cuFile's statistics: the counts, bytes and times of the first level, which the higher ones begin with.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::time::Instant;

use gpuslice::file::Direction;

use crate::status::*;

/// The words that the first level has in every release. Later ones have more, so nothing after these is written.
const WORDS: usize = 64;
const BYTES: usize = 12;
const BANDWIDTH: usize = 14;
const MEAN_MICROSECONDS: usize = 16;
const RATE: usize = 18;
const MICROSECONDS: usize = 20;
const BATCH_BYTES: usize = 52;

/// The word of each one's successes, which that of its failures follows.
#[derive(Clone, Copy)]
pub enum Counter {
    Read = 0,
    Write = 2,
    RegisterFile = 4,
    DeregisterFile = 6,
    RegisterBuffer = 8,
    DeregisterBuffer = 10,
    SubmitBatch = 22,
    CompleteBatched = 24,
    SetUpBatch = 26,
    CancelBatch = 28,
    DestroyBatch = 30,
}

static FIGURES: [AtomicU64; WORDS] = [const { AtomicU64::new(0) }; WORDS];
static LEVEL: AtomicI32 = AtomicI32::new(0);
static IS_STOPPED: AtomicBool = AtomicBool::new(false);

fn add(word: usize, amount: u64) {
    if LEVEL.load(Relaxed) > 0 && !IS_STOPPED.load(Relaxed) {
        FIGURES[word].fetch_add(amount, Relaxed);
    }
}

pub fn note<T>(counter: Counter, outcome: Outcome<T>) -> Outcome<T> {
    add(counter as usize + usize::from(outcome.is_err()), 1);
    outcome
}

pub fn note_io(direction: Direction, start: Instant, moved: Outcome<usize>) -> Outcome<usize> {
    add(BYTES + direction as usize, moved.unwrap_or(0) as u64);
    add(MICROSECONDS + direction as usize, start.elapsed().as_micros() as u64);
    note([Counter::Read, Counter::Write][direction as usize], moved)
}

pub fn note_batched(direction: Direction, moved: Outcome<usize>) -> Outcome<usize> {
    add(BATCH_BYTES + direction as usize, moved.unwrap_or(0) as u64);
    note(Counter::CompleteBatched, moved)
}

fn first_level(out: Option<&mut [u64; WORDS]>, level: i32) -> Outcome {
    let mut words = FIGURES.each_ref().map(|figure| figure.load(Relaxed));
    for side in 0..2 {
        let (calls, time) = (words[2 * side], words[MICROSECONDS + side]);
        let each_second = |amount: u64| (amount as f64 * 1e6 / time.max(1) as f64) as u64;
        (words[BANDWIDTH + side], words[RATE + side]) = (each_second(words[BYTES + side]), each_second(calls));
        words[MEAN_MICROSECONDS + side] = time / calls.max(1);
    }
    give(out.filter(|_| LEVEL.load(Relaxed) >= level), words)
}

exports! {
    cuFileSetStatsLevel(level: i32) -> Status {
        status(|| (0..=3).contains(&level).then(|| LEVEL.store(level, Relaxed)).ok_or(INVALID_VALUE))
    }
    cuFileGetStatsLevel(out: Option<&mut i32>) -> Status { status(|| give(out, LEVEL.load(Relaxed))) }
    cuFileStatsStart() -> Status {
        IS_STOPPED.store(false, Relaxed);
        status(|| Ok(()))
    }
    cuFileStatsStop() -> Status {
        IS_STOPPED.store(true, Relaxed);
        status(|| Ok(()))
    }
    cuFileStatsReset() -> Status {
        FIGURES.iter().for_each(|figure| figure.store(0, Relaxed));
        status(|| Ok(()))
    }
    cuFileGetStatsL1(out: Option<&mut [u64; WORDS]>) -> Status { status(|| first_level(out, 1)) }
    cuFileGetStatsL2(out: Option<&mut [u64; WORDS]>) -> Status { status(|| first_level(out, 2)) }
    cuFileGetStatsL3(out: Option<&mut [u64; WORDS]>) -> Status { status(|| first_level(out, 3)) }
    hipFileGetStatsL1 hipFileGetStatsL2 hipFileGetStatsL3() -> Status { status(|| Err(NO_PLATFORM)) }
}
