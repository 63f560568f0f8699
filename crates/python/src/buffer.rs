//! `Buffer`.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gpuslice::memory::{self, Kind, Shared};
use gpuslice::residency::prefetch;
use gpuslice::{Address, Card, Result, StreamRef};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::{PyAttributeError, PyBufferError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyType};

use crate::calls::{Held, without_gil};
use crate::cards::{Size, check_same, chosen};
use crate::dlpack;
use crate::resources::{Resource, wrap};
use crate::streams::AnyStream;

struct Block {
    bytes: memory::Buffer<'static>,
    /// Whether it was lent to a stream that may be gone by the time of the free.
    has_unknown_users: bool,
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        if self.has_unknown_users {
            let _ = self.bytes.card().synchronize();
        }
    }
}

/// Uninitialised bytes from a resource, which are freed on the buffer's stream when it is dropped.
#[pyclass(module = "gpuslice")]
pub struct Buffer {
    /// Dropped first, while the streams exist.
    block: Held<Block>,
    stream: Option<Py<PyAny>>,
    declared: Vec<AnyStream>,
    /// Another library may hold its address, so it cannot move.
    is_lent: bool,
    holds: AtomicUsize,
}

/// Keeps a buffer's bytes where they are, for as long as it lives.
pub struct Hold(Py<Buffer>);

impl Hold {
    pub fn of(buffer: &Bound<'_, Buffer>) -> PyResult<Self> {
        buffer.try_borrow()?.holds.fetch_add(1, Relaxed);
        Ok(Self(buffer.clone().unbind()))
    }
}

impl Drop for Hold {
    /// If another thread is changing the buffer just now, the hold stays, which is safe.
    fn drop(&mut self) {
        Python::try_attach(|py| self.0.try_borrow(py).map(|buffer| buffer.holds.fetch_sub(1, Relaxed)));
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        self.block.may_wait = self.block.has_unknown_users || !self.block.bytes.free_at_once();
    }
}

/// Giving up the GIL twice would take longer than the pool does, and a whole time slice beside a busy thread.
#[inline]
fn at_once(
    size: Size,
    stream: &AnyStream,
    resource: Option<&Resource>,
    card: Option<u32>,
) -> Option<memory::Buffer<'static>> {
    let resource = resource.map(Resource::shared);
    let size = size.in_bytes().filter(|_| stream.handle() == 0)?;
    memory::Buffer::at_once(Card::at_once(card)?, resource, size)
}

fn source(resource: Option<&Resource>, card: Option<u32>, stream: &AnyStream) -> Result<Shared> {
    match resource {
        Some(named) => check_same(card, "the request", named.shared().card()).map(|()| named.shared().clone()),
        None => memory::current(chosen(card.or(stream.card))?),
    }
}

/// The start and the length of an object's bytes, which stay where they are while the view is held.
fn contiguous(view: &PyUntypedBuffer) -> PyResult<(usize, usize)> {
    let start = if view.len_bytes() == 0 { 1 } else { view.buf_ptr() as usize };
    let scattered = || PyBufferError::new_err("the host's array is not C-contiguous; copy it first");
    view.is_c_contiguous().then_some((start, view.len_bytes())).ok_or_else(scattered)
}

impl Buffer {
    fn of(bytes: memory::Buffer<'static>, stream: Option<Py<PyAny>>) -> Self {
        let block = Held::new(Block { bytes, has_unknown_users: false });
        Self { block, stream, declared: Vec::new(), is_lent: false, holds: 0.into() }
    }

