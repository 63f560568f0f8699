//! What the pool does when a stream's arena has no block that is large enough.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpuslice_ledger::Bytes;
use parking_lot::MutexGuard;

use super::arena::{Arena, Block, Intricacy, Key};
use super::heap::{Heap, MOST, Piece, size_of_range, whole_pages};
use super::pages::Pages;
use super::release::Search;
use super::{Backing, Pool, Usage};
use crate::memory::{ALIGNMENT, Kind, Resource};
use crate::{Address, Error, Result, StreamRef};

/// An arena is given no less at a time, where there is that much.
const PORTION: u64 = 2 << 20;
/// Over an upstream, the pool grows by a quarter at a time, up to this.
const LARGEST_STEP: u64 = 256 << 20;
/// A stitch is not made to save less than this part of its size, unless it must be.
const LEAST_SAVING: u64 = 8;
/// A stream that was robbed this recently robs no other, or two busy streams would pass memory back and forth.
const TRUCE: Duration = Duration::from_millis(100);
/// Before it makes this many bytes of pages one by one, the pool asks whether they can be had.
const WORTH_ASKING: u64 = 64 << 20;

/// How far the pool goes. It goes further only where it cannot grow.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effort {
    /// No stream waits for another, and stitches are made only while they take little of the time.
    Gentle,
    /// The stream waits for the events of others, and takes all that they have free.
    Firm,
    /// The thread waits for the card.
    Utmost,
}

thread_local! {
    /// Whether a capture's request is being served, perhaps by a pool that has this one as its upstream.
    static FOR_CAPTURE: Cell<bool> = const { Cell::new(false) };
}

struct Request<'a> {
    pool: &'a Pool,
    bytes: usize,
    size: u64,
    key: Key,
    stream: StreamRef<'a>,
    effort: Effort,
}

impl Pool {
    #[cold]
    pub(super) fn refill(&self, bytes: usize, key: Key, stream: StreamRef<'_>) -> Result<Address> {
        let size = bytes.next_multiple_of(ALIGNMENT) as u64;
        let request = |effort| Request { pool: self, bytes, size, key, stream, effort };
        let is_possible = || {
            let has_room = |total| matches!(self.backing, Backing::Chunks(_)) || size <= total;
            size <= self.maximum.load(Relaxed) && self.card.memory().is_ok_and(|memory| has_room(memory.total))
        };
        let is_capture = matches!(key, Key::Graph { .. });
        let before = FOR_CAPTURE.replace(FOR_CAPTURE.get() || is_capture);
        let found = self.card.beside_captures(|_| match request(Effort::Gentle).serve()? {
            None if is_possible() => {
                let _alone = self.rearranging.lock();
                // All that a graph takes, it keeps.
                let further = [Effort::Firm, Effort::Utmost].into_iter().skip(is_capture.into());
                further.map(|effort| request(effort).serve()).find_map(Result::transpose).transpose()
            }
            found => Ok(found),
        });
        FOR_CAPTURE.set(before);
        found?
            .ok_or_else(|| self.exhausted(bytes))
            .inspect_err(|error| self.log(|| format!("{error}\n{}", self.dump())))
    }

    #[cold]
    pub(super) fn exhausted(&self, bytes: usize) -> Error {
        let Usage { live, reserved, .. } = self.usage();
        let limit = match (self.maximum.load(Relaxed), self.upstream()) {
            (MOST, Some(_)) if self.kind() != Kind::Device => "its upstream has no more".into(),
            (MOST, _) => self.card.room(),
            (most, _) => format!("may hold {}; {}", Bytes(most), self.card.room()),
        };
        let detail = format!(
            "the pool has {} live of the {} that it holds, and {limit}",
            Bytes(live as u64),
            Bytes(reserved as u64)
        );
        Error::OutOfMemory { bytes, detail }
    }

