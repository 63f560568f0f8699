//! Lends a buffer by DLPack, as a vector of bytes.

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null_mut};

use gpuslice::memory::{self, Kind};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::buffer::Buffer;
use crate::calls::without_gil;
use crate::streams::AnyStream;

const CPU: i32 = 1;
const UNSIGNED: u8 = 1;
const IS_COPY: u64 = 2;
/// As a consumer's stream: it orders the work by itself.
const NO_WAIT: isize = -1;

#[repr(C)]
struct Tensor {
    data: u64,
    device: [i32; 2],
    dimensions: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *mut i64,
    strides: *mut i64,
    offset: u64,
}

#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    tensor: Tensor,
}

trait Header: Sized {
    const CAPSULE: &CStr;
    fn new(tensor: Tensor, flags: u64) -> Self;
}

impl Header for Unversioned {
    const CAPSULE: &CStr = c"dltensor";

    fn new(tensor: Tensor, _: u64) -> Self {
        Self { tensor, context: null_mut(), deleter: delete }
    }
}

impl Header for Versioned {
    const CAPSULE: &CStr = c"dltensor_versioned";

    fn new(tensor: Tensor, flags: u64) -> Self {
        Self { version: [1, 0], context: null_mut(), deleter: delete, flags, tensor }
    }
}

/// The consumer sees the header, at the same address.
#[repr(C)]
struct Loan<H> {
    header: H,
    shape_and_stride: Vec<i64>,
    buffer: Py<Buffer>,
}

/// A consumer calls this on any thread, with or without the GIL.
unsafe extern "C" fn delete<H>(header: *mut H) {
    // SAFETY: the header is the start of a boxed loan, which the protocol deletes once.
    Python::try_attach(|_| drop(unsafe { Box::from_raw(header.cast::<Loan<H>>()) }));
}

/// A consumer renames the capsule that it takes.
unsafe extern "C" fn delete_untaken<H: Header>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule, which has its first name only while it owns the loan.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, H::CAPSULE.as_ptr()) == 1 {
            delete::<H>(ffi::PyCapsule_GetPointer(capsule, H::CAPSULE.as_ptr()).cast());
        }
    }
}

fn capsule<H: Header>(buffer: Bound<'_, Buffer>, device: (i32, i32), flags: u64) -> PyResult<Bound<'_, PyCapsule>> {
    let (py, bytes) = (buffer.py(), buffer.try_borrow()?);
    let mut shape_and_stride = vec![bytes.bytes().len() as i64, 1];
    let (data, device, shape) = (bytes.ptr(), device.into(), shape_and_stride.as_mut_ptr());
    let strides = shape.wrapping_add(1);
    let tensor =
        Tensor { data, device, dimensions: 1, type_code: UNSIGNED, bits: 8, lanes: 1, shape, strides, offset: 0 };
    let loan = Box::new(Loan { header: H::new(tensor, flags), shape_and_stride, buffer: buffer.unbind() });
    let loan = NonNull::from(Box::leak(loan)).cast();
    // SAFETY: the loan lasts until the consumer or the destructor deletes it.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, loan, H::CAPSULE, Some(delete_untaken::<H>)) }
}

pub fn device_of(py: Python<'_>, bytes: &memory::Buffer<'_>) -> PyResult<(i32, i32)> {
    let card = bytes.card();
    Ok(match (without_gil(py, || card.vendor())?, bytes.resource().kind()) {
        (_, Kind::Pageable) => (CPU, 0),
        ("cuda", Kind::Device) => (2, card.ordinal() as i32),
        ("cuda", Kind::Pinned) => (3, 0),
        ("cuda", Kind::Managed) => (13, card.ordinal() as i32),
        ("hip", Kind::Pinned) => (11, 0),
        ("hip", _) => (10, card.ordinal() as i32),
        (_, Kind::Pinned) => (CPU, 0),
        (vendor, _) => return Err(PyBufferError::new_err(format!("DLPack has no device type for {vendor} memory"))),
    })
}

pub fn export(
    buffer: Bound<'_, Buffer>,
    stream: Option<isize>,
    is_versioned: bool,
    wanted: Option<(i32, i32)>,
    copies: bool,
) -> PyResult<Bound<'_, PyCapsule>> {
    let py = buffer.py();
    let device = device_of(py, buffer.try_borrow()?.bytes())?;
    let is_on_host = buffer.try_borrow()?.bytes().resource().kind() != Kind::Device;
    if let Some(wanted) = wanted.filter(|&wanted| wanted != device && !(is_on_host && wanted == (CPU, 0))) {
        return Err(PyBufferError::new_err(format!("the buffer is on DLPack's device {device:?}, not {wanted:?}")));
    }
    let consumer = match stream.unwrap_or(0) {
        NO_WAIT => None,
        handle @ 0.. => Some(AnyStream::of_handle(handle as usize)),
        handle => return Err(PyBufferError::new_err(format!("{handle} is no stream"))),
    };
    let buffer = if copies { Bound::new(py, buffer.try_borrow()?.copy(py)?)? } else { buffer };
    let mut lender = buffer.try_borrow_mut()?;
    lender.lend(py, consumer)?;
    // A consumer on the host has no stream to wait with.
    if is_on_host && stream.is_none() {
        let bytes = lender.bytes();
        without_gil(py, || bytes.stream().synchronize(bytes.card()))?;
    }
    drop(lender);
    let make = if is_versioned { capsule::<Versioned> } else { capsule::<Unversioned> };
    make(buffer, wanted.unwrap_or(device), if copies { IS_COPY } else { 0 })
}
