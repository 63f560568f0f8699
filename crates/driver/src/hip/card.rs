//! [`Device`] over HIP.

use std::ffi::CStr;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use super::Api;
use super::abi::*;
use super::runtime::Hip;
use crate::device::*;
use crate::last_error::{LastError, Risk};
use crate::{Error, Memory};

/// Stands for a thread's mode that was left as it is.
const UNCHANGED: CaptureMode = CaptureMode(-1);

pub struct HipCard {
    pub hip: Hip,
    pub ordinal: Ordinal,
}

impl HipCard {
    fn refusable(&self) -> Self {
        Self { hip: self.hip.at(Risk::Refusable), ..*self }
    }

    #[inline]
    fn on(&self, stream: RawStream) -> Self {
        Self { hip: if stream == RawStream::PER_THREAD { self.hip.at(Risk::OfThread) } else { self.hip }, ..*self }
    }

    #[inline]
    fn within<T>(&self, call: impl FnOnce(&Api) -> Outcome<T>) -> Outcome<T> {
        self.hip.within(|api| {
            let before = self.select()?;
            let outcome = call(api);
            self.return_to(before);
            outcome
        })
    }

    /// Gives the thread's device before.
    #[inline]
    fn select(&self) -> Outcome<Ordinal> {
        let before = self.hip.device().max(0);
        if before != self.ordinal {
            // SAFETY: HIP checks the number.
            unsafe { checked!(self.hip.api, hipSetDevice(self.ordinal)) }?;
        }
        Ok(before)
    }

    #[inline]
    fn return_to(&self, before: Ordinal) {
        if before != self.ordinal {
            // SAFETY: HIP checks the number.
            unsafe { self.hip.api.hipSetDevice(before) };
        }
    }

    fn attribute(&self, attribute: i32) -> Outcome<bool> {
        within!(self.hip, value = hipDeviceGetAttribute(&mut value, attribute, self.ordinal)).map(|it: i32| it != 0)
    }

    fn place(&self, place: Place) -> Ordinal {
        if place == Place::Card { self.ordinal } else { HOST }
    }

    /// The id and the graph of the stream's capture.
    fn capture_info(&self, stream: RawStream) -> Outcome<Option<(u64, Handle)>> {
        let (mut status, mut id, mut graph) = (0, 0, 0);
        within!(
            self.on(stream),
            hipStreamGetCaptureInfo_v2(stream.0, &mut status, &mut id, &mut graph, null_mut(), null_mut())
        )?;
        Ok((status != 0).then_some((id, graph)))
    }
}

impl Device for HipCard {
    fn ordinal(&self) -> u32 {
        self.ordinal as u32
    }

    fn memory(&self) -> Outcome<Memory> {
        let mut memory = Memory::default();
        within!(self, hipMemGetInfo(&mut memory.free, &mut memory.total)).map(|()| memory)
    }

    fn addressing(&self) -> Outcome<Addressing> {
        Ok(Addressing::of(self.attribute(ATTRIBUTE_PAGEABLE_ACCESS)?, self.attribute(ATTRIBUTE_HOST_PAGE_TABLES)?))
    }

    fn synchronize(&self) -> Outcome {
        within!(self, hipDeviceSynchronize())
    }

    fn make_current(&self) -> Outcome<usize> {
        self.hip.at(Risk::OfThread).within(|_| self.select()).map(|before| before as usize)
    }

    unsafe fn restore(&self, before: usize) {
        self.return_to(before as Ordinal);
    }

    fn allocate(&self, kind: Kind, bytes: usize) -> Outcome<Address> {
        let card = self.refusable();
        match kind {
            Kind::Device => within!(card, at = hipMalloc(&mut at, bytes)),
            Kind::Managed => within!(card, at = hipMallocManaged(&mut at, bytes, ATTACH_GLOBAL)),
            Kind::Pinned => within!(card, at = hipHostMalloc(&mut at, bytes, HOST_PORTABLE_AND_MAPPED)),
            Kind::Pageable => Err(Error::Unsupported("allocating pageable memory")),
        }
    }