    /// Takes the pool's initial memory.
    pub(super) fn fill(&self, bytes: usize) -> Result {
        let size = Some(bytes as u64).filter(|&size| size <= MOST).map(|size| size.next_multiple_of(self.granule()));
        let piece = self.card.beside_captures(|_| match (size, &self.backing) {
            (None, _) => Ok(None),
            (Some(size), Backing::Pages(pages)) => self.grow_pages(pages, size, |_| size),
            (Some(size), Backing::Chunks(chunks)) => self.growing(size, || chunks.grow(size)),
        })?;
        piece.map(|piece| self.clean.lock().give(piece)).ok_or_else(|| self.exhausted(bytes))
    }

    /// Counts `bytes` as reserved around `grow`. `None` if they cannot be had.
    fn growing(&self, bytes: u64, grow: impl FnOnce() -> Result<Piece>) -> Result<Option<Piece>> {
        let (most, bytes) = (self.maximum.load(Relaxed) as usize, bytes as usize);
        let more = |reserved: usize| Some(reserved + bytes).filter(|&it| it <= most);
        let Ok(before) = self.reserved.fetch_update(Relaxed, Relaxed, more) else { return Ok(None) };
        let piece = grow().inspect(|piece| {
            self.peak_reserved.fetch_max(before + bytes, Relaxed);
            self.log(|| format!("grew by {} at {:#x}", Bytes(bytes as u64), piece.range.start));
        });
        match piece.inspect_err(|_| _ = self.reserved.fetch_sub(bytes, Relaxed)) {
            Err(Error::OutOfMemory { .. }) => Ok(None),
            piece => piece.map(Some),
        }
    }

    /// Finds addresses for `most` bytes, and backs as many of them as `needed` says for their start.
    fn grow_pages(&self, pages: &Pages, most: u64, needed: impl FnOnce(Address) -> u64) -> Result<Option<Piece>> {
        let Some(claimed) = pages.claim(most) else { return Ok(None) };
        let bytes = needed(claimed.start).clamp(1, most).next_multiple_of(pages.size);
        let range = claimed.start..claimed.start + bytes;
        pages.unclaim(range.end..claimed.end);
        let grown = self.growing(bytes, || {
            if bytes >= WORTH_ASKING && self.card.memory()?.free < bytes {
                return Err(self.exhausted(bytes as usize));
            }
            pages.grow(self.card.device()?, &range).map_err(self.card.explain(bytes as usize))?;
            Ok(range.clone().into())
        });
        if !matches!(grown, Ok(Some(_))) {
            pages.unclaim(range);
        }
        grown
    }
}

/// The whole pages of free blocks, from the smallest up, until they make `wanted` bytes. Gives what is still lacking too.
fn scattered(heap: &Heap, page: u64, wanted: u64) -> (Vec<(super::heap::NodeId, Range<Address>)>, u64) {
    let (mut parts, mut lacking) = (Vec::new(), wanted);
    for (id, block) in heap.free_from(page) {
        let whole = whole_pages(&block, page);
        let bytes = size_of_range(&whole).min(lacking);
        parts.extend((bytes > 0).then_some((id, whole.start..whole.start + bytes)));
        lacking -= bytes;
        if lacking == 0 {
            break;
        }
    }
    (parts, lacking)
}

