//! [`Device`] over the CANN runtime, in each card's primary context.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use super::Api;
use super::abi::*;
use super::runtime::Cann;
use crate::device::*;
use crate::{Error, Memory};

/// The runtime's number for an application, among its own modules.
const MODULE: u16 = 33;

pub struct CannCard {
    cann: Cann,
    ordinal: Ordinal,
    /// The device is never reset, since memory that was handed out may be used until the process ends.
    context: &'static OnceLock<Handle>,
}

/// By model, which takes a callback only once.
fn notices() -> MutexGuard<'static, BTreeMap<Handle, Vec<Notice>>> {
    static NOTICES: Mutex<BTreeMap<Handle, Vec<Notice>>> = Mutex::new(BTreeMap::new());
    NOTICES.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn give_notices(model: *mut c_void) {
    let due = notices().remove(&(model as Handle));
    due.into_iter().flatten().for_each(|notice| notice());
}

fn handle_of(stream: RawStream) -> Handle {
    if stream == RawStream::PER_THREAD { 0 } else { stream.0 }
}

impl CannCard {
    pub fn new(cann: Cann, ordinal: Ordinal) -> Self {
        Self { cann, ordinal, context: Box::leak(Box::default()) }
    }

    fn refusable(&self) -> Self {
        Self { cann: self.cann.refusable(), ..*self }
    }

    #[inline]
    fn within<T>(&self, call: impl FnOnce(&Api) -> Outcome<T>) -> Outcome<T> {
        self.cann.within(|api| {
            let before = self.make_current()?;
            let outcome = call(api);
            // SAFETY: this is what the thread had a moment ago.
            unsafe { self.restore(before) };
            outcome
        })
    }

    fn page_properties(&self) -> PhysicalProperties {
        let (side, device, module) = (SIDE_DEVICE, self.ordinal, MODULE.into());
        PhysicalProperties { side, device, module, page_type: HUGE_PAGES, ..Default::default() }
    }

    /// Asking a model of card that has none would leave an error each time.
    fn has_graphs(&self) -> bool {
        static FOUND: OnceLock<bool> = OnceLock::new();
        *FOUND.get_or_init(|| {
            let mut mode = CAPTURE_MODE_RELAXED;
            // SAFETY: the mode is a live local. The second exchange undoes the first.
            let mut exchange = |api: &Api| unsafe { checked!(api, rtThreadExchangeCaptureMode(&mut mode)) };
            !matches!(self.cann.refusable().within(|api| exchange(api).and(exchange(api))), Err(Error::Unsupported(_)))
        })
    }
}

impl Device for CannCard {
    fn ordinal(&self) -> u32 {
        self.ordinal as u32
    }

    fn memory(&self) -> Outcome<Memory> {
        let ask = |pool| {
            let mut memory = Memory::default();
            within!(self.refusable(), rtMemGetInfoEx(pool, &mut memory.free, &mut memory.total)).map(|()| memory)
        };
        ask(pool::HBM).ok().filter(|memory| memory.total > 0).map_or_else(|| ask(pool::DDR), Ok)
    }

    fn addressing(&self) -> Outcome<Addressing> {
        Ok(Addressing::None)
    }

    fn synchronize(&self) -> Outcome {
        within!(self, rtDeviceSynchronize())
    }

    fn make_current(&self) -> Outcome<usize> {
        let (api, mut before, mut context) = (self.cann.api, 0, 0);
        // SAFETY: the outputs are live locals, and the context exists. A thread with none gets no last error.
        unsafe {
            api.rtCtxGetCurrent(&mut before);
            match self.context.get() {
                Some(&own) if own == before => {}
                Some(&own) => checked!(api, rtCtxSetCurrent(own))?,
                None => {
                    checked!(api, rtSetDevice(self.ordinal))?;
                    checked!(api, rtCtxGetCurrent(&mut context))?;
                    self.context.get_or_init(|| context);
                }
            }
        }
        Ok(before)
    }

    unsafe fn restore(&self, before: usize) {
        if before != 0 && self.context.get() != Some(&before) {
            // SAFETY: the caller vouches for the context.
            unsafe { self.cann.api.rtCtxSetCurrent(before) };
        }
    }

    fn allocate(&self, kind: Kind, bytes: usize) -> Outcome<Address> {
        let (card, bytes) = (self.refusable(), bytes as u64);
        match kind {
            Kind::Device => within!(card, at = rtMalloc(&mut at, bytes, 0, MODULE)),
            Kind::Managed => within!(card, at = rtMemAllocManaged(&mut at, bytes, ATTACH_GLOBAL, MODULE)),
            Kind::Pinned => within!(card, at = rtMallocHost(&mut at, bytes, MODULE)),
            Kind::Pageable => Err(Error::Unsupported("allocating pageable memory")),
        }
    }

    unsafe fn free(&self, kind: Kind, address: Address) -> Outcome {
        match kind {
            Kind::Managed => within!(self, rtMemFreeManaged(address)),
            Kind::Pinned => within!(self, rtFreeHost(address)),
            _ => within!(self, rtFree(address)),
        }
    }

