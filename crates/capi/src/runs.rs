//! Running graphs.

use std::ffi::{c_char, c_int, c_void};
use std::str::FromStr;
use std::time::Duration;

use gpuslice::runner::{Argument, Binding, Run, Runner, Settings};
use gpuslice::{Card, Error, Result, StreamRef};

use crate::arguments::{array, path, utf8};
use crate::files::{FILES, gpuslice_file};
use crate::graphs::{GRAPHS, gpuslice_argument, gpuslice_graph};
use crate::handles::Handles;
use crate::status::{attempt, give};
use crate::streams::borrowed;

pub struct gpuslice_runner;
pub struct gpuslice_run;

static RUNNERS: Handles<gpuslice_runner, Runner> = Handles::new("runner");
static RUNS: Handles<gpuslice_run, Run> = Handles::new("run");

/// What a run gives for a parameter: a file, or else memory at a fixed address or a number.
#[repr(C)]
pub struct gpuslice_binding {
    name: *const c_char,
    value: gpuslice_argument,
    file: *mut gpuslice_file,
}

/// For one run. Zeros give the defaults, with no diagnostics.
#[repr(C)]
#[derive(Default)]
pub struct gpuslice_settings {
    bindings: *const gpuslice_binding,
    binding_count: usize,
    /// The run launches once this stream, and the default one, have done what they were given so far.
    after: *mut c_void,
    /// "resident" or "streams".
    engine: *const c_char,
    /// The most blocks of a resident kernel.
    workers: u32,
    /// What the name of each diagnostic's file begins with.
    prefix: *const c_char,
    /// "tasks" or "phases".
    timeline: *const c_char,
    /// "marked" or "all".
    dump: *const c_char,
    /// "compute", "memory" or "cache"; or CUPTI's metrics, with commas between.
    counters: *const c_char,
    dependencies: bool,
    scopes: bool,
}

/// # Safety
/// It is null, or a C string.
unsafe fn choice<T: Default + FromStr<Err = Error>>(text: *const c_char) -> Result<T> {
    // SAFETY: the caller passes null or a string.
    if text.is_null() { Ok(T::default()) } else { unsafe { utf8(text, "setting") }?.parse() }
}

impl gpuslice_binding {
    fn translate(&self) -> Result<Binding> {
        if !self.file.is_null() {
            return FILES.get(self.file).cloned().map(Binding::File);
        }
        match self.value.translate()? {
            Argument::Read(it) | Argument::Write(it) if it.slot == 0 => Ok(Binding::Memory(it.start, it.len as usize)),
            Argument::Value(value) => Ok(Binding::Value(value)),
            _ => Err(Error::Invalid("a binding is a file, memory at a fixed address, or a number".into())),
        }
    }
}

/// `depth` is how many runs may be between their submission and the end of their drain.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_runner_create(card: u32, depth: usize, out: Option<&mut *mut gpuslice_runner>) -> c_int {
    give(out, || RUNNERS.add(Runner::new(Card::new(card)?, depth)?))
}

/// Waits for all its runs.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_runner_release(runner: *mut gpuslice_runner) -> c_int {
    attempt(|| RUNNERS.remove(runner).map(drop))
}

/// Waits for room in the pipeline, and returns. All memory of the run must stay until it is done. The settings may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_runner_submit(
    runner: *mut gpuslice_runner,
    graph: *mut gpuslice_graph,
    settings: Option<&gpuslice_settings>,
    out: Option<&mut *mut gpuslice_run>,
) -> c_int {
    let defaults = gpuslice_settings::default();
    let given = settings.unwrap_or(&defaults);
    // SAFETY: the C caller passes null or strings, an array of that length, and vouches for the run's memory.
    give(out, || unsafe {
        let settings = Settings {
            engine: choice(given.engine)?,
            workers: Some(given.workers).filter(|&count| count > 0),
            prefix: (!given.prefix.is_null()).then(|| path(given.prefix)).transpose()?.map(Into::into),
            timeline: choice(given.timeline)?,
            dump: choice(given.dump)?,
            counters: (!given.counters.is_null()).then(|| utf8(given.counters, "setting")).transpose()?.map(Into::into),
            dependencies: given.dependencies,
            scopes: given.scopes,
            layouts: Vec::new(),
        };
        let bindings = array(given.bindings, given.binding_count, "bindings")?.as_ref().iter();
        let bindings = bindings.map(|it| Ok((utf8(it.name, "name")?, it.translate()?))).collect::<Result<Vec<_>>>()?;
        let (graph, after) = (GRAPHS.get(graph)?.lock().0.clone(), [StreamRef::DEFAULT, borrowed(given.after)]);
        RUNS.add(RUNNERS.get(runner)?.submit(&graph, &bindings, &settings, &after)?)
    })
}

/// Waits for the end of its drain, and gives its status.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_run_wait(run: *mut gpuslice_run) -> c_int {
    attempt(|| RUNS.get(run)?.wait().map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_run_is_done(run: *mut gpuslice_run, out: Option<&mut bool>) -> c_int {
    give(out, || Ok(RUNS.get(run)?.is_done_within(Duration::ZERO)))
}

/// The run goes on.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_run_release(run: *mut gpuslice_run) -> c_int {
    attempt(|| RUNS.remove(run).map(drop))
}
