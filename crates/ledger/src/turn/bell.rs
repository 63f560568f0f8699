//! Wakes threads of other processes and users, by a futex on the first word of a shared file.

use std::fs::File;
use std::io;

use memmap2::{MmapOptions, MmapRaw};

/// Only the kernel ever reads the mapping, so a truncated file makes a call fail, and kills nobody.
pub struct Bell(MmapRaw);

impl Bell {
    pub fn of(file: &File) -> io::Result<Self> {
        MmapOptions::new().len(size_of::<u32>()).map_raw_read_only(file).map(Self)
    }

    fn call(&self, operation: i32, value: u32, deadline: Option<&libc::timespec>, bits: u32) -> io::Result<()> {
        let deadline = deadline.map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: neither operation writes memory, the word is mapped, and the deadline is null or outlives the call.
        match unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), operation, value, deadline, 0usize, bits) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    pub fn wake(&self, bits: u32) {
        let _ = self.call(libc::FUTEX_WAKE_BITSET, i32::MAX as u32, None, bits);
    }

    /// Sleeps while the word is `seen`, until woken by one of `bits` or until `deadline`. False if it cannot.
    pub fn wait(&self, seen: u32, bits: u32, deadline: u64) -> bool {
        const SECOND: u64 = 1_000_000_000;
        let deadline = libc::timespec { tv_sec: (deadline / SECOND) as _, tv_nsec: (deadline % SECOND) as _ };
        let failure = self.call(libc::FUTEX_WAIT_BITSET, seen, Some(&deadline), bits).err();
        failure.is_none_or(|why| matches!(why.raw_os_error(), Some(libc::EAGAIN | libc::ETIMEDOUT | libc::EINTR)))
    }
}