    unsafe fn free(&self, kind: Kind, address: Address) -> Outcome {
        if kind == Kind::Pinned { within!(self, hipHostFree(address)) } else { within!(self, hipFree(address)) }
    }

    unsafe fn register(&self, address: Address, bytes: usize) -> Outcome {
        within!(self.refusable(), hipHostRegister(address, bytes, HOST_PORTABLE_AND_MAPPED))
    }

    unsafe fn unregister(&self, address: Address) -> Outcome {
        within!(self, hipHostUnregister(address))
    }

    unsafe fn ipc_handle(&self, base: Address) -> Outcome<[u8; 64]> {
        let mut handle = [0; 64];
        within!(self, hipIpcGetMemHandle(&mut handle, base)).map(|()| handle)
    }

    /// Only mapped memory has access rights. HIP does not tell one reservation from the next.
    fn allocation(&self, address: Address, _: Kind) -> Outcome<Option<Allocation>> {
        let (card, mut start, mut bytes) = (self.refusable(), 0, 0);
        let asked = within!(card, hipMemGetAddressRange(&mut start, &mut bytes, address));
        Ok(unless_absent(asked, &[NOT_FOUND, INVALID_VALUE])?.map(|()| {
            let rights = within!(card, hipMemGetAccess(&mut 0, &Location::of(Place::Card, self.ordinal), address));
            Allocation { range: start..start + bytes, family: rights.ok().map(|()| 0) }
        }))
    }

    fn new_pool(&self, options: PoolOptions) -> Outcome<RawPool> {
        if options.managed || options.fabric || options.decompression {
            return Err(Error::Unsupported("a stream-ordered pool of managed, fabric or decompression memory"));
        }
        let handle_types = if options.exportable { HANDLE_DESCRIPTOR } else { 0 };
        let properties = FullProperties::on(self.ordinal, ALLOCATION_PINNED, handle_types);
        let pool = within!(self, pool = hipMemPoolCreate(&mut pool, &properties))?;
        let threshold = (&raw const options.release_threshold).cast();
        within!(self, hipMemPoolSetAttribute(pool, POOL_RELEASE_THRESHOLD, threshold))
            .inspect_err(|_| drop(within!(self, hipMemPoolDestroy(pool))))
            .map(|()| RawPool(pool))
    }

    unsafe fn destroy_pool(&self, pool: RawPool) -> Outcome {
        within!(self, hipMemPoolDestroy(pool.0))
    }

    unsafe fn allocate_in_order(&self, pool: RawPool, bytes: usize, stream: RawStream) -> Outcome<Address> {
        within!(self.refusable().on(stream), at = hipMallocFromPoolAsync(&mut at, bytes, pool.0, stream.0))
    }

    unsafe fn free_in_order(&self, address: Address, stream: RawStream) -> Outcome {
        within!(self.on(stream), hipFreeAsync(address, stream.0))
    }

    fn page_size(&self) -> Outcome<usize> {
        if !self.attribute(ATTRIBUTE_VIRTUAL_MEMORY)? {
            return Err(Error::Unsupported("mapping pages"));
        }
        let properties = FullProperties::on(self.ordinal, ALLOCATION_PINNED, 0);
        within!(self.hip, bytes = hipMemGetAllocationGranularity(&mut bytes, &properties, GRANULARITY_RECOMMENDED))
    }

    fn reserve_addresses(&self, bytes: usize) -> Outcome<Address> {
        within!(self.refusable(), start = hipMemAddressReserve(&mut start, bytes, 0, 0, 0))
    }

    unsafe fn release_addresses(&self, start: Address, bytes: usize) -> Outcome {
        within!(self, hipMemAddressFree(start, bytes))
    }

    fn new_page(&self, bytes: usize) -> Outcome<Page> {
        let properties = FullProperties::on(self.ordinal, ALLOCATION_PINNED, 0);
        within!(self.refusable(), page = hipMemCreate(&mut page, bytes, &properties, 0)).map(Page)
    }