    pub fn bytes(&self) -> &memory::Buffer<'static> {
        &self.block.bytes
    }

    /// Lends it to a consumer, whose stream then waits for the buffer's.
    pub fn lend(&mut self, py: Python<'_>, consumer: Option<AnyStream>) -> PyResult<()> {
        self.is_lent = true;
        let Some(consumer) = consumer.filter(|it| it.handle() != self.bytes().stream().raw().0) else { return Ok(()) };
        let is_declared = self.declared.iter().any(|known| known.handle() == consumer.handle());
        let is_constant = [StreamRef::DEFAULT, StreamRef::PER_THREAD].iter().any(|it| it.raw().0 == consumer.handle());
        let Block { bytes, has_unknown_users } = &mut *self.block;
        *has_unknown_users |= !is_declared && !is_constant;
        without_gil(py, || {
            let consumer = consumer.on(bytes.card())?;
            consumer.follow(bytes.stream(), bytes.card())?;
            if is_constant { bytes.record_use(consumer) } else { Ok(()) }
        })
    }

    fn change(
        &mut self,
        size: Size,
        py: Python<'_>,
        how: fn(&mut memory::Buffer<'static>, usize) -> Result,
    ) -> PyResult<()> {
        let bytes = &mut self.block.bytes;
        let size = without_gil(py, || size.on(bytes.card()))?;
        if (self.is_lent || *self.holds.get_mut() > 0) && size > bytes.capacity() {
            return Err(PyBufferError::new_err(
                "the buffer was lent to another library, a future or a graph, so it cannot move; grow a copy",
            ));
        }
        without_gil(py, || how(bytes, size))
    }
}

#[pymethods]
impl Buffer {
    #[new]
    #[pyo3(signature = (size, stream=AnyStream::DEFAULT, resource=None, card=None))]
    #[pyo3(text_signature = "(size, stream=None, resource=None, card=None)")]
    fn new(
        py: Python<'_>,
        size: Size,
        stream: AnyStream,
        resource: Option<&Resource>,
        card: Option<u32>,
    ) -> PyResult<Self> {
        if let Some(bytes) = at_once(size, &stream, resource, card) {
            return Ok(Self::of(bytes, stream.owner));
        }
        let bytes = without_gil(py, || {
            let source = source(resource, card, &stream)?;
            let card = source.card();
            memory::Buffer::new(source, size.on(card)?, stream.on(card)?)
        })?;
        Ok(Self::of(bytes, stream.owner))
    }

    /// A buffer with a copy of the bytes of any contiguous object on the host.
    #[classmethod]
    #[pyo3(signature = (data, stream=AnyStream::DEFAULT, resource=None, card=None))]
    #[pyo3(text_signature = "($cls, data, stream=None, resource=None, card=None)")]
    fn from_host(
        _class: &Bound<'_, PyType>,
        data: &Bound<'_, PyAny>,
        stream: AnyStream,
        resource: Option<&Resource>,
        card: Option<u32>,
    ) -> PyResult<Self> {
        let size = Size::bytes(contiguous(&PyUntypedBuffer::get(data)?)?.1);
        let mut buffer = Self::new(data.py(), size, stream, resource, card)?;
        buffer.copy_from_host(data, 0).map(|()| buffer)
    }

    /// The address; 0 while the capacity is 0.
    #[getter]
    pub fn ptr(&self) -> Address {
        self.bytes().address()
    }

    #[getter]
    fn size(&self) -> usize {
        self.bytes().len()
    }

    #[getter]
    fn capacity(&self) -> usize {
        self.bytes().capacity()
    }

    #[getter]
    fn card(&self) -> u32 {
        self.bytes().card().ordinal()
    }

    #[getter]
    fn resource(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        wrap(py, self.bytes().resource().clone())
    }

    /// As it was given.
    #[getter]
    fn stream(&self) -> Option<&Py<PyAny>> {
        self.stream.as_ref()
    }

    /// Moves to another stream, which is made to wait for the present one.
    fn set_stream(&mut self, py: Python<'_>, stream: AnyStream) -> PyResult<()> {
        let bytes = &mut self.block.bytes;
        without_gil(py, || bytes.set_stream(stream.on(bytes.card())?))?;
        self.stream = stream.owner;
        Ok(())
    }

    /// Declares that `stream` uses it too, so that its memory is not reused until that stream is done with it.
    fn record_use(&mut self, py: Python<'_>, stream: AnyStream) -> PyResult<()> {
        let bytes = &mut self.block.bytes;
        without_gil(py, || bytes.record_use(stream.on(bytes.card())?))?;
        if self.declared.iter().all(|known| known.handle() != stream.handle()) {
            self.declared.push(stream);
        }
        Ok(())
    }

