//! Hooks on DCMI's memory queries, so that `npu-smi` shows the quota.

use std::sync::OnceLock;

use gpuslice_driver::cann::VENDOR;
use gpuslice_driver::cann::dcmi::*;

use crate::hook::{Library, outermost};
use crate::process::Process;

pub static LIBRARY: Library = Library::new(&[c"libdcmi.so"], |name| name.starts_with(b"dcmi"), &[&HOOKS]);

hooks! {
    dcmi_get_device_hbm_info dcmi_get_hbm_info(board: i32, chip: i32, info: *mut HbmInfo) => {
        // SAFETY: this is the output of the call.
        |_, native| unsafe { lowering(|api| api.logical_id(board, chip).ok(), info, &native, lower_hbm) }
    }
    dcmiv2_get_device_hbm_info(logical: i32, info: *mut HbmInfo) => {
        // SAFETY: this is the output of the call.
        |_, native| unsafe { lowering(|_| Some(logical), info, &native, lower_hbm) }
    }
    dcmi_get_device_memory_info_v3(board: i32, chip: i32, info: *mut DdrInfo) => {
        // SAFETY: this is the output of the call.
        |_, native| unsafe { lowering(|api| api.logical_id(board, chip).ok(), info, &native, lower_ddr) }
    }
}

/// Gives the total and the free MiB that the slice sees, for the card's own.
type Rule<'a> = &'a dyn Fn(u64, u64) -> (u64, u64);

fn lower_hbm(info: &mut HbmInfo, rule: Rule) {
    let (total, free) = rule(info.total, info.total.saturating_sub(info.used));
    (info.total, info.used) = (total, total - free);
}

fn lower_ddr(info: &mut DdrInfo, rule: Rule) {
    (info.total, info.free) = rule(info.total, info.free.min(info.total));
    info.used_percent = (100 * (info.total - info.free) / info.total.max(1)) as u32;
    let pages = |mib: u64| (mib << 10) / info.huge_page_kib.max(1);
    (info.huge_pages, info.huge_pages_free) =
        (info.huge_pages.min(pages(info.total)), info.huge_pages_free.min(pages(info.free)));
}

/// # Safety
/// If `native` succeeds, it has written `info`.
unsafe fn lowering<Info>(
    logical: impl FnOnce(&Api) -> Option<i32>,
    info: *mut Info,
    native: &impl Fn() -> Status,
    lower: fn(&mut Info, Rule),
) -> Status {
    static API: OnceLock<Api> = OnceLock::new();
    // SAFETY: the lookup is in DCMI, which stays loaded.
    let api = LIBRARY.api(&API, |find| unsafe { Api::resolve(find) });
    let Some((member, api)) = Process::get().map(|process| &process.member).zip(api) else { return native() };
    outermost(native, || {
        let status = native();
        if let Some(card) = (status == SUCCESS).then(|| api.card(logical(api)?).ok()).flatten() {
            let rule = |total: u64, free: u64| {
                if member.needs_total(card) {
                    member.note_total(card, total * MIB);
                }
                let Some(room) = member.room(card).map(|room| room.less(VENDOR.reserve)) else { return (total, free) };
                (room.total(total * MIB) / MIB, room.free(free * MIB) / MIB)
            };
            // SAFETY: the caller vouches for it.
            lower(unsafe { &mut *info }, &rule);
        }
        status
    })
}
