//! The slice that this process is in, if any, as the preloaded library tells of it.

use std::sync::LazyLock;

static QUOTA: LazyLock<Option<extern "C" fn() -> u64>> = LazyLock::new(|| {
    // SAFETY: the address is null, or that of the preloaded library's function. A message about a missing one is dropped.
    unsafe { std::mem::transmute((libc::dlsym(libc::RTLD_DEFAULT, c"gpuslice_quota".as_ptr()), libc::dlerror()).0) }
});

pub fn is_within() -> bool {
    QUOTA.is_some()
}

/// The quota on each card now. A runtime goes on showing the one that it started with.
pub fn quota() -> Option<u64> {
    QUOTA.map(|quota| quota()).filter(|&bytes| bytes > 0)
}
