//! How free memory leaves the arenas, and then the pool.

use std::sync::atomic::Ordering::Relaxed;

use gpuslice_ledger::Bytes;

use super::heap::{size_of_range, whole_pages};
use super::release::Search;
use super::{Backing, Pool};
use crate::Result;

impl Pool {
    /// Waits for the uses of all that is free now, with no arena locked: that work may need another thread to go on.
    pub(super) fn wait_for_uses(&self) -> Result {
        let (mut fences, mut unfenced) = (Vec::new(), Vec::new());
        for (place, mut arena) in self.directory.each().enumerate().filter(|(_, arena)| !arena.is_of_living_graph()) {
            self.collect(&mut arena, Search::Thorough)?;
            match if arena.heap.has_free() { self.has_settled(&mut arena)? } else { Some(true) } {
                Some(true) if !arena.has_waiting() => {}
                Some(false) if !arena.has_waiting() => fences.extend(arena.fence.clone()),
                _ => unfenced.push((place, arena.frees)),
            }
        }
        // Events spare the card's other streams, and any capture.
        if unfenced.is_empty() {
            return fences.iter().try_for_each(|fence| fence.synchronize());
        }
        self.card.synchronize()?;
        for (place, mut arena) in self.directory.each().enumerate() {
            if unfenced.binary_search(&(place, arena.frees)).is_ok() {
                (arena.is_fenced, arena.fence) = (true, None);
                self.collect(&mut arena, Search::AllOver)?;
            }
        }
        Ok(())
    }

    /// Moves all free memory whose uses are over to the clean heap.
    pub(super) fn clean_up(&self) -> Result {
        for mut arena in self.directory.each() {
            self.collect(&mut arena, Search::Thorough)?;
            if arena.heap.has_free() && self.has_settled(&mut arena)? == Some(true) {
                let mut clean = self.clean.lock();
                arena.heap.extract_all(0, |block| block).into_iter().for_each(|piece| clean.give(piece));
            }
        }
        self.directory.tidy();
        Ok(())
    }

    /// Gives back all free memory whose uses are over, as far as it can be, and tells how much that was.
    pub(super) fn shrink(&self) -> Result<usize> {
        let _alone = self.rearranging.lock();
        self.clean_up()?;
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
            let (start, bytes) = (piece.range.start, size_of_range(&piece.range) as usize);
            outcome = outcome.and(match &self.backing {
                Backing::Pages(pages) => pages.shrink(self.card.device()?, piece.range),
                Backing::Chunks(chunks) => chunks.shrink(start),
            });
            self.reserved.fetch_sub(bytes, Relaxed);
            self.log(|| format!("gave back {} at {start:#x}", Bytes(bytes as u64)));
            released += bytes;
        }
        outcome.map(|()| released)
    }

    /// Waits for the uses of all free memory, and gives it back, but for what living graphs have. Tells how much.
    pub fn trim(&self) -> Result<usize> {
        self.card.beside_captures(|_| self.wait_for_uses().and_then(|()| self.shrink()))
    }
}
