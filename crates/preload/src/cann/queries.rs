//! Hooks on the runtime's memory queries. Each makes the caller's own call, once, and lowers a successful answer.

use gpuslice_driver::cann::VENDOR;
use gpuslice_driver::cann::abi::*;
use gpuslice_ledger::Room;

use super::devices::{current, learn_total, named};
use super::{LIBRARY, enter, pools};
use crate::hook::outermost;

hooks! {
    rtMemGetInfoEx rtsMemGetInfo(pool: i32, free: *mut u64, total: *mut u64) => {
        // SAFETY: the call has just written both.
        |_, native| lowering(None, &native, |room| unsafe { lower(room, free, total) })
    }
    rtMemGetInfo(free: *mut u64, total: *mut u64) => {
        // SAFETY: the call has just written both.
        |_, native| lowering(None, &native, |room| unsafe { lower(room, free, total) })
    }
    rtMemGetInfoByType(device: Ordinal, kind: u32, info: *mut Sizes) => {
        |_, native| lowering(Some(device), &native, |room| {
            // SAFETY: for these types, the call has just written the sizes.
            for [total, free] in unsafe { info.as_mut() }.filter(|_| TYPES_WITH_SIZES.contains(&kind)).into_iter().flatten() {
                (*total, *free) = (room.total(*total), room.free(*free));
            }
        })
    }
}

/// # Safety
/// Each pointer is null, or can be read and written.
unsafe fn lower(room: Room, free: *mut u64, total: *mut u64) {
    for (value, rule) in [(free, Room::free as fn(Room, u64) -> u64), (total, Room::total)] {
        // SAFETY: the caller vouches for it.
        unsafe { value.as_mut() }.into_iter().for_each(|value| *value = rule(room, *value));
    }
}

#[inline]
fn lowering(named_device: Option<Ordinal>, native: &impl Fn() -> Status, lower: impl FnOnce(Room)) -> Status {
    let Some(process) = enter() else { return native() };
    outermost(native, || {
        let status = native();
        if status == SUCCESS
            && let Some(device) = named_device.map_or_else(|| current(process), |it| named(process, it))
        {
            if named_device.is_none() && process.member.needs_total(device.card) {
                learn_total(&process.member, device);
            }
            pools::recount(process);
            if let Some(room) = process.member.room(device.card) {
                lower(room.less(VENDOR.reserve));
            }
        }
        status
    })
}
