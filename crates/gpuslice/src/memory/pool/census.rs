//! The pools of this process, to find the block that holds an address.

use std::cell::Cell;
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::RwLock;

use super::{Backing, Pool};
use crate::Address;

/// From the oldest, so each comes after its upstream.
static POOLS: RwLock<Vec<Weak<Pool>>> = RwLock::new(Vec::new());

pub fn enrol(pool: &Arc<Pool>) {
    let mut pools = POOLS.write();
    pools.retain(|pool| pool.strong_count() > 0);
    pools.push(Arc::downgrade(pool));
}

/// `None` if no pool has the address. The inner one is `None` if no live block has.
pub fn block_around(address: Address) -> Option<Option<Range<Address>>> {
    let pools: Vec<_> = POOLS.read().iter().rev().filter_map(Weak::upgrade).collect();
    let pool = pools.iter().find(|pool| match &pool.backing {
        Backing::Pages(pages) => pages.reservation.contains(&address),
        Backing::Chunks(chunks) => chunks.around(address).is_some(),
    })?;
    let range = |(&start, block): (&Address, &super::arena::Block)| start..start + block.bytes as u64;
    // Only a pointer into a block takes a search, and the next one is likely to be in the same.
    thread_local!(static LAST: Cell<Address> = const { Cell::new(0) });
    let holds = |block: &Range<Address>| block.contains(&address);
    let at = |start| pool.directory.each().find_map(|arena| arena.live.get_key_value(&start).map(range)).filter(holds);
    let search = || pool.directory.each().find_map(|arena| arena.live.iter().map(range).find(holds));
    Some(at(address).or_else(|| at(LAST.get())).or_else(search).inspect(|block| LAST.set(block.start)))
}
