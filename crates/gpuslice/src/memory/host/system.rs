use gpuslice_driver::device::{Addressing, Place};

use super::pages::HostPages;
use crate::memory::{Kind, Resource};
use crate::residency::addressing;
use crate::{Address, Card, Error, Result, StreamRef};

/// Ordinary host memory, for a card that addresses it through HMM or ATS. A free waits for its stream.
pub struct System {
    pages: HostPages,
    headroom: Option<usize>,
}

impl System {
    pub fn new(card: Card) -> Result<Self> {
        if addressing(card)? == Addressing::None {
            let on = "this card, which addresses pageable memory through neither HMM nor ATS; use managed memory";
            return Err(Error::Unsupported { what: "system memory", on });
        }
        Ok(Self { pages: HostPages::new(card, rustix::param::page_size()), headroom: None })
    }

    /// Advises each block onto the card as far as that leaves `headroom` bytes free there, and the rest onto the host.
    pub fn with_headroom(card: Card, headroom: usize) -> Result<Self> {
        Ok(Self { headroom: Some(headroom), ..Self::new(card)? })
    }
}

// SAFETY: Every block is host memory of its own.
unsafe impl Resource for System {
    fn card(&self) -> Card {
        self.pages.card
    }

    fn kind(&self) -> Kind {
        Kind::Pageable
    }

    fn allocate(&self, bytes: usize, alignment: usize, _: StreamRef<'_>) -> Result<Address> {
        self.pages.allocate(bytes, alignment, |device, start, size| {
            let Some(headroom) = self.headroom else { return Ok(()) };
            let room = (device.memory()?.free as usize).saturating_sub(headroom);
            let on_card = size.min(room - room % self.pages.page_size);
            let parts = [(start, on_card, Place::Card), (start + on_card as u64, size - on_card, Place::Host)];
            for (start, size, place) in parts.into_iter().filter(|&(_, size, _)| size > 0) {
                // SAFETY: the pages are ours, and the card addresses them.
                unsafe { device.prefer(start, size, place) }?;
            }
            Ok(())
        })
    }

    unsafe fn deallocate(&self, address: Address, bytes: usize, _: usize, stream: StreamRef<'_>) -> Result {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.pages.free(address, bytes, stream, |_| Ok(())) }
    }
}
