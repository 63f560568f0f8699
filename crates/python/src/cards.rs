//! Cards, which Python names by their ordinals, and sizes, which may be a part of one.

use gpuslice::{Card, Error, Result};
use gpuslice_ledger::Quota;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::calls::{InvalidError, without_gil};

#[inline]
pub fn chosen(card: Option<u32>) -> Result<Card> {
    card.map_or_else(Card::current, Card::new)
}

/// An argument: a number of bytes, or text as `--memory` takes it.
#[derive(Clone, Copy)]
pub struct Size(Quota);

impl Size {
    pub const fn bytes(bytes: usize) -> Self {
        Self(Quota::Bytes(bytes as u64))
    }

    #[inline]
    pub fn on(self, card: Card) -> Result<usize> {
        Ok(match self.0 {
            Quota::Bytes(bytes) => bytes,
            share => share.bytes(card.memory()?.total),
        } as usize)
    }

    /// `None` for a part of a card, which the driver must be asked for.
    #[inline]
    pub fn in_bytes(self) -> Option<usize> {
        if let Quota::Bytes(bytes) = self.0 { Some(bytes as usize) } else { None }
    }

    pub fn if_any(size: Option<Self>, card: Card) -> Result<Option<usize>> {
        size.map(|size| size.on(card)).transpose()
    }
}

impl FromPyObject<'_, '_> for Size {
    type Error = PyErr;

    #[inline]
    fn extract(size: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(text) = size.cast_exact::<PyString>() {
            return text.to_str()?.parse().map(Self).map_err(|error| match error {
                gpuslice_ledger::Error::Malformed { text, problem, .. } => {
                    InvalidError::new_err(format!("{text:?} {problem}"))
                }
                other => InvalidError::new_err(other.to_string()),
            });
        }
        size.extract().map(|bytes| Self(Quota::Bytes(bytes))).map_err(|error: PyErr| {
            match error.is_instance_of::<pyo3::exceptions::PyOverflowError>(size.py()) {
                true => InvalidError::new_err(format!("a size of {} bytes is not from 0 to 2**64 - 1", *size)),
                false => error,
            }
        })
    }
}

/// Refuses a `card` argument that the resource beside it contradicts.
#[inline]
pub fn check_same(card: Option<u32>, what: &str, own: Card) -> Result {
    let other = card.filter(|&card| card != own.ordinal());
    other.map_or(Ok(()), |card| Err(Error::Invalid(format!("{what} is of card {card}, not of card {}", own.ordinal()))))
}

/// How many cards this process sees.
#[pyfunction]
pub fn card_count(py: Python<'_>) -> PyResult<u32> {
    without_gil(py, Card::count)
}

/// The calling thread's card, or the first if it has none.
#[pyfunction]
pub fn current_card(py: Python<'_>) -> PyResult<u32> {
    without_gil(py, || Card::current().map(Card::ordinal))
}

/// The free and the total bytes of a card. In a slice, the total is the quota.
#[pyfunction]
#[pyo3(signature = (card=None))]
pub fn memory_info(py: Python<'_>, card: Option<u32>) -> PyResult<(u64, u64)> {
    without_gil(py, || chosen(card)?.memory().map(|memory| (memory.free, memory.total)))
}

/// Waits for all of a card's streams.
#[pyfunction]
#[pyo3(signature = (card=None))]
pub fn synchronize(py: Python<'_>, card: Option<u32>) -> PyResult<()> {
    without_gil(py, || chosen(card)?.synchronize())
}
