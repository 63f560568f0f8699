//! [`Device`] over the CUDA driver API, in each card's primary context.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::time::Duration;

use super::abi::*;
use super::{Api, KERNELS};
use crate::device::*;
use crate::{Error, Memory};

pub struct CudaCard {
    api: &'static Api,
    ordinal: Ordinal,
    /// It is never released, since memory that was handed out may be used until the process ends.
    context: OnceLock<Handle>,
    own_kernels: OnceLock<OwnKernels>,
}

struct OwnKernels {
    spin: RawKernel,
    copy: RawKernel,
    copy_as_told: RawKernel,
}

impl CudaCard {
    pub fn new(api: &'static Api, ordinal: Ordinal) -> Self {
        Self { api, ordinal, context: OnceLock::new(), own_kernels: OnceLock::new() }
    }

    #[inline]
    fn context(&self) -> Outcome<Handle> {
        self.context.get().copied().map_or_else(
            || {
                let mut context = 0;
                // SAFETY: the output is a live local.
                unsafe { checked!(self.api, cuDevicePrimaryCtxRetain(&mut context, self.ordinal)) }?;
                Ok(*self.context.get_or_init(|| context))
            },
            Ok,
        )
    }

    #[inline]
    fn within<T>(&self, call: impl FnOnce(&Api) -> Outcome<T>) -> Outcome<T> {
        let before = self.make_current()?;
        let outcome = call(self.api);
        // SAFETY: this is what the thread had a moment ago.
        unsafe { self.restore(before) };
        outcome
    }

    fn number(&self, attribute: i32) -> Outcome<u32> {
        let mut value = 0;
        // SAFETY: the output is a live local.
        unsafe { checked!(self.api, cuDeviceGetAttribute(&mut value, attribute, self.ordinal)) }.map(|()| value as u32)
    }

    fn attribute(&self, attribute: i32) -> Outcome<bool> {
        Ok(self.number(attribute)? != 0)
    }

    fn own_kernels(&self) -> Outcome<&OwnKernels> {
        if let Some(kernels) = self.own_kernels.get() {
            return Ok(kernels);
        }
        let image = CString::new(KERNELS).expect("PTX has no NUL");
        let module = within!(self, module = cuModuleLoadData(&mut module, image.as_ptr().cast()))?;
        let find = |name: &CStr| within!(self, it = cuModuleGetFunction(&mut it, module, name.as_ptr())).map(RawKernel);
        let kernels = OwnKernels { spin: find(c"spin")?, copy: find(c"copy")?, copy_as_told: find(c"copy_as_told")? };
        Ok(self.own_kernels.get_or_init(|| kernels))
    }
}

impl Device for CudaCard {
    fn ordinal(&self) -> u32 {
        self.ordinal as u32
    }

    fn memory(&self) -> Outcome<Memory> {
        let (mut free, mut total) = (0, 0);
        within!(self, cuMemGetInfo_v2(&mut free, &mut total))
            .map(|()| Memory { total: total as u64, free: free as u64 })
    }

    fn addressing(&self) -> Outcome<Addressing> {
        Ok(Addressing::of(self.attribute(ATTRIBUTE_PAGEABLE_ACCESS)?, self.attribute(ATTRIBUTE_HOST_PAGE_TABLES)?))
    }

    fn synchronize(&self) -> Outcome {
        within!(self, cuCtxSynchronize())
    }

    #[inline]
    fn make_current(&self) -> Outcome<usize> {
        let (context, mut before) = (self.context()?, 0);
        // SAFETY: the context exists, and the output is a live local.
        unsafe {
            checked!(self.api, cuCtxGetCurrent(&mut before))?;
            if before != context {
                checked!(self.api, cuCtxSetCurrent(context))?;
            }
        }
        Ok(before)
    }

    #[inline]
    unsafe fn restore(&self, before: usize) {
        if self.context.get() != Some(&before) {
            // SAFETY: the caller vouches for the context.
            unsafe { self.api.cuCtxSetCurrent(before) };
        }
    }

