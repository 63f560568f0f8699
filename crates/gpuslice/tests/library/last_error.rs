//! The last error of HIP and CANN is the program's own.

use std::sync::Arc;

use gpuslice::memory::{Buffer, Direct, HugePinned, OnFailure, Pool, PoolSizes, Prefetching, Shared};
use gpuslice::{Event, Stream, residency};

use crate::native::{by_vendor, call, card};
use crate::support::{Cards, MIB, on_each};

fn machines() -> [Cards; 3] {
    [Cards::of("hip"), Cards::of("hip").faults("rocm=7"), Cards::of("cann")].map(|cards| cards.options("--memory 1GiB"))
}

fn take_last_error() -> i32 {
    call(by_vendor([c"", c"hipGetLastError", c"rtGetLastError"]), &[])
}

/// Each step succeeds, and some only after the runtime has refused a call. `check` runs after each.
fn work(before: impl Fn(), check: impl Fn(&str)) {
    let (stream, event) = (Stream::new(card()).unwrap(), Event::new(card()).unwrap());
    let touch = |resource: Shared, bytes| {
        let buffer = Buffer::new(Arc::new(Prefetching::new(resource)), bytes, stream.view()).unwrap();
        // SAFETY: the buffer has a byte.
        unsafe { residency::zero(buffer.address(), 1, stream.view()) }.unwrap();
    };
    let plain = || Arc::new(Direct::device(card()));
    let retry = || {
        let hog = std::sync::Mutex::new(Some(Buffer::new(plain(), 600 * MIB, gpuslice::StreamRef::DEFAULT).unwrap()));
        touch(Arc::new(OnFailure::new(plain(), move |_| Ok(hog.lock().unwrap().take().is_some()))), 600 * MIB);
    };
    let steps: [(&str, &dyn Fn()); 8] = [
        ("plain", &|| touch(plain(), MIB)),
        ("managed", &|| touch(Arc::new(Direct::managed(card())), MIB)),
        ("pinned", &|| touch(Arc::new(Direct::pinned(card())), MIB)),
        ("huge pages", &|| touch(Arc::new(HugePinned::new(card())), MIB)),
        ("pool", &|| touch(Pool::new(card(), PoolSizes::default()).unwrap(), MIB)),
        ("null", &|| assert!(!residency(0).unwrap().on_device)),
        ("unrecorded event", &|| assert!(event.has_passed().unwrap())),
        ("retry", &retry),
    ];
    for (name, step) in steps {
        before();
        step();
        check(name);
    }
}

#[test]
fn what_succeeds_leaves_no_error() {
    on_each(machines(), || work(|| (), |step| assert_eq!(take_last_error(), 0, "{step}")));
}

#[test]
fn what_succeeds_keeps_a_pending_error() {
    on_each(machines(), || {
        let fail = || call(by_vendor([c"", c"hipSetDevice", c"rtSetDevice"]), &[99]);
        let status = fail();
        assert!(status != 0 && take_last_error() == status);
        work(|| assert_eq!(fail(), status), |step| assert_eq!(take_last_error(), status, "{step}"));
    });
}
