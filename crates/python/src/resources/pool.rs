//! The pool.

use gpuslice::Card;
use gpuslice::memory::{self, PoolSizes, Resource as _};
use pyo3::prelude::*;

use super::{Class, Resource, class};
use crate::calls::without_gil;
use crate::cards::{Size, check_same, chosen};

/// In bytes. `live` counts blocks by the sizes that were asked for, and `reserved` all that the pool holds.
#[pyclass(module = "gpuslice.mr", frozen, get_all)]
#[derive(Debug)]
pub struct Usage {
    live: usize,
    reserved: usize,
    peak_reserved: usize,
}

#[pymethods]
impl Usage {
    fn __repr__(&self) -> String {
        format!("{self:?}")
    }
}

class! {
    /// A pool of the upstream's memory, or without one, of pages that it maps itself.
    Pool
}

#[pymethods]
impl Pool {
    #[new]
    #[pyo3(signature = (upstream=None, *, initial=Size::bytes(0), maximum=None, card=None))]
    fn new(
        py: Python<'_>,
        upstream: Option<&Resource>,
        initial: Size,
        maximum: Option<Size>,
        card: Option<u32>,
    ) -> PyResult<PyClassInitializer<Self>> {
        Self::make(py, || {
            let upstream = upstream.map(|upstream| upstream.shared().clone());
            let own = upstream.as_ref().map_or_else(|| chosen(card), |upstream| Ok(upstream.card()))?;
            check_same(card, "the request", own)?;
            let sizes = PoolSizes { initial: initial.on(own)?, maximum: Size::if_any(maximum, own)? };
            upstream.map_or_else(|| memory::Pool::new(own, sizes), |upstream| memory::Pool::over(upstream, sizes))
        })
    }

    fn usage(&self, py: Python<'_>) -> PyResult<Usage> {
        let memory::Usage { live, reserved, peak_reserved } = without_gil(py, || Ok(self.0.usage()))?;
        Ok(Usage { live, reserved, peak_reserved })
    }

    /// Where the pool's memory is, a line for each stream.
    fn dump(&self, py: Python<'_>) -> PyResult<String> {
        without_gil(py, || Ok(self.0.dump()))
    }

    fn reset_peaks(&self, py: Python<'_>) {
        py.detach(|| self.0.reset_peaks());
    }

    /// Waits for the uses of all free memory, and gives it back. Tells how many bytes that was.
    fn trim(&self, py: Python<'_>) -> PyResult<usize> {
        without_gil(py, || self.0.trim())
    }

    /// A lower maximum takes nothing away until `trim`.
    fn set_maximum(&self, py: Python<'_>, maximum: Option<Size>) -> PyResult<()> {
        without_gil(py, || Size::if_any(maximum, self.0.card()).map(|bytes| self.0.set_maximum(bytes)))
    }

    /// Lets kernels of another card use the pool's memory.
    fn share_with(&self, py: Python<'_>, card: u32) -> PyResult<()> {
        without_gil(py, || self.0.share_with(Card::new(card)?))
    }
}
