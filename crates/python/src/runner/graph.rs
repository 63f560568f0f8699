//! `Graph`, which keeps alive what its tasks take.

use std::sync::Arc;

use gpuslice::runner::{self, Argument, HostFunction, Scalar, Shape, Task, Work};
use pyo3::exceptions::{PyIndexError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};
use rustc_hash::FxHashMap;

use super::arguments::{Access, Region, Sizes, given_back, number_of};
use super::kernels::Kernel;
use crate::arrays::{Array, Arrays};
use crate::calls::{Held, InvalidError, call_back, exception, without_gil};
use crate::cards::chosen;
use crate::files::{Count, File};

/// Tasks, which run as if one by one. It keeps its arrays alive, and cannot be changed while a run has it.
#[pyclass(module = "gpuslice")]
pub struct Graph {
    pub graph: Held<Arc<runner::Graph>>,
    /// By the identity of each.
    pub arrays: FxHashMap<usize, (Py<PyAny>, Array)>,
    kernel_owners: FxHashMap<usize, Py<PyAny>>,
    /// Its tasks have them weakly, so that the collector can break a cycle through one.
    calls: Vec<Arc<Call>>,
    reader: Arrays,
}

/// A host function, and for each argument the object itself, or `None` for its word.
struct Call(Py<PyAny>, Vec<Option<Py<PyAny>>>);

type Objects<'py> = Vec<Bound<'py, PyAny>>;

impl Graph {
    fn unshared(&mut self) -> PyResult<&mut runner::Graph> {
        runner::Graph::unshared(&mut self.graph).map_err(exception)
    }

    fn keep(&mut self, object: &Bound<'_, PyAny>) -> PyResult<(runner::Region, bool)> {
        use std::collections::hash_map::Entry;
        let (_, array) = match self.arrays.entry(object.as_ptr() as usize) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(entry) => {
                let array = Some(self.reader.read(object)?).filter(|array| array.len.is_some());
                let array = array.ok_or_else(|| PyTypeError::new_err("a bare address has no size; give an array"))?;
                entry.insert((object.clone().unbind(), array))
            }
        };
        Ok((runner::Region::at(array.address, array.len.unwrap_or(0)), array.is_read_only))
    }

    /// With `is_write`, it must be memory, which is used so unless it says otherwise.
    fn argument(&mut self, value: &Bound<'_, PyAny>, is_write: Option<bool>) -> PyResult<Argument> {
        let (region, is_read_only) = if let Ok(access) = value.cast_exact::<Access>() {
            return self.argument(access.get().target.bind(value.py()), Some(access.get().is_write));
        } else if let Ok(region) = value.cast_exact::<Region>() {
            let Region { region, is_scalar, is_read_only, ref owner } = *region.get();
            if is_scalar {
                return Ok(Argument::Scalar(Scalar(region)));
            }
            owner.as_ref().map(|owner| self.keep(owner.bind(value.py()))).transpose()?;
            (region, is_read_only)
        } else if is_write.is_none()
            && !self.arrays.contains_key(&(value.as_ptr() as usize))
            && let Some(number) = number_of(value)?
        {
            return Ok(number.into());
        } else {
            self.keep(value)?
        };
        match is_write.unwrap_or(true) {
            true if is_read_only => {
                Err(InvalidError::new_err("a task would write an array that is read-only; give read(array)"))
            }
            true => Ok(region.write()),
            false => Ok(region.read()),
        }
    }

    fn add(
        &mut self,
        work: Work<'_>,
        arguments: &[Argument],
        (name, after, is_marked): (&str, Objects<'_>, bool),
    ) -> PyResult<u32> {
        let after = after.iter().map(|value| self.argument(value, Some(true))).collect::<PyResult<Vec<_>>>()?;
        self.unshared()?.add(Task { work, arguments, after: &after, name, is_marked }).map_err(exception)
    }

    fn passed(&mut self, arguments: &Bound<'_, PyTuple>) -> PyResult<Vec<Argument>> {
        arguments.iter().map(|value| self.argument(&value, None)).collect()
    }
}

#[pymethods]
#[allow(clippy::too_many_arguments)]
impl Graph {
    #[new]
    #[pyo3(signature = (card=None))]
    fn new(py: Python<'_>, card: Option<u32>) -> PyResult<Self> {
        let graph = Held::new(Arc::new(runner::Graph::new(without_gil(py, || chosen(card))?)));
        Ok(Self {
            graph,
            arrays: FxHashMap::default(),
            kernel_owners: FxHashMap::default(),
            calls: Vec::new(),
            reader: Arrays::default(),
        })
    }

    /// All of an array or of a `File`, to take parts of.
    fn region(&mut self, target: &Bound<'_, PyAny>) -> PyResult<Region> {
        if let Ok(file) = target.cast::<File>() {
            return Ok(self.unshared()?.file(&file.get().opened()?).into());
        }
        let (region, is_read_only) = self.keep(target)?;
        Ok(Region { is_read_only, owner: Some(target.clone().unbind()), ..region.into() })
    }

    /// Uninitialised memory, from its first task to its last. Only tasks of the present scope, or within it, may use it.
    fn temporary(&mut self, size: Count) -> PyResult<Region> {
        Ok(self.unshared()?.temporary(size.0).into())
    }

    /// It holds no data. Give it in `after`, to order tasks.
    fn token(&mut self) -> PyResult<Region> {
        Ok(self.unshared()?.token().into())
    }

    /// An array of at least this many bytes, which each run gives under this name.
    fn parameter(&mut self, name: &str, size: Count) -> PyResult<Region> {
        Ok(self.unshared()?.parameter(name, size.0).map_err(exception)?.into())
    }

