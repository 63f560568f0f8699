//! How a freed block comes to be free for its own stream, then for all, and at last leaves the pool.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use super::arena::{Arena, Intricacy, Key, Waiting};
use super::directory::key_of;
use super::heap::{size_of_range, whole_pages};
use super::{Backing, Pool};
use crate::{Address, Error, Event, Result, StreamRef};

/// What is known of the work on the card.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Knowledge {
    /// What events tell.
    Events,
    /// All that was queued before the arena was locked is over.
    AllOver,
}

impl Pool {
    fn event_on(&self, stream: StreamRef<'_>) -> Result<Event> {
        let spare = self.spare_events.lock().pop();
        let event = spare.map_or_else(|| Event::new(self.card), Ok)?;
        event.record(stream).map(|()| event)
    }

    /// For a block that is stitched, used on other streams, or of another stream's arena.
    #[cold]
    pub(super) fn free_slowly(
        &self,
        address: Address,
        bytes: Option<usize>,
        key: Key,
        stream: StreamRef<'_>,
    ) -> Result<usize> {
        let unknown = || Error::UnknownPointer { address, bytes: bytes.unwrap_or(0) };
        let mut arena = self.directory.each().find(|arena| arena.live.contains_key(&address)).ok_or_else(unknown)?;
        let asked = arena.live[&address].bytes;
        if let Some(bytes) = bytes.filter(|&bytes| bytes != asked) {
            return Err(Error::Invalid(format!(
                "the block at {address:#x} has {asked} bytes, but was freed with {bytes}"
            )));
        }
        let (own_key, mut waiting) =
            (arena.key, Waiting { address, block: Intricacy::default(), events: vec![], graphs: vec![] });
        let block = arena.intricacy(address).ok_or_else(unknown)?;
        // Nothing has changed for good until all of this has worked.
        let device = self.card.device()?;
        for user in block.other_streams.iter().copied().chain([stream]) {
            match key_of(device, user)? {
                same if same == own_key && key == own_key => {}
                graph @ Key::Graph { .. } => waiting.graphs.extend(self.directory.graph_end(graph, self.card, user)?),
                _ => waiting.events.push(self.event_on(user)?),
            }
        }
        let is_awaited = !waiting.events.is_empty() || !waiting.graphs.is_empty();
        if key == own_key && !matches!(key, Key::Graph { .. }) && (is_awaited || block.is_stitched) {
            waiting.events.push(self.event_on(stream)?);
        }
        arena.live.remove(&address);
        waiting.block = arena.intricacies.remove(&address).unwrap_or_default();
        if is_awaited {
            arena.waiting.push(waiting);
        } else {
            self.put_back(&mut arena, address, &waiting.block, waiting.events.pop());
            arena.note_free(self.card, stream);
        }
        Ok(asked)
    }

    fn put_back(&self, arena: &mut Arena, address: Address, block: &Intricacy, fence: Option<Event>) {
        if let (true, Backing::Pages(pages)) = (block.is_stitched, &self.backing) {
            pages.rest(address, fence);
        }
        block.nodes.iter().for_each(|&node| arena.heap.put(node));
    }

    /// Frees the waiting blocks whose uses are over.
    pub(super) fn collect(&self, arena: &mut Arena, knowledge: Knowledge) -> Result {
        // A stream may have had work from before its capture, which the end of the graph says nothing of.
        let may_end = arena.graph.is_some() || knowledge == Knowledge::AllOver;
        let mut outcome = Ok(());
        let mut is_over = |waiting: &mut Waiting| {
            waiting.graphs.iter().all(|ended| may_end && ended.load(Acquire))
                && waiting
                    .events
                    .iter()
                    .all(|event| event.has_passed().map_err(|error| outcome = Err(error)) == Ok(true))
        };
        let over: Vec<_> = arena.waiting.extract_if(.., &mut is_over).collect();
        for waiting in over {
            self.put_back(arena, waiting.address, &waiting.block, None);
            self.spare_events.lock().extend(waiting.events);
        }
        outcome
    }

