use parking_lot::Mutex;

use crate::memory::{Resource, Shared};
use crate::{Address, Error, Result, StreamRef};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counter {
    /// Below zero where more was freed than allocated since the counting began.
    pub current: i64,
    pub peak: i64,
    /// Frees take nothing off this.
    pub total: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub bytes: Counter,
    pub blocks: Counter,
}

impl Counter {
    fn of_change(change: i64) -> Self {
        Self { current: change, peak: change.max(0), total: change.max(0) }
    }

    fn append(&mut self, later: Self) {
        self.peak = self.peak.max(self.current + later.peak);
        self.current += later.current;
        self.total = self.total.saturating_add(later.total);
    }
}

impl Counters {
    fn append(&mut self, later: Self) {
        self.bytes.append(later.bytes);
        self.blocks.append(later.blocks);
    }
}

#[derive(Default)]
struct Levels {
    innermost: Counters,
    outer: Vec<Counters>,
}

/// Counts bytes, as they were asked for, and blocks. Requests for 0 bytes and those that fail are not counted.
pub struct Statistics {
    upstream: Shared,
    levels: Mutex<Levels>,
}

impl Statistics {
    pub fn new(upstream: Shared) -> Self {
        Self { upstream, levels: Mutex::default() }
    }

    /// Since the last [`Self::push`] that is still open.
    pub fn counters(&self) -> Counters {
        self.levels.lock().innermost
    }

    /// Starts counting from zero, and gives the counters that are set aside.
    pub fn push(&self) -> Counters {
        let mut levels = self.levels.lock();
        let before = std::mem::take(&mut levels.innermost);
        levels.outer.push(before);
        before
    }

    /// Gives the counters since the last push, and adds them to those before it.
    pub fn pop(&self) -> Result<Counters> {
        let mut levels = self.levels.lock();
        let outer = levels.outer.pop().ok_or_else(|| Error::Invalid("no counters were pushed to be popped".into()))?;
        let inner = std::mem::replace(&mut levels.innermost, outer);
        levels.innermost.append(inner);
        Ok(inner)
    }

    fn count(&self, address: Address, bytes: usize, sign: i64) {
        if address != 0 {
            let change = Counters { bytes: Counter::of_change(sign * bytes as i64), blocks: Counter::of_change(sign) };
            self.levels.lock().innermost.append(change);
        }
    }
}

// SAFETY: Every block is the upstream's, passed on whole.
unsafe impl Resource for Statistics {
    as_upstream!();

    fn allocate(&self, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result<Address> {
        self.upstream.allocate(bytes, alignment, stream).inspect(|&address| self.count(address, bytes, 1))
    }

    unsafe fn deallocate(&self, address: Address, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.upstream.deallocate(address, bytes, alignment, stream) }.map(|()| self.count(address, bytes, -1))
    }
}
