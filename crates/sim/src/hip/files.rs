//! The direct file calls, which take only device memory and aligned ranges of a file that is open for direct IO.

use gpuslice_driver::hip::abi::*;
use gpuslice_driver::simulated;

use super::runtime::ask;
use crate::cuda::Outcome;
use crate::cuda::memory::Kind;
use crate::ffi::Out;

const BLOCK: u64 = 4096;

calls! {
    hipAmdFileRead(file: i32, memory: u64, bytes: u64, offset: i64, done: Out<u64>, cause: Out<i32>) => |_| {
        transfer(file, memory, bytes, offset, false).map_or_else(|errno| refuse(cause, errno), |count| done.set(count))
    };
    hipAmdFileWrite(file: i32, memory: u64, bytes: u64, offset: i64, done: Out<u64>, cause: Out<i32>) => |_| {
        transfer(file, memory, bytes, offset, true).map_or_else(|errno| refuse(cause, errno), |count| done.set(count))
    };
}

fn refuse(cause: Out<i32>, errno: i32) -> Outcome {
    cause.set(-errno).and(Err(INVALID_VALUE))
}

/// The error is an `errno`.
fn transfer(file: i32, memory: u64, bytes: u64, offset: i64, writes: bool) -> Result<u64, i32> {
    simulated::fault("direct-file").map_or(Ok(()), Err)?;
    // SAFETY: the call takes numbers.
    let is_direct = unsafe { libc::fcntl(file, libc::F_GETFL) } & libc::O_DIRECT != 0;
    let kind = ask(|call| Ok(call.engine.memory.find(memory).map(|(_, mapping)| mapping.kind)))?;
    if !is_direct || kind != Some(Kind::Device) || !(memory | bytes | offset as u64).is_multiple_of(BLOCK) {
        return Err(libc::EINVAL);
    }
    let mut pages = memmap2::MmapMut::map_anon(bytes as usize).map_err(|_| libc::ENOMEM)?;
    let copy = |to, from, bytes| ask(|call| call.engine.memory.copy(to, from, bytes)).map_err(|_| libc::EFAULT);
    let host = pages.as_mut_ptr();
    // SAFETY: the pages are ours, and this long.
    let count = unsafe {
        if writes {
            copy(host as u64, memory, bytes)?;
            libc::pwrite(file, host.cast(), pages.len(), offset)
        } else {
            libc::pread(file, host.cast(), pages.len(), offset)
        }
    };
    let count =
        u64::try_from(count).map_err(|_| std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO))?;
    copy(memory, host as u64, if writes { 0 } else { count }).map(|()| count)
}
