//! The threads that serve jobs. They start with the first job that needs them.

use std::collections::VecDeque;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError};

use super::job::Job;
use super::usher::Usher;

/// More would not fill the link or a drive any better.
pub const MOST: usize = 16;

/// How many of the cores that the process may use a batch copies from the page cache with.
#[derive(Clone, Copy, Debug, Default)]
pub enum Cores {
    #[default]
    All,
    /// For a caller that has more to do meanwhile than they have. It is slowed if all are busy.
    Half,
}

impl Cores {
    pub(super) fn count(self) -> usize {
        static ALL: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(MOST));
        match self {
            Self::All => *ALL,
            Self::Half => ALL.div_ceil(2),
        }
    }
}

/// The locks are the standard library's, which share nothing with those of the parent of a fork.
#[derive(Default)]
struct Crew {
    process: u32,
    state: Mutex<State>,
    called: Condvar,
    usher: Usher,
}

#[derive(Default)]
struct State {
    /// A job is here once for each thread that it wants.
    calls: VecDeque<Arc<Job>>,
    threads: usize,
    busy: usize,
}

/// A forked child has none of its parent's threads, so it gets a crew of its own.
fn crew() -> &'static Crew {
    static CREW: AtomicPtr<Crew> = AtomicPtr::new(std::ptr::null_mut());
    loop {
        let (present, process) = (CREW.load(Acquire), std::process::id());
        // SAFETY: it is null, or a crew that is never freed.
        if let Some(crew) = unsafe { present.as_ref() }.filter(|crew| crew.process == process) {
            return crew;
        }
        let _ =
            CREW.compare_exchange(present, Box::leak(Box::new(Crew { process, ..Crew::default() })), AcqRel, Acquire);
    }
}

pub fn usher() -> &'static Usher {
    &crew().usher
}

/// Has up to `count` threads work on the job. Fails only if there is none, and none can be started.
pub fn call(job: &Arc<Job>, count: usize) -> std::io::Result<()> {
    let crew = crew();
    let mut state = crew.state.lock().unwrap_or_else(PoisonError::into_inner);
    while state.threads < (state.busy + state.calls.len() + count).min(MOST) {
        match std::thread::Builder::new().name("gpuslice-file".into()).spawn(|| serve(crew)) {
            Ok(_) => state.threads += 1,
            Err(_) if state.threads > 0 => break,
            Err(error) => return Err(error),
        }
    }
    state.calls.extend(std::iter::repeat_n(job.clone(), count));
    drop(state);
    if count == 1 {
        crew.called.notify_one()
    } else {
        crew.called.notify_all()
    }
    Ok(())
}

fn serve(crew: &Crew) {
    let lock = || crew.state.lock().unwrap_or_else(PoisonError::into_inner);
    let mut state = lock();
    loop {
        let Some(job) = state.calls.pop_front() else {
            state = crew.called.wait(state).unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        state.busy += 1;
        drop(state);
        super::mover::work_on(&job);
        drop(job);
        state = lock();
        state.busy -= 1;
    }
}
