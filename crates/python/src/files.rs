//! `File`, and its futures.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;

use gpuslice::file::{self, Batch, Cores, Direction, Part, Request, Timing};
use gpuslice::{Error, Event, Result};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyTuple};

use crate::arrays::{Array, Arrays};
use crate::calls::{Held, InvalidError, exception, wait_until, without_gil};
use crate::cards::{Size, chosen};
use crate::streams::AnyStream;

/// A file that moves bytes to and from memory of any kind.
#[pyclass(module = "gpuslice", frozen)]
pub struct File(RwLock<Option<file::File>>);

/// An argument: a size or an offset, which is never a part of a card.
#[derive(Clone, Copy)]
pub struct Count(pub usize);

impl FromPyObject<'_, '_> for Count {
    type Error = PyErr;

    #[inline]
    fn extract(count: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let share = || InvalidError::new_err(format!("{} is a part of a card, not a number of bytes", *count));
        Size::extract(count)?.in_bytes().map(Self).ok_or_else(share)
    }
}

type Arguments<'py> = (Bound<'py, PyAny>, Option<Count>, Count, Count);

fn resolve(arrays: &mut Arrays, direction: Direction, arguments: Arguments<'_>) -> PyResult<(Array, Part)> {
    let (buffer, size, Count(file_offset), Count(buffer_offset)) = arguments;
    let array = arrays.read(&buffer)?;
    if direction == Direction::Read {
        array.check_writable()?;
    }
    let size = size.map(|size| size.0).or(array.len.map(|len| len.saturating_sub(buffer_offset)));
    let size = size.ok_or_else(|| InvalidError::new_err("a bare address needs a size"))?;
    Ok((array, Part { size, file_offset: file_offset as u64, buffer_offset }))
}

fn unpack<'py>(request: Bound<'py, PyAny>) -> PyResult<Arguments<'py>> {
    let tuple = request.cast::<PyTuple>().ok().filter(|tuple| matches!(tuple.len(), 3 | 4));
    let tuple =
        tuple.ok_or_else(|| PyTypeError::new_err("a request is (buffer, size, file_offset[, buffer_offset])"))?;
    let item = |at| tuple.get_borrowed_item(at);
    let buffer_offset = if tuple.len() == 4 { item(3)?.extract()? } else { Count(0) };
    Ok((tuple.get_item(0)?, item(1)?.extract()?, item(2)?.extract()?, buffer_offset))
}

impl File {
    pub fn opened(&self) -> PyResult<file::File> {
        let file = self.0.read().unwrap_or_else(PoisonError::into_inner).clone();
        file.ok_or_else(|| InvalidError::new_err("the file is closed"))
    }

    fn now(&self, direction: Direction, arguments: Arguments<'_>) -> PyResult<usize> {
        let (py, file) = (arguments.0.py(), self.opened()?);
        let (array, part) = resolve(&mut Arrays::default(), direction, arguments)?;
        let request = file.request(direction, array.span(), part);
        // SAFETY: the array keeps its bytes, and Python's caller vouches for a bare address.
        without_gil(py, || unsafe { file::perform(request) })
    }

    fn many(&self, direction: Direction, requests: &Bound<'_, PyAny>) -> PyResult<Vec<usize>> {
        let (py, file, mut arrays) = (requests.py(), self.opened()?, Arrays::default());
        let resolved = requests.try_iter()?.map(|request| resolve(&mut arrays, direction, unpack(request?)?));
        let resolved = resolved.collect::<PyResult<Vec<_>>>()?;
        let requests: Vec<_> =
            resolved.iter().map(|(array, part)| file.request(direction, array.span(), *part)).collect();
        // SAFETY: as for a single request.
        let outcomes = without_gil(py, || Ok(unsafe { file::perform_all(requests) }))?;
        let blame = |at, error| {
            let error = exception(error);
            error.add_note(py, format!("in request {at}")).err().unwrap_or(error)
        };
        outcomes.into_iter().enumerate().map(|(at, outcome)| outcome.map_err(|error| blame(at, error))).collect()
    }