    unsafe fn release_page(&self, page: Page) -> Outcome {
        within!(self, hipMemRelease(page.0))
    }

    unsafe fn map(&self, at: Address, bytes: usize, page: Page) -> Outcome {
        within!(self.refusable(), hipMemMap(at, bytes, 0, page.0, 0))
    }

    unsafe fn grant(&self, start: Address, bytes: usize, users: &[u32]) -> Outcome {
        let rights = Access::of(users);
        within!(self.refusable(), hipMemSetAccess(start, bytes, rights.as_ptr(), rights.len()))
    }

    /// ROCm 6 lets go of one page a call, whatever size it is given.
    unsafe fn unmap(&self, start: Address, bytes: usize, page_bytes: usize) -> Outcome {
        (start..start + bytes as u64).step_by(page_bytes).try_for_each(|at| within!(self, hipMemUnmap(at, page_bytes)))
    }

    fn new_stream(&self) -> Outcome<RawStream> {
        within!(self, stream = hipStreamCreateWithFlags(&mut stream, STREAM_NON_BLOCKING)).map(RawStream)
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Outcome {
        within!(self, hipStreamDestroy(stream.0))
    }

    unsafe fn stream_id(&self, _: RawStream) -> Outcome<Option<u64>> {
        Ok(None)
    }

    unsafe fn wait_for_stream(&self, stream: RawStream) -> Outcome {
        within!(self.on(stream), hipStreamSynchronize(stream.0))
    }

    unsafe fn capture(&self, stream: RawStream) -> Outcome<Option<u64>> {
        Ok(self.capture_info(stream)?.map(|(id, _)| id))
    }

    unsafe fn on_graph_end(&self, stream: RawStream, notice: Notice) -> Outcome {
        // From this release on, an executable is known to keep its graph's objects.
        if self.hip.version < version(6, 3) {
            return Err(Error::Unsupported("learning of a graph's end before ROCm 6.3"));
        }
        let graph = self.capture_info(stream)?.map(|(_, graph)| graph).filter(|&graph| graph != 0);
        let graph = graph.ok_or(Error::Call { call: "hipStreamGetCaptureInfo_v2", status: INVALID_VALUE })?;
        let data = notice_as_data(notice);
        let object = within!(self, it = hipUserObjectCreate(&mut it, data, give_notice, 1, USER_OBJECT_NO_SYNC))?;
        within!(self, hipGraphRetainUserObject(graph, object, 1, USER_OBJECT_MOVE))
    }

    fn exchange_capture_mode(&self, mut mode: CaptureMode) -> CaptureMode {
        // While an error is pending on ROCm 6, the calls are made by another thread, which is relaxed.
        if mode == UNCHANGED
            || mode == CaptureMode::RELAXED && self.hip.is_cleared_by_success() && self.hip.is_pending()
        {
            return UNCHANGED;
        }
        let _ = within!(self.hip.at(Risk::OfThread), hipThreadExchangeStreamCaptureMode(&mut mode.0));
        mode
    }

    /// All are timed, for [`Self::has_passed`].
    fn new_event(&self, _: bool) -> Outcome<RawEvent> {
        within!(self, event = hipEventCreateWithFlags(&mut event, 0)).map(RawEvent)
    }

    unsafe fn destroy_event(&self, event: RawEvent) -> Outcome {
        within!(self.hip, hipEventDestroy(event.0))
    }

    unsafe fn record(&self, event: RawEvent, stream: RawStream) -> Outcome {
        within!(self.on(stream), hipEventRecord(event.0, stream.0))
    }

    /// `hipEventQuery` and `hipEventSynchronize` read the event's stream, which may be gone, and spoil a capture that
    /// it has begun since. The time from an event to itself tells the same without that.
    unsafe fn has_passed(&self, event: RawEvent) -> Outcome<bool> {
        match within!(self.hip.at(Risk::Refusable), hipEventElapsedTime(&mut 0.0, event.0, event.0)) {
            Err(Error::Call { status: NOT_READY, .. }) => Ok(false),
            // It was never recorded.
            Err(Error::Call { status: INVALID_HANDLE, .. }) => Ok(true),
            outcome => outcome.map(|()| true),
        }
    }

    unsafe fn wait_for_event(&self, event: RawEvent) -> Outcome {
        const LONGEST_PAUSE: Duration = Duration::from_micros(500);
        let start = Instant::now();
        // SAFETY: the caller vouches for the event.
        while !unsafe { self.has_passed(event) }? {
            std::thread::sleep((start.elapsed() / 8).min(LONGEST_PAUSE));
        }
        Ok(())
    }

    unsafe fn order_after(&self, stream: RawStream, event: RawEvent) -> Outcome {
        within!(self.on(stream), hipStreamWaitEvent(stream.0, event.0, 0))
    }

    unsafe fn elapsed(&self, start: RawEvent, end: RawEvent) -> Outcome<Duration> {
        within!(self.hip, time = hipEventElapsedTime(&mut time, start.0, end.0)).map(of_milliseconds)
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize, stream: RawStream) -> Outcome {
        within!(self.on(stream), hipMemcpyAsync(to, from, bytes, COPY_BY_ADDRESSES, stream.0))
    }

    unsafe fn move_directly(
        &self,
        direction: Direction,
        file: BorrowedFd<'_>,
        offset: u64,
        memory: Range<Address>,
    ) -> Option<std::io::Result<usize>> {
        let mut moved = None;
        // Only an error clears what the call has left as the thread's last.
        let _ = self.refusable().within(|api| {
            // SAFETY: the caller vouches for the memory.
            moved = unsafe { super::files::transfer((api, self.hip.version), direction, file, offset, memory) };
            matches!(moved, Some(Ok(_))).then_some(()).ok_or(Error::Unsupported("this file"))
        });
        moved
    }

    unsafe fn call_on_host(&self, stream: RawStream, notice: Notice) -> Outcome {
        within!(self.on(stream), hipLaunchHostFunc(stream.0, give_notice, notice_as_data(notice)))
    }

    unsafe fn fill(&self, to: Address, value: u8, bytes: usize, stream: RawStream) -> Outcome {
        within!(self.on(stream), hipMemsetAsync(to, value.into(), bytes, stream.0))
    }

    unsafe fn prefetch(&self, start: Address, bytes: usize, to: Place, stream: RawStream) -> Outcome {
        if !self.attribute(ATTRIBUTE_CONCURRENT_MANAGED)? {
            return Err(Error::Unsupported("prefetching"));
        }
        within!(self.on(stream), hipMemPrefetchAsync(start, bytes, self.place(to), stream.0))
    }

    unsafe fn prefer(&self, start: Address, bytes: usize, place: Place) -> Outcome {
        within!(self, hipMemAdvise(start, bytes, ADVISE_PREFERRED_LOCATION, self.place(place)))
    }

    unsafe fn load_module(&self, image: &[u8]) -> Outcome<RawModule> {
        within!(self.refusable(), module = hipModuleLoadData(&mut module, image.as_ptr().cast())).map(RawModule)
    }

    unsafe fn unload_module(&self, module: RawModule) -> Outcome {
        within!(self, hipModuleUnload(module.0))
    }

    unsafe fn kernel(&self, module: RawModule, name: &CStr) -> Outcome<Option<RawKernel>> {
        let found = within!(self.refusable(), kernel = hipModuleGetFunction(&mut kernel, module.0, name.as_ptr()));
        unless_absent(found.map(RawKernel), &[NOT_FOUND])
    }

    unsafe fn launch(&self, kernel: RawKernel, shape: &Shape, arguments: &[*const u64], stream: RawStream) -> Outcome {
        let (&Shape { grid: [x, y, z], block: [a, b, c], shared_bytes }, card) = (shape, self.on(stream));
        within!(card, hipModuleLaunchKernel(kernel.0, x, y, z, a, b, c, shared_bytes, stream.0, arguments.as_ptr(), 0))
    }
}
