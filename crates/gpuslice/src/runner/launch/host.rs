//! The threads that run a run's host functions and file IO. They start as they are needed.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::Scope;
use std::time::Instant;

use parking_lot::Mutex;

use super::Job;
use crate::runner::diagnostics::Dumper;
use crate::runner::pipeline::WORKS_FOR;
use crate::{Event, Result};

pub const THREADS: usize = 8;

pub struct Errand {
    pub step: u32,
    pub task: u32,
    pub arguments: Vec<u64>,
    pub after: Vec<Arc<Event>>,
}

pub struct Finished {
    pub step: u32,
    pub thread: u32,
    pub times: [Instant; 2],
    pub outcome: Result,
}

pub struct Hosts<'scope, 'a> {
    scope: &'scope Scope<'scope, 'a>,
    job: Job<'a>,
    dumper: Option<&'a Dumper<'a>>,
    errands: (Sender<Errand>, Arc<Mutex<Receiver<Errand>>>),
    finished: (Sender<Finished>, Receiver<Finished>),
    threads: usize,
    pub outstanding: usize,
}

impl<'scope, 'a> Hosts<'scope, 'a> {
    pub fn new(scope: &'scope Scope<'scope, 'a>, job: Job<'a>, dumper: Option<&'a Dumper<'a>>) -> Self {
        let (sender, errands) = channel();
        Self {
            scope,
            job,
            dumper,
            errands: (sender, Arc::new(errands.into())),
            finished: channel(),
            threads: 0,
            outstanding: 0,
        }
    }

    pub fn send(&mut self, errand: Errand) -> Result {
        if self.threads < THREADS.min(self.outstanding + 1) {
            let (job, dumper, thread) = (self.job, self.dumper, self.threads as u32);
            let (errands, finished) = (self.errands.1.clone(), self.finished.0.clone());
            let runner = WORKS_FOR.get();
            let serve = move || {
                WORKS_FOR.set(runner);
                while let Ok(errand) = { errands.lock().recv() } {
                    let _ = finished.send(errand.run(job, dumper, thread));
                }
            };
            std::thread::Builder::new().name("gpuslice-host".into()).spawn_scoped(self.scope, serve)?;
            self.threads += 1;
        }
        self.outstanding += 1;
        let _ = self.errands.0.send(errand);
        Ok(())
    }

    /// `None` if none is outstanding, or none has finished and it is not to wait.
    #[inline]
    pub fn receive(&mut self, waits: bool) -> Option<Finished> {
        let finished = match self.outstanding {
            0 => None,
            _ if waits => self.finished.1.recv().ok(),
            _ => self.finished.1.try_recv().ok(),
        };
        finished.inspect(|_| self.outstanding -= 1)
    }
}

impl Errand {
    fn run(self, job: Job<'_>, dumper: Option<&Dumper<'_>>, thread: u32) -> Finished {
        let (Self { step, task, arguments, after }, mut times) = (self, [Instant::now(); 2]);
        let outcome = job.graph.card.beside_captures(|_| {
            let _current = job.graph.card.make_current()?;
            after.into_iter().try_for_each(|event| event.synchronize())?;
            let mut work = || {
                times = [Instant::now(); 2];
                let outcome = job.run_on_host(task, &arguments);
                times[1] = Instant::now();
                outcome
            };
            match dumper.filter(|dumper| dumper.wants(task)) {
                Some(dumper) => dumper.around(task, &arguments, work),
                None => work(),
            }
        });
        Finished { step, thread, times, outcome }
    }
}
