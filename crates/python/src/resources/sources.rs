//! The resources that have no upstream.

use gpuslice::memory::{self, AsyncOptions, Kind};
use gpuslice::{Error, StreamRef};
use pyo3::prelude::*;

use super::{Class, Resource, class};
use crate::calls::call_back;
use crate::cards::{Size, chosen};
use crate::residency::kind_named;

class! {
    /// Takes each block from the driver, and gives it back at once.
    Direct
}

#[pymethods]
impl Direct {
    #[new]
    #[pyo3(signature = (kind="device", *, card=None))]
    fn new(py: Python<'_>, kind: &str, card: Option<u32>) -> PyResult<PyClassInitializer<Self>> {
        let kind = kind_named(kind)?;
        Self::make(py, || match kind {
            Kind::Device => chosen(card).map(memory::Direct::device),
            Kind::Managed => chosen(card).map(memory::Direct::managed),
            Kind::Pinned => chosen(card).map(memory::Direct::pinned),
            Kind::Pageable => Err(Error::Invalid("the driver gives no pageable memory; use System".into())),
        })
    }
}

class! {
    /// One of the driver's own stream-ordered pools, as behind `cudaMallocAsync`.
    Async
}

#[pymethods]
impl Async {
    #[new]
    #[pyo3(signature = (
        *, initial=Size::bytes(0), release_threshold=None, exportable=false, fabric=false, decompression=false,
        managed=false, card=None
    ))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        py: Python<'_>,
        initial: Size,
        release_threshold: Option<Size>,
        exportable: bool,
        fabric: bool,
        decompression: bool,
        managed: bool,
        card: Option<u32>,
    ) -> PyResult<PyClassInitializer<Self>> {
        Self::make(py, || {
            let card = chosen(card)?;
            let (initial, release_threshold) = (initial.on(card)?, Size::if_any(release_threshold, card)?);
            memory::Async::new(
                card,
                AsyncOptions { initial, release_threshold, exportable, fabric, decompression, managed },
            )
        })
    }

    /// Uses a pool of the driver that somebody else owns, and keeps for as long as the result is used.
    #[staticmethod]
    #[pyo3(signature = (handle, *, kind="device", card=None))]
    fn view(py: Python<'_>, handle: usize, kind: &str, card: Option<u32>) -> PyResult<Py<Self>> {
        let kind = kind_named(kind)?;
        // SAFETY: Python's caller vouches for the handle.
        Py::new(py, Self::make(py, || unsafe { memory::Async::view(chosen(card)?, handle, kind) })?)
    }

    /// The vendor's own.
    #[getter]
    fn handle(&self) -> usize {
        self.0.handle()
    }
}

class! {
    /// The host's ordinary memory, where the card can address it. `headroom` is left free on the card.
    System
}

#[pymethods]
impl System {
    #[new]
    #[pyo3(signature = (*, headroom=None, card=None))]
    fn new(py: Python<'_>, headroom: Option<Size>, card: Option<u32>) -> PyResult<PyClassInitializer<Self>> {
        Self::make(py, || {
            let card = chosen(card)?;
            let headroom = Size::if_any(headroom, card)?;
            headroom.map_or_else(|| memory::System::new(card), |bytes| memory::System::with_headroom(card, bytes))
        })
    }
}

class! {
    /// Page-locked host memory in huge pages. Put a pool over it.
    HugePinned
}

#[pymethods]
impl HugePinned {
    #[new]
    #[pyo3(signature = (*, card=None))]
    fn new(py: Python<'_>, card: Option<u32>) -> PyResult<PyClassInitializer<Self>> {
        Self::make(py, || chosen(card).map(memory::HugePinned::new))
    }
}

class! {
    /// Takes its memory from `allocate(size, stream)`, and gives it to `free(ptr, size, stream)`. Streams are handles.
    Callback
}

#[pymethods]
impl Callback {
    #[new]
    #[pyo3(signature = (allocate, free, *, kind="device", card=None))]
    fn new(
        py: Python<'_>,
        allocate: Py<PyAny>,
        free: Py<PyAny>,
        kind: &str,
        card: Option<u32>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let kind = kind_named(kind)?;
        let allocate = move |bytes, stream: StreamRef<'_>| {
            call_back(bytes, |py| allocate.call1(py, (bytes, stream.raw().0))?.extract(py))
        };
        let free = move |address, bytes, stream: StreamRef<'_>| {
            call_back(bytes, |py| free.call1(py, (address, bytes, stream.raw().0)).map(drop))
        };
        // SAFETY: Python's caller vouches for its functions.
        Self::make(py, || Ok(unsafe { memory::Callback::new(chosen(card)?, kind, allocate, free) }))
    }
}
