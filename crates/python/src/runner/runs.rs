//! `Runner`, and its runs.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gpuslice::runner::{self, Binding, Dump, Layout, Region, Settings};
use gpuslice::{Card, Error, StreamRef};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBool, PyDict, PyMapping, PyTuple};

use super::arguments::number_of;
use super::graph::Graph;
use crate::arrays::{Array, Arrays};
use crate::calls::{Held, InvalidError, exception, wait_until, without_gil};
use crate::cards::chosen;
use crate::files::File;
use crate::streams::AnyStream;

/// A run, with its process and all that it needs kept alive.
struct InFlight {
    run: runner::Run,
    process: u32,
    _kept: (Py<Graph>, Vec<Array>),
}

/// Only locked with the GIL, and never while anything is dropped.
fn in_flight() -> MutexGuard<'static, Vec<InFlight>> {
    static ALL: Mutex<Vec<InFlight>> = Mutex::new(Vec::new());
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

fn forget_finished() {
    let finished: Vec<_> = in_flight().extract_if(.., |it| it.run.is_done_within(Duration::ZERO)).collect();
    drop(finished);
}

/// Waits for the runs of all runners.
#[pyfunction]
pub fn drain_runs(py: Python<'_>) -> PyResult<()> {
    let runs: Vec<_> =
        in_flight().iter().filter(|it| it.process == std::process::id()).map(|it| it.run.clone()).collect();
    runs.iter()
        .try_for_each(|run| wait_until(py, None, |time| Ok(run.is_done_within(time))))
        .map(|()| forget_finished())
}

/// Runs graphs, up to `depth` at once. Dropping it, or leaving its `with`, waits for them.
#[pyclass(module = "gpuslice", frozen)]
pub struct Runner {
    runner: Held<runner::Runner>,
    card: Card,
}

/// A run that has been submitted. It goes on if this is dropped.
#[pyclass(module = "gpuslice", frozen)]
pub struct Run(runner::Run);

/// `True` is `most`, and `False` off.
fn level<T: Default + FromStr<Err = Error>>(given: Option<Bound<'_, PyAny>>, most: &str) -> PyResult<T> {
    let Some(given) = given else { return Ok(T::default()) };
    match given.cast::<PyBool>().map(|it| it.is_true()) {
        Ok(false) => Ok(T::default()),
        Ok(true) => most.parse().map_err(exception),
        Err(_) => given.extract::<String>()?.parse().map_err(exception),
    }
}

/// `None` for a type that NumPy lacks. PyTorch, CuPy and NumPy name the others alike.
fn layout_of(array: &Bound<'_, PyAny>) -> Option<Layout> {
    let (name, shape) = (array.getattr("dtype").ok()?.to_string(), array.getattr("shape").ok()?.extract().ok()?);
    let name = name.trim_start_matches("torch.").replace("bool", "bool8");
    let (kind, bits) = name.split_at(name.find(|letter: char| letter.is_ascii_digit())?);
    let letter = ["bool", "int", "uint", "float", "complex"].contains(&kind).then(|| &kind[..1])?;
    Some(Layout { element: format!("<{letter}{}", bits.parse::<u32>().ok()? / 8), shape })
}

#[pymethods]
impl Runner {
    #[new]
    #[pyo3(signature = (depth=2, card=None))]
    fn new(py: Python<'_>, depth: usize, card: Option<u32>) -> PyResult<Self> {
        let (runner, card) =
            without_gil(py, || chosen(card).and_then(|card| Ok((runner::Runner::new(card, depth)?, card))))?;
        Ok(Self { runner: Held::new(runner), card })
    }

