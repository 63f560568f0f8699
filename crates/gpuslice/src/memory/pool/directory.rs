//! Finds a stream's arena, with no lock but that arena's own.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use gpuslice_driver::device::{Device, RawStream};
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::arena::{Arena, GraphEnd, Key};
use crate::{Card, Error, Result, StreamRef};

const HINTS: usize = 1024;

pub struct Directory {
    /// An arena that falls empty serves another stream.
    arenas: boxcar::Vec<Mutex<Arena>>,
    /// Where the last key with each hash was found.
    hints: Box<[AtomicUsize; HINTS]>,
    /// Locked before an arena, and never after.
    index: Mutex<Index>,
    graphs: Mutex<FxHashMap<u64, GraphEnd>>,
}

#[derive(Default)]
struct Index {
    places: FxHashMap<Key, usize>,
    vacant: Vec<usize>,
}

impl Default for Directory {
    fn default() -> Self {
        let hints = Box::new([const { AtomicUsize::new(0) }; HINTS]);
        Self { arenas: boxcar::Vec::new(), hints, index: Mutex::default(), graphs: Mutex::default() }
    }
}

#[inline]
pub fn key_of(device: &dyn Device, stream: StreamRef<'_>) -> Result<Key> {
    let raw = stream.raw();
    if raw == RawStream::DEFAULT {
        return Ok(Key::DEFAULT);
    }
    // SAFETY: the stream exists, and is asked for its id only where it has one.
    unsafe {
        Ok(match device.capture(raw)? {
            Some(capture) if raw == RawStream::PER_THREAD => {
                Key::Graph { capture, handle: !(thread_number() as usize) }
            }
            Some(capture) => Key::Graph { capture, handle: raw.0 },
            None if raw == RawStream::PER_THREAD => Key::Thread(thread_number()),
            None if stream.is_lasting() => Key::Handle(raw.0),
            None => device.stream_id(raw)?.map_or(Key::Handle(raw.0), Key::Id),
        })
    }
}

/// Never given to another thread.
fn thread_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    thread_local!(static NUMBER: Cell<u64> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(NEXT.fetch_add(1, Relaxed));
    }
    NUMBER.get()
}

impl Directory {
    #[inline]
    fn hint(&self, key: Key) -> &AtomicUsize {
        &self.hints[FxBuildHasher.hash_one(key) as usize % HINTS]
    }

    /// `None` if the stream has no arena, or it is not at hand.
    #[inline]
    pub fn at_hand(&self, key: Key) -> Option<MutexGuard<'_, Arena>> {
        Some(self.arenas.get(self.hint(key).load(Relaxed))?.lock()).filter(|arena| arena.key == key)
    }

    /// Like [`Self::at_hand`], but `None` too if another thread has the arena.
    #[inline]
    pub fn idle(&self, key: Key) -> Option<MutexGuard<'_, Arena>> {
        self.arenas.get(self.hint(key).load(Relaxed))?.try_lock().filter(|arena| arena.key == key)
    }

    /// Makes the arena if need be. `key` is that of `stream`.
    pub fn open(&self, key: Key, card: Card, stream: StreamRef<'_>) -> Result<MutexGuard<'_, Arena>> {
        if let Some(arena) = self.at_hand(key) {
            return Ok(arena);
        }
        let graph = self.graph_end(key, card, stream)?;
        let Index { places, vacant } = &mut *self.index.lock();
        let place =
            *places.entry(key).or_insert_with(|| vacant.pop().unwrap_or_else(|| self.arenas.push(Mutex::default())));
        self.hint(key).store(place, Relaxed);
        let mut arena = self.arenas[place].lock();
        if arena.key != key {
            let frees = arena.frees;
            *arena = Arena::default();
            (arena.key, arena.graph, arena.frees) = (key, graph, frees);
        }
        Ok(arena)
    }

    /// What tells of the end of the graph that `stream` is capturing, if it is. Where the vendor cannot, it never comes.
    pub fn graph_end(&self, key: Key, card: Card, stream: StreamRef<'_>) -> Result<Option<GraphEnd>> {
        let Key::Graph { capture, .. } = key else { return Ok(None) };
        let mut graphs = self.graphs.lock();
        if !graphs.contains_key(&capture) {
            graphs.retain(|_, ended| !ended.load(Relaxed));
            let ended = GraphEnd::default();
            let notice = Box::new({
                let ended = ended.clone();
                move || ended.store(true, Release)
            });
            // SAFETY: the stream exists.
            match unsafe { card.device()?.on_graph_end(stream.raw(), notice) }.map_err(Error::from) {
                Ok(()) | Err(Error::Unsupported { .. }) => graphs.insert(capture, ended),
                Err(error) => return Err(error),
            };
        }
        Ok(graphs.get(&capture).cloned())
    }

    /// Each arena, locked in its turn.
    pub fn each(&self) -> impl Iterator<Item = MutexGuard<'_, Arena>> {
        self.arenas.iter().map(|(_, arena)| arena.lock())
    }

    /// Makes the arenas that hold nothing vacant.
    pub fn tidy(&self) {
        let Index { places, vacant } = &mut *self.index.lock();
        places.retain(|_, &mut place| {
            let unused = self.arenas[place].try_lock().filter(|arena| arena.is_unused());
            unused.map(|mut arena| (arena.key = Key::Vacant, vacant.push(place))).is_none()
        });
    }
}
