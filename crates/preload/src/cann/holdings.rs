//! The device memory that this process holds, by what the runtime calls it.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuslice_driver::cann::abi::{DevicePointer, Handle};
use gpuslice_ledger::Uuid;
use rustc_hash::FxHashMap;

use crate::charge::{Allocation, Charge};

#[derive(Default)]
pub struct Holdings {
    pub pointers: FxHashMap<DevicePointer, Holding>,
    /// Physical memory lasts while a handle or a mapping has it. A handle is here once for each time it was given out.
    pub handles: FxHashMap<Handle, Vec<Physical>>,
    pub mappings: BTreeMap<DevicePointer, (u64, Physical)>,
    pub pools: FxHashMap<Handle, Pool>,
}

pub enum Holding {
    Alone(Charge),
    InPool { pool: Handle, bytes: u64 },
}

pub type Physical = Arc<(Uuid, Allocation)>;

/// A pool keeps what is freed to it, so it is charged for all that it has taken from the card.
pub struct Pool {
    pub charge: Charge,
    pub in_use: u64,
}

impl Holdings {
    pub fn forget_card(&mut self, card: Uuid) {
        self.pools.retain(|_, pool| pool.charge.card() != card);
        self.pointers.retain(|_, holding| match holding {
            Holding::Alone(charge) => charge.card() != card,
            Holding::InPool { pool, .. } => self.pools.contains_key(pool),
        });
        self.handles.retain(|_, given| given.iter().all(|memory| memory.0 != card));
        self.mappings.retain(|_, (_, memory)| memory.0 != card);
    }

    /// Lets go of memory that the runtime has freed.
    #[inline]
    pub fn release(&mut self, holding: Holding) {
        if let Holding::InPool { pool, bytes } = holding {
            self.pools.entry(pool).and_modify(|pool| pool.in_use = pool.in_use.saturating_sub(bytes));
        }
    }
}
