//! How each card reaches pageable memory. Threads that race to ask get the same answer, so the caches need no lock.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use gpuslice_driver::device::Addressing;

use crate::{Card, Result};

/// Holds an answer's place among the possible ones, once it is known.
struct Cache(AtomicU8);

impl Cache {
    const fn new() -> Self {
        Self(AtomicU8::new(u8::MAX))
    }

    #[inline]
    fn get<T: Copy + PartialEq>(&self, possible: &[T], ask: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(&known) = possible.get(usize::from(self.0.load(Relaxed))) {
            return Ok(known);
        }
        let answer = ask()?;
        self.0.store(possible.iter().position(|&it| it == answer).map_or(u8::MAX, |at| at as u8), Relaxed);
        Ok(answer)
    }
}

pub fn addressing(card: Card) -> Result<Addressing> {
    static OF_CARD: [Cache; 256] = [const { Cache::new() }; 256];
    let ask = || Ok(card.device()?.addressing()?);
    let cache = OF_CARD.get(card.ordinal() as usize);
    cache.map_or_else(ask, |cache| cache.get(&[Addressing::None, Addressing::Hmm, Addressing::Ats], ask))
}

#[inline]
pub fn any_has_ats() -> Result<bool> {
    static FOUND: Cache = Cache::new();
    FOUND.get(&[false, true], || {
        (0..Card::count()?)
            .try_fold(false, |any, ordinal| Ok(any || addressing(Card::new(ordinal)?)? == Addressing::Ats))
    })
}
