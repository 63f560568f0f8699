//! How far the allocation that holds an address goes on.

use super::{Kind, Residency};
use crate::memory::pool;
use crate::{Address, Card, Result};

/// The bytes from `address` to the end of its allocation, which are 0 if it has been freed. `None` for pageable memory
/// that no pool of ours has.
///
/// Mapped pieces that touch count as one. They are followed only until there are `wanted` bytes.
pub fn extent(address: Address, found: Residency, wanted: usize) -> Result<Option<usize>> {
    if let Some(block) = pool::block_around(address) {
        return Ok(Some(block.map_or(0, |block| (block.end - address) as usize)));
    }
    if found.kind == Kind::Pageable {
        return Ok(None);
    }
    let device = found.card.map_or_else(Card::current, Ok)?.device()?;
    let Some(first) = device.allocation(address, found.kind)? else { return Ok(Some(0)) };
    let mut end = first.range.end;
    while first.family.is_some()
        && end - address < wanted as u64
        && let Some(next) = device.allocation(end, found.kind)?.filter(|next| next.family == first.family)
    {
        end = next.range.end;
    }
    Ok(Some((end - address) as usize))
}
