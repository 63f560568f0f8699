use std::backtrace::Backtrace;
use std::fmt;
use std::sync::Arc;

use crate::memory::live::LiveBlocks;
use crate::memory::{Resource, Shared};
use crate::{Address, Result, StreamRef};

/// A block that has not been freed.
#[derive(Clone, Debug)]
pub struct Outstanding {
    pub address: Address,
    pub bytes: usize,
    /// Where it was allocated, if stacks are kept.
    pub stack: Option<Arc<Backtrace>>,
}

impl fmt::Display for Outstanding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#x}: {} bytes", self.address, self.bytes)?;
        self.stack.iter().try_for_each(|stack| write!(out, ", allocated at\n{stack}"))
    }
}

/// Knows each live block, to find leaks.
pub struct Tracking {
    upstream: Shared,
    keeps_stacks: bool,
    live: LiveBlocks<Option<Arc<Backtrace>>>,
}

impl Tracking {
    pub fn new(upstream: Shared) -> Self {
        Self { upstream, keeps_stacks: false, live: LiveBlocks::default() }
    }

    /// Also keeps the stack of each allocation, which takes microseconds.
    pub fn with_stacks(upstream: Shared) -> Self {
        Self { keeps_stacks: true, ..Self::new(upstream) }
    }

    /// In the order of their addresses.
    pub fn outstanding(&self) -> Vec<Outstanding> {
        let mut blocks = self.live.all();
        blocks.sort_unstable_by_key(|block| block.0);
        blocks.into_iter().map(|(address, bytes, stack)| Outstanding { address, bytes, stack }).collect()
    }

    pub fn outstanding_bytes(&self) -> usize {
        self.live.all().iter().map(|block| block.1).sum()
    }

    /// A line for each outstanding block, followed by its stack.
    pub fn report(&self) -> String {
        self.outstanding().iter().map(|block| format!("{block}\n")).collect()
    }
}

// SAFETY: Every block is the upstream's, passed on whole.
unsafe impl Resource for Tracking {
    as_upstream!();

    fn allocate(&self, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result<Address> {
        let address = self.upstream.allocate(bytes, alignment, stream)?;
        Ok(self.live.add(address, bytes, self.keeps_stacks.then(|| Arc::new(Backtrace::force_capture()))))
    }

    unsafe fn deallocate(&self, address: Address, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result {
        // SAFETY: the caller's promise is passed on.
        self.live.free(address, bytes, |_| unsafe { self.upstream.deallocate(address, bytes, alignment, stream) })
    }
}