    fn allocate(&self, kind: Kind, bytes: usize) -> Outcome<Address> {
        match kind {
            Kind::Device => within!(self, at = cuMemAlloc_v2(&mut at, bytes)),
            Kind::Managed => within!(self, at = cuMemAllocManaged(&mut at, bytes, ATTACH_GLOBAL)),
            Kind::Pinned => within!(self, at = cuMemHostAlloc(&mut at, bytes, HOST_PORTABLE_AND_MAPPED)),
            Kind::Pageable => Err(Error::Unsupported("allocating pageable memory")),
        }
    }

    unsafe fn free(&self, kind: Kind, address: Address) -> Outcome {
        if kind == Kind::Pinned { within!(self, cuMemFreeHost(address)) } else { within!(self, cuMemFree_v2(address)) }
    }

    unsafe fn register(&self, address: Address, bytes: usize) -> Outcome {
        within!(self, cuMemHostRegister_v2(address, bytes, HOST_PORTABLE_AND_MAPPED))
    }

    unsafe fn unregister(&self, address: Address) -> Outcome {
        within!(self, cuMemHostUnregister(address))
    }

    unsafe fn ipc_handle(&self, base: Address) -> Outcome<[u8; 64]> {
        let mut handle = [0; 64];
        within!(self, cuIpcGetMemHandle(&mut handle, base)).map(|()| handle)
    }

    /// The range attributes span all of a reservation, and the other call gives one of its mappings.
    fn allocation(&self, address: Address, kind: Kind) -> Outcome<Option<Allocation>> {
        const NAMES: [i32; 2] = [POINTER_RANGE_START, POINTER_RANGE_SIZE];
        let (mut whole, mut start, mut bytes) = (0u64, 0u64, 0u64);
        let values = [(&raw mut whole).cast(), (&raw mut bytes).cast()];
        within!(self, cuPointerGetAttributes(2, NAMES.as_ptr(), values.as_ptr(), address))?;
        if kind != Kind::Device {
            return Ok((bytes > 0).then(|| Allocation { range: whole..whole + bytes, family: None }));
        }
        let asked = within!(self, cuMemGetAddressRange_v2(&mut start, &mut bytes, address));
        let found = unless_absent(asked, &[NOT_FOUND, INVALID_VALUE])?;
        Ok(found.map(|()| Allocation { range: start..start + bytes, family: Some(whole) }))
    }

    fn new_pool(&self, options: PoolOptions) -> Outcome<RawPool> {
        let kind = if options.managed { ALLOCATION_MANAGED } else { ALLOCATION_PINNED };
        let needs = [
            (options.fabric, ATTRIBUTE_FABRIC_HANDLES, "a fabric handle, on this card,"),
            (options.decompression, ATTRIBUTE_DECOMPRESSION, "hardware decompression, on this card,"),
        ];
        // An older driver refuses the question.
        if let Some((.., what)) = needs.iter().find(|it| it.0 && !self.attribute(it.1).unwrap_or(false)) {
            return Err(Error::Unsupported(what));
        }
        let handle_types =
            HANDLE_DESCRIPTOR * i32::from(options.exportable) + HANDLE_FABRIC * i32::from(options.fabric);
        let mut properties = FullProperties::on(self.ordinal, kind, handle_types);
        properties.usage = USAGE_DECOMPRESSION * u64::from(options.decompression);
        let pool = within!(self, pool = cuMemPoolCreate(&mut pool, &properties)).map_err(|error| match error {
            Error::Call { status: NOT_PERMITTED | NOT_SUPPORTED, .. } if options.fabric => {
                Error::Unsupported("a fabric handle, without access to an IMEX channel,")
            }
            other => other,
        })?;
        let threshold = (&raw const options.release_threshold).cast();
        within!(self, cuMemPoolSetAttribute(pool, POOL_RELEASE_THRESHOLD, threshold))
            .inspect_err(|_| drop(within!(self, cuMemPoolDestroy(pool))))
            .map(|()| RawPool(pool))
    }

