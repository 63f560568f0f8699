//! The calls that start requests, and the handle by which they are waited for.

use std::sync::Arc;
use std::time::Duration;

use super::job::Job;
use super::plan::Placed;
use super::span::Located;
use super::{Cores, File, Request, Span, crew};
use crate::{Card, Event, Result, StreamRef};

/// Requests that run side by side, in no order. Dropping it waits for them.
pub struct Batch(pub(super) Arc<Job>);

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
            stream.can_be_waited_for(card)?.then(|| follow(card, stream)).transpose()?;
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
    // SAFETY: the caller's promise is passed on.
    unsafe { submit_with(requests, Cores::All) }
}

/// # Safety
/// As for [`submit`].
pub unsafe fn submit_with<'a>(requests: impl IntoIterator<Item = Request<'a>>, cores: Cores) -> Batch {
    let mut after = Vec::new();
    let placed = place(requests, |card, stream| {
        let event = Event::new(card)?;
        event.record(stream).map(|()| after.push(event))
    });
    let owned =
        placed.map(|placed| placed.map(|(direction, file, located, part)| (direction, file.clone(), located, part)));
    let job = Job::waiting(owned.collect(), cores);
    if let Err(error) = crew::usher().seat(&job, after) {
        job.let_in(Err(error));
    }
    Batch(job)
}

impl Batch {
    pub fn len(&self) -> usize {
        self.0.tally().len()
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
        self.0.wait_for(count, timeout)
    }

    /// Waits for all, and gives each one's outcome.
    pub fn wait(&self) -> Vec<Result<usize>> {
        let count = self.wait_for(usize::MAX, None);
        let tally = self.0.tally();
        (0..count).filter_map(|request| tally.outcome(request)).collect()
    }

    /// Moves no more than is under way. A request that is cut short ends with [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.0.cancel();
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.wait_for(usize::MAX, None);
    }
}
