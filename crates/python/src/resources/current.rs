//! The resource that serves a card when none is named.

use gpuslice::memory;
use pyo3::prelude::*;

use super::pool::Pool;
use super::{Class, Resource, wrap};
use crate::calls::{InstallError, without_gil};
use crate::cards::chosen;

/// What `set_current` was last given for the card, or else its default pool.
#[pyfunction]
#[pyo3(signature = (card=None))]
pub fn current(py: Python<'_>, card: Option<u32>) -> PyResult<Py<PyAny>> {
    wrap(py, without_gil(py, || memory::current(chosen(card)?))?)
}

/// Makes a resource its card's current one. Blocks go on belonging to the resource that they came from.
#[pyfunction]
pub fn set_current(py: Python<'_>, resource: &Resource) -> PyResult<()> {
    without_gil(py, || memory::set_current(resource.shared().card(), resource.shared().clone()).map(drop))
}

/// Goes back to the default pool.
#[pyfunction]
#[pyo3(signature = (card=None))]
pub fn reset_current(py: Python<'_>, card: Option<u32>) -> PyResult<()> {
    without_gil(py, || chosen(card).map(memory::reset_current).map(drop))
}

/// The card's one default pool, which the frameworks share.
#[pyfunction]
#[pyo3(signature = (card=None))]
pub fn default_pool(py: Python<'_>, card: Option<u32>) -> PyResult<Py<Pool>> {
    Py::new(py, Pool::make(py, || memory::default_pool(chosen(card)?))?)
}

/// Has the default pools hold plain allocations, which other processes can open. It starts no driver.
#[pyfunction]
pub fn make_default_pools_shareable(py: Python<'_>) -> PyResult<()> {
    py.detach(memory::make_default_pools_shareable).map_err(|late| InstallError::new_err(late.to_string()))
}
