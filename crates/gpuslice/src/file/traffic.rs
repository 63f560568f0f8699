use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The bytes that this process has moved, in both directions, by each path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Traffic {
    pub page_cache: u64,
    /// Direct IO through `io_uring`.
    pub ring: u64,
    /// Direct IO by plain calls.
    pub direct: u64,
    /// The runtime's own file calls.
    pub vendor: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Route {
    PageCache,
    Ring,
    Direct,
    Vendor,
}

static MOVED: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

impl Route {
    pub fn count(self, bytes: usize) {
        MOVED[self as usize].fetch_add(bytes as u64, Relaxed);
    }
}

pub fn traffic() -> Traffic {
    let [page_cache, ring, direct, vendor] = MOVED.each_ref().map(|moved| moved.load(Relaxed));
    Traffic { page_cache, ring, direct, vendor }
}
