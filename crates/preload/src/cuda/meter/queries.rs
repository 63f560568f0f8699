//! Lowers the driver's answers about memory. CUDA, NVML and `nvidia-smi` all get theirs from these.

use std::mem::offset_of;

use gpuslice_driver::cuda::rm::{Argument, FbEntry, FbList, Heap, fb};
use gpuslice_ledger::Room;

use super::Request;
use super::objects::Id;

const KIB: u64 = 1024;

impl Request<'_> {
    /// `total` is the card's own size, if the reply has it.
    fn room(&self, object: Id, total: Option<u64>) -> Option<Room> {
        let member = &self.process.member;
        // The card is unknown where the object is older than a `fork`.
        let card = self.card_of(object).or_else(|| member.slice().cards().filter(|cards| cards.len() == 1)?.pop())?;
        total.inspect(|&bytes| member.note_total(card, bytes));
        self.meter().descriptors.forget_closed();
        member.room(card)
    }

    pub(super) fn clamp_info(&self, object: Id, count: u32, entries: Argument) {
        let entries = || entries.array::<FbEntry>(count as usize).filter_map(|at| Some((at, at.read::<FbEntry>()?)));
        let total = entries().find(|(_, entry)| entry.index == fb::TOTAL_RAM).map(|(_, it)| u64::from(it.value) * KIB);
        let room = std::cell::LazyCell::new(|| self.room(object, total));
        for (at, entry) in entries() {
            let clamp = match entry.index {
                index if fb::TOTALS.contains(&index) => Room::total,
                index if fb::FREES.contains(&index) => Room::free,
                _ => continue,
            };
            if let Some(room) = *room {
                at.write(FbEntry { value: (clamp(room, u64::from(entry.value) * KIB) / KIB) as u32, ..entry });
            }
        }
    }

    pub(super) fn clamp_listed_info(&self, object: Id, params: Argument) {
        if let Some(list) = params.read::<FbList>() {
            // SAFETY: the driver has just filled in this many entries there.
            let entries = unsafe { Argument::new(list.entries, list.count as usize * size_of::<FbEntry>()) };
            self.clamp_info(object, list.count, entries);
        }
    }

    pub(super) fn clamp_heap_info(&self, object: Id) {
        let reply: Heap = self.read();
        if let Some(room) = self.room(object, None) {
            self.argument.skip(offset_of!(Heap, total)).write(room.total(reply.total));
            self.argument.skip(offset_of!(Heap, free)).write(room.free(reply.free));
        }
    }
}
