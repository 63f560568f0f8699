//! One interface to the cards of any vendor. A primitive that a vendor lacks gives [`Error::Unsupported`].
//!
//! Any thread may make any call. None changes the thread's current card, and none that succeeds changes the runtime's
//! last error. A card gets a context at the first call that needs one there.
//!
//! Two vendors allow less. CANN cannot take a thread's context away, so a thread that had no card keeps the first that
//! it uses. ROCm 6 clears the last error in any call, and some must be the thread's own: a change of card by
//! [`Device::make_current`], and those on [`RawStream::PER_THREAD`].

use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use crate::{Error, Memory, Vendor};

/// In the one address space that the host and the cards share.
pub type Address = u64;
pub(crate) type Outcome<T = ()> = Result<T, Error>;
pub type Notice = Box<dyn FnOnce() + Send>;

/// A vendor's handle of a stream. The two constants mean the same on every vendor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct RawStream(pub usize);

impl RawStream {
    /// The card's default stream, which all threads share.
    pub const DEFAULT: Self = Self(0);
    /// On CANN, which has none, the default stream serves.
    pub const PER_THREAD: Self = Self(2);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawEvent(pub usize);

/// Physical memory, which has no address until it is mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Page(pub u64);

/// One of the driver's own stream-ordered pools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawPool(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawModule(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawKernel(pub usize);

/// The blocks and threads of a launch. Ascend has only the number of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

impl Shape {
    pub const fn new(blocks: u32, threads: u32) -> Self {
        Self { grid: [blocks, 1, 1], block: [threads, 1, 1], shared_bytes: 0 }
    }
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct CopyOrder {
    pub to: Address,
    pub from: Address,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file to memory.
    Read,
    Write,
}

/// An allocation of the driver, or one mapped piece.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub range: Range<Address>,
    /// Pieces that touch, and have the same one, count as one allocation.
    pub family: Option<Address>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Device,
    Managed,
    /// Page-locked host memory.
    Pinned,
    /// Ordinary host memory, and any address that the driver does not know.
    Pageable,
}

/// What the driver says of an address.
#[derive(Clone, Copy, Debug)]
pub struct Pointer {
    pub kind: Kind,
    /// The card that it was made for.
    pub card: Option<u32>,
    /// Whether the same question showed that a card can use it. If not, [`Runtime::device_address`] may still.
    pub is_mapped: bool,
}

impl Pointer {
    pub(crate) const PAGEABLE: Self = Self { kind: Kind::Pageable, card: None, is_mapped: false };
}

/// How a card reaches pageable memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    None,
    /// By faults that the kernel serves.
    Hmm,
    /// Through the host's page tables.
    Ats,
}

