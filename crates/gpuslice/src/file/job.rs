//! Requests on their way: checked, cut into parcels, and counted off as those are done.

use std::borrow::Borrow;
use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::cache::CacheView;
use super::parcels::{Parcel, Parcels, Piece, Way};
use super::span::Located;
use super::{BLOCK, Direction, File, Part, Request, Span, crew, lane, mover};
use crate::{Card, Error, Event, Result, StreamRef};

/// A smaller parcel is not worth waking a thread for, and a smaller job not worth a look at the page cache.
const SMALL: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Job {
    /// While it waits for streams. It is planned only then, since their work may change its files' sizes.
    waiting: Mutex<Option<Vec<Result<Placed<File>>>>>,
    plan: OnceLock<Plan>,
    next: AtomicUsize,
    is_cancelled: AtomicBool,
    /// The one that submitted it, if its batch can outlive a call.
    process: Option<u32>,
    tally: Mutex<Tally>,
    advanced: Condvar,
}

struct Plan {
    files: Vec<(File, OnceLock<CacheView>)>,
    parcels: Parcels,
    bytes: usize,
}

#[derive(Default)]
struct Tally {
    /// For each request: the bytes that it moves, and its pieces that are not done.
    requests: Vec<(usize, usize)>,
    failures: FxHashMap<usize, Error>,
    unfinished: usize,
}

/// A request whose memory is located.
pub(super) type Placed<F> = (Direction, F, Located, Part);

/// Requests that run side by side, in no order. Dropping it waits for them.
pub struct Batch(Arc<Job>);

/// Whether a stream's work can be waited for. Beside the capture of a blocking stream, the default one has none.
pub fn can_wait_for(card: Card, stream: StreamRef<'_>) -> Result<bool> {
    // SAFETY: the stream exists.
    match unsafe { card.device()?.capture(stream.raw()) } {
        Ok(Some(_)) => {
            Err(Error::Invalid("this work cannot be captured into a graph; do it outside the capture".into()))
        }
        Err(_) if stream.raw() == StreamRef::DEFAULT.raw() => Ok(false),
        outcome => Ok(outcome.map(|_| true)?),
    }
}

/// Locates each request's memory, and calls `follow` once for each stream that may be using some.
fn place<'a>(
    requests: impl IntoIterator<Item = Request<'a>>,
    mut follow: impl FnMut(Card, StreamRef<'_>) -> Result,
) -> impl Iterator<Item = Result<Placed<&'a File>>> {
    let (mut last, mut followed) = (None::<(Span, Located)>, Vec::new());
    requests.into_iter().map(move |Request { direction, file, span, part }| {
        let known = last.filter(|&(other, located)| other.serves(span, part.reach(), located));
        let located = known.map_or_else(|| span.locate(part.reach()), |(_, located)| Ok(located))?;
        last = Some((span, located));
        if let Some((card, stream)) = located.user.zip(span.stream())
            && !followed.contains(&(card, stream.raw()))
        {
            can_wait_for(card, stream)?.then(|| follow(card, stream)).transpose()?;
            followed.push((card, stream.raw()));
        }
        Ok((direction, file, located, part))
    })
}

/// Gives the bytes that were moved, which for a read are fewer if the file ends first.
///
/// # Safety
/// The memory may be read or written so, and nothing else writes it or frees it meanwhile.
pub unsafe fn perform(request: Request<'_>) -> Result<usize> {
    // SAFETY: the caller's promise is passed on.
    unsafe { perform_all([request]) }.swap_remove(0)
}

/// Gives each request's outcome. One that fails does not stop the others.
///
/// # Safety
/// As for [`perform`].
pub unsafe fn perform_all<'a>(requests: impl IntoIterator<Item = Request<'a>>) -> Vec<Result<usize>> {
    let placed = place(requests, |card, stream| card.beside_captures(|_| stream.synchronize(card)));
    // SAFETY: the caller's promise is passed on.
    unsafe { Job::run(placed, true) }
}

/// Like [`perform_all`], but returns at once.
///
/// # Safety
/// As for [`perform`], until the batch is done.
pub unsafe fn submit<'a>(requests: impl IntoIterator<Item = Request<'a>>) -> Batch {
    let mut after = Vec::new();
    let placed = place(requests, |card, stream| {
        let event = Event::new(card)?;
        event.record(stream).map(|()| after.push(event))
    });
    let owned =
        placed.map(|placed| placed.map(|(direction, file, located, part)| (direction, file.clone(), located, part)));
    let waiting: Vec<_> = owned.collect();
    let tally = Tally { requests: vec![(0, 1); waiting.len()], unfinished: waiting.len(), ..Tally::default() };
    let (waiting, process) = (Some(waiting).into(), Some(std::process::id()));
    let job = Arc::new(Job { waiting, process, tally: tally.into(), ..Job::default() });
    if let Err(error) = crew::usher().seat(&job, after) {
        job.let_in(Err(error));
    }
    Batch(job)
}

/// The bytes of `part` that a file of this size has.
pub(super) fn within(file_size: u64, part: Part) -> usize {
    file_size.saturating_sub(part.file_offset).min(part.size as u64) as usize
}

