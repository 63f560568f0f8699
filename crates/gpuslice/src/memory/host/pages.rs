//! Blocks of whole pages, each a mapping of its own.

use std::ops::Range;

use gpuslice_driver::device::Device;

use crate::memory::live::LiveBlocks;
use crate::{Address, Card, Error, Result, StreamRef};

pub struct HostPages {
    pub card: Card,
    pub page_size: usize,
    live: LiveBlocks,
}

impl HostPages {
    pub fn new(card: Card, page_size: usize) -> Self {
        Self { card, page_size, live: LiveBlocks::default() }
    }

    /// `prepare` is given the start and the size of the pages, which nothing has touched.
    pub fn allocate(
        &self,
        bytes: usize,
        alignment: usize,
        prepare: impl FnOnce(&dyn Device, Address, usize) -> Result,
    ) -> Result<Address> {
        self.live.allocate(bytes, alignment, || {
            let size = bytes.next_multiple_of(self.page_size);
            let refused =
                |why| Error::OutOfMemory { bytes, detail: format!("the kernel refused that much host memory: {why}") };
            let start = map(size, self.page_size).map_err(refused)?;
            let prepared = self.card.beside_captures(|device| prepare(device, start, size));
            // SAFETY: nobody else has seen the pages.
            prepared.inspect_err(|_| unsafe { unmap(start..start + size as u64) })?;
            Ok(start)
        })
    }

    /// # Safety
    /// Nothing uses the block, but for work that `stream` has been given.
    pub unsafe fn free(
        &self,
        start: Address,
        bytes: usize,
        stream: StreamRef<'_>,
        undo_preparation: impl FnOnce(&dyn Device) -> Result,
    ) -> Result {
        self.live.free(start, bytes, |()| {
            self.card
                .beside_captures(|device| stream.synchronize(self.card).and_then(|()| undo_preparation(device)))?;
            // SAFETY: these are the pages of a block of ours, whose last use is over.
            unsafe { unmap(start..start + bytes.next_multiple_of(self.page_size) as u64) };
            Ok(())
        })
    }
}

fn map(size: usize, alignment: usize) -> std::io::Result<Address> {
    let padded = size + alignment - rustix::param::page_size();
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the kernel chooses the addresses.
    let first = match unsafe { libc::mmap(std::ptr::null_mut(), padded, access, kind, -1, 0) } {
        libc::MAP_FAILED => return Err(std::io::Error::last_os_error()),
        first => first as Address,
    };
    let start = first.next_multiple_of(alignment as u64);
    // SAFETY: both are padding of the new mapping.
    unsafe {
        unmap(first..start);
        unmap(start + size as u64..first + padded as u64);
    }
    Ok(start)
}

/// # Safety
/// The pages are from [`map`], and nothing uses them.
unsafe fn unmap(pages: Range<Address>) {
    if !pages.is_empty() {
        // SAFETY: the caller vouches for them.
        unsafe { libc::munmap(pages.start as *mut _, (pages.end - pages.start) as usize) };
    }
}
