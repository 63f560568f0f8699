//! Requests on their way: what their waiters share with the threads that move their parcels.

use std::borrow::Borrow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use super::cache::CacheView;
use super::parcels::Parcel;
use super::plan::{Placed, Plan, SMALL};
use super::tally::Tally;
use super::{Batch, Cores, Direction, File, crew, mover};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Job {
    /// While it waits for streams. It is planned only then, since their work may change its files' sizes.
    waiting: Mutex<Option<Vec<Result<Placed<File>>>>>,
    cores: Cores,
    plan: OnceLock<Plan>,
    next: AtomicUsize,
    is_cancelled: AtomicBool,
    /// The one that submitted it, if its batch can outlive a call.
    process: Option<u32>,
    tally: Mutex<Tally>,
    advanced: Condvar,
}

impl Job {
    /// If the caller `helps`, it moves bytes too.
    ///
    /// # Safety
    /// As for [`perform`](super::perform).
    pub unsafe fn run<'a>(
        requests: impl IntoIterator<Item = Result<Placed<&'a File>>>,
        helps: bool,
    ) -> Vec<Result<usize>> {
        let batch = Batch(Arc::default());
        batch.0.start(requests, helps);
        batch.wait()
    }

    /// One that starts at [`Self::let_in`].
    pub fn waiting(requests: Vec<Result<Placed<File>>>, cores: Cores) -> Arc<Self> {
        let (tally, process) = (Tally::pending(requests.len()).into(), Some(std::process::id()));
        Arc::new(Self { waiting: Some(requests).into(), cores, process, tally, ..Self::default() })
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner).is_some()
    }

    /// Ends its wait for streams, unless that is over.
    pub fn let_in(self: &Arc<Self>, waited: Result) {
        let Some(requests) = self.waiting.lock().unwrap_or_else(PoisonError::into_inner).take() else { return };
        self.start(requests.into_iter().map(|placed| waited.as_ref().map_err(Error::again).and(placed)), false);
    }

    fn start(self: &Arc<Self>, requests: impl IntoIterator<Item = Result<Placed<impl Borrow<File>>>>, helps: bool) {
        let (plan, tally) = Plan::of(requests, self.cores.count());
        *self.tally() = tally;
        let parcels = &self.plan.get_or_init(|| plan).parcels;
        self.advanced.notify_all();
        let threads = parcels.get(0).map_or(0, |first| self.threads_for(first).min(parcels.len()));
        let called =
            Some(threads.saturating_sub(helps.into())).filter(|&count| count > 0).map(|it| crew::call(self, it));
        match called {
            _ if helps => mover::work_on(self),
            Some(Err(error)) => self.abandon(&error.into()),
            _ => {}
        }
    }

    fn plan(&self) -> &Plan {
        self.plan.wait()
    }

    pub fn bytes(&self) -> usize {
        self.plan().bytes
    }

    fn threads_for(&self, first: Parcel<'_>) -> usize {
        match first.way.direction {
            // Threads that wait for a drive need no core.
            Direction::Read if self.plan().parcels.len() > self.cores.count() && self.is_cold(first) => crew::MOST,
            // The kernel lets one thread at a time write a file's page cache, and more only slow it.
            Direction::Write if !self.file(first).wants_direct_writes() => {
                self.plan().files.len().min(self.cores.count())
            }
            _ => self.cores.count(),
        }
    }

    pub fn file(&self, parcel: Parcel<'_>) -> &File {
        &self.plan().files[parcel.way.file].0
    }

    /// Whether it is a read of bytes that the page cache lacks.
    pub fn is_cold(&self, parcel: Parcel<'_>) -> bool {
        let ((file, view), middle) = (&self.plan().files[parcel.way.file], parcel.pieces[parcel.pieces.len() / 2]);
        parcel.way.direction == Direction::Read
            && self.bytes() > SMALL
            && !view.get_or_init(|| CacheView::of(file)).has(middle.offset + middle.len as u64 / 2)
    }

    /// The next parcel to move. Its taker must [`Self::settle`] it.
    pub fn take(&self) -> Option<Parcel<'_>> {
        if self.is_cancelled.load(Relaxed) {
            self.abandon(&Error::Cancelled);
        }
        self.untaken()
    }

    fn untaken(&self) -> Option<Parcel<'_>> {
        self.plan.get()?.parcels.get(self.next.fetch_add(1, Relaxed))
    }

    /// Fails all that nobody has taken.
    pub fn abandon(&self, error: &Error) {
        while let Some(parcel) = self.untaken() {
            self.settle(parcel, Err(error));
        }
    }

    pub fn fail(&self, request: usize, error: &Error) {
        self.tally().fail(request, error);
    }

    pub fn has_failed(&self, request: usize) -> bool {
        self.tally().has_failed(request)
    }

    /// To be called once nothing uses the parcel's memory any more.
    pub fn settle(&self, parcel: Parcel<'_>, outcome: Result<(), &Error>) {
        outcome.unwrap_or_else(|error| parcel.pieces.iter().for_each(|piece| self.fail(piece.request, error)));
        let mut tally = self.tally();
        let before = tally.finished();
        parcel.pieces.iter().for_each(|piece| tally.count_off(piece.request));
        if tally.finished() > before {
            self.advanced.notify_all();
        }
    }

    pub fn cancel(self: &Arc<Self>) {
        self.is_cancelled.store(true, Relaxed);
        self.let_in(Err(Error::Cancelled));
        self.abandon(&Error::Cancelled);
    }

    /// See [`Batch::wait_for`].
    pub fn wait_for(&self, count: usize, timeout: Option<Duration>) -> usize {
        let is_short = |tally: &mut Tally| tally.finished() < count.min(tally.len());
        let mut tally = self.tally();
        if is_short(&mut tally) && self.process.is_some_and(|process| process != std::process::id()) {
            tally.give_up(&Error::Closed("in a forked child, for IO that its parent started"));
        }
        let waited = self.advanced.wait_timeout_while(tally, timeout.unwrap_or(Duration::MAX), is_short);
        waited.unwrap_or_else(PoisonError::into_inner).0.finished()
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
