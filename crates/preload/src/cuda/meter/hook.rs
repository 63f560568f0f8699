//! Which requests are NVIDIA's, and where their arguments are.

use std::ffi::{c_int, c_ulong, c_void};

use gpuslice_driver::cuda::rm::{self, Argument, Transfer};

use super::Request;
use crate::cuda::managed::validate_range;
use crate::ioctl::Call;
use crate::process::Process;

#[inline]
pub fn is_watched(request: c_ulong) -> bool {
    rm::decode(request).is_some() || request == rm::VALIDATE_MANAGED
}

/// # Safety
/// The first three are the arguments of `call`.
pub unsafe fn handle(fd: c_int, request: c_ulong, pointer: *mut c_void, call: &mut Call<'_>) {
    let mut send = || call.send();
    if let Some((mut number, size)) = rm::decode(request)
        && let Some(process) = Process::get()
    {
        // SAFETY: the caller passes an argument of the size that the request states, to be read and written.
        let mut argument = unsafe { Argument::new(pointer as u64, size) };
        if number == rm::TRANSFER
            && let Some(inner) = argument.read::<Transfer>()
            // SAFETY: the wrapper states the same of the request inside it.
            && let Some(wrapped) = unsafe { Argument::if_readable(inner.argument, inner.size as usize) }
        {
            (number, argument) = (inner.number as u8, wrapped);
        }
        Request { process, fd, argument, send: &mut send }.handle(number);
    } else if let Some(process) = Process::current().filter(|_| request == rm::VALIDATE_MANAGED) {
        // SAFETY: these are the caller's own.
        unsafe { validate_range(process, fd, pointer as u64, &mut send) };
    } else {
        send();
    }
}
