//! This process's state in its slice. It is made when a GPU is first touched, and a forked child starts without it.

use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use gpuslice_ledger::{Member, Uuid};

use crate::cann::Cann;
use crate::cuda::Cuda;
use crate::guest::stop;
use crate::hip::Hip;
use crate::managed::Managed;
use crate::placement::{PLACEMENT, Placement, Pod};

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(null_mut());

pub struct Process {
    pub member: Member,
    pub managed: Managed,
    pub cann: Cann,
    pub cuda: Cuda,
    pub hip: Hip,
    pod: Option<Box<dyn Pod>>,
}

impl Process {
    /// `None` until a GPU has been touched in a slice.
    #[inline]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the pointer is null or from `Box::into_raw`, and once published it is never freed.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    /// `None` outside any slice. Stops the program if its slice cannot be entered.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        Self::current().or_else(|| Self::enter(PLACEMENT.as_ref()?))
    }

    /// Threads race here without a lock, which a `fork` could leave held.
    #[cold]
    fn enter(placement: &Placement) -> Option<&'static Self> {
        // SAFETY: the handler is one atomic store.
        unsafe { libc::pthread_atfork(None, None, Some(forget_in_child)) };
        let (member, pod) = placement.enter().unwrap_or_else(|error| stop(error));
        if pod.is_some() {
            // SAFETY: the handler is a plain function.
            unsafe { libc::atexit(report_exit) };
        }
        let cann = Cann::new(pod.as_ref().and_then(|pod| pod.core_percent()));
        let (managed, cuda, hip) = Default::default();
        let process = Box::into_raw(Box::new(Self { member, managed, cann, cuda, hip, pod }));
        if CURRENT.compare_exchange(null_mut(), process, AcqRel, Acquire).is_err() {
            // SAFETY: the pointer is from `Box::into_raw` above, and was not published.
            drop(unsafe { Box::from_raw(process) });
        }
        Self::current()
    }

    /// To be called before anything is charged to a card. `index` is the vendor's own number for it.
    pub fn meet_card(&self, card: Uuid, index: u32) {
        self.pod.as_ref().inspect(|pod| pod.meet_card(&self.member, card, index));
    }

    /// Tells whoever else watches the slice how it is doing.
    pub fn report(&self) {
        self.pod.as_ref().inspect(|pod| pod.report(&self.member));
    }
}

/// For the library, whose pools follow the quota. 0 if there is none, or the cards differ.
#[unsafe(no_mangle)]
extern "C" fn gpuslice_quota() -> u64 {
    Process::current().and_then(|process| process.member.common_quota()).unwrap_or(0)
}

extern "C" fn report_exit() {
    if let Some(Process { member, pod: Some(pod), .. }) = Process::current() {
        member.leave();
        pod.report_exit(member);
    }
}

/// The parent's state is leaked, not dropped. The child has inherited the driver's descriptors, which keep the parent's
/// device memory alive, so it must keep the parent's locks too.
extern "C" fn forget_in_child() {
    CURRENT.store(null_mut(), Release);
}
