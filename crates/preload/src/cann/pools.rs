//! Hooks on stream-ordered pools. A pool is charged for what it has taken from the card, as the runtime tells it.

use gpuslice_driver::cann::abi::*;

use super::devices::{in_use, named};
use super::holdings::{Holding, Pool};
use super::streams::current_context;
use super::{LIBRARY, enter, runtime};
use crate::charge::Charge;
use crate::guest::lock;
use crate::hook::outermost;
use crate::process::Process;

hooks! {
    rtMemPoolCreate(out: *mut Handle, properties: *const PoolProperties) => {
        |_, native| {
            // SAFETY: the caller passes null or the properties.
            let device = enter().zip(unsafe { properties.as_ref() }).filter(|(_, it)| it.side == SIDE_DEVICE);
            let device = device.and_then(|(process, it)| Some((process, named(process, it.device)?)));
            let status = native();
            if let Some((process, device)) = device.filter(|_| status == SUCCESS) {
                let pool = Pool { charge: Charge::none(&process.member, device.card), in_use: 0 };
                // SAFETY: the call has just written the pool.
                lock(&process.cann.holdings).pools.insert(unsafe { *out }, pool);
            }
            status
        }
    }
    rtMemPoolMallocAsync(out: *mut DevicePointer, bytes: u64, pool: Handle, stream: Handle) => {
        |_, native| match enter() {
            // SAFETY: `out` is the output of the call.
            Some(process) => outermost(&native, || unsafe { allocate(process, out, bytes, pool, stream, native) }),
            None => native(),
        }
    }
    rtMemPoolTrimTo(pool: Handle, keep: u64) => { |_, native| (native(), enter().map(recount)).0 }
    rtMemPoolDestroy(pool: Handle) => {
        |_, native| {
            let Some(holdings) = enter().map(|process| &process.cann.holdings) else { return native() };
            let known = lock(holdings).pools.remove(&pool);
            let status = native();
            lock(holdings).pools.extend(known.filter(|_| status != SUCCESS).map(|known| (pool, known)));
            status
        }
    }
}

impl Pool {
    /// What it has taken from the card. The runtime needs the thread to have a context.
    fn size(&self, handle: Handle) -> u64 {
        let mut reserved = 0u64;
        // SAFETY: a pool is listed only while it exists, and this attribute has 64 bits.
        runtime().map(|api| unsafe { api.rtMemPoolGetAttr(handle, POOL_RESERVED_NOW, (&raw mut reserved).cast()) });
        reserved.max(self.in_use)
    }

    fn recount(&mut self, handle: Handle) {
        self.charge.confirm(self.size(handle));
    }

    /// A pool may grow although it has freed memory. If that breaks the quota, it has to give that memory back.
    fn fit(&mut self, handle: Handle) -> bool {
        let mut pay = || self.charge.grow(self.size(handle).saturating_sub(self.charge.bytes())).is_ok();
        pay() || (trim(handle), pay()).1
    }
}

fn trim(pool: Handle) {
    // SAFETY: the pool exists.
    runtime().map(|api| unsafe { api.rtMemPoolTrimTo(pool, 0) });
}

/// A pool gives memory back to the card with no call of its own. True if that has made room.
pub fn recount(process: &Process) -> bool {
    let pools = &mut lock(&process.cann.holdings).pools;
    let can_ask = !pools.is_empty() && current_context().is_some();
    can_ask
        && pools.iter_mut().fold(false, |shrunk, (&handle, pool)| {
            let before = pool.charge.bytes();
            pool.recount(handle);
            shrunk || pool.charge.bytes() < before
        })
}

/// # Safety
/// If `native` succeeds, it has written an address to `out`.
unsafe fn allocate(
    process: &'static Process,
    out: *mut DevicePointer,
    bytes: u64,
    handle: Handle,
    stream: Handle,
    native: impl Fn() -> Status,
) -> Status {
    let Some(device) = in_use(process) else { return native() };
    let holdings = &process.cann.holdings;
    let reserve = || {
        let mut holdings = lock(holdings);
        let unknown = || Pool { charge: Charge::none(&process.member, device.card), in_use: 0 };
        let pool = holdings.pools.entry(handle).or_insert_with(unknown);
        let in_use = pool.in_use.saturating_add(bytes);
        let fits = pool.charge.grow(in_use.saturating_sub(pool.charge.bytes())).is_ok();
        pool.in_use = if fits { in_use } else { pool.in_use };
        fits
    };
    if !(reserve() || recount(process) && reserve()) {
        return OUT_OF_MEMORY;
    }
    let (mut status, holding) = (native(), Holding::InPool { pool: handle, bytes });
    let mut holdings = lock(holdings);
    if status == SUCCESS && holdings.pools.get_mut(&handle).is_some_and(|pool| !pool.fit(handle)) {
        // SAFETY: the caller vouches for the address, which the program has not seen.
        runtime().map(|api| unsafe { api.rtMemPoolFreeAsync(out.replace(0), stream) });
        trim(handle);
        status = OUT_OF_MEMORY;
    }
    if status == SUCCESS {
        // SAFETY: the caller vouches for it.
        holdings.pointers.insert(unsafe { *out }, holding);
    } else {
        holdings.release(holding);
    }
    holdings.pools.entry(handle).and_modify(|pool| pool.recount(handle));
    status
}
