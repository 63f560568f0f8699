//! [`Probe`] over the CUDA driver API.

use std::ffi::{CString, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::time::Duration;

use super::abi::*;
use super::{Api, KERNELS, LIBRARY};
use crate::binding::load;
use crate::{Buffer, Error, Memory, Probe, Route};

/// A card's primary context, current on the thread that opened it.
pub struct CudaDevice {
    api: Api,
    ordinal: Ordinal,
    spin: Handle,
    one_thread: PhantomData<*const ()>,
}

impl CudaDevice {
    pub fn open(ordinal: Ordinal) -> Result<Self, Error> {
        // SAFETY: the symbols come from the driver, which stays loaded.
        let api = unsafe { Api::resolve(load::<&str>(LIBRARY, [])?) };
        let image = CString::new(KERNELS).expect("PTX has no NUL");
        let (mut context, mut module) = (0, 0);
        // SAFETY: every pointer is to a live local of the type that the call expects.
        unsafe {
            checked!(api, cuInit(0))?;
            checked!(api, cuDevicePrimaryCtxRetain(&mut context, ordinal))?;
            let mut device = Self { api, ordinal, spin: 0, one_thread: PhantomData };
            checked!(device.api, cuCtxSetCurrent(context))?;
            checked!(device.api, cuModuleLoadData(&mut module, image.as_ptr().cast()))?;
            checked!(device.api, cuModuleGetFunction(&mut device.spin, module, c"spin".as_ptr()))?;
            Ok(device)
        }
    }
}

impl Drop for CudaDevice {
    fn drop(&mut self) {
        // SAFETY: this balances the retain in `open`.
        unsafe { self.api.cuDevicePrimaryCtxRelease_v2(self.ordinal) };
    }
}

impl Probe for CudaDevice {
    fn memory(&self) -> Result<Memory, Error> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are to live locals.
        unsafe { checked!(self.api, cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(Memory { total: total as u64, free: free as u64 })
    }

    fn allocate(&self, route: Route, bytes: usize) -> Result<Box<dyn Buffer + '_>, Error> {
        let mut pointer = 0;
        // SAFETY: `pointer` is a live local.
        unsafe {
            match route {
                Route::Plain => checked!(self.api, cuMemAlloc_v2(&mut pointer, bytes)),
                Route::StreamOrdered => checked!(self.api, cuMemAllocAsync(&mut pointer, bytes, LEGACY_STREAM)),
                Route::Managed => checked!(self.api, cuMemAllocManaged(&mut pointer, bytes, ATTACH_GLOBAL)),
            }
        }?;
        Ok(Box::new(CudaBuffer { api: &self.api, pointer }))
    }

    fn spin(&self, duration: Duration) -> Result<(), Error> {
        let mut nanoseconds = duration.as_nanos() as u64;
        let mut arguments = [(&raw mut nanoseconds).cast::<c_void>()];
        let arguments = arguments.as_mut_ptr();
        // SAFETY: `spin` takes one 64-bit argument, which the driver copies before it returns.
        unsafe {
            checked!(self.api, cuLaunchKernel(self.spin, 1, 1, 1, 1, 1, 1, 0, LEGACY_STREAM, arguments, null_mut()))
        }
    }

    fn synchronize(&self) -> Result<(), Error> {
        // SAFETY: the call takes no arguments.
        unsafe { checked!(self.api, cuCtxSynchronize()) }
    }
}

struct CudaBuffer<'a> {
    api: &'a Api,
    pointer: DevicePointer,
}

impl Buffer for CudaBuffer<'_> {}

impl Drop for CudaBuffer<'_> {
    fn drop(&mut self) {
        // SAFETY: the buffer owns the pointer, and borrows the device that keeps its context alive.
        unsafe { self.api.cuMemFree_v2(self.pointer) };
    }
}
