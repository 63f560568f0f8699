//! [`Probe`] over the CANN runtime.

use std::cell::OnceCell;
use std::marker::PhantomData;
use std::time::Duration;

use super::abi::*;
use super::{Api, LIBRARY};
use crate::binding::load;
use crate::copier::{BUFFER_BYTES, Copier};
use crate::{Buffer, Error, Memory, Probe, Route};

/// The runtime's number for an application, among its own modules.
const MODULE: u16 = 33;

/// The first device, current on the thread that opened it.
pub struct CannDevice {
    api: Api,
    stream: Handle,
    /// What [`Probe::spin`] copies within.
    scratch: DevicePointer,
    copier: OnceCell<Copier>,
    pool: OnceCell<Handle>,
    one_thread: PhantomData<*const ()>,
}

impl CannDevice {
    pub fn open() -> Result<Self, Error> {
        let home = std::env::var("ASCEND_HOME_PATH").unwrap_or("/usr/local/Ascend/ascend-toolkit/latest".into());
        let (mut stream, mut scratch) = (0, 0);
        // SAFETY: the symbols come from the runtime, which stays loaded. The outputs are live locals.
        let api = unsafe {
            let api = Api::resolve(load(LIBRARY, [format!("{home}/lib64/{LIBRARY}")])?);
            checked!(api, rtSetDevice(0))?;
            checked!(api, rtStreamCreate(&mut stream, 0))?;
            checked!(api, rtMalloc(&mut scratch, BUFFER_BYTES as u64, 0, MODULE))?;
            api
        };
        Ok(Self { api, stream, scratch, copier: OnceCell::new(), pool: OnceCell::new(), one_thread: PhantomData })
    }

    fn copy(&self, count: u32, bytes: usize) -> Result<(), Error> {
        let (from, to, bytes) = (self.scratch, self.scratch + bytes as u64, bytes as u64);
        // SAFETY: a copier's size is half the buffer at most.
        (0..count).try_for_each(|_| unsafe {
            checked!(self.api, rtMemcpyAsync(to, bytes, from, bytes, COPY_DEVICE_TO_DEVICE, self.stream))
        })
    }

    fn time_copies(&self, count: u32, bytes: usize) -> Result<Duration, Error> {
        let (mut start, mut end, mut milliseconds) = (0, 0, 0.0);
        // SAFETY: the outputs are live locals, and each event is used between its making and its end.
        unsafe {
            checked!(self.api, rtEventCreateWithFlag(&mut start, EVENT_TIMED))?;
            checked!(self.api, rtEventCreateWithFlag(&mut end, EVENT_TIMED))?;
            checked!(self.api, rtEventRecord(start, self.stream))?;
            self.copy(count, bytes)?;
            checked!(self.api, rtEventRecord(end, self.stream))?;
            self.synchronize()?;
            checked!(self.api, rtEventElapsedTime(&mut milliseconds, start, end))?;
            [start, end].into_iter().try_for_each(|event| checked!(self.api, rtEventDestroy(event)))?;
        }
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }

    fn pool(&self) -> Result<Handle, Error> {
        let mut pool = self.pool.get().copied().unwrap_or(0);
        if pool == 0 {
            let properties = PoolProperties { side: SIDE_DEVICE, ..PoolProperties::default() };
            // SAFETY: both pointers are to live locals.
            unsafe { checked!(self.api, rtMemPoolCreate(&mut pool, &properties)) }?;
        }
        Ok(*self.pool.get_or_init(|| pool))
    }
}

impl Drop for CannDevice {
    fn drop(&mut self) {
        // SAFETY: this balances the selection in `open`, and frees all that was made since.
        unsafe { self.api.rtDeviceReset(0) };
    }
}

impl Probe for CannDevice {
    fn memory(&self) -> Result<Memory, Error> {
        let ask = |pool| {
            let mut memory = Memory::default();
            // SAFETY: both pointers are to a live local.
            unsafe { checked!(self.api, rtMemGetInfoEx(pool, &mut memory.free, &mut memory.total)) }.map(|()| memory)
        };
        ask(pool::HBM).ok().filter(|memory| memory.total > 0).map_or_else(|| ask(pool::DDR), Ok)
    }

    fn allocate(&self, route: Route, bytes: usize) -> Result<Box<dyn Buffer + '_>, Error> {
        let (mut pointer, bytes) = (0, bytes as u64);
        // SAFETY: `pointer` is a live local.
        let taken = unsafe {
            match route {
                Route::Plain => checked!(self.api, rtMalloc(&mut pointer, bytes, 0, MODULE)),
                Route::Managed => checked!(self.api, rtMemAllocManaged(&mut pointer, bytes, ATTACH_GLOBAL, MODULE)),
                Route::StreamOrdered => self
                    .pool()
                    .and_then(|pool| checked!(self.api, rtMemPoolMallocAsync(&mut pointer, bytes, pool, self.stream))),
            }
        };
        match taken {
            Err(Error::Call { status: NOT_SUPPORTED, .. }) => Err(Error::NoSuchRoute),
            taken => taken.map(|()| Box::new(CannBuffer { device: self, route, pointer }) as _),
        }
    }

    fn prepare_to_spin(&self) -> Result<(), Error> {
        let copier = Copier::calibrate(|count, bytes| self.time_copies(count, bytes))?;
        self.copier.get_or_init(|| copier);
        Ok(())
    }

    fn spin(&self, duration: Duration) -> Result<(), Error> {
        match self.copier.get() {
            Some(copier) => self.copy(copier.count(duration), copier.bytes),
            None => self.prepare_to_spin().and_then(|()| self.spin(duration)),
        }
    }

    fn synchronize(&self) -> Result<(), Error> {
        // SAFETY: the stream exists.
        unsafe { checked!(self.api, rtStreamSynchronize(self.stream)) }
    }
}

struct CannBuffer<'a> {
    device: &'a CannDevice,
    route: Route,
    pointer: DevicePointer,
}

impl Buffer for CannBuffer<'_> {}

impl Drop for CannBuffer<'_> {
    fn drop(&mut self) {
        let CannDevice { api, stream, .. } = self.device;
        // SAFETY: the buffer owns the pointer, and borrows the device that keeps it valid.
        unsafe {
            match self.route {
                Route::Plain => api.rtFree(self.pointer),
                Route::Managed => api.rtMemFreeManaged(self.pointer),
                Route::StreamOrdered => api.rtMemPoolFreeAsync(self.pointer, *stream),
            }
        };
    }
}
