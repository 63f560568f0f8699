//! This process's state in its slice. It is made when a GPU is first touched, and a forked child starts without it.

use std::ptr::null_mut;
use std::sync::LazyLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use gpuslice_ledger::setting::Setting;
use gpuslice_ledger::{Error, Member, Slice, Uuid};

use crate::cuda::Cuda;
use crate::guest::{is_second_copy, stop};
use crate::hami::{self, Pod};
use crate::managed::Managed;

/// Read as the library loads, before the program can change its environment. `None` outside any slice.
pub static PLACEMENT: LazyLock<Option<Placement>> = LazyLock::new(|| {
    let placement = Placement { own: Setting::from_environment(), pod: hami::Variables::read() };
    (placement.names().next().is_some() && !is_second_copy()).then_some(placement)
});
static CURRENT: AtomicPtr<Process> = AtomicPtr::new(null_mut());

/// The variables that put a process in slices. Where there are both kinds, both hold.
pub struct Placement {
    own: Option<Setting>,
    pod: Option<hami::Variables>,
}

impl Placement {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.own.iter().flat_map(Setting::names).chain(self.pod.iter().flat_map(hami::Variables::names))
    }

    fn enter(&self) -> Result<(Member, Option<Pod>), Error> {
        let mut chain = self.own.as_ref().map(|own| own.enter()?.with_ancestors()).transpose()?.unwrap_or_default();
        let (pod, slice) = self.pod.as_ref().map(Pod::enter).transpose()?.unzip();
        chain.extend(slice);
        let forum = pod.as_ref().and_then(Pod::forum).or(chain.last().map(|outermost| outermost.folder().into()));
        Ok((Member::enter(chain, &forum.unwrap_or_default())?, pod))
    }
}

pub struct Process {
    pub member: Member,
    pub managed: Managed,
    pub cuda: Cuda,
    pod: Option<Pod>,
}

/// Keeps the slice running while this process lives. A fault is left for the first use of a GPU to report, so that a
/// shell still works in a broken slice.
pub fn stay_in_slice() {
    if let Some(setting) = PLACEMENT.as_ref().and_then(|it| it.own.as_ref()).filter(|setting| setting.is_made())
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
        Self::current().or_else(|| Self::enter(PLACEMENT.as_ref()?))
    }

    /// Threads race here without a lock, which a `fork` could leave held.
    #[cold]
    fn enter(placement: &Placement) -> Option<&'static Self> {
        // SAFETY: the handler is one atomic store.
        unsafe { libc::pthread_atfork(None, None, Some(forget_in_child)) };
        let (member, pod) = placement.enter().unwrap_or_else(|error| stop(error));
        let process = Box::into_raw(Box::new(Self { member, managed: Managed::default(), cuda: Cuda::default(), pod }));
        if CURRENT.compare_exchange(null_mut(), process, AcqRel, Acquire).is_err() {
            // SAFETY: the pointer is from `Box::into_raw` above, and was not published.
            drop(unsafe { Box::from_raw(process) });
        }
        Self::current()
    }

    /// To be called before anything is charged to a card. `instance` is the kernel driver's number for it.
    pub fn meet_card(&self, card: Uuid, instance: u32) {
        self.pod.as_ref().inspect(|pod| pod.meet_card(&self.member, card, instance));
    }

    /// Tells whoever else watches the slice how it is doing.
    pub fn report(&self) {
        self.pod.as_ref().inspect(|pod| pod.report(&self.member));
    }

    pub fn report_exit(&self) {
        self.pod.as_ref().inspect(|pod| pod.report_exit(&self.member));
    }
}

/// The parent's state is leaked, not dropped. The child has inherited the driver's descriptors, which keep the parent's
/// device memory alive, so it must keep the parent's locks too.
extern "C" fn forget_in_child() {
    CURRENT.store(null_mut(), Release);
}
