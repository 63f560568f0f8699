//! The state of the simulated driver, and the way in that every call takes.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use gpuslice_driver::cuda::abi::*;
use gpuslice_driver::simulated;

use super::Outcome;
use super::capture::{Capture, Clock, UserObject};
use super::client::{Card, Object};
use super::engine::{Engine, Operation, Progress, Stream};
use super::memory::Block;

/// Exports calls and lists them in `EXPORTS`. A row is `names (arguments) => |call| body`.
macro_rules! exports {
    ($($($name:ident)+ ($($arguments:tt)*) => |$call:pat_param| $body:expr;)*) => {
        exports!(@rows $([$($name)+] ($($arguments)*) { |$call| $body })*);
    };
    (@rows $([$($name:ident)+] $arguments:tt $body:tt)*) => {
        $($(exports!(@one $name $arguments $body);)+)*
        pub const EXPORTS: $crate::cuda::driver::Exports = &[$($((stringify!($name), $name as _)),+),*];
    };
    (@one $name:ident ($($argument:ident: $type:ty),*) { |$call:pat_param| $body:expr }) => {
        #[unsafe(no_mangle)]
        #[allow(unused_variables)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> Status {
            $crate::cuda::driver::enter(stringify!($name), |$call| $body)
        }
    };
}

pub type Exports = &'static [(&'static str, *mut c_void)];

pub struct Context {
    pub device: Ordinal,
    pub legacy_stream: Handle,
    pub per_thread_streams: Vec<(std::thread::ThreadId, Handle)>,
    pub stack_bytes: u64,
    pub stack: Option<Object>,
    /// For device and for managed memory: the block that small allocations are cut from, and how much of it is taken.
    pub small: [(Weak<Block>, u64); 2],
    pub _objects: [Object; 2],
}

#[derive(Default)]
pub struct Event {
    pub context: Handle,
    pub recorded: Option<(Progress, Arc<OnceLock<Instant>>)>,
    /// The capture in which it was last recorded, and where.
    pub captured_in: Option<(Handle, Clock)>,
}

pub enum Resource {
    Pool { device: Ordinal, managed: bool },
    Block(Arc<Block>),
    Module(String),
    Graph(Vec<Operation>),
    UserObject(Arc<UserObject>),
}

#[derive(Default)]
pub struct Driver {
    pub cards: Vec<Card>,
    pub contexts: BTreeMap<Handle, Context>,
    /// The handle of each card's primary context, which outlasts a reset, and its count of users.
    pub primaries: BTreeMap<Ordinal, (Handle, u32)>,
    pub events: BTreeMap<Handle, Event>,
    pub resources: BTreeMap<Handle, Resource>,
    /// By the handle of the graph that each will give.
    pub captures: BTreeMap<Handle, Capture>,
    pub engine: Engine,
    handles_made: Handle,
}

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);
static WORK_QUEUED: Condvar = Condvar::new();
/// The process that called `cuInit`. As on a real card, a forked child cannot go on from there.
pub static INITIALISED_BY: AtomicU32 = AtomicU32::new(0);

thread_local! {
    pub static CONTEXT_STACK: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
    pub static CAPTURE_MODE: Cell<i32> = const { Cell::new(CAPTURE_MODE_GLOBAL) };
}

fn lock() -> MutexGuard<'static, Driver> {
    DRIVER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One call in progress, which has the driver to itself from its first use of it, except while it waits.
pub struct Call {
    driver: OnceCell<MutexGuard<'static, Driver>>,
    per_thread: bool,
}

pub fn enter(name: &str, body: impl FnOnce(&mut Call) -> Outcome) -> Status {
    let needs_init = !["cuInit", "cuDriverGetVersion", "cuGet"].iter().any(|start| name.starts_with(start));
    let owner = INITIALISED_BY.load(Relaxed);
    if owner != std::process::id() && (needs_init || owner != 0) {
        return NOT_INITIALIZED;
    }
    assert!(!super::host_calls::IS_IN_HOST_CALL.get(), "{name} was called by a host function, where it can hang");
    simulated::fault(name).unwrap_or_else(|| {
        let per_thread = name.ends_with("_ptsz") || name.ends_with("_ptds");
        body(&mut Call { driver: OnceCell::new(), per_thread }).err().unwrap_or(SUCCESS)
    })
}

/// Runs queued work while no call is looking at it.
pub fn run_engine() {
    let mut driver = lock();
    loop {
        let pause = driver.engine.advance().map_or(Duration::from_secs(3600), |due| due - Instant::now());
        driver = WORK_QUEUED.wait_timeout(driver, pause).unwrap_or_else(PoisonError::into_inner).0;
    }
}

impl std::ops::Deref for Call {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        self.driver.get_or_init(lock)
    }
}

impl std::ops::DerefMut for Call {
    fn deref_mut(&mut self) -> &mut Driver {
        self.driver.get_or_init(lock);
        self.driver.get_mut().expect("just locked")
    }
}

impl Driver {
    /// Never 0 or one of the default streams.
    pub fn new_handle(&mut self) -> Handle {
        self.handles_made += 1;
        0x1000 + 16 * self.handles_made
    }

    pub fn add(&mut self, resource: Resource) -> Handle {
        let handle = self.new_handle();
        self.resources.insert(handle, resource);
        handle
    }

    pub fn remove(&mut self, handle: Handle) -> Outcome {
        self.resources.remove(&handle).map(drop).ok_or(INVALID_VALUE)
    }

