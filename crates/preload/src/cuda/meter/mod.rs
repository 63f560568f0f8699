//! The memory meter: it watches the process's own requests to NVIDIA's kernel driver, refuses those over the quota with
//! the driver's no-memory status, and lowers the totals in the replies. It sends no request of its own.

mod cards;
pub mod hook;
mod objects;
mod queries;
mod sharing;

use std::ffi::c_int;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use gpuslice_driver::cuda::rm::{self, Alloc, AllocLong, Argument, Control, Free, Heap, MemoryParams, class, control};
use gpuslice_ledger::Refusal;
use objects::{Id, Objects, Role};

use crate::charge::{Allocation, Charge};
use crate::checks;
use crate::guest::{lock, path_of, stop};
use crate::process::Process;

/// The driver rounds a size up to whole pages, of this size at most.
const PAGE: u64 = 2 << 20;
/// The kernel driver's own buffers for a context's channels, which no request shows: 5.6 MiB on an H100.
const CONTEXT_OVERHEAD: u64 = 6 << 20;

#[derive(Default)]
pub struct Meter {
    objects: Mutex<Objects>,
    cards: Mutex<cards::Cards>,
    descriptors: sharing::Descriptors,
    seen_memory: AtomicBool,
    lone_overflows: AtomicU64,
}

impl Meter {
    pub fn has_seen_memory(&self) -> bool {
        self.seen_memory.load(Relaxed)
    }

    /// The number of refusals that would have happened with no other process in the slice.
    pub fn lone_overflows(&self) -> u64 {
        self.lone_overflows.load(Relaxed)
    }
}

/// One request on its way to the kernel.
struct Request<'a> {
    process: &'static Process,
    fd: c_int,
    argument: Argument,
    /// Sends it, and tells whether `ioctl` returned 0. A request that is not sent returns 0.
    send: &'a mut dyn FnMut() -> bool,
}

