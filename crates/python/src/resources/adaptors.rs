//! The resources that add one thing to any other.

use std::path::PathBuf;

use gpuslice::{Address, memory};
use pyo3::prelude::*;

use super::{Class, Resource, class};
use crate::calls::{call_back, without_gil};
use crate::cards::Size;

type Made<T> = PyResult<PyClassInitializer<T>>;

class! {
    /// Aligns the blocks of `threshold` bytes or more.
    Aligned
}

#[pymethods]
impl Aligned {
    #[new]
    #[pyo3(signature = (upstream, alignment, threshold=Size::bytes(0)))]
    fn new(py: Python<'_>, upstream: &Resource, alignment: Size, threshold: Size) -> Made<Self> {
        let (upstream, card) = (upstream.shared(), upstream.shared().card());
        Self::make(py, || memory::Aligned::new(upstream.clone(), alignment.on(card)?, threshold.on(card)?))
    }
}

class! {
    /// Refuses what would take its live blocks past a limit.
    Limiting
}

#[pymethods]
impl Limiting {
    #[new]
    fn new(py: Python<'_>, upstream: &Resource, limit: Size) -> Made<Self> {
        let upstream = upstream.shared();
        Self::make(py, || Ok(memory::Limiting::new(upstream.clone(), limit.on(upstream.card())?)))
    }

    #[getter]
    fn limit(&self) -> usize {
        self.0.limit()
    }

    #[getter]
    fn used(&self) -> usize {
        self.0.used()
    }
}

class! {
    /// Writes each allocation and free to a file, in RMM's CSV format.
    Logging
}

#[pymethods]
impl Logging {
    #[new]
    fn new(py: Python<'_>, upstream: &Resource, path: PathBuf) -> Made<Self> {
        Self::make(py, || memory::Logging::to_file(upstream.shared().clone(), path))
    }

    /// Raises if any line could not be written since the last call.
    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        without_gil(py, || self.0.flush())
    }
}

class! {
    /// Calls `should_retry(size)` when its upstream is out of memory, and tries again for as long as that is true.
    OnFailure
}

#[pymethods]
impl OnFailure {
    #[new]
    fn new(py: Python<'_>, upstream: &Resource, should_retry: Py<PyAny>) -> Made<Self> {
        let ask = move |bytes| call_back(bytes, |py| should_retry.call1(py, (bytes,))?.is_truthy(py));
        Self::make(py, || Ok(memory::OnFailure::new(upstream.shared().clone(), ask)))
    }
}

class! {
    /// Starts moving each block of managed memory to the card. Any other memory is left alone.
    Prefetching
}

#[pymethods]
impl Prefetching {
    #[new]
    fn new(py: Python<'_>, upstream: &Resource) -> Made<Self> {
        Self::make(py, || Ok(memory::Prefetching::new(upstream.shared().clone())))
    }
}

/// Frees take nothing off a total. A current figure is below zero where more was freed than allocated.
#[pyclass(module = "gpuslice.mr", frozen, get_all, eq)]
#[derive(Debug, PartialEq)]
pub struct Counters {
    current_bytes: i64,
    peak_bytes: i64,
    total_bytes: i64,
    current_count: i64,
    peak_count: i64,
    total_count: i64,
}

impl From<memory::Counters> for Counters {
    fn from(memory::Counters { bytes, blocks }: memory::Counters) -> Self {
        let (current_bytes, peak_bytes, total_bytes) = (bytes.current, bytes.peak, bytes.total);
        let (current_count, peak_count, total_count) = (blocks.current, blocks.peak, blocks.total);
        Self { current_bytes, peak_bytes, total_bytes, current_count, peak_count, total_count }
    }
}

#[pymethods]
impl Counters {
    fn __repr__(&self) -> String {
        format!("{self:?}")
    }
}

class! {
    /// Counts bytes and blocks.
    Statistics
}

#[pymethods]
impl Statistics {
    #[new]
    fn new(py: Python<'_>, upstream: &Resource) -> Made<Self> {
        Self::make(py, || Ok(memory::Statistics::new(upstream.shared().clone())))
    }

    /// Since the last `push` that is still open.
    fn counters(&self, py: Python<'_>) -> PyResult<Counters> {
        without_gil(py, || Ok(self.0.counters().into()))
    }

    /// Starts counting from zero, and gives the counters that are set aside.
    fn push(&self, py: Python<'_>) -> PyResult<Counters> {
        without_gil(py, || Ok(self.0.push().into()))
    }

    /// Gives the counters since the last `push`, and adds them to those before it.
    fn pop(&self, py: Python<'_>) -> PyResult<Counters> {
        without_gil(py, || self.0.pop().map(Counters::from))
    }
}

class! {
    /// Knows each live block, to find leaks. `stacks` keeps the native stack of each.
    Tracking
}

#[pymethods]
impl Tracking {
    #[new]
    #[pyo3(signature = (upstream, *, stacks=false))]
    fn new(py: Python<'_>, upstream: &Resource, stacks: bool) -> Made<Self> {
        let make = if stacks { memory::Tracking::with_stacks } else { memory::Tracking::new };
        Self::make(py, || Ok(make(upstream.shared().clone())))
    }

    /// The address and the size of each live block.
    fn outstanding(&self, py: Python<'_>) -> PyResult<Vec<(Address, usize)>> {
        without_gil(py, || Ok(self.0.outstanding().iter().map(|block| (block.address, block.bytes)).collect()))
    }

    /// A line for each live block, followed by its stack.
    fn report(&self, py: Python<'_>) -> PyResult<String> {
        without_gil(py, || Ok(self.0.report()))
    }
}
