//! Calls from Python into the library and back: the GIL, errors and panics.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use gpuslice::{Error, Result};
use pyo3::exceptions::{PyMemoryError, PyOSError, PyTimeoutError};
use pyo3::prelude::*;

mod raised {
    pyo3::import_exception!(gpuslice.errors, Error);
    pyo3::import_exception!(gpuslice.errors, DriverError);
    pyo3::import_exception!(gpuslice.errors, InstallError);
    pyo3::import_exception!(gpuslice.errors, InvalidError);
    pyo3::import_exception!(gpuslice.errors, NoCardError);
    pyo3::import_exception!(gpuslice.errors, OutOfMemoryError);
    pyo3::import_exception!(gpuslice.errors, TaskError);
    pyo3::import_exception!(gpuslice.errors, UnsupportedError);
}
pub use raised::{InstallError, InvalidError};

#[cold]
pub fn exception(error: Error) -> PyErr {
    let text = error.to_string();
    match error {
        Error::OutOfMemory { .. } => raised::OutOfMemoryError::new_err(text),
        Error::NoCard(_) | Error::NoSuchCard { .. } => raised::NoCardError::new_err(text),
        Error::Invalid(_) | Error::UnknownPointer { .. } => InvalidError::new_err(text),
        Error::Unsupported { .. } => raised::UnsupportedError::new_err(text),
        Error::Driver(_) => raised::DriverError::new_err(text),
        Error::Task { cause, .. } if matches!(*cause, Error::OutOfMemory { .. }) => {
            raised::OutOfMemoryError::new_err(text)
        }
        Error::Task { name, cause, .. } => Python::attach(|py| {
            let of_callback = if let Error::Io(cause) = &*cause {
                cause.get_ref().and_then(|it| it.downcast_ref::<PyErr>())
            } else {
                None
            };
            let error = raised::TaskError::new_err(text);
            error.set_cause(py, Some(of_callback.map_or_else(|| exception(cause.again()), |it| it.clone_ref(py))));
            error.value(py).setattr("task", name).err().unwrap_or(error)
        }),
        // With a number, Python picks the subclass.
        Error::File { action, path, cause } => match cause.raw_os_error() {
            Some(number) => PyOSError::new_err((number, format!("cannot {action}: {cause}"), path.into_os_string())),
            None => PyOSError::new_err(text),
        },
        // This also unwraps what a callback raised.
        Error::Io(error) => error.into(),
        _ => raised::Error::new_err(text),
    }
}

/// Turns a panic into an error.
#[inline]
pub fn contained<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(std::io::Error::other(format!("a fault in gpuslice: {}", text.unwrap_or("unknown"))).into())
    })
}

#[inline]
pub fn without_gil<T: Send>(py: Python<'_>, call: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(|| contained(call)).map_err(exception)
}

/// Asks `is_done`, which may wait for the time that it is given, until it says yes. Ctrl-C ends the wait.
pub fn wait_until(
    py: Python<'_>,
    timeout: Option<f64>,
    is_done: impl Fn(Duration) -> Result<bool> + Sync,
) -> PyResult<()> {
    const SIGNALS_EVERY: Duration = Duration::from_millis(100);
    let patience = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
    let (start, patience) = (Instant::now(), patience.unwrap_or(Duration::MAX));
    while !without_gil(py, || is_done(patience.saturating_sub(start.elapsed()).min(SIGNALS_EVERY)))? {
        py.check_signals()?;
        if start.elapsed() >= patience {
            return Err(PyTimeoutError::new_err(format!("it is not done after {patience:?}")));
        }
    }
    Ok(())
}

/// Runs a user's function for a request of `bytes`. Its `MemoryError` is one to the adaptors above it too.
pub fn call_back<T>(bytes: usize, call: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
    let outcome = Python::try_attach(|py| {
        call(py).map_err(|error| match error.is_instance_of::<PyMemoryError>(py) {
            true => Error::OutOfMemory { bytes, detail: format!("the callback raised {error}") },
            false => Error::Io(error.into()),
        })
    });
    outcome.unwrap_or(Err(Error::Closed("while Python is exiting")))
}

/// A value of the library in a Python object. It is dropped without the GIL, unless that cannot wait.
pub struct Held<T: Send> {
    value: ManuallyDrop<T>,
    pub may_wait: bool,
}

impl<T: Send> Held<T> {
    pub fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), may_wait: true }
    }
}

impl<T: Send> Drop for Held<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the value is not used again.
        let mut value = Some(unsafe { ManuallyDrop::take(&mut self.value) });
        if self.may_wait {
            Python::try_attach(|py| py.detach(|| catch_unwind(AssertUnwindSafe(|| value = None))));
        }
    }
}

impl<T: Send> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Send> DerefMut for Held<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
