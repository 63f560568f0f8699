//! What `gpuslice.safetensors` is built on. It knows no framework.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::mem::take;
use std::path::PathBuf;

use gpuslice::file::Cores;
use gpuslice::file::safetensors::{self, Saved};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};

use crate::arrays::{Array, Arrays};
use crate::calls::{exception, without_gil};
use crate::files::Future;

/// One group is read while the next is allocated.
const GROUP_BYTES: usize = 512 << 20;
const GROUP_TENSORS: usize = 512;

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

    /// Starts to fill the array with the box of the tensor that `ranges` give.
    fn read(&self, name: &str, array: &Bound<'_, PyAny>, ranges: Vec<(usize, usize)>) -> PyResult<Future> {
        let ranges: Vec<_> = ranges.into_iter().map(|(start, stop)| start..stop).collect();
        let (py, array) = (array.py(), Arrays::default().read(array)?);
        array.check_writable()?;
        let requests = self.0.tensor(name).and_then(|it| it.requests(array.span(), &ranges)).map_err(exception)?;
        // SAFETY: that is the span of this array.
        unsafe { Future::submit(py, requests, vec![array], true, Cores::All) }
    }

    /// Makes an array for each tensor, and starts to fill it. The futures are added to `started` as they come.
    ///
    /// `empty` takes a name, a type and a shape. It makes the first of each kind, and `empty_like`, which is twice as
    /// fast, makes the others from that.
    fn load<'py>(
        &self,
        names: Vec<Bound<'py, PyString>>,
        empty: &Bound<'py, PyAny>,
        empty_like: &Bound<'py, PyAny>,
        started: &Bound<'py, PyList>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, mut reader, mut models, mut card) = (empty.py(), Arrays::default(), BTreeMap::new(), None);
        let (made, mut requests, mut arrays, mut bytes) = (PyDict::new(py), Vec::new(), Vec::new(), 0);
        for (at, name) in names.iter().enumerate() {
            let tensor = self.0.tensor(name.to_str()?).map_err(exception)?;
            let (object, model) = match models.entry((tensor.dtype, &tensor.shape)) {
                Entry::Occupied(entry) => {
                    let (first, model): &(Bound<'py, PyAny>, Array) = entry.into_mut();
                    (empty_like.call1((first,))?, model)
                }
                Entry::Vacant(entry) => {
                    let first = empty.call1((name, tensor.dtype.to_string(), &tensor.shape))?;
                    let model = reader.read(&first)?;
                    (first.clone(), &entry.insert((first, model)).1)
                }
            };
            let array = reader.read_twin(&object, model)?;
            made.set_item(name, object)?;
            // They all come from one allocator.
            if card.is_none() {
                card = array.span().card().map_err(exception)?;
            }
            requests.push(tensor.request(card.map_or(array.span(), |card| array.span().on(card))));
            arrays.push(array);
            bytes += tensor.bytes;
            let is_full = arrays.len() == GROUP_TENSORS;
            if is_full || bytes >= GROUP_BYTES || at + 1 == names.len() {
                // Tensors so small take longer to allocate than to read.
                let cores = if is_full { Cores::Half } else { Cores::All };
                // SAFETY: those are the spans of these arrays.
                started.append(unsafe { Future::submit(py, take(&mut requests), take(&mut arrays), true, cores) }?)?;
                bytes = 0;
                py.check_signals()?;
            }
        }
        Ok(made)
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
