use std::ffi::{c_int, c_void};

use gpuslice::memory::Buffer;
use parking_lot::Mutex;

use crate::arguments::array;
use crate::handles::Handles;
use crate::resources::{gpuslice_resource, shared};
use crate::status::{attempt, give};
use crate::streams::{borrowed, raw};

/// Uninitialised bytes that keep their resource alive. Each stream that a buffer is given must outlive it.
pub struct gpuslice_buffer;

pub static BUFFERS: Handles<gpuslice_buffer, Mutex<Buffer<'static>>> = Handles::new("buffer");

#[repr(C)]
#[derive(Default)]
pub struct gpuslice_buffer_info {
    pointer: *mut c_void,
    size: usize,
    capacity: usize,
    stream: *mut c_void,
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_buffer_create(
    resource: *mut gpuslice_resource,
    bytes: usize,
    stream: *mut c_void,
    out: Option<&mut *mut gpuslice_buffer>,
) -> c_int {
    give(out, || BUFFERS.add(Buffer::new(shared(resource)?, bytes, borrowed(stream))?.into()))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_buffer_clone(buffer: *mut gpuslice_buffer, out: Option<&mut *mut gpuslice_buffer>) -> c_int {
    give(out, || BUFFERS.add(BUFFERS.get(buffer)?.lock().try_clone()?.into()))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_buffer_describe(
    buffer: *mut gpuslice_buffer,
    out: Option<&mut gpuslice_buffer_info>,
) -> c_int {
    give(out, || {
        let buffer = BUFFERS.get(buffer)?.lock();
        let (pointer, stream) = (buffer.address() as _, raw(buffer.stream()));
        Ok(gpuslice_buffer_info { pointer, size: buffer.len(), capacity: buffer.capacity(), stream })
    })
}

/// Keeps the contents. The buffer moves only if it grows past its capacity.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_buffer_resize(buffer: *mut gpuslice_buffer, bytes: usize) -> c_int {
    attempt(|| BUFFERS.get(buffer)?.lock().resize(bytes))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_buffer_reserve(buffer: *mut gpuslice_buffer, capacity: usize) -> c_int {
    attempt(|| BUFFERS.get(buffer)?.lock().reserve(capacity))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_buffer_shrink_to_fit(buffer: *mut gpuslice_buffer) -> c_int {
    attempt(|| BUFFERS.get(buffer)?.lock().shrink_to_fit())
}

/// Returns once the copy is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_buffer_copy_from_host(
    buffer: *mut gpuslice_buffer,
    offset: usize,
    from: *const c_void,
    bytes: usize,
) -> c_int {
    attempt(|| {
        // SAFETY: the C caller vouches for the range.
        let from = unsafe { array(from.cast(), bytes, "host memory")?.as_ref() };
        BUFFERS.get(buffer)?.lock().copy_from_host(offset, from)
    })
}

/// Returns once the copy is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_buffer_copy_to_host(
    buffer: *mut gpuslice_buffer,
    offset: usize,
    to: *mut c_void,
    bytes: usize,
) -> c_int {
    attempt(|| {
        // SAFETY: the C caller vouches for the range.
        let to = unsafe { array(to.cast(), bytes, "host memory")?.as_mut() };
        BUFFERS.get(buffer)?.lock().copy_to_host(offset, to)
    })
}

/// Moves to another stream, which is made to wait for the present one.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_buffer_set_stream(buffer: *mut gpuslice_buffer, stream: *mut c_void) -> c_int {
    attempt(|| BUFFERS.get(buffer)?.lock().set_stream(borrowed(stream)))
}

/// Like gpuslice_record_use, and works over any resource.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_buffer_record_use(buffer: *mut gpuslice_buffer, stream: *mut c_void) -> c_int {
    attempt(|| BUFFERS.get(buffer)?.lock().record_use(borrowed(stream)))
}

/// Frees its block on its stream.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_buffer_release(buffer: *mut gpuslice_buffer) -> c_int {
    attempt(|| BUFFERS.remove(buffer)?.map_or(Ok(()), |buffer| buffer.into_inner().free()))
}
