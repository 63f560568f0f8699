use std::thread;

use super::pages::HostPages;
use crate::memory::{Kind, Resource};
use crate::{Address, Card, Error, Result, StreamRef};

const HUGE_PAGE: usize = 2 << 20;
/// Less than this is not worth a thread.
const LEAST_PART: usize = 16 << 20;
const MOST_THREADS: usize = 16;

/// Pinned host memory, mapped for all cards, in huge pages where the kernel gives them. Those are much faster to pin.
///
/// A block takes a multiple of 2 MiB, and a free waits for its stream, so this is an upstream for a pool.
pub struct HugePinned(HostPages);

impl HugePinned {
    pub fn new(card: Card) -> Self {
        Self(HostPages::new(card, HUGE_PAGE))
    }
}

/// The kernel clears new pages far more slowly than the driver pins them, and the driver holds a lock meanwhile. So that
/// is done first, by several threads if there are many. Whatever they leave, pinning does.
fn populate(start: Address, size: usize) {
    let threads = match size / LEAST_PART {
        ..2 => 1,
        parts => thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS).min(parts),
    };
    let part = size.div_ceil(threads).next_multiple_of(HUGE_PAGE);
    // SAFETY: this advice changes no memory's contents.
    let fault_in = |offset: usize| unsafe {
        libc::madvise((start as usize + offset) as *mut _, part.min(size - offset), libc::MADV_POPULATE_WRITE)
    };
    thread::scope(|scope| {
        for offset in (part..size).step_by(part) {
            let _ = thread::Builder::new().spawn_scoped(scope, move || fault_in(offset));
        }
        fault_in(0);
    });
}

// SAFETY: Every block is a mapping of its own, registered until it is freed.
unsafe impl Resource for HugePinned {
    fn card(&self) -> Card {
        self.0.card
    }

    fn kind(&self) -> Kind {
        Kind::Pinned
    }

    fn allocate(&self, bytes: usize, alignment: usize, _: StreamRef<'_>) -> Result<Address> {
        self.0.allocate(bytes, alignment, |device, start, size| {
            // SAFETY: the pages are ours. A kernel that refuses the advice gives small ones.
            let registered = unsafe {
                libc::madvise(start as *mut _, size, libc::MADV_HUGEPAGE);
                populate(start, size);
                device.register(start, size)
            };
            registered.map_err(|error| match error {
                gpuslice_driver::Error::OutOfMemory => {
                    Error::OutOfMemory { bytes, detail: "the driver cannot pin that much host memory".into() }
                }
                other => other.into(),
            })
        })
    }

    unsafe fn deallocate(&self, address: Address, bytes: usize, _: usize, stream: StreamRef<'_>) -> Result {
        // SAFETY: the caller's promise is passed on, and only a live block, which is registered, gets to the driver.
        unsafe { self.0.free(address, bytes, stream, |device| Ok(device.unregister(address)?)) }
    }
}