    fn later(&self, direction: Direction, arguments: Arguments<'_>) -> PyResult<Future> {
        let (py, file) = (arguments.0.py(), self.opened()?);
        let (array, part) = resolve(&mut Arrays::default(), direction, arguments)?;
        let request = file.request(direction, array.span(), part);
        // SAFETY: the future keeps the array.
        unsafe { Future::submit(py, vec![request], vec![array], false, Cores::All) }
    }

    fn on(&self, direction: Direction, stream: AnyStream, arguments: Arguments<'_>) -> PyResult<Future> {
        let (py, file, outcome) = (arguments.0.py(), self.opened()?, Arc::new(Mutex::new(None)));
        let (array, part) = resolve(&mut Arrays::default(), direction, arguments)?;
        let (span, told) = (array.span(), outcome.clone());
        let passed = without_gil(py, || {
            let card = span.card()?.map_or_else(|| chosen(stream.card), Ok)?;
            let (stream, passed, _current) = (stream.on(card)?, Event::new(card)?, card.make_current()?);
            let report = move |moved| *told.lock().unwrap_or_else(PoisonError::into_inner) = Some(moved);
            // SAFETY: the future keeps the array until the event has passed.
            unsafe { file::enqueue((direction, &file, span), Timing::Now(part), stream, report) }?;
            passed.record(stream).map(|()| passed)
        })?;
        Ok(Future { progress: Held::new(Progress::InStream { passed, outcome }), _arrays: vec![array] })
    }
}

/// The methods that take the four usual arguments, after those in the parentheses, and then all others.
macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident($($first:ident: $type:ty)?) -> $result:ty = $how:ident($direction:ident);)* => $($rest:tt)*) => {
        #[pymethods]
        impl File {
            $(
                $(#[$doc])*
                #[pyo3(signature = ($($first,)? buffer, size=None, file_offset=Count(0), buffer_offset=Count(0)))]
                fn $name(
                    &self, $($first: $type,)? buffer: Bound<'_, PyAny>, size: Option<Count>, file_offset: Count,
                    buffer_offset: Count,
                ) -> PyResult<$result> {
                    self.$how(Direction::$direction, $($first,)? (buffer, size, file_offset, buffer_offset))
                }
            )*
            $($rest)*
        }
    };
}

methods! {
    /// Gives the bytes that were read, which are fewer if the file ends first.
    read() -> usize = now(Read);
    write() -> usize = now(Write);
    /// Returns at once.
    read_later() -> Future = later(Read);
    write_later() -> Future = later(Write);
    /// Queues it on a stream, and returns at once.
    read_on(stream: AnyStream) -> Future = on(Read);
    write_on(stream: AnyStream) -> Future = on(Write);
    =>
    /// A path with a mode as `open` takes it, or a descriptor, which keeps its rights, flags and position.
    #[new]
    #[pyo3(signature = (file, mode="r"))]
    fn new(file: &Bound<'_, PyAny>, mode: &str) -> PyResult<Self> {
        let letters = mode.trim().to_ascii_lowercase().replace('b', "");
        let (kind, is_both) = (letters.trim_end_matches('+'), letters.ends_with('+'));
        if !matches!(kind, "r" | "w" | "x") {
            return Err(InvalidError::new_err(format!("the mode {mode:?} is none of r, w and x, each with or without +")));
        }
        let mut options = std::fs::File::options();
        options.read(kind == "r" || is_both).write(kind != "r" || is_both);
        options.create(kind == "w").truncate(kind == "w").create_new(kind == "x");
        let opened = match file.is_instance_of::<PyInt>().then(|| file.extract::<i32>()).transpose()? {
            Some(number @ ..0) => Err(InvalidError::new_err(format!("{number} is no file descriptor"))),
            // SAFETY: it is only copied, which fails if it is closed.
            Some(number) => without_gil(file.py(), || file::File::from_fd(unsafe { BorrowedFd::borrow_raw(number) })),
            None => file.extract::<PathBuf>().and_then(|path| without_gil(file.py(), || file::File::with(path, &options))),
        };
        Ok(Self(Some(opened?).into()))
    }

    /// Each request is `(buffer, size, file_offset)`, or has a buffer offset too. They run side by side.
    fn read_many(&self, requests: &Bound<'_, PyAny>) -> PyResult<Vec<usize>> {
        self.many(Direction::Read, requests)
    }

    fn write_many(&self, requests: &Bound<'_, PyAny>) -> PyResult<Vec<usize>> {
        self.many(Direction::Write, requests)
    }

    #[getter]
    fn size(&self) -> PyResult<u64> {
        self.opened()?.size().map_err(exception)
    }

    /// Waits until all that was written is on the drive.
    fn sync(&self, py: Python<'_>) -> PyResult<()> {
        let file = self.opened()?;
        without_gil(py, || file.sync())
    }

    /// What is under way goes on.
    fn close(&self) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).take();
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.close();
    }
}