impl Addressing {
    pub(crate) fn of(reaches_pageable: bool, uses_host_page_tables: bool) -> Self {
        match (reaches_pageable, uses_host_page_tables) {
            (false, _) => Self::None,
            (true, false) => Self::Hmm,
            (true, true) => Self::Ats,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Card,
    Host,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PoolOptions {
    /// The bytes that the pool keeps when a stream is waited for.
    pub release_threshold: u64,
    pub managed: bool,
    /// Whether it can be exported to another process.
    pub exportable: bool,
    /// Whether it can be exported to another machine of an NVLink domain.
    pub fabric: bool,
    /// Whether the card's decompression engine can use its memory.
    pub decompression: bool,
}

/// A vendor's runtime, started.
pub trait Runtime: Send + Sync {
    fn vendor(&self) -> &'static Vendor;
    /// The cards that this process sees, by their ordinals.
    fn devices(&self) -> &[Box<dyn Device>];
    /// The calling thread's card, if it has one.
    fn current(&self) -> Option<u32>;
    /// Only the library's residency function calls this and the next. Neither makes a context.
    fn pointer(&self, address: Address) -> Outcome<Pointer>;
    /// Where a card would find host memory. Having such an address does not make pageable memory safe to use there.
    fn device_address(&self, host: Address) -> Outcome<Option<Address>>;
}

/// # Safety
/// For each unsafe method: its handles exist and are this card's, and its ranges are valid for what it does to them,
/// until the stream has done it.
#[allow(clippy::missing_safety_doc)]
pub trait Device: Send + Sync {
    fn ordinal(&self) -> u32;
    fn memory(&self) -> Outcome<Memory>;
    fn addressing(&self) -> Outcome<Addressing>;
    /// Waits for all of the card's streams. It spoils any capture that is open.
    fn synchronize(&self) -> Outcome;
    /// Makes this the thread's card. Gives what [`Self::restore`] needs to undo that.
    fn make_current(&self) -> Outcome<usize>;
    unsafe fn restore(&self, before: usize);

    /// Memory of any kind but pageable.
    fn allocate(&self, kind: Kind, bytes: usize) -> Outcome<Address>;
    unsafe fn free(&self, kind: Kind, address: Address) -> Outcome;
    /// Pins host memory, and maps it for all cards.
    unsafe fn register(&self, address: Address, bytes: usize) -> Outcome;
    unsafe fn unregister(&self, address: Address) -> Outcome;
    /// What another process opens a plain device allocation by.
    unsafe fn ipc_handle(&self, base: Address) -> Outcome<[u8; 64]>;

    /// Only the library's residency module calls this. `None` where nothing is allocated or mapped.
    fn allocation(&self, address: Address, kind: Kind) -> Outcome<Option<Allocation>>;

    fn new_pool(&self, options: PoolOptions) -> Outcome<RawPool>;
    unsafe fn destroy_pool(&self, pool: RawPool) -> Outcome;
    unsafe fn allocate_in_order(&self, pool: RawPool, bytes: usize, stream: RawStream) -> Outcome<Address>;
    unsafe fn free_in_order(&self, address: Address, stream: RawStream) -> Outcome;

    /// The size of every [`Page`], and the unit of reserved addresses.
    fn page_size(&self) -> Outcome<usize>;
    fn reserve_addresses(&self, bytes: usize) -> Outcome<Address>;
    unsafe fn release_addresses(&self, start: Address, bytes: usize) -> Outcome;
    fn new_page(&self, bytes: usize) -> Outcome<Page>;
    /// Its memory lasts until it is unmapped everywhere too.
    unsafe fn release_page(&self, page: Page) -> Outcome;
    /// A page may be mapped at several addresses. No card can use it there until it is granted.
    unsafe fn map(&self, at: Address, bytes: usize, page: Page) -> Outcome;
    /// Lets the cards `users` read and write a run of mapped pages.
    unsafe fn grant(&self, start: Address, bytes: usize, users: &[u32]) -> Outcome;
    /// A run of mapped pages, each of `page_bytes`, that no stream is using.
    unsafe fn unmap(&self, start: Address, bytes: usize, page_bytes: usize) -> Outcome;

    /// One that does not wait for the default stream.
    fn new_stream(&self) -> Outcome<RawStream>;
    unsafe fn destroy_stream(&self, stream: RawStream) -> Outcome;
    /// Tells a stream from all that have or had the same handle, or `None` if the vendor cannot. Not for the two
    /// constants, or during a capture.
    unsafe fn stream_id(&self, stream: RawStream) -> Outcome<Option<u64>>;
    unsafe fn wait_for_stream(&self, stream: RawStream) -> Outcome;
    /// The id of the capture that the stream is in, which streams that have joined it share.
    unsafe fn capture(&self, stream: RawStream) -> Outcome<Option<u64>>;
    /// Has `notice` called once the graph that the stream is capturing, and all made from it, is gone. That may be on
    /// any thread, where no call of the runtime is allowed.
    unsafe fn on_graph_end(&self, stream: RawStream, notice: Notice) -> Outcome;
    /// Sets the calling thread's capture mode, and gives the one before.
    fn exchange_capture_mode(&self, mode: CaptureMode) -> CaptureMode;

    /// One that can be recorded again and again.
    fn new_event(&self, timed: bool) -> Outcome<RawEvent>;
    unsafe fn destroy_event(&self, event: RawEvent) -> Outcome;
    /// The event can be asked and waited for even after the stream is destroyed.
    unsafe fn record(&self, event: RawEvent, stream: RawStream) -> Outcome;
    unsafe fn has_passed(&self, event: RawEvent) -> Outcome<bool>;
    unsafe fn wait_for_event(&self, event: RawEvent) -> Outcome;
    /// Has the stream wait for what the event stands for now.
    unsafe fn order_after(&self, stream: RawStream, event: RawEvent) -> Outcome;
    unsafe fn elapsed(&self, start: RawEvent, end: RawEvent) -> Outcome<Duration>;

    /// Between any two kinds of memory.
    unsafe fn copy(&self, to: Address, from: Address, bytes: usize, stream: RawStream) -> Outcome;
    /// In any order. No target overlaps another range.
    unsafe fn copy_many(&self, copies: &[CopyOrder], stream: RawStream) -> Outcome {
        // SAFETY: the caller vouches for the ranges.
        unsafe { copy_each(self, copies, stream) }
    }
    /// Readies the next two, where kernels can be shipped. The first call takes milliseconds.
    fn load_copy_kernels(&self) -> bool {
        false
    }
    /// Between memory that the card can touch. Of what the CPU has just written, it is faster than [`Self::copy`].
    unsafe fn copy_by_kernel(&self, _copy: CopyOrder, _stream: RawStream) -> Outcome {
        Err(Error::Unsupported("a kernel of our own"))
    }
    /// Does the [`CopyOrder`] that lies at `order` when the stream gets there. All of it is memory that the card can touch.
    unsafe fn copy_as_told(&self, _order: Address, _stream: RawStream) -> Outcome {
        Err(Error::Unsupported("a kernel of our own"))
    }
    /// Moves aligned bytes between device memory and a file that is open for direct IO, with no copy on the host. Gives
    /// the count, or `None` if the runtime has no such call or does not take this file.
    unsafe fn move_directly(
        &self,
        _direction: Direction,
        _file: BorrowedFd<'_>,
        _offset: u64,
        _memory: Range<Address>,
    ) -> Option<std::io::Result<usize>> {
        None
    }
    /// Has the stream wait for `notice`, which runs on a thread where no call of the runtime is allowed. A stream that
    /// has failed may never run it.
    unsafe fn call_on_host(&self, stream: RawStream, notice: Notice) -> Outcome;
    /// Of memory that the card can touch.
    unsafe fn fill(&self, to: Address, value: u8, bytes: usize, stream: RawStream) -> Outcome;
    /// Of memory that can move: managed memory, or pageable memory where the card addresses it.
    unsafe fn prefetch(&self, start: Address, bytes: usize, to: Place, stream: RawStream) -> Outcome;
    /// Says where memory that can move should stay.
    unsafe fn prefer(&self, start: Address, bytes: usize, place: Place) -> Outcome;

    /// `image` is what the vendor's loader takes, followed by a NUL. It outlives the module.
    unsafe fn load_module(&self, image: &[u8]) -> Outcome<RawModule>;
    unsafe fn unload_module(&self, module: RawModule) -> Outcome;
    /// Loads it, so that no launch has to. `None` if the module has no such kernel.
    unsafe fn kernel(&self, module: RawModule, name: &CStr) -> Outcome<Option<RawKernel>>;
    /// The size of each of its parameters, where the runtime tells.
    unsafe fn parameter_sizes(&self, _kernel: RawKernel) -> Option<Vec<usize>> {
        None
    }
    /// `arguments` has a pointer to each parameter's value.
    unsafe fn launch(&self, kernel: RawKernel, shape: &Shape, arguments: &[*const u64], stream: RawStream) -> Outcome;
    /// The number in `sm_90`, on a card that NVRTC compiles for.
    fn architecture(&self) -> Outcome<u32> {
        Err(Error::Unsupported("compiling CUDA C"))
    }
    /// How many blocks of the kernel the card holds at once.
    unsafe fn room_for_blocks(&self, _kernel: RawKernel, _threads: u32) -> Outcome<u32> {
        Err(Error::Unsupported("a resident kernel"))
    }
    /// Queues a kernel that keeps the card busy for `duration`, where one can be shipped.
    unsafe fn spin(&self, _duration: Duration, _stream: RawStream) -> Outcome {
        Err(Error::Unsupported("a kernel of our own"))
    }
}

/// Which calls a capture on any thread forbids this thread. All vendors number the modes alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CaptureMode(pub i32);

impl CaptureMode {
    pub const RELAXED: Self = Self(2);
}

/// # Safety
/// As for [`Device::copy`].
pub(crate) unsafe fn copy_each(device: &(impl Device + ?Sized), copies: &[CopyOrder], stream: RawStream) -> Outcome {
    // SAFETY: the caller vouches for the ranges.
    copies.iter().try_for_each(|copy| unsafe { device.copy(copy.to, copy.from, copy.bytes as usize, stream) })
}

/// `None` where the call has failed with one of `absent`.
pub(crate) fn unless_absent<T>(outcome: Outcome<T>, absent: &[i32]) -> Outcome<Option<T>> {
    match outcome {
        Err(Error::Call { status, .. }) if absent.contains(&status) => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub(crate) fn of_milliseconds(time: f32) -> Duration {
    Duration::try_from_secs_f32(time / 1e3).unwrap_or_default()
}

/// What a runtime is to pass to [`give_notice`], once.
pub(crate) fn notice_as_data(notice: Notice) -> *mut c_void {
    Box::into_raw(Box::new(notice)).cast()
}

pub(crate) extern "C" fn give_notice(data: *mut c_void) {
    // SAFETY: only a runtime calls this, once, with a pointer from `notice_as_data`.
    unsafe { Box::from_raw(data.cast::<Notice>())() }
}