    unsafe fn register(&self, address: Address, bytes: usize) -> Outcome {
        within!(self.refusable(), rtHostRegisterV2(address, bytes as u64, REGISTER_MAPPED_AND_PINNED))
    }

    unsafe fn unregister(&self, address: Address) -> Outcome {
        within!(self, rtsHostUnregister(address))
    }

    unsafe fn ipc_handle(&self, _: Address) -> Outcome<[u8; 64]> {
        Err(Error::Unsupported("an IPC handle that any process can open"))
    }

    /// Only mapped memory has access rights. CANN does not tell one reservation from the next.
    fn allocation(&self, address: Address, _: Kind) -> Outcome<Option<Allocation>> {
        let (card, mut start, mut bytes) = (self.refusable(), 0, 0);
        let asked = within!(card, rtMemGetAddressRange(address, &mut start, &mut bytes));
        Ok(unless_absent(asked, &[INVALID_VALUE])?.map(|()| {
            let rights = within!(card, rtMemGetAccess(address, &[self.ordinal(), location::DEVICE], &mut 0));
            Allocation { range: start..start + bytes, family: rights.ok().map(|()| 0) }
        }))
    }

    fn new_pool(&self, options: PoolOptions) -> Outcome<RawPool> {
        if options.managed || options.exportable || options.fabric || options.decompression {
            return Err(Error::Unsupported("a stream-ordered pool of any but plain memory"));
        }
        let properties = PoolProperties { side: SIDE_DEVICE, device: self.ordinal, ..Default::default() };
        let pool = within!(self.refusable(), pool = rtMemPoolCreate(&mut pool, &properties))?;
        let threshold = (&raw const options.release_threshold).cast();
        if options.release_threshold > 0 {
            within!(self, rtMemPoolSetAttr(pool, POOL_RELEASE_THRESHOLD, threshold))
                .inspect_err(|_| drop(within!(self, rtMemPoolDestroy(pool))))?;
        }
        Ok(RawPool(pool))
    }

    unsafe fn destroy_pool(&self, pool: RawPool) -> Outcome {
        within!(self, rtMemPoolDestroy(pool.0))
    }

    unsafe fn allocate_in_order(&self, pool: RawPool, bytes: usize, stream: RawStream) -> Outcome<Address> {
        within!(self.refusable(), at = rtMemPoolMallocAsync(&mut at, bytes as u64, pool.0, handle_of(stream)))
    }

    unsafe fn free_in_order(&self, address: Address, stream: RawStream) -> Outcome {
        within!(self, rtMemPoolFreeAsync(address, handle_of(stream)))
    }

    fn page_size(&self) -> Outcome<usize> {
        let (card, properties) = (self.refusable(), self.page_properties());
        within!(card, bytes = rtMemGetAllocationGranularity(&properties, GRANULARITY_RECOMMENDED, &mut bytes))
    }

    fn reserve_addresses(&self, bytes: usize) -> Outcome<Address> {
        within!(self.refusable(), start = rtReserveMemAddress(&mut start, bytes, 0, 0, HUGE_PAGES.into()))
    }

    unsafe fn release_addresses(&self, start: Address, _: usize) -> Outcome {
        within!(self, rtReleaseMemAddress(start))
    }

    fn new_page(&self, bytes: usize) -> Outcome<Page> {
        within!(self.refusable(), page = rtMallocPhysical(&mut page, bytes, &self.page_properties(), 0)).map(Page)
    }

    unsafe fn release_page(&self, page: Page) -> Outcome {
        within!(self, rtFreePhysical(page.0))
    }

    unsafe fn map(&self, at: Address, bytes: usize, page: Page) -> Outcome {
        within!(self.refusable(), rtMapMem(at, bytes, 0, page.0, 0))
    }

    /// Mapping has given this card its access already.
    unsafe fn grant(&self, start: Address, bytes: usize, users: &[u32]) -> Outcome {
        users.iter().filter(|&&device| device != self.ordinal()).try_for_each(|&device| {
            let right = Access { flags: READ_WRITE, device, location: location::DEVICE, reserved: [0; 12] };
            within!(self.refusable(), rtMemSetAccess(start, bytes, &right, 1))
        })
    }

    unsafe fn unmap(&self, start: Address, bytes: usize, page_bytes: usize) -> Outcome {
        (start..start + bytes as u64).step_by(page_bytes).try_for_each(|at| within!(self, rtUnmapMem(at)))
    }

