//! What the hooks of every vendor do around a launch, a capture and the end of a stream. A status of 0 is success.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::{Handle, Streams, Work};
use crate::process::Process;

/// An argument that is only passed on. Each integer or pointer travels in a register or a stack slot of its own.
pub type Word = usize;

/// The process, if its work is to be paced. With no share and nobody to yield to, this is all that a launch pays.
#[inline(always)]
pub fn paced() -> Option<&'static Process> {
    Process::current().filter(|process| process.member.is_paced())
}

#[derive(Clone, Copy)]
pub struct Kind {
    /// The same for launches that should take equally long.
    pub key: u64,
    /// Whether the work may be done before the call returns.
    pub blocking: bool,
    /// Unlike a copy, a kernel takes the card from other processes.
    pub is_kernel: bool,
}

impl Kind {
    /// `cost` has the arguments that decide how long it takes.
    #[inline(always)]
    pub fn kernel(cost: &[Word], blocking: bool) -> Self {
        // The upper half of a 32-bit argument is undefined.
        let key = cost.iter().fold(0, |key, &word| FxBuildHasher.hash_one((key, word as u32)));
        Self { key, blocking, is_kernel: true }
    }

    /// Any copy may block, since pageable memory is staged by the calling thread.
    #[inline(always)]
    pub fn transfer(size: &[Word]) -> Self {
        let key = size.first().map_or(0, |&size| (size as u32).leading_zeros().into());
        Self { key, blocking: true, is_kernel: false }
    }
}

#[inline(never)]
pub fn pace<S: Streams>(process: &'static Process, stream: Handle, kind: Kind, native: &dyn Fn() -> i32) -> i32 {
    let pacer = S::pacer(process);
    let runs = !pacer.is_capturing() || S::is_running(stream);
    let Some(stream_id) = runs.then(|| S::id_of(stream)).flatten() else { return native() };
    let mut status = 0;
    let launch = || {
        status = native();
        status == 0
    };
    pacer.submit::<S>(&process.member, &Work { stream, stream_id, kind }, launch).map_or(S::OUT_OF_MEMORY, |()| status)
}

pub fn begin_capture<S: Streams>(native: impl Fn() -> i32) -> i32 {
    let Some(pacer) = Process::current().map(S::pacer) else { return native() };
    pacer.begin_capture();
    let status = native();
    if status != 0 {
        pacer.end_capture();
    }
    status
}

/// A call that fails may have ended the capture too, so the stream is asked.
pub fn end_capture<S: Streams>(stream: Handle, native: impl Fn() -> i32) -> i32 {
    let Some(pacer) = Process::current().map(S::pacer) else { return native() };
    let was_capturing = !S::is_running(stream);
    let status = native();
    if was_capturing && S::is_running(stream) {
        pacer.end_capture();
    }
    status
}

/// `native` destroys the stream.
pub fn release_stream<S: Streams>(stream: Handle, native: impl Fn() -> i32) -> i32 {
    // A stream that is in a capture has been released already.
    if let Some(pacer) = Process::current().map(S::pacer).filter(|_| S::is_running(stream))
        && let Some(id) = S::id_of(stream)
    {
        pacer.release_stream(id);
    }
    native()
}

/// Has the pacer closed before the runtime shuts down.
pub(super) fn close_at_exit<S: Streams>() {
    extern "C" fn close<S: Streams>() {
        Process::current().inspect(|process| S::pacer(process).close());
    }
    // SAFETY: the handler is a plain function. It is registered after the runtime's own, so it runs before them.
    unsafe { libc::atexit(close::<S>) };
}
