//! Where a slice fails closed, on any vendor's cards. Each of these stops the program if it breaks a limit.

use gpuslice_driver::label;
use gpuslice_ledger::{Bytes, Error, MAX_CARDS, Member, Uuid};

use crate::guest::stop;

/// The process is about to use `card`.
pub fn card(member: &Member, card: Uuid) {
    let name = || label(card);
    if !member.may_use(card) {
        stop(format_args!("{} is not one of the slice's cards, {MAX_CARDS} at most; name it with --device", name()));
    }
    if let Some(total) = member.card_under_quota(card) {
        stop(format_args!("the quota is larger than {}, which has {}; ask for less", name(), Bytes(total)));
    }
}

pub fn unified_memory(member: &Member, card: Uuid) {
    if member.note_unseen_memory() {
        stop(Error::UnifiedMemory(label(card)));
    }
}

/// `event` should have passed the meter.
pub fn unseen_memory(member: &Member, event: &str) {
    if member.note_unseen_memory() {
        stop(format_args!(
            "{event}, but the memory meter saw nothing (as under WSL2 or RTLD_DEEPBIND), so the quota cannot be \
             enforced; run on native Linux without those"
        ));
    }
}

pub fn unknown_layout(member: &Member, request: u8, bytes: usize) {
    if member.note_unseen_memory() {
        stop(format_args!(
            "the driver's request {request:#x} has an unknown layout of {bytes} bytes, so memory cannot be metered; \
             update gpuslice"
        ));
    }
}

/// Whether a request would have been refused with no other process in the slice.
pub fn overflows_alone(member: &Member, card: Uuid, bytes: u64) -> bool {
    member.room(card).is_some_and(|room| member.own_use(card).saturating_add(bytes) > room.quota)
}

/// What the runtime needs for itself overflows alone.
pub fn quota_too_small(member: &Member, card: Uuid) -> ! {
    stop(Error::QuotaTooSmall(Bytes(member.room(card).map_or(0, |room| room.quota))))
}
