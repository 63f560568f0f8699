//! Hooks on the calls of ACL, the public layer, that select a device.

use std::sync::atomic::Ordering::Relaxed;

use gpuslice_driver::cann::abi::*;

use super::devices::current;
use super::{HAD_DEVICE, enter};
use crate::guest::stop;
use crate::hook::Library;
use crate::pacer::Word;

pub static LIBRARY: Library =
    Library::new(&[c"libacl_rt.so", c"libascendcl.so"], |name| name.starts_with(b"aclrt"), &[&HOOKS]);

hooks! {
    aclrtSetDevice(device: Ordinal) => { |_, native| select_publicly(native) }
    aclrtCreateContext(context: Word, device: Ordinal) => { |_, native| select_publicly(native) }
}

fn select_publicly(native: impl Fn() -> Status) -> Status {
    let Some(process) = enter() else { return native() };
    let status = native();
    if status != SUCCESS {
        return status;
    }
    if !HAD_DEVICE.load(Relaxed) {
        let breaks_limit = process.member.note_unseen_memory() | process.member.note_unseen_work();
        if breaks_limit || process.cann.core_percent.is_some() {
            stop(
                "a device was selected past the calls of CANN's runtime (as under RTLD_DEEPBIND), so the limits \
                 cannot be enforced; load CANN in the ordinary way",
            );
        }
    } else if let Some((device, percent)) = current(process).zip(process.cann.core_percent) {
        // After the runtime's call, ACL has told the operators' compiler of all the card's cores.
        device.cores.impose(device.ordinal, percent);
    }
    status
}