enum Progress {
    /// With each request's file and size, if a short count is an error.
    InCrew(Batch, Vec<(file::File, usize)>),
    InStream {
        passed: Event,
        outcome: Arc<Mutex<Option<Result<usize>>>>,
    },
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Self::InStream { passed, .. } = self {
            let _ = passed.synchronize();
        }
    }
}

impl Progress {
    fn is_done_within(&self, time: Duration) -> Result<bool> {
        match self {
            Self::InCrew(batch, _) => Ok(batch.wait_for(usize::MAX, Some(time)) == batch.len()),
            Self::InStream { passed, .. } => {
                Ok(passed.has_passed()? || (std::thread::sleep(time.min(Duration::from_micros(50))), false).1)
            }
        }
    }
}

/// IO that is under way. It keeps its memory alive, and dropping it waits.
#[pyclass(module = "gpuslice", frozen)]
pub struct Future {
    /// Dropped first.
    progress: Held<Progress>,
    _arrays: Vec<Array>,
}

impl Future {
    /// # Safety
    /// The requests' memory is the arrays'.
    pub unsafe fn submit(
        py: Python<'_>,
        requests: Vec<Request<'_>>,
        arrays: Vec<Array>,
        is_exact: bool,
        cores: Cores,
    ) -> PyResult<Self> {
        let sizes = requests.iter().filter(|_| is_exact).map(|it| (it.file.clone(), it.part.size)).collect();
        // SAFETY: the arrays are kept until the batch is dropped.
        let batch = without_gil(py, || Ok(unsafe { file::submit_with(requests, cores) }))?;
        Ok(Self { progress: Held::new(Progress::InCrew(batch, sizes)), _arrays: arrays })
    }
}

#[pymethods]
impl Future {
    fn done(&self, py: Python<'_>) -> PyResult<bool> {
        without_gil(py, || self.progress.is_done_within(Duration::ZERO))
    }

    /// Waits, for at most `timeout` seconds, and gives the bytes that were moved.
    #[pyo3(signature = (timeout=None))]
    fn result(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<usize> {
        wait_until(py, timeout, |time| self.progress.is_done_within(time))?;
        without_gil(py, || match &*self.progress {
            Progress::InCrew(batch, sizes) => {
                let check = |(at, count): (usize, _)| match sizes.get(at) {
                    Some((file, size)) => file.check_whole(*size, count),
                    None => count,
                };
                batch.wait().into_iter().enumerate().map(check).sum()
            }
            Progress::InStream { outcome, .. } => {
                let outcome = outcome.lock().unwrap_or_else(PoisonError::into_inner);
                outcome.as_ref().map_or(Err(Error::Cancelled), |moved| moved.as_ref().copied().map_err(Error::again))
            }
        })
    }

    /// Moves no more than is under way, unless it is queued on a stream.
    fn cancel(&self) {
        if let Progress::InCrew(batch, _) = &*self.progress {
            batch.cancel();
        }
    }
}

/// The bytes that this process has moved, by each path.
#[pyfunction]
pub fn file_traffic(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    let file::Traffic { page_cache, ring, direct, vendor } = file::traffic();
    pyo3::types::IntoPyDict::into_py_dict(
        [("page_cache", page_cache), ("ring", ring), ("direct", direct), ("vendor", vendor)],
        py,
    )
}
