//! What a pointer is.

use gpuslice::memory::Kind;
use gpuslice::{Address, Card};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyInt;

use crate::buffer::Buffer;
use crate::calls::{InvalidError, without_gil};

const KINDS: [(Kind, &str); 4] =
    [(Kind::Device, "device"), (Kind::Managed, "managed"), (Kind::Pinned, "pinned"), (Kind::Pageable, "pageable")];

pub fn name_of(kind: Kind) -> &'static str {
    KINDS.iter().find(|known| known.0 == kind).map_or("", |known| known.1)
}

pub fn kind_named(name: &str) -> PyResult<Kind> {
    let unknown = || InvalidError::new_err(format!("{name:?} is none of the kinds {:?}", KINDS.map(|known| known.1)));
    KINDS.iter().find(|known| known.1 == name).map(|known| known.0).ok_or_else(unknown)
}

/// The kind of some memory, its card, and who can touch it.
#[pyclass(module = "gpuslice", frozen, get_all, eq)]
#[derive(PartialEq)]
pub struct Residency {
    kind: &'static str,
    card: Option<u32>,
    on_host: bool,
    on_device: bool,
}

#[pymethods]
impl Residency {
    fn __repr__(&self) -> String {
        let users =
            [(self.on_host, " on_host"), (self.on_device, " on_device")].map(|(can, who)| who.repeat(can.into()));
        let card = self.card.map(|card| format!(" card={card}")).unwrap_or_default();
        format!("<Residency {}{card}{}>", self.kind, users.concat())
    }
}

fn address_of(memory: &Bound<'_, PyAny>) -> PyResult<Address> {
    if memory.is_instance_of::<PyInt>() {
        return memory.extract();
    }
    if let Ok(buffer) = memory.cast::<Buffer>() {
        return Ok(buffer.try_borrow()?.ptr());
    }
    if let Some(of_tensor) = memory.getattr_opt("data_ptr")? {
        return of_tensor.call0()?.extract();
    }
    for interface in ["__cuda_array_interface__", "__array_interface__"] {
        if let Some(array) = memory.getattr_opt(interface)? {
            return array.get_item("data")?.get_item(0)?.extract();
        }
    }
    let no_address = |_| PyTypeError::new_err(format!("{} is no address, array, tensor or buffer", memory.get_type()));
    pyo3::buffer::PyUntypedBuffer::get(memory).map(|bytes| bytes.buf_ptr() as Address).map_err(no_address)
}

/// Says what an address, or the memory of an array, a tensor or a buffer, is.
#[pyfunction]
pub fn residency(memory: &Bound<'_, PyAny>) -> PyResult<Residency> {
    let address = address_of(memory)?;
    let found = without_gil(memory.py(), || gpuslice::residency(address))?;
    let (kind, card) = (name_of(found.kind), found.card.map(Card::ordinal));
    Ok(Residency { kind, card, on_host: found.on_host, on_device: found.on_device })
}