impl Request<'_> {
    fn arena(&self) -> Result<MutexGuard<'_, Arena>> {
        self.pool.directory.open(self.key, self.pool.card, self.stream)
    }

    fn search(&self) -> Search {
        if self.effort == Effort::Gentle { Search::Quick } else { Search::Thorough }
    }

    /// The pool's pages, if the block may be stitched. A graph could outlive the stitch.
    fn stitchable(&self) -> Option<&Pages> {
        match &self.pool.backing {
            Backing::Pages(pages) if self.size > pages.size && !matches!(self.key, Key::Graph { .. }) => Some(pages),
            _ => None,
        }
    }

    /// Adds `pieces` to the arena, and takes the block if one is large enough then.
    fn take_with(&self, arena: &mut Arena, pieces: impl IntoIterator<Item = Piece>) -> Option<Address> {
        pieces.into_iter().for_each(|piece| arena.heap.give(piece));
        let (id, block) = arena.heap.free_from(self.size).next()?;
        let node = arena.heap.carve(id, block.start..block.start + self.size);
        Some(arena.admit(node, self.bytes))
    }

    /// A part of a free block of `heap` that the block fits in, up to the end of a page if that is there.
    fn portion_of(&self, heap: &mut Heap) -> Option<Piece> {
        let (id, block) = heap.free_from(self.size).next()?;
        let end = (block.start + self.size).next_multiple_of(PORTION.max(self.pool.granule()));
        Some(heap.extract(id, block.start..end.min(block.end)))
    }

    fn serve(&self) -> Result<Option<Address>> {
        let pool = self.pool;
        if self.effort == Effort::Utmost {
            if !FOR_CAPTURE.get() && pool.takes_events(self.key) {
                pool.wait_for_uses()?;
            }
            pool.clean_up()?;
        }
        let mut arena = self.arena()?;
        pool.collect(&mut arena, self.search())?;
        if self.effort > Effort::Gentle && pool.takes_events(self.key) {
            pool.collect_in_order(&mut arena, self.stream)?;
        }
        let found = self.take_with(&mut arena, None).or_else(|| self.take_clean(&mut arena));
        let may_rob = arena.robbed_at.is_none_or(|at| at.elapsed() > TRUCE);
        drop(arena);
        let found = match self.effort {
            Effort::Gentle if found.is_none() && may_rob => self.rob_gently()?,
            Effort::Firm if found.is_none() => self.rob_firmly()?,
            _ => found,
        };
        let found = found.map_or_else(|| self.stitch(), |address| Ok(Some(address)))?;
        found.map_or_else(|| self.grow(), |address| Ok(Some(address)))
    }

    fn take_clean(&self, arena: &mut Arena) -> Option<Address> {
        let portion = self.portion_of(&mut self.pool.clean.lock())?;
        self.take_with(arena, [portion])
    }

    /// Takes from other arenas only what is needed, and only what no stream is using.
    fn rob_gently(&self) -> Result<Option<Address>> {
        let (pool, mut gathered) = (self.pool, 0);
        let unit = if self.stitchable().is_some() { pool.granule() } else { self.size.min(PORTION) };
        for mut victim in pool.directory.each().filter(|arena| arena.key != self.key) {
            pool.collect(&mut victim, self.search())?;
            if victim.heap.free_from(unit).next().is_none() || pool.has_settled(&mut victim)? != Some(true) {
                continue;
            }
            let pieces = match self.portion_of(&mut victim.heap) {
                Some(portion) => vec![portion],
                None => victim.heap.extract_all(unit, |block| whole_pages(&block, pool.granule())),
            };
            gathered += pieces.iter().map(|piece| size_of_range(&piece.range)).sum::<u64>();
            victim.robbed_at = Some(Instant::now());
            pieces.into_iter().for_each(|piece| pool.clean.lock().give(piece));
            if gathered >= self.size {
                break;
            }
        }
        if gathered == 0 {
            return Ok(None);
        }
        let found = self.take_clean(&mut *self.arena()?);
        pool.directory.tidy();
        Ok(found)
    }

    /// Takes all that is free, from one arena after another, and has the stream wait for what is still in use.
    fn rob_firmly(&self) -> Result<Option<Address>> {
        let pool = self.pool;
        let take = |pieces| {
            let mut arena = self.arena()?;
            let found = self.take_with(&mut arena, pieces);
            // The fence has to come after the waits.
            arena.note_free(pool.card, self.stream);
            Ok::<_, Error>(found)
        };
        let clean = pool.clean.lock().extract_all(0, |block| block);
        let (mut found, mut victims) = (take(clean)?, pool.directory.each());
        while found.is_none()
            && let Some(mut victim) = victims.next()
        {
            pool.collect(&mut victim, self.search())?;
            let is_worth = victim.key != self.key && victim.heap.has_free();
            match (if is_worth { pool.has_settled(&mut victim)? } else { None }, &victim.fence) {
                (Some(true), _) => {}
                (Some(false), Some(fence)) if pool.takes_events(self.key) => self.stream.wait_for(fence)?,
                _ => continue,
            }
            let pieces = victim.heap.extract_all(0, |block| block);
            drop(victim);
            found = take(pieces)?;
        }
        Ok(found)
    }

    /// Makes the block of the whole pages that are free, and of new ones for the rest.
    fn stitch(&self) -> Result<Option<Address>> {
        let (pool, must) = (self.pool, self.effort > Effort::Gentle);
        let Some(pages) = self.stitchable() else { return Ok(None) };
        let wanted = self.size.next_multiple_of(pages.size);
        let mut arena = self.arena()?;
        let mut clean = pool.clean.lock();
        let (parts, lacking) = match scattered(&arena.heap, pages.size, wanted) {
            (_, 0) => (Vec::new(), 0),
            (_, lacking) => scattered(&clean, pages.size, lacking),
        };
        let is_worth = (wanted - lacking) * LEAST_SAVING >= wanted && (lacking == 0 || pages.can_afford_stitch(wanted));
        if lacking == wanted || !must && !is_worth {
            return Ok(None);
        }
        parts.into_iter().for_each(|(id, part)| arena.heap.give(clean.extract(id, part)));
        drop((clean, arena));
        let grown = if lacking > 0 { pool.grow_pages(pages, lacking, |_| lacking)? } else { None };

        let mut arena = self.arena()?;
        if let Some(address) = self.take_with(&mut arena, grown) {
            return Ok(Some(address));
        }
        let (parts, 0) = scattered(&arena.heap, pages.size, wanted) else { return Ok(None) };
        let nodes: Vec<_> = parts.iter().map(|(id, part)| arena.heap.carve(*id, part.clone())).collect();
        drop(arena);
        let mut pieces: Vec<_> = parts.into_iter().map(|(_, part)| part).collect();
        pieces.sort_by_key(|piece| piece.start);
        let stitched = pool.card.device().and_then(|device| pages.stitch(device, pieces, must));

        // With those nodes taken, it is still the same arena.
        let mut arena = self.arena()?;
        if let Ok(Some(address)) = stitched {
            arena.list(address, Block { bytes: self.bytes, node: None });
            pool.log(|| format!("stitched {} at {address:#x}, of {} pieces", Bytes(wanted), nodes.len()));
            arena.intricacies.insert(address, Intricacy { nodes, is_stitched: true, other_streams: Vec::new() });
        } else {
            nodes.into_iter().for_each(|node| arena.heap.put(node));
        }
        stitched
    }

    fn grow(&self) -> Result<Option<Address>> {
        let pool = self.pool;
        if self.effort == Effort::Utmost {
            // What is free is of no use as it lies, and makes room for new memory in one piece.
            pool.shrink()?;
        }
        loop {
            let piece = match &pool.backing {
                Backing::Pages(pages) => {
                    let free_before = |start| self.arena().map_or(0, |arena| arena.heap.free_before(start));
                    let most = self.size.next_multiple_of(pages.size);
                    pool.grow_pages(pages, most, |start| self.size.saturating_sub(free_before(start)))?
                }
                Backing::Chunks(chunks) => {
                    let reserved = pool.reserved.load(Relaxed) as u64;
                    let room = pool.maximum.load(Relaxed).saturating_sub(reserved);
                    let ample = (reserved / 4).clamp(PORTION, LARGEST_STEP).next_multiple_of(PORTION).min(room);
                    let sizes = [Some(ample).filter(|&ample| ample > self.size && !FOR_CAPTURE.get()), Some(self.size)]
                        .into_iter()
                        .flatten();
                    sizes
                        .map(|size| pool.growing(size, || chunks.grow(size)))
                        .find_map(Result::transpose)
                        .transpose()?
                }
            };
            // Another thread of the stream may have taken the free end that the piece was to join.
            match piece.map(|piece| self.arena().map(|mut arena| self.take_with(&mut arena, [piece]))).transpose()? {
                Some(None) => {}
                found => return Ok(found.flatten()),
            }
        }
    }
}
