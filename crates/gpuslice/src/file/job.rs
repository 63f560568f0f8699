//! Requests on their way: checked, cut into parcels, and counted off as those are done.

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

pub(super) struct Job {
    files: Vec<(File, OnceLock<CacheView>)>,
    parcels: Parcels,
    pub bytes: usize,
    next: AtomicUsize,
    /// What has to pass before a byte moves. One thread waits for it, and the others for that thread.
    after: Vec<Event>,
    waited: OnceLock<Result>,
    is_cancelled: AtomicBool,
    tally: Mutex<Tally>,
    advanced: Condvar,
}

#[derive(Default)]
struct Tally {
    /// For each request: the bytes that it moves, and its pieces that are not done.
    requests: Vec<(usize, usize)>,
    failures: FxHashMap<usize, Error>,
    unfinished: usize,
}

/// A request whose memory is located.
pub(super) type Placed<'a> = (Direction, &'a File, Located, Part);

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
) -> impl Iterator<Item = Result<Placed<'a>>> {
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
    unsafe { Job::plan(placed).start(true) }.wait()
}

/// Like [`perform_all`], but returns at once.
///
/// # Safety
/// As for [`perform`], until the batch is done.
pub unsafe fn submit<'a>(requests: impl IntoIterator<Item = Request<'a>>) -> Batch {
    let mut after = Vec::new();
    let job = Job::plan(place(requests, |card, stream| {
        let event = Event::new(card)?;
        event.record(stream).map(|()| after.push(event))
    }));
    // SAFETY: the caller's promise is passed on.
    unsafe { Job { after, ..job }.start(false) }
}

/// The bytes of `part` that a file of this size has.
pub(super) fn within(file_size: u64, part: Part) -> usize {
    file_size.saturating_sub(part.file_offset).min(part.size as u64) as usize
}

impl Job {
    pub fn plan<'a>(requests: impl IntoIterator<Item = Result<Placed<'a>>>) -> Self {
        let (mut files, mut sizes) = (Vec::<(File, _)>::new(), Vec::new());
        let (mut tally, mut wholes) = (Tally::default(), Vec::new());
        for (request, placed) in requests.into_iter().enumerate() {
            let checked = placed.and_then(|(direction, file, located, part)| {
                located.check(part).and(file.check_rights(direction))?;
                if files.last().is_none_or(|last| !last.0.is(file)) {
                    sizes.push(file.size()?);
                    files.push((file.clone(), OnceLock::new()));
                }
                let (file, buffer) = (files.len() - 1, located.address);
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
        let (next, after, waited, is_cancelled, advanced) = Default::default();
        Self { files, parcels, bytes, next, after, waited, is_cancelled, tally: tally.into(), advanced }
    }

    /// If the caller `helps`, it returns once no parcel is left to take.
    ///
    /// # Safety
    /// As for [`submit`].
    pub unsafe fn start(self, helps: bool) -> Batch {
        let job = Arc::new(self);
        let threads = job.parcels.get(0).map_or(0, |first| job.threads_for(first).min(job.parcels.len()));
        let called =
            Some(threads.saturating_sub(helps.into())).filter(|&count| count > 0).map(|it| crew::call(&job, it));
        match called {
            _ if helps => mover::work_on(&job),
            Some(Err(error)) => job.abandon(&error.into()),
            _ => {}
        }
        Batch(job)
    }

    fn threads_for(&self, first: Parcel<'_>) -> usize {
        match first.way.direction {
            // Threads that wait for a drive need no core.
            Direction::Read if self.parcels.len() > *crew::CORES && self.is_cold(first) => crew::MOST,
            // The kernel lets one thread at a time write a file's page cache, and more only slow it.
            Direction::Write if !self.file(first).wants_direct_writes() => self.files.len().min(*crew::CORES),
            _ => *crew::CORES,
        }
    }

    pub fn file(&self, parcel: Parcel<'_>) -> &File {
        &self.files[parcel.way.file].0
    }

    /// Whether it is a read of bytes that the page cache lacks.
    pub fn is_cold(&self, parcel: Parcel<'_>) -> bool {
        let ((file, view), middle) = (&self.files[parcel.way.file], parcel.pieces[parcel.pieces.len() / 2]);
        parcel.way.direction == Direction::Read
            && self.bytes > SMALL
            && !view.get_or_init(|| CacheView::of(file)).has(middle.offset + middle.len as u64 / 2)
    }

    /// The next parcel to move. Its taker must [`Self::settle`] it.
    pub fn take(&self) -> Option<Parcel<'_>> {
        let wait = || self.after.iter().try_for_each(|event| event.card().beside_captures(|_| event.synchronize()));
        loop {
            let parcel = self.parcels.get(self.next.fetch_add(1, Relaxed))?;
            match self.waited.get_or_init(wait) {
                Err(error) => self.settle(parcel, Err(error)),
                _ if self.is_cancelled.load(Relaxed) => self.settle(parcel, Err(&Error::Cancelled)),
                Ok(()) => return Some(parcel),
            }
        }
    }

    /// Fails all that nobody has taken.
    fn abandon(&self, error: &Error) {
        while let Some(parcel) = self.parcels.get(self.next.fetch_add(1, Relaxed)) {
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
        let waited = self.0.advanced.wait_timeout_while(self.0.tally(), timeout.unwrap_or(Duration::MAX), is_short);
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
        self.0.abandon(&Error::Cancelled);
    }
}

impl Tally {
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