    unsafe fn destroy_pool(&self, pool: RawPool) -> Outcome {
        within!(self, cuMemPoolDestroy(pool.0))
    }

    unsafe fn allocate_in_order(&self, pool: RawPool, bytes: usize, stream: RawStream) -> Outcome<Address> {
        within!(self, at = cuMemAllocFromPoolAsync(&mut at, bytes, pool.0, stream.0))
    }

    unsafe fn free_in_order(&self, address: Address, stream: RawStream) -> Outcome {
        within!(self, cuMemFreeAsync(address, stream.0))
    }

    fn page_size(&self) -> Outcome<usize> {
        if !self.attribute(ATTRIBUTE_VIRTUAL_MEMORY)? {
            return Err(Error::Unsupported("mapping pages"));
        }
        let properties = FullProperties::on(self.ordinal, ALLOCATION_PINNED, 0);
        within!(self, bytes = cuMemGetAllocationGranularity(&mut bytes, &properties, GRANULARITY_RECOMMENDED))
    }

    fn reserve_addresses(&self, bytes: usize) -> Outcome<Address> {
        within!(self, start = cuMemAddressReserve(&mut start, bytes, 0, 0, 0))
    }

    unsafe fn release_addresses(&self, start: Address, bytes: usize) -> Outcome {
        within!(self, cuMemAddressFree(start, bytes))
    }

    fn new_page(&self, bytes: usize) -> Outcome<Page> {
        within!(self, page = cuMemCreate(&mut page, bytes, &FullProperties::on(self.ordinal, ALLOCATION_PINNED, 0), 0))
            .map(Page)
    }

    unsafe fn release_page(&self, page: Page) -> Outcome {
        within!(self, cuMemRelease(page.0))
    }

    unsafe fn map(&self, at: Address, bytes: usize, page: Page) -> Outcome {
        within!(self, cuMemMap(at, bytes, 0, page.0, 0))
    }

    unsafe fn grant(&self, start: Address, bytes: usize, users: &[u32]) -> Outcome {
        let rights = Access::of(users);
        within!(self, cuMemSetAccess(start, bytes, rights.as_ptr(), rights.len()))
    }

    unsafe fn unmap(&self, start: Address, bytes: usize, _: usize) -> Outcome {
        within!(self, cuMemUnmap(start, bytes))
    }

