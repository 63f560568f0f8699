//! The runtime's own file calls, which move bytes between a drive and the card.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::OnceLock;

use super::Api;
use super::abi::*;
use crate::device::{Address, Direction};

/// `ENODEV`, `ENOTTY` and `EREMOTEIO`: the file or its drive cannot be served. 0: the runtime itself refused.
const DECLINED: [i32; 4] = [19, 25, 121, 0];

/// # Safety
/// The thread's card has the memory, which may be used so.
pub unsafe fn transfer(
    (api, version): (&Api, i32),
    direction: Direction,
    file: BorrowedFd<'_>,
    offset: u64,
    memory: Range<Address>,
) -> Option<io::Result<usize>> {
    static CALLS: OnceLock<[Option<FileCall>; 2]> = OnceLock::new();
    let calls = CALLS.get_or_init(|| {
        [c"hipAmdFileRead", c"hipAmdFileWrite"].map(|name| {
            let mut found = 0;
            // SAFETY: the outputs are live locals, and the result is null or the function of that name.
            unsafe {
                api.hipGetProcAddress(name.as_ptr(), &mut found, version, 0, &mut 0);
                std::mem::transmute::<usize, Option<FileCall>>(found)
            }
        })
    });
    let (mut done, mut cause) = (0, 0);
    // SAFETY: the caller vouches for the memory. The call needs the runtime started on its own thread.
    let status = unsafe {
        api.hipInit(0);
        let (descriptor, bytes) = (file.as_raw_fd() as u64, memory.end - memory.start);
        calls[direction as usize]?(descriptor, memory.start, bytes, offset as i64, &mut done, &mut cause)
    };
    match (status, cause.abs()) {
        (SUCCESS, 0) => Some(Ok(done as usize)),
        (_, cause) => (!DECLINED.contains(&cause)).then(|| Err(io::Error::from_raw_os_error(cause))),
    }
}
