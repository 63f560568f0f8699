//! Byte-range locks that belong to an open file description.
//!
//! Such a lock lasts until the last descriptor or mapping of that description is gone, in whichever process. It follows
//! `fork`, `dup` and descriptor passing, and closing another descriptor of the same file does not drop it.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Shared,
    Exclusive,
}

pub struct Lock {
    pub mode: Mode,
    pub range: Range<u64>,
}

pub fn byte(at: u64) -> Range<u64> {
    at..at + 1
}

fn control(file: impl AsFd, command: i32, kind: i32, range: Range<u64>) -> io::Result<libc::flock> {
    let (l_start, l_len) = (range.start as i64, (range.end - range.start) as i64);
    let mut lock = libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start, l_len, l_pid: 0 };
    // SAFETY: both commands take a pointer to one `flock`, and `lock` outlives the call.
    match unsafe { libc::fcntl(file.as_fd().as_raw_fd(), command, &mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}

/// Never waits: false means that another description's lock is in the way.
pub fn take(file: impl AsFd, mode: Mode, range: Range<u64>) -> io::Result<bool> {
    let kind = if mode == Mode::Shared { libc::F_RDLCK } else { libc::F_WRLCK };
    match control(file, libc::F_OFD_SETLK, kind, range) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
        result => result.map(|_| true),
    }
}

pub fn release(file: impl AsFd, range: Range<u64>) -> io::Result<()> {
    control(file, libc::F_OFD_SETLK, libc::F_UNLCK, range).map(drop)
}

/// One of the locks that other descriptions hold in `range`.
pub fn holder(file: impl AsFd, range: Range<u64>) -> io::Result<Option<Lock>> {
    let found = control(file, libc::F_OFD_GETLK, libc::F_WRLCK, range.clone())?;
    let mode = match i32::from(found.l_type) {
        libc::F_UNLCK => return Ok(None),
        libc::F_RDLCK => Mode::Shared,
        _ => Mode::Exclusive,
    };
    let end = if found.l_len == 0 { range.end } else { found.l_start as u64 + found.l_len as u64 };
    Ok(Some(Lock { mode, range: range.start.max(found.l_start as u64)..range.end.min(end) }))
}

/// Whether another description holds a lock in `range`. In doubt it does, so that nothing is refunded by mistake.
pub fn held(file: impl AsFd, range: Range<u64>) -> bool {
    !matches!(holder(file, range), Ok(None))
}

/// The parts of `range` that other descriptions have locked, in no order.
pub fn all_held(file: impl AsFd, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let (mut unexplored, mut found) = (vec![range], Vec::new());
    while let Some(range) = unexplored.pop() {
        if !range.is_empty()
            && let Some(lock) = holder(&file, range.clone())?
        {
            unexplored.extend([range.start..lock.range.start, lock.range.end..range.end]);
            found.push(lock.range);
        }
    }
    Ok(found)
}
