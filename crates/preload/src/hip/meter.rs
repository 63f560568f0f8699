//! The memory meter: it watches the process's own requests to KFD, refuses those over the quota as the kernel would,
//! and lowers the free memory in the replies. It sends no request of its own.

use std::ffi::c_ulong;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpuslice_driver::argument::Argument;
use gpuslice_driver::hip::kfd::{self, Alloc, Available, Queue};
use rustc_hash::FxHashMap;

use super::{cards, runtime};
use crate::charge::Charge;
use crate::checks;
use crate::guest::{lock, stop};
use crate::ioctl::Call;
use crate::process::Process;

#[derive(Default)]
pub struct Meter {
    by_handle: Mutex<FxHashMap<u64, Charge>>,
    seen_requests: AtomicBool,
    seen_memory: AtomicBool,
    program_has_asked: AtomicBool,
}

impl Meter {
    pub fn has_seen_requests(&self) -> bool {
        self.seen_requests.load(Relaxed)
    }

    pub fn has_seen_memory(&self) -> bool {
        self.seen_memory.load(Relaxed)
    }

    #[inline]
    pub fn note_asking(&self) {
        self.program_has_asked.store(true, Relaxed);
    }

    /// Whether a request is for what HIP needs to work at all, which a program could not go on without.
    fn is_for_runtime(&self, bytes: u64) -> bool {
        const LARGEST: u64 = 256 << 20;
        !self.program_has_asked.load(Relaxed) && bytes <= LARGEST && runtime().is_some()
    }
}

/// `request` is one of those that [`kfd::decode`] gives.
pub fn handle(process: &'static Process, request: c_ulong, argument: Argument, call: &mut Call<'_>) {
    process.hip.meter.seen_requests.store(true, Relaxed);
    let handled = match request {
        kfd::ALLOC => argument.read().map(|asked| alloc(process, asked, argument, call)),
        kfd::FREE => argument.read().map(|handle| free(process, handle, call)),
        kfd::AVAILABLE => argument.read().map(|asked| available(process, asked, argument, call)),
        kfd::CREATE_QUEUE => argument.read().map(|asked| create_queue(process, asked, call)),
        _ => {
            call.send();
            Some(())
        }
    };
    if handled.is_none() {
        checks::unknown_layout(&process.member, request as u8, argument.size());
        call.send();
    }
}

fn alloc(process: &'static Process, asked: Alloc, argument: Argument, call: &mut Call<'_>) {
    let (member, meter) = (&process.member, &process.hip.meter);
    if asked.flags & kfd::VRAM == 0 {
        call.send();
        return;
    }
    if !cards::is_listed(process, asked.gpu_id) {
        if call.send() && member.note_unseen_memory() {
            stop(format_args!(
                "memory was taken on the card {}, which /sys does not list, so the quota cannot be enforced; mount /sys",
                asked.gpu_id
            ));
        }
        return;
    }
    let bytes = asked.size.checked_next_multiple_of(kfd::PAGE).unwrap_or(u64::MAX);
    let reserved = cards::use_card(process, asked.gpu_id).and_then(|card| {
        Charge::reserve(member, card, bytes).inspect_err(|_| {
            if meter.is_for_runtime(bytes) && checks::overflows_alone(member, card, bytes) {
                checks::quota_too_small(member, card);
            }
        })
    });
    let Ok(mut charge) = reserved else { return call.refuse(libc::ENOMEM) };
    if call.send() {
        meter.seen_memory.store(true, Relaxed);
        charge.confirm(bytes);
        let stale = lock(&meter.by_handle).insert(argument.read().unwrap_or(asked).handle, charge);
        drop(stale);
    }
}

/// The charge leaves the table before the request, as another thread may be given the handle at once, and is refunded
/// after it.
fn free(process: &Process, handle: u64, call: &mut Call<'_>) {
    let table = &process.hip.meter.by_handle;
    let charge = lock(table).remove(&handle);
    if !call.send() {
        lock(table).extend(charge.map(|charge| (handle, charge)));
    }
}

/// ROCr adds the blocks that it has kept for reuse. Those are charged, and yet free for this process.
fn available(process: &'static Process, asked: Available, argument: Argument, call: &mut Call<'_>) {
    if call.send()
        && let Some((room, reply)) = cards::room(process, asked.gpu_id).zip(argument.read::<Available>())
    {
        argument.write(Available { bytes: room.free(reply.bytes), ..reply });
    }
}

fn create_queue(process: &'static Process, asked: Queue, call: &mut Call<'_>) {
    if runtime().is_none() && process.member.note_unseen_work() {
        stop(
            "this program reaches the GPU past HIP (as OpenCL and OpenMP do), so its compute cannot be capped; run it \
             with a memory quota only",
        );
    }
    if cards::is_listed(process, asked.gpu_id) && cards::use_card(process, asked.gpu_id).is_err() {
        call.refuse(libc::ENOMEM);
    } else {
        call.send();
    }
}
