//! How a freed block comes to be free for its own stream, and then for all.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use super::arena::{Arena, GraphEnd, Intricacy, Key, Waiting};
use super::directory::key_of;
use super::{Backing, Pool};
use crate::{Address, Error, Event, Result, StreamRef};

/// How hard to look for waiting blocks whose uses are over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Search {
    /// Until a few are found that still wait.
    Quick,
    Thorough,
    /// The card has been waited for since the arena's last free.
    AllOver,
}

impl Pool {
    fn event_on(&self, stream: StreamRef<'_>) -> Result<Event> {
        let spare = self.spare_events.lock().pop();
        let event = spare.map_or_else(|| Event::new(self.card), Ok)?;
        event.record(stream).map(|()| event)
    }

    /// Whether an event can be recorded or waited for on the stream with this key. Beside the capture of a stream that
    /// it is ordered with, the default stream cannot be used.
    pub(super) fn takes_events(&self, key: Key) -> bool {
        // SAFETY: the default stream always exists.
        let is_usable = || self.card.device().is_ok_and(|it| unsafe { it.capture(StreamRef::DEFAULT.raw()) }.is_ok());
        !matches!(key, Key::Graph { .. }) && (key != Key::DEFAULT || is_usable())
    }

    /// Has `waiting` wait for what `stream`, which has this key, has been given.
    fn await_stream(&self, waiting: &mut Waiting, key: Key, stream: StreamRef<'_>) -> Result {
        if self.takes_events(key) {
            waiting.events.push(self.event_on(stream)?);
        } else {
            // With no graph to wait for, as in a capture that has failed, only a wait for the whole card will do.
            let graph = self.directory.graph_end(key, self.card, stream).ok().flatten();
            waiting.graphs.push(graph.unwrap_or_else(|| GraphEnd::new(true.into())));
        }
        Ok(())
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
        let mut likeliest_first = self.directory.at_hand(key).into_iter().chain(self.directory.each());
        let mut arena = likeliest_first.find(|arena| arena.live.contains_key(&address)).ok_or_else(unknown)?;
        let asked = arena.live[&address].bytes;
        if let Some(bytes) = bytes.filter(|&bytes| bytes != asked) {
            return Err(Error::Invalid(format!(
                "the block at {address:#x} has {asked} bytes, but was freed with {bytes}"
            )));
        }
        let mut waiting = Waiting { address, block: Intricacy::default(), events: Vec::new(), graphs: Vec::new() };
        let (is_own, device) = (arena.key == key, self.card.device()?);
        let block = arena.intricacy(address).ok_or_else(unknown)?;
        // Nothing has changed for good until all of this has worked.
        for &user in &block.other_streams {
            let of_user = key_of(device, user)?;
            if of_user != key {
                self.await_stream(&mut waiting, of_user, user)?;
            }
        }
        let is_shared = !is_own || !waiting.events.is_empty() || !waiting.graphs.is_empty();
        if is_shared || block.is_stitched {
            self.await_stream(&mut waiting, key, stream)?;
        }
        arena.live.remove(&address);
        arena.live_bytes -= asked;
        waiting.block = arena.intricacies.remove(&address).unwrap_or_default();
        arena.frees += 1;
        if !waiting.graphs.is_empty() {
            arena.waiting_for_graphs.push(waiting);
        } else if is_shared {
            arena.waiting.push_back(waiting);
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
    pub(super) fn collect(&self, arena: &mut Arena, search: Search) -> Result {
        const PATIENCE: usize = 4;
        if search != Search::Quick {
            // A stream may have had work from before its capture, which the end of another graph says nothing of.
            let own = arena.graph.clone();
            let is_over = |ended: &GraphEnd| {
                ended.load(Acquire)
                    && (search == Search::AllOver || own.as_ref().is_some_and(|it| Arc::ptr_eq(it, ended)))
            };
            arena.waiting.extend(arena.waiting_for_graphs.extract_if(.., |waiting| waiting.graphs.iter().all(is_over)));
        }
        let mut misses = 0;
        for _ in 0..arena.waiting.len() {
            if !arena.waiting[0]
                .events
                .iter()
                .try_fold(true, |all, event| Ok::<_, Error>(all && event.has_passed()?))?
            {
                arena.waiting.rotate_left(1);
                misses += 1;
            } else if let Some(waiting) = arena.waiting.pop_front() {
                self.put_back(arena, waiting.address, &waiting.block, None);
                self.spare_events.lock().extend(waiting.events);
            }
            if search == Search::Quick && misses == PATIENCE {
                // Those are the oldest, and so the likeliest to be over next time.
                arena.waiting.rotate_right(misses);
                break;
            }
        }
        Ok(())
    }

    /// Frees the blocks that wait only for events, by having the arena's own `stream` wait for those.
    pub(super) fn collect_in_order(&self, arena: &mut Arena, stream: StreamRef<'_>) -> Result {
        while let Some(waiting) = arena.waiting.front() {
            waiting.events.iter().try_for_each(|event| stream.wait_for(event))?;
            let fence = waiting.block.is_stitched.then(|| self.event_on(stream)).transpose()?;
            let Some(waiting) = arena.waiting.pop_front() else { break };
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
        if !arena.is_fenced && arena.key == Key::DEFAULT && self.takes_events(Key::DEFAULT) {
            arena.place_fence(self.card, StreamRef::DEFAULT)?;
            deadline = Some(Instant::now() + IDLE_STREAM);
        }
        loop {
            match arena.fence.as_ref().filter(|_| arena.is_fenced).map(|fence| fence.has_passed()).transpose()? {
                Some(false) if deadline.is_some_and(|deadline| Instant::now() < deadline) => {}
                passed => return Ok(passed.or(arena.is_fenced.then_some(true))),
            }
        }
    }
}
