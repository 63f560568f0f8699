//! The checks that a pointer from C can be given.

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
