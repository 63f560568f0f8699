//! The blocks that a resource has handed out, by which it tells a good free from a bad one.

use std::collections::hash_map::Entry;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::ALIGNMENT;
use super::resource::{check_alignment, check_size};
use crate::{Address, Error, Result};

/// Each block has its size, and a note of the resource's own.
#[derive(Default)]
pub(crate) struct LiveBlocks<Note = ()>(Mutex<FxHashMap<Address, (usize, Note)>>);

impl LiveBlocks {
    /// Checks a request, and runs `allocate` unless it is for nothing.
    pub fn allocate(
        &self,
        bytes: usize,
        alignment: usize,
        allocate: impl FnOnce() -> Result<Address>,
    ) -> Result<Address> {
        check_alignment(alignment, ALIGNMENT)?;
        if check_size(bytes)? == 0 {
            return Ok(0);
        }
        Ok(self.add(allocate()?, bytes, ()))
    }
}

impl<Note: Clone> LiveBlocks<Note> {
    /// Gives the address back. The empty block is not kept.
    pub fn add(&self, address: Address, bytes: usize, note: Note) -> Address {
        if address != 0 {
            self.0.lock().insert(address, (bytes, note));
        }
        address
    }

    pub fn note(&self, address: Address) -> Option<Note> {
        self.0.lock().get(&address).map(|(_, note)| note.clone())
    }

    pub fn all(&self) -> Vec<(Address, usize, Note)> {
        self.0.lock().iter().map(|(&address, (bytes, note))| (address, *bytes, note.clone())).collect()
    }

    /// Runs `free` if this is a live block. The block stays live if that fails.
    pub fn free(&self, address: Address, bytes: usize, free: impl FnOnce(&Note) -> Result) -> Result {
        if address == 0 {
            return Ok(());
        }
        // It is taken out first, since another thread may be given the address as soon as it is free.
        let note = self.take(address, bytes)?;
        free(&note).inspect_err(|_| _ = self.add(address, bytes, note))
    }

    fn take(&self, address: Address, bytes: usize) -> Result<Note> {
        match self.0.lock().entry(address) {
            Entry::Occupied(block) if block.get().0 == bytes => Ok(block.remove().1),
            Entry::Occupied(block) => Err(Error::Invalid(format!(
                "{address:#x} was given with a size of {bytes}, but was allocated with {}",
                block.get().0
            ))),
            Entry::Vacant(_) => Err(Error::UnknownPointer { address, bytes }),
        }
    }
}
