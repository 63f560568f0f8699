use gpuslice_driver::device::Addressing;

use super::{Kind, addressing, check_range, device_address, residency};
use crate::{Address, Card, Error, Result};

/// A range that kernels on a card may use where it is. It does not keep the memory alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceView {
    address: Address,
    len: usize,
}

impl DeviceView {
    /// Refuses memory that `card` cannot use, and says what to do about it.
    pub fn new(address: Address, len: usize, card: Card) -> Result<Self> {
        Self::find(address, len, card)?.map_err(|why| Error::Invalid(format!("{len} bytes at {address:#x} {why}")))
    }

    /// The inner error says why `card` cannot use the range where it is.
    pub(super) fn find(address: Address, len: usize, card: Card) -> Result<Result<Self, String>> {
        if len == 0 {
            return Ok(Ok(Self { address: 0, len }));
        }
        let (last, first) = (residency(check_range(address, len)?)?, residency(address)?);
        if (first.kind, first.card) != (last.kind, last.card) {
            return Err(Error::Invalid(format!("{len} bytes at {address:#x} run past the end of their allocation")));
        }
        if let Some(owner) = first.card.filter(|&owner| first.kind == Kind::Device && owner != card) {
            let (owner, card) = (owner.ordinal(), card.ordinal());
            return Ok(Err(format!("are on card {owner}, not on card {card}; copy them there, or use `stage`")));
        }
        if let Some(address) = device_address(address, first.kind, Some(card))? {
            return Ok(Ok(Self { address, len }));
        }
        let what = match (first.kind, addressing(card)?) {
            (Kind::Pinned, _) => "pinned host memory that is not mapped for the card",
            (_, Addressing::Hmm) => "pageable host memory, on which a card can hang under HMM",
            _ => "pageable host memory, which the card cannot reach",
        };
        Ok(Err(format!("are {what}; use device, managed or mapped pinned memory, or `stage`")))
    }

    /// As a kernel is to be given it, which for pinned memory may differ from the host's. 0 if the view is empty.
    pub fn address(self) -> Address {
        self.address
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn is_empty(self) -> bool {
        self.len == 0
    }
}
