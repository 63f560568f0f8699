//! The one vendor's runtime that this process uses, from its start to its end.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use gpuslice_driver::device::Runtime;
use gpuslice_driver::vendor::candidates;
use parking_lot::{Mutex, RwLock};

use crate::{Error, Result};

static RUNTIME: OnceLock<Box<dyn Runtime>> = OnceLock::new();
static STATE: AtomicU8 = AtomicU8::new(OPEN);
/// Read by a thread of ours while it calls the runtime.
static IN_BACKGROUND: RwLock<()> = RwLock::new(());
const OPEN: u8 = 0;
const EXITING: u8 = 1;
const FORKED: u8 = 2;

/// Starts it if need be. Fails once no call may be made any more, and a drop then has nothing to do.
#[inline]
pub fn get() -> Result<&'static dyn Runtime> {
    check_open()?;
    RUNTIME.get().map_or_else(start, |runtime| Ok(&**runtime))
}

#[inline]
pub fn started() -> Option<&'static dyn Runtime> {
    check_open().ok().and(RUNTIME.get()).map(|runtime| &**runtime)
}

#[inline]
pub fn check_open() -> Result {
    match STATE.load(Relaxed) {
        OPEN => Ok(()),
        EXITING => Err(Error::Closed("while the process is exiting")),
        _ => Err(Error::Closed("in a process that was forked after it had started; use spawn")),
    }
}

pub fn maker() -> &'static str {
    RUNTIME.get().map_or("this card", |runtime| runtime.vendor().maker)
}

/// Runs `work` unless the runtime is closed, and keeps the process from exiting meanwhile.
pub fn in_background<T>(work: impl FnOnce() -> T) -> Result<T> {
    let _working = IN_BACKGROUND.read();
    check_open().map(|()| work())
}

#[cold]
fn start() -> Result<&'static dyn Runtime> {
    extern "C" fn exiting() {
        if STATE.compare_exchange(OPEN, EXITING, Relaxed, Relaxed).is_ok() {
            drop(IN_BACKGROUND.try_write_for(std::time::Duration::from_secs(5)));
        }
    }
    extern "C" fn forked() {
        STATE.store(FORKED, Relaxed);
    }
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = STARTING.lock();
    if RUNTIME.get().is_none() {
        let _ = RUNTIME.set(first_with_cards()?);
        // SAFETY: the handlers are plain functions. This one is registered after the runtime's own, so it runs first.
        unsafe {
            libc::atexit(exiting);
            libc::pthread_atfork(None, None, Some(forked));
        }
    }
    get()
}

fn first_with_cards() -> Result<Box<dyn Runtime>> {
    let mut causes = Vec::new();
    for vendor in candidates().map_err(Error::Invalid)? {
        match (vendor.start)() {
            Ok(runtime) if !runtime.devices().is_empty() => return Ok(runtime),
            Ok(_) => causes.push(format!("the {} runtime shows no card", vendor.maker)),
            Err(error) => causes.push(error.to_string()),
        }
    }
    Err(Error::NoCard(causes.join("; ")))
}
