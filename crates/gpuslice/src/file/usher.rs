//! Lets jobs in once their streams are done. One thread asks for all: a crew that waited could have no thread left for
//! the IO that one of those streams is waiting for.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::job::Job;
use crate::{Event, Result, runtime};

const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

struct Waiting(Arc<Job>, Vec<Event>);

#[derive(Default)]
pub struct Usher {
    /// `None` until the thread has started.
    arrivals: Mutex<Option<Vec<Waiting>>>,
    arrived: Condvar,
}

impl Waiting {
    /// Tells whether it has stopped waiting.
    fn is_let_in(&self) -> bool {
        let ask = |event: &Event| runtime::in_background(|| event.card().beside_captures(|_| event.has_passed()))?;
        match self.1.iter().map(ask).find(|it| !matches!(it, Ok(true))).unwrap_or(Ok(true)) {
            Ok(false) => return !self.0.is_waiting(),
            outcome => self.0.let_in(outcome.map(drop)),
        }
        true
    }
}

impl Usher {
    pub fn seat(&'static self, job: &Arc<Job>, after: Vec<Event>) -> Result {
        let waiting = Waiting(job.clone(), after);
        if !waiting.is_let_in() {
            let mut arrivals = self.arrivals.lock().unwrap_or_else(PoisonError::into_inner);
            if arrivals.is_none() {
                std::thread::Builder::new().name("gpuslice-usher".into()).spawn(|| self.serve())?;
            }
            arrivals.get_or_insert_default().push(waiting);
            self.arrived.notify_one();
        }
        Ok(())
    }

    fn serve(&self) {
        let (mut all, mut pause) = (Vec::new(), SHORTEST_PAUSE);
        loop {
            let arrivals = self.arrivals.lock().unwrap_or_else(PoisonError::into_inner);
            let (time, before) = (if all.is_empty() { Duration::MAX } else { pause }, all.len());
            let waited = self.arrived.wait_timeout_while(arrivals, time, |it| it.as_ref().is_none_or(Vec::is_empty));
            all.append(waited.unwrap_or_else(PoisonError::into_inner).0.get_or_insert_default());
            pause = if all.len() > before { SHORTEST_PAUSE } else { (pause + pause / 8).min(LONGEST_PAUSE) };
            all.retain(|waiting| !waiting.is_let_in());
        }
    }
}
