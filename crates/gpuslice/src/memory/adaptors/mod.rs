//! Resources that add one thing to any other. They stack in any order.

/// The methods of `Resource` that an adaptor leaves to `self.upstream`.
macro_rules! as_upstream {
    () => {
        $crate::memory::adaptors::as_upstream!(but record_use);

        unsafe fn record_use(&self, address: $crate::Address, stream: $crate::StreamRef<'_>) -> $crate::Result {
            // SAFETY: the caller's promise is passed on.
            unsafe { self.upstream.record_use(address, stream) }
        }
    };
    (but record_use) => {
        fn card(&self) -> $crate::Card {
            self.upstream.card()
        }

        fn kind(&self) -> $crate::memory::Kind {
            self.upstream.kind()
        }

        fn upstream(&self) -> Option<&$crate::memory::Shared> {
            Some(&self.upstream)
        }
    };
}
pub(crate) use as_upstream;

mod aligned;
mod limiting;
mod logging;
mod on_failure;
mod prefetching;
mod statistics;
mod tracking;

pub use aligned::Aligned;
pub use limiting::Limiting;
pub use logging::Logging;
pub use on_failure::OnFailure;
pub use prefetching::Prefetching;
pub use statistics::{Counter, Counters, Statistics};
pub use tracking::{Outstanding, Tracking};
