//! File IO.

use std::ffi::{c_char, c_int, c_void};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use gpuslice::file::{self, Batch, Direction, File, Part, Request, Span, Timing};
use gpuslice::{Address, Error, Result};

use crate::arguments::{array, null, path};
use crate::buffers::{BUFFERS, gpuslice_buffer};
use crate::handles::Handles;
use crate::status::{attempt, failed, give};
use crate::streams::borrowed;

/// A regular file. Requests that are under way keep it open.
pub struct gpuslice_file;
/// Requests that run side by side, in no order. A batch of one is a future.
pub struct gpuslice_batch;

pub static FILES: Handles<gpuslice_file, File> = Handles::new("file");
static BATCHES: Handles<gpuslice_batch, Batch> = Handles::new("batch");

#[repr(C)]
pub struct gpuslice_io {
    file: *mut gpuslice_file,
    /// From the memory to the file, and not the other way.
    is_write: bool,
    /// Memory of any kind. It reaches to the end of its allocation, and waits for the default stream.
    pointer: *mut c_void,
    /// If not NULL, this is the memory, with its own size and stream.
    buffer: *mut gpuslice_buffer,
    size: usize,
    file_offset: u64,
    buffer_offset: usize,
}

#[repr(C)]
pub struct gpuslice_io_outcome {
    status: c_int,
    bytes: usize,
}

/// The bytes that this process has moved, by each path.
#[repr(C)]
#[derive(Default)]
pub struct gpuslice_traffic {
    page_cache: u64,
    /// Direct IO through io_uring.
    ring: u64,
    /// Direct IO by plain calls.
    direct: u64,
    /// The runtime's own file calls.
    vendor: u64,
}

impl gpuslice_io {
    fn request(&self) -> Result<Request<'static>> {
        let span = match self.buffer.is_null() {
            true => Span::at(self.pointer as Address),
            false => BUFFERS.get(self.buffer)?.lock().unbound_span(),
        };
        let part = Part { size: self.size, file_offset: self.file_offset, buffer_offset: self.buffer_offset };
        Ok(FILES.get(self.file)?.request(if self.is_write { Direction::Write } else { Direction::Read }, span, part))
    }
}

/// For reading, or with `writable` for writing too. Then it is made if need be, and never emptied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_file_open(
    name: *const c_char,
    writable: bool,
    out: Option<&mut *mut gpuslice_file>,
) -> c_int {
    let mut options = std::fs::File::options();
    // SAFETY: the C caller passes null or a string.
    give(out, || FILES.add(File::with(unsafe { path(name) }?, options.read(true).write(writable).create(writable))?))
}

/// The same file with the same rights. The descriptor keeps its flags and position, and may be closed afterwards.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_file_from_descriptor(descriptor: c_int, out: Option<&mut *mut gpuslice_file>) -> c_int {
    give(out, || match descriptor {
        ..0 => Err(Error::Invalid(format!("{descriptor} is no file descriptor"))),
        // SAFETY: it is only copied, which fails if it is closed.
        _ => FILES.add(File::from_fd(unsafe { BorrowedFd::borrow_raw(descriptor) })?),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_file_release(file: *mut gpuslice_file) -> c_int {
    attempt(|| FILES.remove(file).map(drop))
}

/// Gives the bytes that were moved, which for a read are fewer if the file ends first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_io_perform(io: Option<&gpuslice_io>, out: Option<&mut usize>) -> c_int {
    // SAFETY: the C caller vouches for the memory.
    give(out, || unsafe { file::perform(io.ok_or_else(|| null("request"))?.request()?) })
}

/// Returns at once. The memory must stay until the batch is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_io_submit(
    ios: *const gpuslice_io,
    count: usize,
    out: Option<&mut *mut gpuslice_batch>,
) -> c_int {
    // SAFETY: the C caller vouches for the array, and for the memory.
    give(out, || unsafe {
        let requests = array(ios, count, "array of requests")?.as_ref().iter().map(gpuslice_io::request);
        BATCHES.add(file::submit(requests.collect::<Result<Vec<_>>>()?))
    })
}

/// Queues the request on a stream, which writes `outcome` when it has done it. Until then that and the memory must stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_io_enqueue(
    io: Option<&gpuslice_io>,
    stream: *mut c_void,
    outcome: *mut gpuslice_io_outcome,
) -> c_int {
    attempt(|| {
        let Request { direction, file, span, part } = io.ok_or_else(|| null("request"))?.request()?;
        let place = Some(outcome as usize).filter(|&place| place != 0).ok_or_else(|| null("outcome"))?;
        let report = move |moved: Result<usize>| {
            let (status, bytes) = moved.map_or_else(|error| (failed(error) as c_int, 0), |bytes| (0, bytes));
            // SAFETY: the C caller keeps the place until now.
            unsafe { (place as *mut gpuslice_io_outcome).write(gpuslice_io_outcome { status, bytes }) }
        };
        // SAFETY: the C caller vouches for the memory.
        unsafe { file::enqueue((direction, file, span), Timing::Now(part), borrowed(stream), report) }
    })
}

/// Waits until `count` requests are done, or all, or for `seconds` unless that is negative. Gives how many are.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_batch_wait(
    batch: *mut gpuslice_batch,
    count: usize,
    seconds: f64,
    out: Option<&mut usize>,
) -> c_int {
    give(out, || Ok(BATCHES.get(batch)?.wait_for(count, Duration::try_from_secs_f64(seconds).ok())))
}

/// Gives the status and the bytes of a request that is done.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_batch_outcome(batch: *mut gpuslice_batch, request: usize, out: Option<&mut usize>) -> c_int {
    let pending = || Err(Error::Invalid(format!("request {request} of the batch is not done, or there is none")));
    give(out, || BATCHES.get(batch)?.outcome(request).unwrap_or_else(pending))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_batch_is_done(batch: *mut gpuslice_batch, request: usize, out: Option<&mut bool>) -> c_int {
    give(out, || Ok(BATCHES.get(batch)?.outcome(request).is_some()))
}

/// Moves no more than is under way. A request that is cut short ends with GPUSLICE_CANCELLED.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_batch_cancel(batch: *mut gpuslice_batch) -> c_int {
    attempt(|| BATCHES.get(batch).map(Batch::cancel))
}

/// Waits for its requests.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_batch_release(batch: *mut gpuslice_batch) -> c_int {
    attempt(|| BATCHES.remove(batch).map(drop))
}

/// Ends the memory at exactly this pointer after `size` bytes. IO needs no registration, and is no faster for one.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_io_register(pointer: *mut c_void, size: usize) -> c_int {
    let twice = || Error::Invalid(format!("{pointer:p} is registered already"));
    attempt(|| file::register(pointer as Address, size)?.then_some(()).ok_or_else(twice))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_io_deregister(pointer: *mut c_void) -> c_int {
    let unknown = || Error::Invalid(format!("{pointer:p} is not registered"));
    attempt(|| file::deregister(pointer as Address).then_some(()).ok_or_else(unknown))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_io_traffic(out: Option<&mut gpuslice_traffic>) -> c_int {
    let file::Traffic { page_cache, ring, direct, vendor } = file::traffic();
    give(out, || Ok(gpuslice_traffic { page_cache, ring, direct, vendor }))
}