    /// Keeps the contents, and leaves new bytes uninitialised.
    fn resize(&mut self, py: Python<'_>, size: Size) -> PyResult<()> {
        self.change(size, py, memory::Buffer::resize)
    }

    /// Makes room for `capacity` bytes in all.
    fn reserve(&mut self, py: Python<'_>, capacity: Size) -> PyResult<()> {
        self.change(capacity, py, memory::Buffer::reserve)
    }

    /// A copy from the same resource, on the same stream.
    pub fn copy(&self, py: Python<'_>) -> PyResult<Self> {
        let bytes = self.bytes();
        Ok(Self::of(without_gil(py, || bytes.try_clone())?, self.stream.as_ref().map(|owner| owner.clone_ref(py))))
    }

    /// Returns once the copy is done.
    #[pyo3(signature = (data, offset=0))]
    fn copy_from_host(&mut self, data: &Bound<'_, PyAny>, offset: usize) -> PyResult<()> {
        let view = PyUntypedBuffer::get(data)?;
        let ((start, len), bytes) = (contiguous(&view)?, &mut self.block.bytes);
        // SAFETY: the view keeps these bytes in place.
        without_gil(data.py(), || bytes.copy_from_host(offset, unsafe { std::slice::from_raw_parts(start as _, len) }))
    }

    /// Fills all of `out`, and returns once that is done.
    #[pyo3(signature = (out, offset=0))]
    fn copy_to_host(&self, out: &Bound<'_, PyAny>, offset: usize) -> PyResult<()> {
        let view = PyUntypedBuffer::get(out)?;
        if view.readonly() {
            return Err(PyBufferError::new_err(format!("this {} cannot be written to", out.get_type().name()?)));
        }
        let ((start, len), bytes) = (contiguous(&view)?, self.bytes());
        // SAFETY: the view keeps these bytes in place, and they are writable.
        without_gil(out.py(), || bytes.copy_to_host(offset, unsafe { std::slice::from_raw_parts_mut(start as _, len) }))
    }

    fn tobytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let bytes = self.bytes();
        PyBytes::new_with(py, bytes.len(), |out| without_gil(py, || bytes.copy_to_host(0, out)))
    }

    /// Starts moving managed memory to the buffer's card. Any other memory is left alone.
    fn prefetch(&self, py: Python<'_>) -> PyResult<()> {
        let bytes = self.bytes();
        without_gil(py, || prefetch(bytes.address(), bytes.len(), bytes.card(), bytes.stream()).map(drop))
    }

    #[getter]
    fn __cuda_array_interface__<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let bytes = self.bytes();
        if bytes.resource().kind() == Kind::Pageable && bytes.capacity() > 0 {
            let reach = without_gil(py, || gpuslice::residency(bytes.address()))?;
            reach
                .on_device
                .then_some(())
                .ok_or(PyAttributeError::new_err("the card cannot use this pageable memory"))?;
        }
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("shape", (bytes.len(),))?;
        interface.set_item("typestr", "|u1")?;
        interface.set_item("strides", py.None())?;
        interface.set_item("data", (if bytes.is_empty() { 0 } else { bytes.address() }, false))?;
        // The protocol calls the default stream 1.
        interface.set_item("stream", bytes.stream().raw().0.max(1))?;
        self.lend(py, None).map(|()| interface)
    }

    fn __dlpack_device__(&self, py: Python<'_>) -> PyResult<(i32, i32)> {
        dlpack::device_of(py, self.bytes())
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        this: Bound<'py, Self>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, pyo3::types::PyCapsule>> {
        dlpack::export(this, stream, max_version.is_some_and(|version| version.0 >= 1), dl_device, copy == Some(true))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (Bound<'py, PyBytes>,))> {
        Ok((py.get_type::<Self>().getattr("from_host")?, (self.tobytes(py)?,)))
    }

    fn __copy__(&self, py: Python<'_>) -> PyResult<Self> {
        self.copy(py)
    }

    fn __len__(&self) -> usize {
        self.size()
    }

    fn __repr__(&self) -> String {
        format!("<Buffer of {} bytes at {:#x} on card {}>", self.size(), self.ptr(), self.card())
    }
}
