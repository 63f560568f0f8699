use super::live::LiveBlocks;
use super::{Kind, Resource};
use crate::{Address, Card, Result, StreamRef};

/// Takes each block from the driver, and gives it back at once. A free waits for its stream.
pub struct Direct {
    card: Card,
    kind: Kind,
    live: LiveBlocks,
}

impl Direct {
    pub fn device(card: Card) -> Self {
        Self { card, kind: Kind::Device, live: LiveBlocks::default() }
    }

    pub fn managed(card: Card) -> Self {
        Self { kind: Kind::Managed, ..Self::device(card) }
    }

    pub fn pinned(card: Card) -> Self {
        Self { kind: Kind::Pinned, ..Self::device(card) }
    }
}

// SAFETY: Every block is an allocation of its own from the driver.
unsafe impl Resource for Direct {
    fn card(&self) -> Card {
        self.card
    }

    fn kind(&self) -> Kind {
        self.kind
    }

    fn allocate(&self, bytes: usize, alignment: usize, _: StreamRef<'_>) -> Result<Address> {
        self.live.allocate(bytes, alignment, || {
            self.card.beside_captures(|device| device.allocate(self.kind, bytes).map_err(self.card.explain(bytes)))
        })
    }

    unsafe fn deallocate(&self, address: Address, bytes: usize, _: usize, stream: StreamRef<'_>) -> Result {
        self.live.free(address, bytes, |()| {
            self.card.beside_captures(|device| {
                stream.synchronize(self.card)?;
                // SAFETY: the block is one of ours, and its last use is over.
                Ok(unsafe { device.free(self.kind, address) }?)
            })
        })
    }
}
