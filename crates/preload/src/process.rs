//! This process's state in its slice. It is made when a GPU is first touched, and a forked child starts without it.

use std::ptr::null_mut;
use std::sync::LazyLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use gpuslice_ledger::setting::Setting;
use gpuslice_ledger::{Member, Slice};

use crate::cuda::Cuda;
use crate::guest::stop;
use crate::managed::Managed;

/// Read as the library loads, before the program can change its environment.
pub static SETTING: LazyLock<Option<Setting>> = LazyLock::new(Setting::from_environment);
static CURRENT: AtomicPtr<Process> = AtomicPtr::new(null_mut());

pub struct Process {
    pub member: Member,
    pub managed: Managed,
    pub cuda: Cuda,
}

/// Keeps the slice running while this process lives. A fault is left for the first use of a GPU to report, so that a
/// shell still works in a broken slice.
pub fn stay_in_slice() {
    if let Some(setting) = SETTING.as_ref().filter(|setting| setting.is_made())
        && let Ok(chain) = setting.enter().and_then(Slice::with_ancestors)
    {
        chain.into_iter().for_each(Slice::stay);
    }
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
        Self::current().or_else(|| Self::enter(SETTING.as_ref()?))
    }

    /// Threads race here without a lock, which a `fork` could leave held.
    #[cold]
    fn enter(setting: &Setting) -> Option<&'static Self> {
        // SAFETY: the handler is one atomic store.
        unsafe { libc::pthread_atfork(None, None, Some(forget_in_child)) };
        let member = setting.enter().and_then(Member::enter).unwrap_or_else(|error| stop(error));
        let process = Box::into_raw(Box::new(Self { member, managed: Managed::default(), cuda: Cuda::default() }));
        if CURRENT.compare_exchange(null_mut(), process, AcqRel, Acquire).is_err() {
            // SAFETY: the pointer is from `Box::into_raw` above, and was not published.
            drop(unsafe { Box::from_raw(process) });
        }
        Self::current()
    }
}

/// The parent's state is leaked, not dropped. The child has inherited the driver's descriptors, which keep the parent's
/// device memory alive, so it must keep the parent's locks too.
extern "C" fn forget_in_child() {
    CURRENT.store(null_mut(), Release);
}