    /// Frees the blocks that wait only for events, by having the arena's own `stream` wait for those.
    pub(super) fn collect_in_order(&self, arena: &mut Arena, stream: StreamRef<'_>) -> Result {
        while let Some(at) = arena.waiting.iter().position(|waiting| waiting.graphs.is_empty()) {
            arena.waiting[at].events.iter().try_for_each(|event| stream.wait_for(event))?;
            let fence = arena.waiting[at].block.is_stitched.then(|| self.event_on(stream)).transpose()?;
            let waiting = arena.waiting.swap_remove(at);
            self.put_back(arena, waiting.address, &waiting.block, fence);
            arena.note_free(self.card, stream);
            self.spare_events.lock().extend(waiting.events);
        }
        Ok(())
    }

    /// Whether the uses of an arena's free blocks are over, or `None` if no event comes after them either.
    pub(super) fn has_settled(&self, arena: &mut Arena) -> Result<Option<bool>> {
        /// How long an event takes to pass on a stream that has nothing to do.
        const IDLE_STREAM: Duration = Duration::from_micros(30);
        if arena.graph.is_some() {
            return Ok((!arena.is_of_living_graph()).then_some(true));
        }
        let mut deadline = None;
        if let Some(stream) = arena.lasting.filter(|_| !arena.is_fenced) {
            // SAFETY: the stream lasts. Beside a capture, even the default stream may not be used.
            if unsafe { self.card.device()?.capture(stream.raw()) }.is_ok_and(|capture| capture.is_none()) {
                arena.place_fence(self.card, stream)?;
                deadline = Some(Instant::now() + IDLE_STREAM);
            }
        }
        loop {
            match arena.fence.as_ref().filter(|_| arena.is_fenced).map(Event::has_passed).transpose()? {
                Some(false) if deadline.is_some_and(|deadline| Instant::now() < deadline) => {}
                passed => return Ok(passed.or(arena.is_fenced.then_some(true))),
            }
        }
    }

    /// Moves all free memory whose uses are over to the clean heap.
    pub(super) fn clean_up(&self, knowledge: Knowledge) -> Result {
        for mut arena in self.directory.each() {
            if knowledge == Knowledge::AllOver
                && !arena.is_of_living_graph()
                && (arena.heap.has_free() || !arena.waiting.is_empty())
            {
                // Under the lock, so that no block is freed meanwhile. An event spares the card's other streams.
                match (self.has_settled(&mut arena)?, &arena.fence) {
                    (Some(true), _) if arena.waiting.is_empty() => {}
                    (Some(false), Some(fence)) if arena.waiting.is_empty() => fence.synchronize()?,
                    _ => self.card.synchronize()?,
                }
                (arena.is_fenced, arena.fence) = (true, None);
            }
            self.collect(&mut arena, knowledge)?;
            if arena.heap.has_free() && self.has_settled(&mut arena)? == Some(true) {
                let mut clean = self.clean.lock();
                arena.heap.extract_all(0, |block| block).into_iter().for_each(|piece| clean.give(piece));
            }
        }
        self.directory.tidy();
        Ok(())
    }

    /// Gives back all of the clean memory that can be, and tells how much that was.
    pub(super) fn shrink(&self) -> Result<usize> {
        let pieces = self.clean.lock().extract_all(0, |block| match &self.backing {
            Backing::Pages(pages) => whole_pages(&block, pages.size),
            Backing::Chunks(chunks)
                if chunks.around(block.start) == Some((block.start, size_of_range(&block) as usize)) =>
            {
                block
            }
            Backing::Chunks(_) => 0..0,
        });
        let (mut released, mut outcome) = (0, Ok(()));
        for piece in pieces {
            let bytes = size_of_range(&piece.range) as usize;
            outcome = outcome.and(match &self.backing {
                Backing::Pages(pages) => pages.shrink(self.card.device()?, piece.range),
                Backing::Chunks(chunks) => chunks.shrink(piece.range.start),
            });
            self.reserved.now.fetch_sub(bytes, Relaxed);
            released += bytes;
        }
        outcome.map(|()| released)
    }

    /// Waits for the uses of all free memory, and gives it back, but for what living graphs have. Tells how much.
    pub fn trim(&self) -> Result<usize> {
        self.card.beside_captures(|_| self.clean_up(Knowledge::AllOver).and_then(|()| self.shrink()))
    }
}
