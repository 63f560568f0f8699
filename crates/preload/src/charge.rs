//! Device memory that is charged to the slice for as long as a value lives.

use std::sync::Mutex;

use gpuslice_ledger::anchor::{Hold, Token};
use gpuslice_ledger::{Member, Refusal, Uuid};

use crate::guest::lock;

pub struct Charge {
    member: &'static Member,
    card: Uuid,
    bytes: u64,
}

impl Charge {
    pub fn reserve(member: &'static Member, card: Uuid, bytes: u64) -> Result<Self, Refusal> {
        member.reserve(card, bytes).map(|()| Self { member, card, bytes })
    }

    pub fn none(member: &'static Member, card: Uuid) -> Self {
        Self { member, card, bytes: 0 }
    }

    pub fn card(&self) -> Uuid {
        self.card
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Changes the charge to what the driver has really taken.
    pub fn settle(&mut self, bytes: u64) {
        match bytes.checked_sub(self.bytes) {
            Some(0) => {}
            Some(more) => self.member.impose(self.card, more),
            None => self.member.refund(self.card, self.bytes - bytes),
        }
        self.bytes = bytes;
    }

    /// Settles a charge whose memory the driver has just given.
    pub fn confirm(&mut self, bytes: u64) {
        self.settle(bytes);
        self.member.note_peak(self.card);
    }

    pub fn grow(&mut self, more: u64) -> Result<(), Refusal> {
        if more > 0 {
            self.member.reserve(self.card, more)?;
        }
        self.bytes += more;
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.settle(0);
    }
}

enum Backing {
    Own(Charge),
    Shared(Hold<'static>),
}

/// One allocation, which may come to be shared with other processes.
pub struct Allocation(Mutex<Backing>);

impl Allocation {
    pub fn own(charge: Charge) -> Self {
        Self(Mutex::new(Backing::Own(charge)))
    }

    /// Memory that another process has shared. It stays charged to the slice of that one.
    pub fn imported(member: &'static Member, token: Token) -> Option<Self> {
        Some(Self(Mutex::new(Backing::Shared(member.anchor()?.hold(token)?))))
    }

    /// Moves the charge from this process to the slice, under `token` unless it has one already.
    pub fn share(&self, token: Token) -> Option<Token> {
        let mut backing = lock(&self.0);
        match &*backing {
            Backing::Shared(hold) => Some(hold.token()),
            Backing::Own(charge) => {
                *backing = Backing::Shared(charge.member.publish(charge.card, charge.bytes, token)?);
                Some(token)
            }
        }
    }
}
