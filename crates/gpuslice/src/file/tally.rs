//! How far each request of a job has got. Pure logic.

use rustc_hash::FxHashMap;

use crate::{Error, Result};

#[derive(Clone, Copy)]
struct Progress {
    bytes: usize,
    pieces_left: usize,
}

#[derive(Default)]
pub struct Tally {
    requests: Vec<Progress>,
    failures: FxHashMap<usize, Error>,
    unfinished: usize,
}

impl Tally {
    /// For requests that are not planned yet, so that none is done.
    pub fn pending(count: usize) -> Self {
        Self { requests: vec![Progress { bytes: 0, pieces_left: 1 }; count], unfinished: count, ..Self::default() }
    }

    /// Enters the next request, by its size or its refusal. It is done unless it is given pieces.
    pub fn push(&mut self, checked: Result<usize>) {
        let bytes = *checked.as_ref().unwrap_or(&0);
        if let Err(error) = checked {
            self.failures.insert(self.requests.len(), error);
        }
        self.requests.push(Progress { bytes, pieces_left: 0 });
    }

    pub fn expect_pieces(&mut self, request: usize, pieces: usize) {
        self.requests[request].pieces_left = pieces;
        self.unfinished += usize::from(pieces > 0);
    }

    /// Counts one piece of the request as done.
    pub fn count_off(&mut self, request: usize) {
        self.requests[request].pieces_left -= 1;
        self.unfinished -= usize::from(self.requests[request].pieces_left == 0);
    }

    /// A request keeps its first failure.
    pub fn fail(&mut self, request: usize, error: &Error) {
        self.failures.entry(request).or_insert_with(|| error.again());
    }

    pub fn has_failed(&self, request: usize) -> bool {
        self.failures.contains_key(&request)
    }

    /// Ends all that are not done.
    pub fn give_up(&mut self, error: &Error) {
        for (request, progress) in self.requests.iter_mut().enumerate().filter(|(_, it)| it.pieces_left > 0) {
            progress.pieces_left = 0;
            self.failures.insert(request, error.again());
        }
        self.unfinished = 0;
    }

    pub fn len(&self) -> usize {
        self.requests.len()
    }

    pub fn finished(&self) -> usize {
        self.requests.len() - self.unfinished
    }

    pub fn outcome(&self, request: usize) -> Option<Result<usize>> {
        let progress = self.requests.get(request).filter(|it| it.pieces_left == 0)?;
        Some(self.failures.get(&request).map_or(Ok(progress.bytes), |error| Err(error.again())))
    }
}
