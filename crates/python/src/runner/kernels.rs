//! The code that tasks run.

use gpuslice::runner::{self, Entries};
use pyo3::prelude::*;
use pyo3::types::PyInt;

use crate::calls::{Held, without_gil};
use crate::cards::chosen;

/// Code on a card: CUDA C that NVRTC compiles, or what `load` is given. `module[name]` gives an entry.
#[pyclass(module = "gpuslice", frozen)]
pub struct Module(Held<runner::Module>);

/// A kernel, or a device function.
#[pyclass(module = "gpuslice", frozen)]
pub struct Kernel {
    pub code: Held<runner::Kernel>,
    /// Keeps another library's kernel loaded.
    pub owner: Option<Py<PyAny>>,
}

#[pymethods]
impl Module {
    /// `kernels` are `__global__`. `functions` are `__device__`, and all `threads` of one block call one.
    #[new]
    #[pyo3(signature = (source, *, kernels=Vec::new(), functions=Vec::new(), threads=256, options=Vec::new(), card=None))]
    fn new(
        py: Python<'_>,
        source: &str,
        kernels: Vec<String>,
        functions: Vec<String>,
        threads: u32,
        options: Vec<String>,
        card: Option<u32>,
    ) -> PyResult<Self> {
        let [kernels, functions, options] =
            [&kernels, &functions, &options].map(|it| Vec::from_iter(it.iter().map(String::as_str)));
        let entries = Entries { kernels: &kernels, functions: &functions, threads, options: &options };
        without_gil(py, || runner::Module::compile(chosen(card)?, source, &entries)).map(|it| Self(Held::new(it)))
    }

    /// PTX, a cubin or a fat binary; a HIP code object; or an Ascend binary.
    #[staticmethod]
    #[pyo3(signature = (image, card=None))]
    fn load(py: Python<'_>, image: &[u8], card: Option<u32>) -> PyResult<Self> {
        // SAFETY: Python's caller vouches for the image, as for the code in it.
        without_gil(py, || unsafe { runner::Module::load(chosen(card)?, image) }).map(|it| Self(Held::new(it)))
    }

    fn __getitem__(&self, py: Python<'_>, name: &str) -> PyResult<Kernel> {
        Ok(Kernel { code: Held::new(without_gil(py, || self.0.kernel(name))?), owner: None })
    }
}

#[pymethods]
impl Kernel {
    /// From CuPy's `RawKernel`, or from a handle that stays loaded.
    #[new]
    #[pyo3(signature = (kernel, name=None, card=None))]
    fn new(kernel: &Bound<'_, PyAny>, name: Option<String>, card: Option<u32>) -> PyResult<Self> {
        let (handle, own_name) = match kernel.is_instance_of::<PyInt>() {
            true => (kernel.extract()?, "kernel".into()),
            false => (kernel.getattr("kernel")?.getattr("ptr")?.extract()?, kernel.getattr("name")?.extract()?),
        };
        // SAFETY: the owner keeps it loaded, and Python's caller vouches for a bare handle.
        let code = without_gil(kernel.py(), || unsafe {
            runner::Kernel::from_raw(chosen(card)?, handle, &name.unwrap_or(own_name))
        })?;
        Ok(Self { code: Held::new(code), owner: Some(kernel.clone().unbind()) })
    }

    #[getter]
    fn name(&self) -> &str {
        self.code.name()
    }
}