    pub fn card(&self, device: Ordinal) -> Outcome<&Card> {
        self.cards.get(device as usize).ok_or(INVALID_DEVICE)
    }

    pub fn current(&self) -> Outcome<Handle> {
        let top = CONTEXT_STACK.with_borrow(|stack| stack.last().copied());
        top.filter(|context| self.contexts.contains_key(context)).ok_or(INVALID_CONTEXT)
    }

    pub fn context(&mut self) -> Outcome<&mut Context> {
        let current = self.current()?;
        self.contexts.get_mut(&current).ok_or(INVALID_CONTEXT)
    }

    pub fn current_card(&self) -> Outcome<&Card> {
        self.card(self.contexts[&self.current()?].device)
    }

    pub fn new_stream(&mut self, context: Handle, device: Ordinal, blocking: bool) -> Handle {
        let card = self.card(device).map_or(0, |card| card.index() as usize);
        let handle = self.new_handle();
        self.engine.streams.insert(handle, Stream::new(context, device, card, blocking));
        handle
    }

    pub fn capture_of(&mut self, stream: Handle) -> Option<&mut Capture> {
        self.captures.get_mut(&self.engine.streams.get(&stream)?.capture?)
    }

    /// For a call that is refused on a stream in a capture, whatever the modes.
    pub fn check_not_capturing(&mut self, stream: Handle) -> Outcome {
        self.capture_of(stream).map_or(Ok(()), |capture| capture.spoil(CAPTURE_UNSUPPORTED))
    }

    /// Fails, and spoils the capture, if one forbids this thread the calls that are unsafe during capture.
    pub fn check_unsafe_call(&mut self) -> Outcome {
        let (own_mode, me) = (CAPTURE_MODE.get(), std::thread::current().id());
        let mut outcome = Ok(());
        for capture in self.captures.values_mut() {
            let own = capture.thread == me && capture.mode != CAPTURE_MODE_RELAXED && own_mode != CAPTURE_MODE_RELAXED;
            if own || capture.mode == CAPTURE_MODE_GLOBAL && own_mode == CAPTURE_MODE_GLOBAL {
                outcome = capture.spoil(CAPTURE_UNSUPPORTED);
            }
        }
        outcome
    }

    /// The streams that `stream` is implicitly ordered with.
    pub fn ordered_with(&self, stream: Handle) -> Vec<Handle> {
        let own = &self.engine.streams[&stream];
        let legacy = self.contexts[&own.context].legacy_stream;
        let others = self.engine.streams.iter().filter(|&(&other, it)| other != stream && it.context == own.context);
        let ordered =
            others.filter(|&(&other, it)| it.blocking && own.blocking && (stream == legacy || other == legacy));
        ordered.map(|(&other, _)| other).collect()
    }

    pub fn tail(&self, stream: Handle) -> Progress {
        (stream, self.engine.streams[&stream].queued())
    }
}

impl Call {
    /// The stream that a caller's handle stands for.
    pub fn stream(&mut self, handle: Handle) -> Outcome<Handle> {
        let me = std::thread::current().id();
        match handle {
            0 if self.per_thread => self.stream(PER_THREAD_STREAM),
            0 | LEGACY_STREAM => Ok(self.context()?.legacy_stream),
            PER_THREAD_STREAM => match self.context()?.per_thread_streams.iter().find(|(thread, _)| *thread == me) {
                Some(&(_, stream)) => Ok(stream),
                None => {
                    let (context, device) = (self.current()?, self.context()?.device);
                    let stream = self.new_stream(context, device, true);
                    self.context()?.per_thread_streams.push((me, stream));
                    Ok(stream)
                }
            },
            _ => self.engine.streams.get(&handle).filter(|it| !it.destroyed).map(|_| handle).ok_or(INVALID_HANDLE),
        }
    }

    /// Queues operations, or adds them to the stream's capture. Gives the progress at which they are done.
    pub fn queue(&mut self, handle: Handle, operations: impl IntoIterator<Item = Operation>) -> Outcome<Progress> {
        let stream = self.stream(handle)?;
        if let Some(capture) = self.capture_of(stream) {
            return capture.add(stream, operations).map(|()| (stream, 0));
        }
        let mut waits = Vec::new();
        for other in self.ordered_with(stream) {
            self.capture_of(other).map_or(Ok(()), |capture| capture.spoil(CAPTURE_IMPLICIT))?;
            waits.extend(Some(self.tail(other)).filter(|&tail| !self.engine.reached(tail)).map(Operation::Wait));
        }
        let target = self.engine.streams.get_mut(&stream).ok_or(INVALID_HANDLE)?;
        waits.into_iter().chain(operations).for_each(|operation| target.push(operation));
        WORK_QUEUED.notify_one();
        Ok(self.tail(stream))
    }

    pub fn wait(&mut self, progress: Progress) -> Outcome {
        loop {
            let due = self.engine.advance();
            if self.engine.reached(progress) {
                return self.engine.fault.map_or(Ok(()), Err);
            }
            self.driver.take();
            std::thread::sleep(due.map_or(Duration::ZERO, |due| due - Instant::now()));
        }
    }

    pub fn wait_for_context(&mut self, context: Handle) -> Outcome {
        let streams = self.engine.streams.iter().filter(|(_, stream)| stream.context == context);
        let tails: Vec<Progress> = streams.map(|(&handle, stream)| (handle, stream.queued())).collect();
        tails.into_iter().try_for_each(|tail| self.wait(tail))
    }
}