impl Plan {
    fn of(requests: impl IntoIterator<Item = Result<Placed<impl Borrow<File>>>>) -> (Self, Tally) {
        let (mut files, mut sizes, mut known) = (Vec::<(File, _)>::new(), Vec::new(), FxHashMap::default());
        let (mut tally, mut wholes) = (Tally::default(), Vec::new());
        for (request, placed) in requests.into_iter().enumerate() {
            let checked = placed.and_then(|(direction, file, located, part)| {
                let file: &File = file.borrow();
                located.check(part).and(file.check_rights(direction))?;
                if let Entry::Vacant(entry) = known.entry(file.handle()) {
                    sizes.push(file.size()?);
                    entry.insert(files.len());
                    files.push((file.clone(), OnceLock::new()));
                }
                let (file, buffer) = (known[&file.handle()], located.address);
                let len = if direction == Direction::Read { within(sizes[file], part) } else { part.size };
                let (offset, address) = (part.file_offset, buffer + part.buffer_offset as u64);
                wholes.push((
                    Way { direction, file, copier: located.copier },
                    Piece { request, offset, address, len, buffer },
                ));
                Ok(len)
            });
            tally.requests.push((checked.unwrap_or_else(|error| (tally.failures.insert(request, error), 0).1), 0));
        }
        let bytes = wholes.iter().fold(0usize, |sum, (_, whole)| sum.saturating_add(whole.len));
        // Each thread gets a few parcels, so that its copies overlap its reads.
        let capacity = (bytes / *crew::CORES / 4).clamp(SMALL, lane::SLOT).next_multiple_of(BLOCK);
        let mut parcels = Parcels::default();
        for (way, whole) in wholes {
            tally.requests[whole.request].1 = parcels.add(way, whole, capacity);
            tally.unfinished += usize::from(whole.len > 0);
        }
        (Self { files, parcels, bytes }, tally)
    }
}

impl Job {
    /// If the caller `helps`, it moves bytes too.
    ///
    /// # Safety
    /// As for [`perform`].
    pub unsafe fn run<'a>(
        requests: impl IntoIterator<Item = Result<Placed<&'a File>>>,
        helps: bool,
    ) -> Vec<Result<usize>> {
        let batch = Batch(Arc::default());
        batch.0.start(requests, helps);
        batch.wait()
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
        let (plan, tally) = Plan::of(requests);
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
            Direction::Read if self.plan().parcels.len() > *crew::CORES && self.is_cold(first) => crew::MOST,
            // The kernel lets one thread at a time write a file's page cache, and more only slow it.
            Direction::Write if !self.file(first).wants_direct_writes() => self.plan().files.len().min(*crew::CORES),
            _ => *crew::CORES,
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
        self.tally().failures.entry(request).or_insert_with(|| error.again());
    }

    pub fn has_failed(&self, request: usize) -> bool {
        self.tally().failures.contains_key(&request)
    }

    /// To be called once nothing uses the parcel's memory any more.
    pub fn settle(&self, parcel: Parcel<'_>, outcome: Result<(), &Error>) {
        outcome.unwrap_or_else(|error| parcel.pieces.iter().for_each(|piece| self.fail(piece.request, error)));
        let mut tally = self.tally();
        let before = tally.unfinished;
        for piece in parcel.pieces {
            tally.requests[piece.request].1 -= 1;
            tally.unfinished -= usize::from(tally.requests[piece.request].1 == 0);
        }
        if tally.unfinished < before {
            self.advanced.notify_all();
        }
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Batch {
    pub fn len(&self) -> usize {
        self.0.tally().requests.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// `None` while that request is not done, or if there is none.
    pub fn outcome(&self, request: usize) -> Option<Result<usize>> {
        self.0.tally().outcome(request)
    }

    /// Waits until `count` requests are done, or all, or until the time is up. Tells how many are.
    pub fn wait_for(&self, count: usize, timeout: Option<Duration>) -> usize {
        let is_short = |tally: &mut Tally| tally.unfinished > tally.requests.len().saturating_sub(count);
        let mut tally = self.0.tally();
        if is_short(&mut tally) && self.0.process.is_some_and(|process| process != std::process::id()) {
            tally.give_up(&Error::Closed("in a forked child, for IO that its parent started"));
        }
        let waited = self.0.advanced.wait_timeout_while(tally, timeout.unwrap_or(Duration::MAX), is_short);
        let tally = waited.unwrap_or_else(PoisonError::into_inner).0;
        tally.requests.len() - tally.unfinished
    }

    /// Waits for all, and gives each one's outcome.
    pub fn wait(&self) -> Vec<Result<usize>> {
        let count = self.wait_for(usize::MAX, None);
        let tally = self.0.tally();
        (0..count).filter_map(|request| tally.outcome(request)).collect()
    }

    /// Moves no more than is under way. A request that is cut short ends with [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Relaxed);
        self.0.let_in(Err(Error::Cancelled));
        self.0.abandon(&Error::Cancelled);
    }
}

impl Tally {
    fn give_up(&mut self, error: &Error) {
        for (request, (_, pieces)) in self.requests.iter_mut().enumerate().filter(|(_, it)| it.1 > 0) {
            *pieces = 0;
            self.failures.insert(request, error.again());
        }
        self.unfinished = 0;
    }

    fn outcome(&self, request: usize) -> Option<Result<usize>> {
        let &(bytes, 0) = self.requests.get(request)? else { return None };
        Some(self.failures.get(&request).map_or(Ok(bytes), |error| Err(error.again())))
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.wait_for(usize::MAX, None);
    }
}
