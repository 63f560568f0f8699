//! Anybody's array as an argument: its bytes, and the stream that may be using them.

use gpuslice::file::Span;
use gpuslice::{Address, StreamRef};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyType};

use crate::buffer::{Buffer, Hold};
use crate::calls::without_gil;

/// Keeps the bytes where they are.
pub struct Array {
    pub address: Address,
    /// `None` for a bare address.
    pub len: Option<usize>,
    pub is_read_only: bool,
    /// `None` for memory that is known to be the host's.
    pub stream: Option<StreamRef<'static>>,
    _owner: Owner,
}

#[expect(dead_code)]
enum Owner {
    Object(Py<PyAny>),
    View(PyUntypedBuffer),
    Buffer(Hold),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Library {
    Torch,
    CuPy,
    Other,
}

/// Reads the arrays of one call. Asking a library for its stream takes longer than all the rest, so that is done once.
#[derive(Default)]
pub struct Arrays {
    libraries: Vec<(Py<PyType>, Library)>,
    streams: Vec<((Library, i32), usize)>,
}

fn scattered() -> PyErr {
    PyBufferError::new_err("the array is not C-contiguous; copy it first")
}

impl Array {
    fn of(owner: &Bound<'_, PyAny>, address: Address, len: Option<usize>, stream: Option<usize>) -> Self {
        // SAFETY: the array's library keeps the stream that it names.
        let stream = stream.map(|handle| unsafe { StreamRef::from_raw(handle) });
        Self { address, len, is_read_only: false, stream, _owner: Owner::Object(owner.clone().unbind()) }
    }

    pub fn span(&self) -> Span<'static> {
        match (self.len, self.stream) {
            (None, _) => Span::at(self.address),
            (Some(len), None) => Span::host(self.address, len),
            (Some(len), stream) => Span::sized(self.address, len).after(stream),
        }
    }

    pub fn check_writable(&self) -> PyResult<()> {
        if self.is_read_only { Err(PyBufferError::new_err("the array is read-only")) } else { Ok(()) }
    }
}

impl Arrays {
    pub fn read(&mut self, array: &Bound<'_, PyAny>) -> PyResult<Array> {
        let py = array.py();
        if let Ok(own) = array.cast_exact::<Buffer>() {
            let (hold, buffer) = (Hold::of(own)?, own.try_borrow()?);
            let bytes = buffer.bytes();
            if bytes.stream().raw() == StreamRef::PER_THREAD.raw() {
                without_gil(py, || bytes.wait_for_other_threads())?;
            }
            let (address, len, stream) = (buffer.ptr(), Some(bytes.len()), Some(bytes.stream()));
            return Ok(Array { address, len, is_read_only: false, stream, _owner: Owner::Buffer(hold) });
        }
        if array.is_exact_instance_of::<PyInt>() {
            return Ok(Array::of(array, array.extract()?, None, Some(0)));
        }
        let len = || array.getattr(intern!(py, "nbytes"))?.extract().map(Some);
        match self.library_of(array)? {
            Library::Torch => {
                array.call_method0(intern!(py, "is_contiguous"))?.is_truthy()?.then_some(()).ok_or_else(scattered)?;
                let stream = match array.call_method0(intern!(py, "get_device"))?.extract()? {
                    ..0 => None,
                    card => Some(self.stream_of(array, Library::Torch, card)?),
                };
                // A tensor can be given other storage, as `Module.to` does.
                let storage = array.call_method0(intern!(py, "untyped_storage"))?;
                Ok(Array::of(&storage, array.call_method0(intern!(py, "data_ptr"))?.extract()?, len()?, stream))
            }
            Library::CuPy => {
                array.getattr(intern!(py, "_c_contiguous"))?.is_truthy()?.then_some(()).ok_or_else(scattered)?;
                let data = array.getattr(intern!(py, "data"))?;
                let stream =
                    self.stream_of(array, Library::CuPy, data.getattr(intern!(py, "device_id"))?.extract()?)?;
                Ok(Array::of(array, data.getattr(intern!(py, "ptr"))?.extract()?, len()?, Some(stream)))
            }
            Library::Other => other(array),
        }
    }

