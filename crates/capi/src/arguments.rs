//! The checks that a pointer from C can be given.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

use gpuslice::{Error, Result};

#[cold]
pub fn null(what: &str) -> Error {
    Error::Invalid(format!("the {what} is a null pointer"))
}

/// An empty one may be null.
pub fn array<T>(start: *const T, len: usize, what: &str) -> Result<NonNull<[T]>> {
    std::alloc::Layout::array::<T>(len)
        .map_err(|_| Error::Invalid(format!("the {what}'s length, {len}, overflows")))?;
    let start = NonNull::new(start.cast_mut()).or((len == 0).then(NonNull::dangling));
    Ok(NonNull::slice_from_raw_parts(start.ok_or_else(|| null(what))?, len))
}

/// # Safety
/// It is null, or a C string that outlives the result.
pub unsafe fn text<'a>(start: *const c_char, what: &str) -> Result<&'a CStr> {
    // SAFETY: the caller vouches for the string.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }).ok_or_else(|| null(what))
}

/// # Safety
/// As for [`text`].
pub unsafe fn path<'a>(start: *const c_char) -> Result<&'a Path> {
    // SAFETY: the caller's promise is passed on.
    Ok(Path::new(OsStr::from_bytes(unsafe { text(start, "path") }?.to_bytes())))
}

/// Null gives the empty text.
///
/// # Safety
/// As for [`text`].
#[inline]
pub unsafe fn utf8<'a>(start: *const c_char, what: &str) -> Result<&'a str> {
    // SAFETY: the caller's promise is passed on.
    let text = if start.is_null() { c"" } else { unsafe { text(start, what) }? };
    text.to_str().map_err(|_| Error::Invalid(format!("the {what} {text:?} is not UTF-8")))
}
