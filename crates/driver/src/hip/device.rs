//! [`Probe`] over HIP.

use std::cell::OnceCell;
use std::marker::PhantomData;
use std::time::Duration;

use super::abi::*;
use super::{Api, LIBRARIES, LIBRARY};
use crate::binding::load;
use crate::copier::{BUFFER_BYTES, Copier};
use crate::{Buffer, Error, Memory, Probe, Route};

/// The first card, current on the thread that opened it.
pub struct HipDevice {
    api: Api,
    /// With the buffer that it copies in. Made on the first need, and never freed.
    copier: OnceCell<(Copier, DevicePointer)>,
    one_thread: PhantomData<*const ()>,
}

impl HipDevice {
    pub fn open() -> Result<Self, Error> {
        // ROCm is often not among the loader's folders.
        let home = std::env::var("ROCM_PATH").unwrap_or("/opt/rocm".into());
        let names = LIBRARIES.map(|name| name.to_string_lossy().into_owned());
        let paths = names.iter().cloned().chain(names.iter().map(|name| format!("{home}/lib/{name}")));
        // SAFETY: the symbols come from the runtime, which stays loaded. Freeing nothing is how it is started.
        unsafe {
            let api = Api::resolve(load(LIBRARY, paths)?);
            checked!(api, hipSetDevice(0))?;
            checked!(api, hipFree(0))?;
            Ok(Self { api, copier: OnceCell::new(), one_thread: PhantomData })
        }
    }

    fn copy(&self, buffer: DevicePointer, count: u32, bytes: usize) -> Result<(), Error> {
        // SAFETY: the buffer has twice as many bytes.
        let copy = |_| unsafe { checked!(self.api, hipMemcpyDtoDAsync(buffer + bytes as u64, buffer, bytes, 0)) };
        (0..count).try_for_each(copy)
    }

    fn copier(&self) -> Result<&(Copier, DevicePointer), Error> {
        self.copier.get().map_or_else(|| self.calibrate().map(|made| self.copier.get_or_init(|| made)), Ok)
    }

    fn calibrate(&self) -> Result<(Copier, DevicePointer), Error> {
        let (api, mut buffer, mut start, mut end) = (&self.api, 0, 0, 0);
        // SAFETY: the outputs are live locals, and the events are used only while they exist.
        unsafe {
            checked!(api, hipMalloc(&mut buffer, BUFFER_BYTES))?;
            checked!(api, hipEventCreateWithFlags(&mut start, 0))?;
            checked!(api, hipEventCreateWithFlags(&mut end, 0))?;
            let copier = Copier::calibrate(|count, bytes| {
                let mut milliseconds = 0.0;
                checked!(api, hipEventRecord(start, NULL_STREAM))?;
                self.copy(buffer, count, bytes)?;
                checked!(api, hipEventRecord(end, NULL_STREAM))?;
                checked!(api, hipEventSynchronize(end))?;
                checked!(api, hipEventElapsedTime(&mut milliseconds, start, end))?;
                Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
            });
            api.hipEventDestroy(start);
            api.hipEventDestroy(end);
            Ok((copier?, buffer))
        }
    }
}

impl Probe for HipDevice {
    fn memory(&self) -> Result<Memory, Error> {
        let mut memory = Memory::default();
        // SAFETY: both pointers are into a live local.
        unsafe { checked!(self.api, hipMemGetInfo(&mut memory.free, &mut memory.total)) }.map(|()| memory)
    }

    fn allocate(&self, route: Route, bytes: usize) -> Result<Box<dyn Buffer + '_>, Error> {
        let mut pointer = 0;
        // SAFETY: `pointer` is a live local.
        unsafe {
            match route {
                Route::Plain => checked!(self.api, hipMalloc(&mut pointer, bytes)),
                Route::StreamOrdered => checked!(self.api, hipMallocAsync(&mut pointer, bytes, NULL_STREAM)),
                Route::Managed => checked!(self.api, hipMallocManaged(&mut pointer, bytes, ATTACH_GLOBAL)),
            }
        }?;
        Ok(Box::new(HipBuffer { api: &self.api, pointer }))
    }

    fn prepare_to_spin(&self) -> Result<(), Error> {
        self.copier().map(drop)
    }

    fn spin(&self, duration: Duration) -> Result<(), Error> {
        let (copier, buffer) = self.copier()?;
        self.copy(*buffer, copier.count(duration), copier.bytes)
    }

    fn synchronize(&self) -> Result<(), Error> {
        // SAFETY: the call takes no arguments.
        unsafe { checked!(self.api, hipDeviceSynchronize()) }
    }
}

struct HipBuffer<'a> {
    api: &'a Api,
    pointer: DevicePointer,
}

impl Buffer for HipBuffer<'_> {}

impl Drop for HipBuffer<'_> {
    fn drop(&mut self) {
        // SAFETY: the buffer owns the pointer.
        unsafe { self.api.hipFree(self.pointer) };
    }
}