    /// For an array that its library has just made like `model`, and that nobody else has. Only its address is new.
    pub fn read_twin(&mut self, array: &Bound<'_, PyAny>, model: &Array) -> PyResult<Array> {
        if self.library_of(array)? != Library::Torch {
            return self.read(array);
        }
        let address = array.call_method0(intern!(array.py(), "data_ptr"))?.extract()?;
        Ok(Array { address, _owner: Owner::Object(array.clone().unbind()), ..*model })
    }

    fn library_of(&mut self, array: &Bound<'_, PyAny>) -> PyResult<Library> {
        let class = array.get_type();
        if let Some(&(_, library)) = self.libraries.iter().find(|(known, _)| known.is(&class)) {
            return Ok(library);
        }
        let modules = array.py().import("sys")?.getattr("modules")?;
        let is = |module, name| {
            modules.get_item(module).and_then(|it| class.is_subclass(&it.getattr(name)?)).unwrap_or(false)
        };
        let library = match () {
            () if is("torch", "Tensor") => Library::Torch,
            () if is("cupy", "ndarray") => Library::CuPy,
            () => Library::Other,
        };
        self.libraries.push((class.unbind(), library));
        Ok(library)
    }

    /// The library's current one on that card.
    fn stream_of(&mut self, array: &Bound<'_, PyAny>, library: Library, card: i32) -> PyResult<usize> {
        if let Some(&(_, handle)) = self.streams.iter().find(|(known, _)| *known == (library, card)) {
            return Ok(handle);
        }
        let py = array.py();
        let handle = match library {
            Library::CuPy => py.import("cupy.cuda")?.call_method1("get_current_stream", (card,))?.getattr("ptr")?,
            _ if array.getattr("is_cuda")?.is_truthy()? => {
                py.import("torch._C")?.call_method1("_cuda_getCurrentRawStream", (card,))?
            }
            _ => py.import("torch")?.getattr("npu")?.call_method1("current_stream", (card,))?.getattr("npu_stream")?,
        };
        self.streams.push(((library, card), handle.extract()?));
        handle.extract()
    }
}

fn other(array: &Bound<'_, PyAny>) -> PyResult<Array> {
    let py = array.py();
    if let Some(interface) = array.getattr_opt(intern!(py, "__cuda_array_interface__"))? {
        let stream: Option<usize> = interface.call_method1("get", ("stream",))?.extract()?;
        return described(array, &interface, Some(stream.unwrap_or(0)));
    }
    match (PyUntypedBuffer::get(array), array.getattr_opt(intern!(py, "__array_interface__"))) {
        // Its bytes would be pointers to objects. The names of fields stand between colons.
        (Ok(view), _) if view.format().to_bytes().split(|&it| it == b':').step_by(2).any(|it| it.contains(&b'O')) => {
            Err(holds_objects())
        }
        (Ok(view), _) if view.is_c_contiguous() => {
            let (address, len, is_read_only) = (view.buf_ptr() as Address, Some(view.len_bytes()), view.readonly());
            Ok(Array { address, len, is_read_only, stream: None, _owner: Owner::View(view) })
        }
        (Ok(_), _) => Err(scattered()),
        // NumPy lends no view of a type that is not its own, like bfloat16.
        (Err(_), Ok(Some(interface))) => described(array, &interface, None),
        _ => Err(PyTypeError::new_err(format!("{} is no address, array, tensor or buffer", array.get_type()))),
    }
}

fn holds_objects() -> PyErr {
    PyTypeError::new_err("the array holds Python objects, not numbers")
}

fn described(array: &Bound<'_, PyAny>, interface: &Bound<'_, PyAny>, stream: Option<usize>) -> PyResult<Array> {
    let (shape, kind): (Vec<usize>, String) =
        (interface.get_item("shape")?.extract()?, interface.get_item("typestr")?.extract()?);
    let strides: Option<Vec<isize>> = interface.call_method1("get", ("strides",))?.extract()?;
    let mut len: usize = kind.get(2..).and_then(|size| size.parse().ok()).ok_or_else(holds_objects)?;
    for (at, &size) in shape.iter().enumerate().rev() {
        let is_packed = size <= 1 || strides.as_ref().is_none_or(|strides| strides.get(at) == Some(&(len as isize)));
        len = len.checked_mul(size).filter(|_| is_packed || shape.contains(&0)).ok_or_else(scattered)?;
    }
    let (address, is_read_only) = interface.get_item("data")?.extract()?;
    Ok(Array { is_read_only, ..Array::of(array, address, Some(len), stream) })
}
