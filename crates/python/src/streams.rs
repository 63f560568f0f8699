//! Streams of our own, and anybody's as an argument.

use gpuslice::memory;
use gpuslice::{Card, Result, StreamRef};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyInt;

use crate::calls::{Held, InvalidError, without_gil};
use crate::cards::{check_same, chosen};

/// An argument: `None` for the default stream, a handle, or an object with `__cuda_stream__`.
pub struct AnyStream {
    view: StreamRef<'static>,
    /// Known only for a stream of our own.
    pub card: Option<u32>,
    /// Keeps the stream alive.
    pub owner: Option<Py<PyAny>>,
}

impl AnyStream {
    pub const DEFAULT: Self = Self { view: StreamRef::DEFAULT, card: None, owner: None };

    pub fn of_handle(handle: usize) -> Self {
        // SAFETY: Python's caller vouches for a bare handle, as for any address that it passes.
        Self { view: unsafe { StreamRef::from_raw(handle) }, ..Self::DEFAULT }
    }

    /// Valid for as long as `self` or its owner is kept.
    #[inline]
    pub fn on(&self, card: Card) -> Result<StreamRef<'static>> {
        check_same(self.card, "the stream", card).map(|()| self.view)
    }

    pub fn handle(&self) -> usize {
        self.view.raw().0
    }
}

impl FromPyObject<'_, '_> for AnyStream {
    type Error = PyErr;

    fn extract(stream: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if stream.is_none() {
            return Ok(Self::DEFAULT);
        }
        let (handle, card) = if let Ok(own) = stream.cast::<Stream>() {
            (own.get().handle, Some(own.get().card.ordinal()))
        } else if stream.is_exact_instance_of::<PyInt>() {
            (stream.extract()?, None)
        } else if let Some(protocol) = stream.getattr_opt(intern!(stream.py(), "__cuda_stream__"))? {
            match protocol.call0()?.extract()? {
                (0, handle) => (handle, None),
                (version, _) => Err(InvalidError::new_err(format!("version {version} of __cuda_stream__ is unknown")))?,
            }
        } else {
            let kind = stream.get_type();
            return Err(PyTypeError::new_err(format!("a stream is None, a handle or has __cuda_stream__, not {kind}")));
        };
        Ok(Self { card, owner: Some(stream.to_owned().unbind()), ..Self::of_handle(handle) })
    }
}

/// A stream that does not wait for the default one.
#[pyclass(module = "gpuslice", frozen)]
pub struct Stream {
    /// The vendor's own.
    #[pyo3(get)]
    handle: usize,
    card: Card,
    _owner: Held<Box<dyn Send + Sync>>,
}

#[pymethods]
impl Stream {
    #[new]
    #[pyo3(signature = (card=None))]
    fn new(py: Python<'_>, card: Option<u32>) -> PyResult<Self> {
        let stream = without_gil(py, || gpuslice::Stream::new(chosen(card)?))?;
        Ok(Self { handle: stream.view().raw().0, card: stream.card(), _owner: Held::new(Box::new(stream)) })
    }

    #[getter]
    fn card(&self) -> u32 {
        self.card.ordinal()
    }

    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        without_gil(py, || AnyStream::of_handle(self.handle).view.synchronize(self.card))
    }

    /// Has this stream wait for the work that `other` has been given so far.
    fn wait_for(&self, py: Python<'_>, other: AnyStream) -> PyResult<()> {
        without_gil(py, || AnyStream::of_handle(self.handle).view.follow(other.on(self.card)?, self.card))
    }

    fn __cuda_stream__(&self) -> (u32, usize) {
        (0, self.handle)
    }

    fn __repr__(&self) -> String {
        format!("<Stream {:#x} on card {}>", self.handle, self.card())
    }
}

/// A fixed set of streams, lent out in turn.
#[pyclass(module = "gpuslice", frozen)]
pub struct StreamPool {
    streams: Held<memory::StreamPool>,
    card: Card,
}

#[pymethods]
impl StreamPool {
    #[new]
    #[pyo3(signature = (size=memory::StreamPool::DEFAULT_SIZE, card=None))]
    fn new(py: Python<'_>, size: usize, card: Option<u32>) -> PyResult<Self> {
        let (streams, card) = without_gil(py, || {
            let card = chosen(card)?;
            Ok((memory::StreamPool::new(card, size)?, card))
        })?;
        Ok(Self { streams: Held::new(streams), card })
    }

    /// The next stream, or the one that `index` always gives. Indexes wrap around.
    #[pyo3(signature = (index=None))]
    fn get(this: &Bound<'_, Self>, index: Option<usize>) -> Stream {
        let Self { streams, card } = this.get();
        let view = index.map_or_else(|| streams.next(), |index| streams.get(index));
        Stream { handle: view.raw().0, card: *card, _owner: Held::new(Box::new(this.clone().unbind())) }
    }

    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        without_gil(py, || self.streams.synchronize())
    }

    fn __len__(&self) -> usize {
        self.streams.size()
    }
}
