//! Direct reads that are all in flight at once, through `io_uring`.

use std::fs;
use std::io;
use std::os::fd::AsRawFd;

use io_uring::{IoUring, opcode, types};

use super::disk::Stretch;

const DEPTH: usize = 64;

pub struct Ring(IoUring);

impl Ring {
    /// `None` where the kernel or a container forbids it.
    pub fn new() -> Option<Self> {
        IoUring::builder().dontfork().build(DEPTH as u32).ok().map(Self)
    }

    /// Gives each stretch's count or error. After an outer error nothing is in flight, and the ring is of no more use.
    ///
    /// # Safety
    /// The memory of each stretch may be written.
    pub unsafe fn read(&mut self, file: &fs::File, stretches: &[Stretch]) -> io::Result<Vec<io::Result<usize>>> {
        let mut counts: Vec<io::Result<usize>> = stretches.iter().map(|_| Ok(0)).collect();
        let (mut queued, mut done) = (0, 0);
        while done < stretches.len() {
            while queued < stretches.len().min(done + DEPTH) {
                let Stretch { offset, memory, len } = stretches[queued];
                let read = opcode::Read::new(types::Fd(file.as_raw_fd()), memory as *mut u8, len as u32).offset(offset);
                // SAFETY: the caller vouches for the memory, and this returns only when no read is in flight.
                let pushed = unsafe { self.0.submission().push(&read.build().user_data(queued as u64)) };
                pushed.expect("the queue is as deep as what is in flight");
                queued += 1;
            }
            if let Err(error) = self.0.submit_and_wait(1) {
                let in_flight = queued - done - self.0.submission().len();
                if in_flight == 0 && error.kind() != io::ErrorKind::Interrupted {
                    return Err(error);
                }
            }
            for completion in self.0.completion() {
                let result = completion.result();
                let count = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
                counts[completion.user_data() as usize] = count;
                done += 1;
            }
        }
        Ok(counts)
    }
}
