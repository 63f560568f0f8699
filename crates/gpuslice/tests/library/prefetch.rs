use std::sync::Arc;
use std::time::Duration;

use gpuslice::memory::{Buffer, Direct, Pool, PoolSizes, Prefetching, Shared, Tracking};
use gpuslice::residency::prefetch;
use gpuslice::{Result, Stream, StreamRef};

use crate::native::{LAST_PREFETCHED, capture, card, place_of};
use crate::support::{Cards, MIB, on_each};

const STREAM: StreamRef = StreamRef::DEFAULT;

fn prefetched(upstream: Shared) -> Result<Buffer<'static>> {
    Buffer::new(Arc::new(Prefetching::new(upstream)), 2 * MIB, STREAM)
}

#[test]
fn any_card_memory_that_is_not_managed_is_left_alone_and_a_kernel_follows() {
    Cards::any().run(|| {
        let pool: Shared = Pool::new(card(), PoolSizes::default()).unwrap();
        for upstream in [Arc::new(Direct::device(card())), Arc::new(Direct::pinned(card())), pool] {
            let buffer = prefetched(upstream).unwrap();
            assert!(!prefetch(buffer.address(), buffer.len(), card(), STREAM).unwrap());
            // SAFETY: the stream exists.
            unsafe { card().device().unwrap().spin(Duration::from_micros(10), STREAM.raw()) }.unwrap();
            STREAM.synchronize(card()).unwrap();
        }
    });
}

#[test]
fn any_card_managed_memory_is_prefetched_but_not_in_a_capture() {
    on_each(Cards::all(), || {
        let (managed, stream) = (Arc::new(Direct::managed(card())), Stream::new(card()).unwrap());
        let (left, moved) = (Buffer::new(managed.clone(), 2 * MIB, STREAM).unwrap(), prefetched(managed).unwrap());
        capture(&stream, || assert!(!prefetch(left.address(), left.len(), card(), stream.view()).unwrap())).unwrap();
        assert_eq!([left, moved].map(|it| place_of(LAST_PREFETCHED, it.address(), it.len())), [-2, 0]);
    });
}

#[test]
fn another_failure_is_reported_and_the_block_is_given_back() {
    let faults = "cuMemPrefetchAsync_v2=999";
    on_each(["cuda", "hip", "cann"].map(|vendor| Cards::of(vendor).faults(faults)), || {
        let tracked = Arc::new(Tracking::new(Arc::new(Direct::managed(card()))));
        let failure = prefetched(tracked.clone()).unwrap_err().to_string();
        assert!(failure.contains("Prefetch") && tracked.outstanding().is_empty(), "{failure}");
    });
}
