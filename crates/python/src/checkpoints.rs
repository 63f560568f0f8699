//! What `gpuslice.safetensors` is built on. It knows no framework.

use std::collections::HashMap;
use std::path::PathBuf;

use gpuslice::file::safetensors::{self, Saved};
use pyo3::prelude::*;

use crate::arrays::Arrays;
use crate::calls::{exception, without_gil};
use crate::files::Future;

#[pyclass(module = "gpuslice._native", frozen)]
pub struct Checkpoint(safetensors::Checkpoint);

#[pymethods]
impl Checkpoint {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        without_gil(py, || safetensors::Checkpoint::open(path)).map(Self)
    }

    /// In the order of their bytes.
    fn names(&self) -> Vec<&str> {
        self.0.tensors().iter().map(|tensor| &*tensor.name).collect()
    }

    /// The tensor's type, shape and bytes.
    fn describe(&self, name: &str) -> PyResult<(String, &[usize], usize)> {
        self.0.tensor(name).map(|it| (it.dtype.to_string(), &it.shape[..], it.bytes)).map_err(exception)
    }

    fn metadata(&self) -> Option<&HashMap<String, String>> {
        self.0.metadata()
    }

    /// Starts to fill each array with the tensor of that name, or with the box of it that `ranges` give.
    #[pyo3(signature = (targets, ranges=Vec::new()))]
    fn read(&self, targets: &Bound<'_, PyAny>, ranges: Vec<(usize, usize)>) -> PyResult<Future> {
        let ranges: Vec<_> = ranges.into_iter().map(|(start, stop)| start..stop).collect();
        let (mut reader, mut arrays, mut requests) = (Arrays::default(), Vec::new(), Vec::new());
        for target in targets.try_iter()? {
            let (name, array): (pyo3::pybacked::PyBackedStr, Bound<'_, PyAny>) = target?.extract()?;
            let array = reader.read(&array)?;
            array.check_writable()?;
            requests.extend(self.0.tensor(&name).and_then(|it| it.requests(array.span(), &ranges)).map_err(exception)?);
            arrays.push(array);
        }
        // SAFETY: those are the spans of these arrays.
        unsafe { Future::submit(targets.py(), requests, arrays, true) }
    }
}

/// Each tensor is its name, type, shape and array.
#[pyfunction]
pub fn save_checkpoint(
    py: Python<'_>,
    path: PathBuf,
    tensors: Vec<(String, String, Vec<usize>, Bound<'_, PyAny>)>,
    metadata: Option<HashMap<String, String>>,
) -> PyResult<()> {
    let (mut reader, mut arrays, mut saved) = (Arrays::default(), Vec::new(), Vec::new());
    for (name, dtype, shape, array) in tensors {
        let array = reader.read(&array)?;
        saved.push(Saved {
            name,
            dtype: safetensors::dtype_named(&dtype).map_err(exception)?,
            shape,
            span: array.span(),
        });
        arrays.push(array);
    }
    // SAFETY: the arrays keep their bytes.
    without_gil(py, || unsafe { safetensors::save(&path, saved, metadata) })
}
