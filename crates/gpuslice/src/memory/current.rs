//! The resource that serves a card when none is named.
//!
//! The tables are never dropped, so a resource that is left in them makes no call when the process exits.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

use super::{Direct, HugePinned, Pool, PoolSizes, Resource, Shared};
use crate::{Card, Error, Result};

static CURRENT: RwLock<BTreeMap<u32, Shared>> = RwLock::new(BTreeMap::new());
static DEFAULT_POOLS: [OnceLock<Arc<Pool>>; 256] = [const { OnceLock::new() }; 256];
/// Held while a default pool is made.
static ARE_SHAREABLE: Mutex<bool> = Mutex::new(false);

/// What [`set_current`] was last given for the card, or else its [`default_pool`].
pub fn current(card: Card) -> Result<Shared> {
    let chosen = CURRENT.read().get(&card.ordinal()).cloned();
    chosen.map_or_else(|| Ok(default_pool(card)? as Shared), Ok)
}

/// Gives the resource that was set before. Blocks go on belonging to the resource that they came from.
pub fn set_current(card: Card, resource: Shared) -> Result<Option<Shared>> {
    let (ordinal, own) = (card.ordinal(), resource.card().ordinal());
    if own != ordinal {
        return Err(Error::Invalid(format!("a resource of card {own} cannot be the current one of card {ordinal}")));
    }
    Ok(CURRENT.write().insert(ordinal, resource))
}

/// Goes back to the default pool, and gives the resource that was set.
pub fn reset_current(card: Card) -> Option<Shared> {
    CURRENT.write().remove(&card.ordinal())
}

/// The card's one default pool. It is made at the first call, empty and with no maximum, and lasts as the process does.
pub fn default_pool(card: Card) -> Result<Arc<Pool>> {
    let place = &DEFAULT_POOLS[card.ordinal() as usize];
    if let Some(pool) = place.get() {
        return Ok(pool.clone());
    }
    let are_shareable = ARE_SHAREABLE.lock();
    let pool = match place.get() {
        Some(pool) => pool.clone(),
        None if *are_shareable => Pool::over(Arc::new(Direct::device(card)), PoolSizes::default())?,
        None => Pool::new(card, PoolSizes::default())?,
    };
    Ok(place.get_or_init(|| pool).clone())
}

/// The default pool of a card, if it has been made and is `resource`, or without that, the current resource.
#[inline]
pub(super) fn as_default_pool(card: Card, resource: Option<&Shared>) -> Option<&'static Arc<Pool>> {
    let pool = DEFAULT_POOLS[card.ordinal() as usize].get()?;
    let is_it = |other: &Shared| std::ptr::addr_eq(Arc::as_ptr(other), Arc::as_ptr(pool));
    resource.map_or_else(|| CURRENT.read().get(&card.ordinal()).is_none_or(is_it), is_it).then_some(pool)
}

/// Has the default pools hold plain allocations, which other processes can open by IPC handles. It starts no driver,
/// and fails once a default pool maps pages.
pub fn make_default_pools_shareable() -> Result {
    let mut are_shareable = ARE_SHAREABLE.lock();
    if let Some(card) = DEFAULT_POOLS.iter().position(|pool| pool.get().is_some_and(|it| it.upstream().is_none())) {
        let late = format!("the default pool of card {card} maps pages already; ask for IPC before its first use");
        return Err(Error::Invalid(late));
    }
    *are_shareable = true;
    Ok(())
}

/// A new pool of page-locked host memory, in huge pages where the kernel gives them.
pub fn pinned_pool(card: Card, sizes: PoolSizes) -> Result<Arc<Pool>> {
    Pool::over(Arc::new(HugePinned::new(card)), sizes)
}
