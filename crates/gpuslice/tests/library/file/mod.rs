mod bounds;
mod faults;
mod forms;
mod routes;
mod safetensors;

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use gpuslice::file::{Direction, File, Part, Span, perform};
use gpuslice::memory::*;
use gpuslice::{Address, Error, StreamRef};

use crate::native::card;
use crate::support::{Cards, GIB, MIB, on_each};

const DEFAULT: StreamRef = StreamRef::DEFAULT;

fn noise(bytes: usize, seed: u64) -> Vec<u8> {
    // A period that is prime, so that no misplaced block matches.
    let mut period = vec![0; 1_000_003];
    fastrand::Rng::with_seed(seed).fill(&mut period);
    let mut all = period.repeat(bytes / period.len() + 1);
    all.truncate(bytes);
    all
}

/// Beside the test program, since the usual temporary folder may be in memory.
fn folder() -> tempfile::TempDir {
    tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap()
}

fn file_of(contents: &[u8]) -> (std::fs::File, File) {
    let plain = tempfile::tempfile_in(folder()).unwrap();
    plain.write_all_at(contents, 0).unwrap();
    let ours = File::from_fd(plain.as_fd()).unwrap();
    (plain, ours)
}

fn contents_of(plain: &std::fs::File) -> Vec<u8> {
    std::fs::read(format!("/proc/self/fd/{}", plain.as_raw_fd())).unwrap()
}

fn on_card(contents: &[u8]) -> Buffer<'static> {
    Buffer::from_host(Arc::new(Direct::device(card())), contents, DEFAULT).unwrap()
}

/// By a bare pointer.
fn raw(direction: Direction, file: &File, address: Address, part: Part) -> gpuslice::Result<usize> {
    // SAFETY: each test's memory is its own.
    unsafe { perform(file.request(direction, Span::at(address), part)) }
}

#[track_caller]
fn refused<T: std::fmt::Debug>(outcome: gpuslice::Result<T>, words: &str) {
    assert!(matches!(&outcome, Err(Error::Invalid(text)) if text.contains(words)), "{outcome:?}");
}
