//! The C functions that PyTorch's shim calls. python/gpuslice/torch/pools.h declares the same, and gives their terms.

use std::cell::Cell;
use std::ffi::{CString, c_char};
use std::sync::Arc;

use gpuslice::memory::{ALIGNMENT, Pool, Resource, default_pool};
use gpuslice::{Address, Card, Error, Result, StreamRef};

use crate::calls::contained;

#[repr(C)]
enum Status {
    Done,
    OutOfMemory,
    Failed,
}

#[repr(C)]
struct Pools {
    error: extern "C" fn() -> *const c_char,
    open: extern "C" fn(u32, &mut *const Pool) -> Status,
    allocate: unsafe extern "C" fn(&Pool, usize, usize, &mut Address) -> Status,
    free: unsafe extern "C" fn(&Pool, Address, usize) -> Status,
    record_use: unsafe extern "C" fn(&Pool, Address, usize) -> Status,
    trim: extern "C" fn(&Pool) -> Status,
    usage: extern "C" fn(&Pool, &mut [usize; 3]) -> Status,
    reset_peaks: extern "C" fn(&Pool) -> Status,
    set_maximum: extern "C" fn(&Pool, usize) -> Status,
    share_with: extern "C" fn(&Pool, u32) -> Status,
    export_chunk: extern "C" fn(&Pool, Address, &mut [u64; 2], &mut [u8; 64]) -> Status,
}

static POOLS: Pools =
    Pools { error, open, allocate, free, record_use, trim, usage, reset_peaks, set_maximum, share_with, export_chunk };

/// The address of the table.
#[pyo3::pyfunction]
pub fn shim_table() -> usize {
    (&raw const POOLS) as usize
}

// Without a destructor, since tensors are freed while a thread ends.
thread_local!(static LAST_ERROR: Cell<[u8; 512]> = const { Cell::new([0; 512]) });

#[inline]
fn status<T>(call: impl FnOnce() -> Result<T>) -> Status {
    contained(call).map_or_else(failure, |_| Status::Done)
}

#[cold]
fn failure(error: Error) -> Status {
    let (text, mut kept) = (CString::new(error.to_string()).unwrap_or_default(), [0; 512]);
    kept[..511].iter_mut().zip(text.as_bytes()).for_each(|(to, from)| *to = *from);
    LAST_ERROR.set(kept);
    if matches!(error, Error::OutOfMemory { .. }) { Status::OutOfMemory } else { Status::Failed }
}

extern "C" fn error() -> *const c_char {
    LAST_ERROR.with(Cell::as_ptr).cast()
}

extern "C" fn open(card: u32, pool: &mut *const Pool) -> Status {
    status(|| default_pool(Card::new(card)?).map(|default| *pool = Arc::into_raw(default)))
}

unsafe extern "C" fn allocate(pool: &Pool, bytes: usize, stream: usize, block: &mut Address) -> Status {
    // SAFETY: the shim passes only streams that last.
    status(|| pool.allocate(bytes, ALIGNMENT, unsafe { StreamRef::lasting(stream) }).map(|address| *block = address))
}

unsafe extern "C" fn free(pool: &Pool, block: Address, stream: usize) -> Status {
    // SAFETY: the stream lasts, and PyTorch's users declare a tensor's uses on others.
    status(|| match unsafe { pool.free(block, StreamRef::lasting(stream)) } {
        // Tensors die at the exit and in forked workers too.
        Err(Error::Closed(_)) => Ok(0),
        outcome => outcome,
    })
}

unsafe extern "C" fn record_use(pool: &Pool, block: Address, stream: usize) -> Status {
    // SAFETY: PyTorch's own allocator also needs this stream to outlive the tensor.
    status(|| unsafe { pool.record_use(block, StreamRef::from_raw(stream)) })
}

extern "C" fn trim(pool: &Pool) -> Status {
    status(|| pool.trim())
}

extern "C" fn usage(pool: &Pool, figures: &mut [usize; 3]) -> Status {
    status(|| {
        let usage = pool.usage();
        *figures = [usage.live, usage.reserved, usage.peak_reserved];
        Ok(())
    })
}

extern "C" fn reset_peaks(pool: &Pool) -> Status {
    status(|| {
        pool.reset_peaks();
        Ok(())
    })
}

extern "C" fn set_maximum(pool: &Pool, bytes: usize) -> Status {
    status(|| {
        pool.set_maximum(Some(bytes));
        Ok(())
    })
}

extern "C" fn share_with(pool: &Pool, peer: u32) -> Status {
    status(|| pool.share_with(Card::new(peer)?))
}

extern "C" fn export_chunk(pool: &Pool, block: Address, chunk: &mut [u64; 2], handle: &mut [u8; 64]) -> Status {
    const MAPPED: &str = "this tensor is in mapped pages, which another process cannot open; \
                          call gpuslice.torch.install(ipc=True) in the process that makes it";
    status(|| {
        let (base, bytes) = pool.chunk_of(block).ok_or_else(|| Error::Invalid(MAPPED.into()))?;
        *chunk = [base, bytes as u64];
        // SAFETY: the chunk is a plain allocation, which the live tensor keeps.
        *handle = unsafe { pool.card().device()?.ipc_handle(base) }?;
        Ok(())
    })
}