    fn new_stream(&self) -> Outcome<RawStream> {
        within!(self, stream = rtStreamCreate(&mut stream, 0)).map(RawStream)
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Outcome {
        within!(self, rtStreamDestroy(stream.0))
    }

    /// CANN's numbers of streams come again.
    unsafe fn stream_id(&self, _: RawStream) -> Outcome<Option<u64>> {
        Ok(None)
    }

    unsafe fn wait_for_stream(&self, stream: RawStream) -> Outcome {
        within!(self, rtStreamSynchronize(handle_of(stream)))
    }

    /// The id is the model's handle.
    unsafe fn capture(&self, stream: RawStream) -> Outcome<Option<u64>> {
        let (mut status, mut model) = (0, 0);
        // The default stream cannot be captured, and asking about it is an error.
        if handle_of(stream) != 0 && self.has_graphs() {
            within!(self, rtStreamGetCaptureInfo(stream.0, &mut status, &mut model))?;
        }
        Ok((status != 0).then_some(model as u64))
    }

    unsafe fn on_graph_end(&self, stream: RawStream, notice: Notice) -> Outcome {
        // SAFETY: the caller vouches for the stream.
        let model = unsafe { self.capture(stream) }?.filter(|&model| model != 0);
        let model = model.ok_or(Error::Call { call: "rtStreamGetCaptureInfo", status: INVALID_VALUE })? as Handle;
        let mut notices = notices();
        if !notices.contains_key(&model) {
            within!(self.refusable(), rtModelDestroyRegisterCallback(model, give_notices, model as *mut c_void))?;
        }
        notices.entry(model).or_default().push(notice);
        Ok(())
    }

    fn exchange_capture_mode(&self, mut mode: CaptureMode) -> CaptureMode {
        let _ = self.has_graphs().then(|| within!(self.cann, rtThreadExchangeCaptureMode(&mut mode.0)));
        mode
    }

    fn new_event(&self, timed: bool) -> Outcome<RawEvent> {
        let flags = EVENT_ORDERS_STREAMS | if timed { EVENT_TIMED } else { 0 };
        within!(self, event = rtEventCreateExWithFlag(&mut event, flags)).map(RawEvent)
    }

    unsafe fn destroy_event(&self, event: RawEvent) -> Outcome {
        within!(self, rtEventDestroy(event.0))
    }

    unsafe fn record(&self, event: RawEvent, stream: RawStream) -> Outcome {
        within!(self, rtEventRecord(event.0, handle_of(stream)))
    }

    unsafe fn has_passed(&self, event: RawEvent) -> Outcome<bool> {
        within!(self, is_done = rtEventQueryStatus(event.0, &mut is_done)).map(|is_done: i32| is_done != 0)
    }

    unsafe fn wait_for_event(&self, event: RawEvent) -> Outcome {
        within!(self, rtEventSynchronize(event.0))
    }

    unsafe fn order_after(&self, stream: RawStream, event: RawEvent) -> Outcome {
        within!(self, rtStreamWaitEvent(handle_of(stream), event.0))
    }

    unsafe fn elapsed(&self, start: RawEvent, end: RawEvent) -> Outcome<Duration> {
        within!(self, time = rtEventElapsedTime(&mut time, start.0, end.0)).map(of_milliseconds)
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize, stream: RawStream) -> Outcome {
        within!(self, rtMemcpyAsync(to, bytes as u64, from, bytes as u64, COPY_BY_ADDRESSES, handle_of(stream)))
    }

    unsafe fn call_on_host(&self, stream: RawStream, notice: Notice) -> Outcome {
        within!(self, rtsLaunchHostFunc(handle_of(stream), give_notice, notice_as_data(notice)))
    }

    unsafe fn fill(&self, to: Address, value: u8, bytes: usize, stream: RawStream) -> Outcome {
        within!(self, rtMemsetAsync(to, bytes as u64, value.into(), bytes as u64, handle_of(stream)))
    }

    unsafe fn prefetch(&self, start: Address, bytes: usize, to: Place, stream: RawStream) -> Outcome {
        let to = Location::of(to, self.ordinal);
        within!(self.refusable(), rtMemManagedPrefetchAsync(start, bytes, to, 0, handle_of(stream)))
    }

    unsafe fn prefer(&self, start: Address, bytes: usize, place: Place) -> Outcome {
        let place = Location::of(place, self.ordinal);
        within!(self.refusable(), rtMemManagedAdvise(start, bytes as u64, ADVISE_PREFERRED_LOCATION, place))
    }

    unsafe fn load_module(&self, image: &[u8]) -> Outcome<RawModule> {
        let bytes = image.len().saturating_sub(1) as u64;
        within!(self.refusable(), binary = rtsBinaryLoadFromData(image.as_ptr(), bytes, 0, &mut binary)).map(RawModule)
    }

    unsafe fn unload_module(&self, module: RawModule) -> Outcome {
        within!(self, rtsBinaryUnload(module.0))
    }

    unsafe fn kernel(&self, module: RawModule, name: &CStr) -> Outcome<Option<RawKernel>> {
        let found = within!(self.refusable(), kernel = rtsFuncGetByName(module.0, name.as_ptr(), &mut kernel));
        unless_absent(found.map(RawKernel), &[INVALID_VALUE])
    }

    unsafe fn launch(&self, kernel: RawKernel, shape: &Shape, arguments: &[*const u64], stream: RawStream) -> Outcome {
        let ([blocks, 1, 1], [1, 1, 1]) = (shape.grid, shape.block) else {
            return Err(Error::Unsupported("a launch with threads, or with a grid of several dimensions,"));
        };
        within!(self, rtLaunchKernelWithArgsArray(kernel.0, blocks, handle_of(stream), 0, arguments.as_ptr()))
    }
}