    /// Waits for room in the pipeline, and returns. The run launches once the streams of its arrays, the default one and
    /// `after` have done what they were given so far.
    #[pyo3(signature = (
        graph, arguments=None, *, engine="resident", workers=None, after=Vec::new(), prefix=None, timeline=None, dump=None,
        counters=None, dependencies=false, scopes=false
    ))]
    #[allow(clippy::too_many_arguments)]
    fn submit(
        &self,
        graph: Bound<'_, Graph>,
        arguments: Option<Bound<'_, PyMapping>>,
        engine: &str,
        workers: Option<u32>,
        after: Vec<AnyStream>,
        prefix: Option<PathBuf>,
        timeline: Option<Bound<'_, PyAny>>,
        dump: Option<Bound<'_, PyAny>>,
        counters: Option<String>,
        dependencies: bool,
        scopes: bool,
    ) -> PyResult<Run> {
        let (py, engine) = (graph.py(), engine.parse().map_err(exception)?);
        let (timeline, dump, layouts) = (level(timeline, "tasks")?, level(dump, "all")?, Vec::new());
        let mut settings =
            Settings { engine, workers, prefix, timeline, dump, counters, dependencies, scopes, layouts };
        wait_until(py, None, |time| Ok(self.runner.wait_for_room(time)))?;
        forget_finished();

        let (mut reader, mut streams) = (Arrays::default(), vec![StreamRef::DEFAULT]);
        let mut note = |object: &Bound<'_, PyAny>, array: &Array, region: Option<Region>| {
            streams.extend(array.stream.filter(|new| streams.iter().all(|known| known.raw() != new.raw())));
            settings.layouts.extend(region.filter(|_| dump != Dump::Off).and_then(|it| Some((it, layout_of(object)?))));
        };
        let described = graph.try_borrow()?;
        for (object, before) in described.arrays.values() {
            let now = reader.read(object.bind(py))?;
            if now.address != before.address || now.len < before.len {
                return Err(InvalidError::new_err("an array of the graph has moved or shrunk since it was added"));
            }
            note(object.bind(py), &now, before.len.map(|len| Region::at(now.address, len)));
        }
        let (shared, mut named, mut kept) = ((*described.graph).clone(), Vec::new(), Vec::new());
        drop(described);
        for item in arguments.map(|it| it.items()).transpose()?.into_iter().flatten() {
            let (name, value): (String, Bound<'_, PyAny>) = item.extract()?;
            let binding = match (value.cast::<File>(), number_of(&value)?) {
                (Ok(file), _) => Binding::File(file.get().opened()?),
                (_, Some(number)) => Binding::Value(number),
                _ => {
                    let array = reader.read(&value)?;
                    let (region, is_written) = shared.parameter_named(&name).unzip();
                    is_written.unwrap_or(false).then(|| array.check_writable()).transpose()?;
                    note(&value, &array, region);
                    let memory = Binding::Memory(array.address, array.len.unwrap_or(0));
                    kept.push(array);
                    memory
                }
            };
            named.push((name, binding));
        }
        let bindings: Vec<_> = named.iter().map(|(name, binding)| (&**name, binding.clone())).collect();
        streams
            .extend(after.iter().map(|stream| stream.on(self.card)).collect::<Result<Vec<_>, _>>().map_err(exception)?);
        // SAFETY: all its arrays are kept until it is done. Python's caller vouches for what its tasks touch.
        let run = without_gil(py, move || unsafe { self.runner.submit(&shared, &bindings, &settings, &streams) })?;
        in_flight().push(InFlight { run: run.clone(), process: std::process::id(), _kept: (graph.unbind(), kept) });
        Ok(Run(run))
    }

    /// Waits for all runs that have been submitted. Their failures stay with them.
    fn drain(&self, py: Python<'_>) {
        py.detach(|| self.runner.drain());
        forget_finished();
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.drain(_exception.py());
    }
}

#[pymethods]
impl Run {
    fn done(&self) -> bool {
        self.0.is_done_within(Duration::ZERO).then(forget_finished).is_some()
    }

    /// Waits for the end of its drain, and raises its failure. Gives the seconds of each stage.
    #[pyo3(signature = (timeout=None))]
    fn wait<'py>(&self, py: Python<'py>, timeout: Option<f64>) -> PyResult<Bound<'py, PyDict>> {
        wait_until(py, timeout, |time| Ok(self.0.is_done_within(time)))?;
        forget_finished();
        let runner::Report { prepare, launch, drain } = self.0.wait().map_err(exception)?;
        let stages = [("prepare", prepare), ("launch", launch), ("drain", drain)];
        stages.map(|(name, stage)| (name, (stage.end - stage.start).as_secs_f64())).into_py_dict(py)
    }
}