    fn file_parameter(&mut self, name: &str) -> PyResult<Region> {
        Ok(self.unshared()?.file_parameter(name).map_err(exception)?.into())
    }

    fn scalar_parameter(&mut self, name: &str) -> PyResult<Region> {
        Ok(Region { is_scalar: true, ..self.unshared()?.scalar_parameter(name).map_err(exception)?.0.into() })
    }

    /// For `with`.
    fn scope(this: Py<Self>, name: String) -> Scope {
        Scope(this, name)
    }

    /// Adds a kernel's launch. This and the next four give the task's number.
    #[pyo3(signature = (kernel, grid, block, *arguments, shared=0, name="", after=Vec::new(), mark=false))]
    fn launch(
        &mut self,
        kernel: &Kernel,
        grid: Sizes,
        block: Sizes,
        arguments: &Bound<'_, PyTuple>,
        shared: u32,
        name: &str,
        after: Objects<'_>,
        mark: bool,
    ) -> PyResult<u32> {
        if let Some(owner) = &kernel.owner {
            self.kernel_owners.entry(owner.as_ptr() as usize).or_insert_with(|| owner.clone_ref(arguments.py()));
        }
        let (shape, arguments) =
            (Shape { grid: grid.0, block: block.0, shared_bytes: shared }, self.passed(arguments)?);
        self.add(Work::Kernel(&kernel.code, shape), &arguments, (name, after, mark))
    }

    /// Adds a call of a device function.
    #[pyo3(signature = (function, *arguments, name="", after=Vec::new(), mark=false))]
    fn call(
        &mut self,
        function: &Kernel,
        arguments: &Bound<'_, PyTuple>,
        name: &str,
        after: Objects<'_>,
        mark: bool,
    ) -> PyResult<u32> {
        let arguments = self.passed(arguments)?;
        self.add(Work::Function(&function.code), &arguments, (name, after, mark))
    }

    /// Adds a call on the host. It gets arrays and numbers as they were given, and a region as its address.
    #[pyo3(signature = (function, *arguments, name="", after=Vec::new(), mark=false))]
    fn host(
        &mut self,
        function: Bound<'_, PyAny>,
        arguments: &Bound<'_, PyTuple>,
        name: &str,
        after: Objects<'_>,
        mark: bool,
    ) -> PyResult<u32> {
        let own_name =
            function.getattr_opt(intern!(function.py(), "__name__"))?.map(|it| it.to_string()).unwrap_or_default();
        let call = Arc::new(Call(function.unbind(), arguments.iter().map(given_back).collect()));
        let held = Arc::downgrade(&call);
        self.calls.push(call);
        let wrapped: HostFunction = Arc::new(move |words: &[u64]| {
            call_back(0, |py| {
                let call = held.upgrade().ok_or_else(|| InvalidError::new_err("its graph has been collected"))?;
                let Call(function, given) = &*call;
                let object = |(it, &word): (&Option<Py<PyAny>>, &u64)| {
                    it.as_ref().map_or_else(|| PyInt::new(py, word).into_any(), |it| it.bind(py).clone())
                };
                function.call1(py, PyTuple::new(py, given.iter().zip(words).map(object))?).map(drop)
            })
        });
        let arguments = self.passed(arguments)?;
        if arguments.iter().any(|argument| matches!(argument, Argument::Scalar(_))) {
            return Err(InvalidError::new_err("a host function takes no scalar parameter; let it read an array"));
        }
        self.add(Work::Host(&wrapped), &arguments, (if name.is_empty() { &own_name } else { name }, after, mark))
    }

    /// Adds a copy between two of one size. One may be a region of a file.
    #[pyo3(signature = (target, source, *, name="", after=Vec::new(), mark=false))]
    fn copy(
        &mut self,
        target: &Bound<'_, PyAny>,
        source: &Bound<'_, PyAny>,
        name: &str,
        after: Objects<'_>,
        mark: bool,
    ) -> PyResult<u32> {
        let arguments = [self.argument(target, Some(true))?, self.argument(source, Some(false))?];
        self.add(Work::Copy, &arguments, (name, after, mark))
    }

    /// Adds the setting of each byte.
    #[pyo3(signature = (target, value=0, *, name="", after=Vec::new(), mark=false))]
    fn fill(
        &mut self,
        target: &Bound<'_, PyAny>,
        value: u8,
        name: &str,
        after: Objects<'_>,
        mark: bool,
    ) -> PyResult<u32> {
        let arguments = [self.argument(target, Some(true))?];
        self.add(Work::Fill(value), &arguments, (name, after, mark))
    }

    /// The tasks that this one waits for directly.
    fn predecessors(&self, task: u32) -> PyResult<&[u32]> {
        let found = ((task as usize) < self.graph.len()).then(|| self.graph.predecessors(task));
        found.ok_or_else(|| PyIndexError::new_err(format!("there is no task {task} among {}", self.graph.len())))
    }

    fn __len__(&self) -> usize {
        self.graph.len()
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.calls.iter().flat_map(|call| call.1.iter().flatten().chain([&call.0])).try_for_each(|it| visit.call(it))
    }

    fn __clear__(&mut self) {
        self.calls.clear();
    }
}

#[pyclass(module = "gpuslice._native", frozen)]
pub struct Scope(Py<Graph>, String);

#[pymethods]
impl Scope {
    fn __enter__(&self, py: Python<'_>) -> PyResult<()> {
        self.0.try_borrow_mut(py)?.unshared()?.enter_scope(&self.1).map_err(exception)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.0.try_borrow_mut(_exception.py())?.unshared()?.leave_scope().map_err(exception)
    }
}