    fn new_stream(&self) -> Outcome<RawStream> {
        within!(self, stream = cuStreamCreate(&mut stream, STREAM_NON_BLOCKING)).map(RawStream)
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Outcome {
        within!(self, cuStreamDestroy_v2(stream.0))
    }

    #[inline]
    unsafe fn stream_id(&self, stream: RawStream) -> Outcome<Option<u64>> {
        let mut id = 0;
        // SAFETY: the caller vouches for the stream, which brings its own context.
        unsafe { checked!(self.api, cuStreamGetId(stream.0, &mut id)) }.map(|()| Some(id))
    }

    unsafe fn wait_for_stream(&self, stream: RawStream) -> Outcome {
        within!(self, cuStreamSynchronize(stream.0))
    }

    #[inline]
    unsafe fn capture(&self, stream: RawStream) -> Outcome<Option<u64>> {
        let (mut status, mut id) = (0, 0);
        if stream.0 > PER_THREAD_STREAM {
            // SAFETY: the caller vouches for the stream, which brings its own context.
            unsafe { checked!(self.api, cuStreamIsCapturing(stream.0, &mut status)) }?;
            if status == 0 {
                return Ok(None);
            }
        }
        within!(self, cuStreamGetCaptureInfo_v2(stream.0, &mut status, &mut id, null_mut(), null_mut(), null_mut()))?;
        Ok((status != 0).then_some(id))
    }

    unsafe fn on_graph_end(&self, stream: RawStream, notice: Notice) -> Outcome {
        let graph = within!(
            self,
            graph = cuStreamGetCaptureInfo_v2(stream.0, &mut 0, &mut 0, &mut graph, null_mut(), null_mut())
        )?;
        if graph == 0 {
            return Err(Error::Call { call: "cuStreamGetCaptureInfo_v2", status: CAPTURE_INVALIDATED });
        }
        let notice = notice_as_data(notice);
        let object =
            within!(self, object = cuUserObjectCreate(&mut object, notice, give_notice, 1, USER_OBJECT_NO_SYNC))?;
        within!(self, cuGraphRetainUserObject(graph, object, 1, USER_OBJECT_MOVE))
    }

    fn exchange_capture_mode(&self, mut mode: CaptureMode) -> CaptureMode {
        // SAFETY: the mode is a live local.
        unsafe { self.api.cuThreadExchangeStreamCaptureMode(&mut mode.0) };
        mode
    }

    fn new_event(&self, timed: bool) -> Outcome<RawEvent> {
        within!(self, event = cuEventCreate(&mut event, if timed { 0 } else { EVENT_DISABLE_TIMING })).map(RawEvent)
    }

    unsafe fn destroy_event(&self, event: RawEvent) -> Outcome {
        within!(self, cuEventDestroy_v2(event.0))
    }

    unsafe fn record(&self, event: RawEvent, stream: RawStream) -> Outcome {
        within!(self, cuEventRecord(event.0, stream.0))
    }

    unsafe fn has_passed(&self, event: RawEvent) -> Outcome<bool> {
        match within!(self, cuEventQuery(event.0)) {
            Err(Error::Call { status: NOT_READY, .. }) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    unsafe fn wait_for_event(&self, event: RawEvent) -> Outcome {
        within!(self, cuEventSynchronize(event.0))
    }

    unsafe fn order_after(&self, stream: RawStream, event: RawEvent) -> Outcome {
        within!(self, cuStreamWaitEvent(stream.0, event.0, 0))
    }

    unsafe fn elapsed(&self, start: RawEvent, end: RawEvent) -> Outcome<Duration> {
        within!(self, time = cuEventElapsedTime(&mut time, start.0, end.0)).map(of_milliseconds)
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize, stream: RawStream) -> Outcome {
        within!(self, cuMemcpyAsync(to, from, bytes, stream.0))
    }

    unsafe fn copy_many(&self, copies: &[CopyOrder], stream: RawStream) -> Outcome {
        const WORTH_A_BATCH: usize = 4;
        if copies.len() >= WORTH_A_BATCH {
            let column = |field: fn(&CopyOrder) -> u64| copies.iter().map(field).collect::<Vec<_>>();
            let (to, from, bytes) = (column(|it| it.to), column(|it| it.from), column(|it| it.bytes));
            let how = CopyAttributes { source_order: SOURCE_IN_STREAM_ORDER, hints_and_flags: [0; 5] };
            let queued = within!(
                self,
                cuMemcpyBatchAsync_v2(to.as_ptr(), from.as_ptr(), bytes.as_ptr(), to.len(), &how, &0, 1, stream.0)
            );
            // The call came with CUDA 13.
            if unless_absent(queued, &[NOT_FOUND])?.is_some() {
                return Ok(());
            }
        }
        // SAFETY: the caller vouches for the ranges.
        unsafe { copy_each(self, copies, stream) }
    }

    fn load_copy_kernels(&self) -> bool {
        self.own_kernels().is_ok()
    }

    unsafe fn copy_by_kernel(&self, CopyOrder { to, from, bytes }: CopyOrder, stream: RawStream) -> Outcome {
        // SAFETY: the kernel takes these three, and the caller vouches for the ranges.
        unsafe { self.launch(self.own_kernels()?.copy, &Shape::new(16, 512), &[&to, &from, &bytes], stream) }
    }

    unsafe fn copy_as_told(&self, order: Address, stream: RawStream) -> Outcome {
        // SAFETY: the kernel takes one pointer, which the caller vouches for.
        unsafe { self.launch(self.own_kernels()?.copy_as_told, &Shape::new(32, 512), &[&order], stream) }
    }

    unsafe fn call_on_host(&self, stream: RawStream, notice: Notice) -> Outcome {
        within!(self, cuLaunchHostFunc(stream.0, give_notice, notice_as_data(notice)))
    }

    unsafe fn fill(&self, to: Address, value: u8, bytes: usize, stream: RawStream) -> Outcome {
        within!(self, cuMemsetD8Async(to, value, bytes, stream.0))
    }

    unsafe fn prefetch(&self, start: Address, bytes: usize, to: Place, stream: RawStream) -> Outcome {
        if !self.attribute(ATTRIBUTE_CONCURRENT_MANAGED)? {
            return Err(Error::Unsupported("prefetching"));
        }
        within!(self, cuMemPrefetchAsync_v2(start, bytes, Location::of(to, self.ordinal), 0, stream.0))
    }

    unsafe fn prefer(&self, start: Address, bytes: usize, place: Place) -> Outcome {
        within!(self, cuMemAdvise_v2(start, bytes, ADVISE_PREFERRED_LOCATION, Location::of(place, self.ordinal)))
    }

    unsafe fn load_module(&self, image: &[u8]) -> Outcome<RawModule> {
        within!(self, module = cuModuleLoadData(&mut module, image.as_ptr().cast())).map(RawModule)
    }

    unsafe fn unload_module(&self, module: RawModule) -> Outcome {
        within!(self, cuModuleUnload(module.0))
    }

    unsafe fn kernel(&self, module: RawModule, name: &CStr) -> Outcome<Option<RawKernel>> {
        let found = within!(self, kernel = cuModuleGetFunction(&mut kernel, module.0, name.as_ptr()));
        unless_absent(found.map(RawKernel), &[NOT_FOUND])
    }

    unsafe fn parameter_sizes(&self, kernel: RawKernel) -> Option<Vec<usize>> {
        let size = |at| within!(self, bytes = cuFuncGetParamInfo(kernel.0, at, &mut 0, &mut bytes));
        (0..).map_while(|at| unless_absent(size(at), &[INVALID_VALUE]).transpose()).collect::<Outcome<_>>().ok()
    }

    #[inline]
    unsafe fn launch(&self, kernel: RawKernel, shape: &Shape, arguments: &[*const u64], stream: RawStream) -> Outcome {
        const WITHOUT_ASKING: u32 = 48 << 10;
        let &Shape { grid: [x, y, z], block: [a, b, c], shared_bytes } = shape;
        if shared_bytes > WITHOUT_ASKING {
            within!(self, cuFuncSetAttribute(kernel.0, FUNCTION_MOST_SHARED_BYTES, shared_bytes as i32))?;
        }
        let arguments = arguments.as_ptr().cast_mut().cast();
        within!(self, cuLaunchKernel(kernel.0, x, y, z, a, b, c, shared_bytes, stream.0, arguments, null_mut()))
    }

    fn architecture(&self) -> Outcome<u32> {
        let [major, minor] = ATTRIBUTE_CAPABILITY.map(|part| self.number(part));
        Ok(major? * 10 + minor?)
    }

    unsafe fn room_for_blocks(&self, kernel: RawKernel, threads: u32) -> Outcome<u32> {
        let each = within!(self, each = cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut each, kernel.0, threads, 0));
        Ok(self.number(ATTRIBUTE_MULTIPROCESSORS)? * each?)
    }

    unsafe fn spin(&self, duration: Duration, stream: RawStream) -> Outcome {
        // SAFETY: the kernel takes one number, and the caller vouches for the stream.
        unsafe { self.launch(self.own_kernels()?.spin, &Shape::new(1, 1), &[&(duration.as_nanos() as u64)], stream) }
    }
}
