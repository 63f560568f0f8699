//! What a task takes: regions, numbers, and the sizes of a launch.

use gpuslice::runner::{self, Value};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PySlice};

use crate::calls::{InvalidError, exception};

/// A range of memory, of a file or of a token; or a scalar parameter. Slices of it count in bytes.
#[pyclass(module = "gpuslice", frozen)]
pub struct Region {
    pub region: runner::Region,
    pub is_scalar: bool,
    pub is_read_only: bool,
    /// The array that it is in.
    pub owner: Option<Py<PyAny>>,
}

/// What `read` and `write` give.
#[pyclass(module = "gpuslice._native", frozen)]
pub struct Access {
    pub target: Py<PyAny>,
    pub is_write: bool,
}

/// Says that a task only reads this array or region.
#[pyfunction]
pub fn read(target: Py<PyAny>) -> Access {
    Access { target, is_write: false }
}

/// Says that a task writes it, and may read it. That is what a bare one means too.
#[pyfunction]
pub fn write(target: Py<PyAny>) -> Access {
    Access { target, is_write: true }
}

impl From<runner::Region> for Region {
    fn from(region: runner::Region) -> Self {
        Self { region, is_scalar: false, is_read_only: false, owner: None }
    }
}

#[pymethods]
impl Region {
    fn __getitem__(&self, part: &Bound<'_, PySlice>) -> PyResult<Self> {
        let [start, stop] = ["start", "stop"].map(|end| part.getattr(end)?.extract::<Option<u64>>());
        let (start, stop) = (start?.unwrap_or(0), stop?.unwrap_or(self.region.len));
        if !part.getattr("step")?.is_none() || stop < start {
            return Err(InvalidError::new_err(format!("{part} is no range of bytes")));
        }
        let owner = self.owner.as_ref().map(|owner| owner.clone_ref(part.py()));
        Ok(Self { region: self.region.part(start, stop - start).map_err(exception)?, owner, ..*self })
    }

    fn __len__(&self) -> usize {
        self.region.len as usize
    }
}

/// `None` if it is no number. NumPy's scalars are numbers, and arrays with one element are not.
pub fn number_of(value: &Bound<'_, PyAny>) -> PyResult<Option<Value>> {
    if value.is_instance_of::<PyInt>() {
        return Ok(Some(Value::Int(value.extract()?)));
    }
    if value.is_instance_of::<PyFloat>() {
        return Ok(Some(Value::Float(value.extract()?)));
    }
    let numpy = value.py().import("sys")?.getattr("modules")?.get_item("numpy").ok();
    let is = |class| numpy.as_ref().map_or(Ok(false), |numpy| value.is_instance(&numpy.getattr(class)?));
    match () {
        () if is("float32")? => Ok(Some(Value::Single(value.extract()?))),
        () if is("integer")? || is("bool_")? => number_of(&value.call_method0("item")?),
        () => Ok(None),
    }
}

/// An argument: one size, or up to three.
pub struct Sizes(pub [u32; 3]);

impl FromPyObject<'_, '_> for Sizes {
    type Error = PyErr;

    fn extract(sizes: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if sizes.is_instance_of::<PyInt>() || sizes.len().is_err() {
            return Ok(Self([sizes.extract()?, 1, 1]));
        }
        let given: Vec<u32> = sizes.extract()?;
        let all = (1..=3).contains(&given.len()).then(|| [0, 1, 2].map(|at| given.get(at).copied().unwrap_or(1)));
        all.map(Self).ok_or_else(|| InvalidError::new_err(format!("{given:?} is not one to three sizes")))
    }
}

/// What a host function gets for an argument: the object itself, or `None` for its word.
pub fn given_back(argument: Bound<'_, PyAny>) -> Option<Py<PyAny>> {
    match argument.cast_exact::<Access>() {
        Ok(access) => given_back(access.get().target.bind(argument.py()).clone()),
        Err(_) => (!argument.is_exact_instance_of::<Region>()).then(|| argument.unbind()),
    }
}