impl Request<'_> {
    fn meter(&self) -> &'static Meter {
        &self.process.cuda.meter
    }

    fn read<T: rm::Plain + Default>(&self) -> T {
        self.argument.read().unwrap_or_default()
    }

    /// Sends the request, and tells whether it succeeded.
    fn succeeds(&mut self, status_at: usize) -> bool {
        (self.send)() && self.argument.skip(status_at).read() == Some(0u32)
    }

    fn handle(&mut self, number: u8) {
        const ALLOC: usize = size_of::<Alloc>();
        const ALLOC_LONG: usize = size_of::<AllocLong>();
        let size = self.argument.size();
        match number {
            rm::ALLOC if size == ALLOC => self.alloc(offset_of!(Alloc, status)),
            rm::ALLOC if size == ALLOC_LONG => self.alloc(offset_of!(AllocLong, status)),
            rm::FREE if size == size_of::<Free>() => {
                let free: Free = self.read();
                self.free(Id(free.client, free.handle), offset_of!(Free, status));
            }
            rm::HEAP if size == size_of::<Heap>() => self.heap(),
            rm::CONTROL if size == size_of::<Control>() => self.control(),
            rm::DUP if size == size_of::<rm::Dup>() => self.duplicate(),
            rm::SHARE if size == size_of::<rm::Share>() => self.share(),
            rm::ALLOC | rm::FREE | rm::HEAP | rm::CONTROL | rm::DUP | rm::SHARE => {
                checks::unknown_layout(&self.process.member, number, size);
                (self.send)();
            }
            _ if !(self.send)() => {}
            rm::EXPORT_DMA_BUF => self.exported_dma_buf(),
            rm::CARD_INFO => lock(&self.meter().cards).note_addresses(self.argument),
            _ => {}
        }
    }

    /// Charges `bytes` on the card of `parent`. `None` where no card can be told.
    fn reserve(&self, parent: Id, bytes: u64) -> Result<Option<Charge>, Refusal> {
        let (member, meter) = (&self.process.member, self.meter());
        let Some(card) = self.card_of(parent) else {
            // A parent that is on no known device is most likely no object at all, which the driver will say.
            let is_on_device = lock(&meter.objects).device_of(parent).is_some();
            if is_on_device && member.note_unseen_memory() {
                stop("the card of a memory request cannot be told, so the quota cannot be enforced; mount /proc");
            }
            return Ok(None);
        };
        meter.descriptors.forget_closed();
        Charge::reserve(member, card, bytes).map(Some).inspect_err(|_| {
            meter.lone_overflows.fetch_add(checks::overflows_alone(member, card, bytes).into(), Relaxed);
        })
    }

    /// The driver has given memory that [`Self::reserve`] found no card for.
    #[cold]
    fn uncharged(&self) -> Role {
        if self.process.member.note_unseen_memory() {
            stop(
                "memory was taken on a device that the meter did not see being opened (as before a fork), so the \
                 quota cannot be enforced; open the card in the process that uses it",
            );
        }
        Role::Other
    }

    /// Reserves before the request and settles after it, when `taken` gives the real size. `None` if it failed.
    fn take_memory(&mut self, parent: Id, bytes: u64, status_at: usize, taken: impl Fn(&Self) -> u64) -> Option<Role> {
        let reserved = self.reserve(parent, bytes.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX));
        let charge = self.send_if_granted(reserved, status_at)?;
        self.meter().seen_memory.store(true, Relaxed);
        let Some(mut charge) = charge else { return Some(self.uncharged()) };
        charge.confirm(taken(self));
        Some(Role::Memory(Arc::new(Allocation::own(charge))))
    }

    fn send_if_granted<T>(&mut self, granted: Result<T, Refusal>, status_at: usize) -> Option<T> {
        let granted = granted.inspect_err(|_| self.argument.skip(status_at).write(rm::NO_MEMORY)).ok()?;
        self.succeeds(status_at).then_some(granted)
    }

    fn make_context(&mut self, parent: Id, status_at: usize) -> Option<Role> {
        let process = self.process;
        super::contexts::check_hooked(process);
        let reserved = self.reserve(parent, CONTEXT_OVERHEAD).and_then(|overhead| {
            let Some((overhead, card)) = overhead.zip(self.card_of(parent)) else { return Ok(None) };
            Ok(Some(Role::Context {
                _overhead: overhead,
                _managed: process.managed.enter_card(&process.member, card)?,
            }))
        });
        Some(self.send_if_granted(reserved, status_at)?.unwrap_or_else(|| self.uncharged()))
    }

    fn alloc(&mut self, status_at: usize) {
        let asked: Alloc = self.read();
        let parent = Id(asked.client, asked.parent);
        let role = match asked.class {
            class::DEVICE_MEMORY => {
                // SAFETY: the caller passes the parameters of this class, which begin with these.
                let params = unsafe { Argument::if_readable(asked.params, size_of::<MemoryParams>()) };
                let size = || params.and_then(Argument::read::<MemoryParams>).map_or(0, |params| params.size);
                self.take_memory(parent, size(), status_at, |_| size())
            }
            class::CONTEXT_SHARE => self.make_context(parent, status_at),
            _ if !self.succeeds(status_at) => None,
            class::DEVICE => {
                // SAFETY: the caller passes the parameters of this class, which begin with the instance.
                let instance = unsafe { Argument::new(asked.params, size_of::<u32>()) }.read().unwrap_or(0);
                Some(Role::Device { instance, card: None })
            }
            _ => Some(Role::Other),
        };
        let Some(role) = role else { return };
        // The driver may have chosen the handle.
        let handle = self.read::<Alloc>().handle;
        if class::CLIENTS.contains(&asked.class) {
            self.process.member.set_anchor(|| path_of(self.fd));
            self.adopt(Id(handle, handle), 0, role);
        } else {
            self.adopt(Id(asked.client, handle), asked.parent, role);
        }
    }

    fn adopt(&self, id: Id, parent: u32, role: Role) {
        let stale = lock(&self.meter().objects).insert(id, parent, role);
        drop(stale);
    }

    /// The objects leave the table before the request, as another thread may reuse a handle at once, and are refunded
    /// after it, when they are dropped.
    fn free(&mut self, id: Id, status_at: usize) {
        let family = lock(&self.meter().objects).detach(id);
        self.meter().descriptors.forget_closed();
        if !self.succeeds(status_at) {
            lock(&self.meter().objects).restore(family);
        }
    }

    fn heap(&mut self) {
        const STATUS: usize = offset_of!(Heap, status);
        let asked: Heap = self.read();
        let parent = Id(asked.client, asked.parent);
        if let Some(bytes) = asked.device_bytes() {
            let taken = |request: &Self| request.read::<Heap>().device_bytes().unwrap_or(bytes);
            if let Some(role) = self.take_memory(parent, bytes, STATUS, taken) {
                self.adopt(Id(asked.client, self.read::<Heap>().handle()), asked.parent, role);
            }
        } else if asked.function == Heap::FREE {
            self.free(Id(asked.client, asked.handle()), STATUS);
        } else if self.succeeds(STATUS) && asked.function == Heap::INFO {
            self.clamp_heap_info(parent);
        }
    }

    fn control(&mut self) {
        if !self.succeeds(offset_of!(Control, status)) {
            return;
        }
        let done: Control = self.read();
        let object = Id(done.client, done.object);
        // SAFETY: the driver has just read and written these bytes.
        let params = unsafe { Argument::new(done.params, done.params_size as usize) };
        match done.command {
            control::ID_INFO | control::ID_INFO_V2 => lock(&self.meter().cards).note_instance(params),
            control::SUBDEVICE_UUID => self.note_uuid(object, params),
            control::FB_INFO => self.clamp_listed_info(object, params),
            control::FB_INFO_V2 => self.clamp_info(object, params.read().unwrap_or(0), params.skip(size_of::<u32>())),
            control::EXPORT | control::EXPORT_MANY => self.exported(&done, params),
            control::IMPORT | control::IMPORT_MANY => self.imported(&done, params),
            _ => {}
        }
    }
}
