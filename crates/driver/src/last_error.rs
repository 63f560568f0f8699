//! Keeps our calls out of the last error that HIP and CANN hold for each thread, which is the program's to read.
//!
//! It cannot be set, only cleared. So a call that would replace a pending error is made on another thread.

use crate::device::Outcome;

/// What a call may do to the last error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Risk {
    /// If it fails, so does the work that it is part of.
    Ordinary,
    /// Its failure is an answer, or one that the caller may recover from.
    Refusable,
    /// It means something else on another thread, so a pending error cannot be kept from it.
    OfThread,
}

pub trait LastError: Sync {
    fn is_pending(&self) -> bool;
    fn clear(&self);
    fn is_cleared_by_success(&self) -> bool;
    /// Lets the calling thread work beside captures.
    fn relax(&self);

    #[inline]
    fn keeping_last_error<T>(&self, risk: Risk, call: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        if risk != Risk::Refusable && !self.is_cleared_by_success() {
            call()
        } else if !self.is_pending() {
            call().inspect_err(|_| self.clear())
        } else if risk == Risk::OfThread {
            call()
        } else {
            aside(|| (self.relax(), call()).1)
        }
    }
}

/// Where no thread can be had, the call is worth more than the error.
#[cold]
fn aside<T>(call: impl FnOnce() -> T) -> T {
    struct Lent<'a>(&'a mut dyn FnMut());
    // SAFETY: the calls hold only handles, and pointers to locals of a thread that waits meanwhile.
    unsafe impl Send for Lent<'_> {}

    let (mut call, mut outcome) = (Some(call), None);
    let mut run = || outcome = call.take().map(|call| call()).or(outcome.take());
    let lent = Lent(&mut run);
    std::thread::scope(|scope| drop(std::thread::Builder::new().spawn_scoped(scope, move || { lent }.0())));
    run();
    outcome.expect("the call was made")
}
