use std::cell::RefCell;
use std::ffi::c_int;

use gpuslice::{Card, CurrentCard, Error};

use crate::status::{attempt, give};

/// In bytes. In a slice, the total is the quota.
#[repr(C)]
#[derive(Default)]
pub struct gpuslice_memory {
    total: u64,
    free: u64,
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_card_count(out: Option<&mut u32>) -> c_int {
    give(out, Card::count)
}

/// The calling thread's card, or 0 if it has none.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_card_current(out: Option<&mut u32>) -> c_int {
    give(out, || Card::current().map(Card::ordinal))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_card_memory(card: u32, out: Option<&mut gpuslice_memory>) -> c_int {
    give(out, || Card::new(card)?.memory().map(|it| gpuslice_memory { total: it.total, free: it.free }))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_card_synchronize(card: u32) -> c_int {
    attempt(|| Card::new(card)?.synchronize())
}

thread_local!(static PUSHED: RefCell<Vec<CurrentCard>> = const { RefCell::new(Vec::new()) });

/// Makes this the calling thread's card, until the matching gpuslice_card_pop.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_card_push(card: u32) -> c_int {
    attempt(|| Card::new(card)?.make_current().map(|current| PUSHED.with_borrow_mut(|pushed| pushed.push(current))))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_card_pop() -> c_int {
    let unmatched = || Error::Invalid("this thread has pushed no card".into());
    attempt(|| PUSHED.with_borrow_mut(Vec::pop).map(drop).ok_or_else(unmatched))
}
