//! `gpuslice.mr`: one class for each resource, all derived from `Resource`.

pub mod adaptors;
pub mod current;
pub mod pool;
pub mod sources;

use std::any::Any;
use std::sync::Arc;

use gpuslice::memory::{self, ALIGNMENT, Shared};
use gpuslice::{Address, Result};
use pyo3::prelude::*;

use crate::calls::{Held, without_gil};
use crate::cards::Size;
use crate::residency::name_of;
use crate::streams::AnyStream;

/// Where memory comes from. Two objects are equal if they stand for the same resource.
#[pyclass(module = "gpuslice.mr", frozen, subclass)]
pub struct Resource(Held<Shared>);

impl Resource {
    pub fn shared(&self) -> &Shared {
        &self.0
    }
}

#[pymethods]
impl Resource {
    #[getter]
    fn card(&self) -> u32 {
        self.0.card().ordinal()
    }

    #[getter]
    fn kind(&self) -> &'static str {
        name_of(self.0.kind())
    }

    /// The resource that it takes its memory from.
    #[getter]
    fn upstream(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        self.0.upstream().map(|upstream| wrap(py, upstream.clone())).transpose()
    }

    /// The address of a block that is valid on `stream`. `Buffer` frees its block by itself.
    #[pyo3(signature = (size, stream=AnyStream::DEFAULT), text_signature = "($self, size, stream=None)")]
    fn allocate(&self, py: Python<'_>, size: Size, stream: AnyStream) -> PyResult<Address> {
        let card = self.0.card();
        without_gil(py, || self.0.allocate(size.on(card)?, ALIGNMENT, stream.on(card)?))
    }

    /// Frees a block on the stream that used it last.
    #[pyo3(signature = (ptr, size, stream=AnyStream::DEFAULT), text_signature = "($self, ptr, size, stream=None)")]
    fn deallocate(&self, py: Python<'_>, ptr: Address, size: Size, stream: AnyStream) -> PyResult<()> {
        let card = self.0.card();
        // SAFETY: Python's caller vouches for the block's use, and the resource checks that it is live.
        without_gil(py, || unsafe { self.0.deallocate(ptr, size.on(card)?, ALIGNMENT, stream.on(card)?) })
    }

    fn __eq__(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn __hash__(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        Ok(format!("<{} of {} memory on card {}>", this.get_type().name()?, this.get().kind(), this.get().card()))
    }
}

/// A class that is derived from `Resource`. Its own reference is dropped before its base's, so it is never the last.
pub trait Class: pyo3::PyClass<BaseType = Resource> {
    type Wrapped: memory::Resource;

    fn of(resource: Arc<Self::Wrapped>) -> Self;

    fn around(resource: Arc<Self::Wrapped>) -> PyClassInitializer<Self> {
        PyClassInitializer::from(Resource(Held::new(resource.clone()))).add_subclass(Self::of(resource))
    }

    fn make<R: Into<Arc<Self::Wrapped>>>(
        py: Python<'_>,
        make: impl FnOnce() -> Result<R> + Send,
    ) -> PyResult<PyClassInitializer<Self>> {
        without_gil(py, || make().map(R::into)).map(Self::around)
    }
}

/// Declares the class of the library's resource of the same name.
macro_rules! class {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[pyclass(module = "gpuslice.mr", frozen, extends = Resource)]
        pub struct $name(#[allow(dead_code)] std::sync::Arc<memory::$name>);

        impl Class for $name {
            type Wrapped = memory::$name;

            fn of(resource: std::sync::Arc<memory::$name>) -> Self {
                Self(resource)
            }
        }
    };
}
use class;

/// An object of the resource's own class.
pub fn wrap(py: Python<'_>, resource: Shared) -> PyResult<Py<PyAny>> {
    use adaptors::*;
    use sources::*;
    macro_rules! first_of {
        ($($class:ty),*) => {$(
            if let Ok(own) = (resource.clone() as Arc<dyn Any + Send + Sync>).downcast() {
                return Ok(Py::new(py, <$class>::around(own))?.into_any());
            }
        )*};
    }
    first_of!(pool::Pool, Async, Callback, Direct, HugePinned, System);
    first_of!(Aligned, Limiting, Logging, OnFailure, Prefetching, Statistics, Tracking);
    Ok(Py::new(py, Resource(Held::new(resource)))?.into_any())
}
