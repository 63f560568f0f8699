use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::resource::check_alignment;
use super::{ALIGNMENT, Kind, Resource};
use crate::{Address, Card, Error, Result, StreamRef};

/// Takes each block from the driver, and gives it back at once. A free waits for its stream.
pub struct Direct {
    card: Card,
    kind: Kind,
    live: Mutex<FxHashSet<Address>>,
}

impl Direct {
    pub fn device(card: Card) -> Self {
        Self { card, kind: Kind::Device, live: Mutex::default() }
    }

    pub fn managed(card: Card) -> Self {
        Self { kind: Kind::Managed, ..Self::device(card) }
    }

    pub fn pinned(card: Card) -> Self {
        Self { kind: Kind::Pinned, ..Self::device(card) }
    }
}

impl Resource for Direct {
    fn card(&self) -> Card {
        self.card
    }

    fn kind(&self) -> Kind {
        self.kind
    }

    fn allocate(&self, bytes: usize, alignment: usize, _: StreamRef<'_>) -> Result<Address> {
        check_alignment(alignment, ALIGNMENT)?;
        if bytes == 0 {
            return Ok(0);
        }
        let allocate = |device: &dyn gpuslice_driver::device::Device| device.allocate(self.kind, bytes);
        let address = self.card.beside_captures(|device| allocate(device).map_err(self.card.explain(bytes)))?;
        self.live.lock().insert(address);
        Ok(address)
    }

    unsafe fn deallocate(&self, address: Address, bytes: usize, _: usize, stream: StreamRef<'_>) -> Result {
        if address == 0 {
            return Ok(());
        }
        if !self.live.lock().remove(&address) {
            return Err(Error::UnknownPointer { address, bytes });
        }
        let freed = self.card.beside_captures(|device| {
            stream.synchronize(self.card)?;
            // SAFETY: the block is one of ours, and its last use is over.
            Ok(unsafe { device.free(self.kind, address) }?)
        });
        freed.inspect_err(|_| _ = self.live.lock().insert(address))
    }
}
