//! The part of NVML that names cards and tells their memory. The handle of a card is its index, plus one.

use std::sync::{Mutex, MutexGuard, PoisonError};

use gpuslice_driver::cuda::abi::Handle;
use gpuslice_driver::cuda::nvml::{
    DRIVER_NOT_LOADED, INVALID_ARGUMENT, MemoryInfo, MemoryInfoV2, NOT_SUPPORTED, UNINITIALIZED,
};
use gpuslice_driver::cuda::uuid_text;
use gpuslice_driver::{Memory, simulated};

use super::client::Card;
use crate::ffi::Out;

pub const CARD_NAME: &str = "Simulated CUDA card";

/// The cards, and the number of calls to `nvmlInit` that are still to be balanced.
static OPEN: Mutex<(Vec<Card>, usize)> = Mutex::new((Vec::new(), 0));

fn open() -> MutexGuard<'static, (Vec<Card>, usize)> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

macro_rules! nvml {
    ($($name:ident($($argument:ident: $type:ty),*) => $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            let body = || -> Result<(), i32> { $body };
            simulated::fault(stringify!($name)).or_else(|| body().err()).unwrap_or(0)
        }
    )*};
}

fn with_card(handle: Handle, answer: impl FnOnce(&Card) -> Result<(), i32>) -> Result<(), i32> {
    match &*open() {
        (_, 0) => Err(UNINITIALIZED),
        (cards, _) => cards.get(handle.wrapping_sub(1)).and_then(|card| answer(card).ok()).ok_or(INVALID_ARGUMENT),
    }
}

fn with_memory(handle: Handle, answer: impl FnOnce(Memory) -> Result<(), i32>) -> Result<(), i32> {
    simulated::fault("unified-memory")
        .map_or_else(|| with_card(handle, |card| answer(card.memory()?)), |_| Err(NOT_SUPPORTED))
}

nvml! {
    nvmlInitWithFlags(_flags: u32) => initialise();
    nvmlInit_v2() => initialise();
    nvmlShutdown() => {
        let (cards, users) = &mut *open();
        *users = users.checked_sub(1).ok_or(UNINITIALIZED)?;
        cards.retain(|_| *users > 0);
        Ok(())
    };
    nvmlDeviceGetCount_v2(count: Out<u32>) => match &*open() {
        (_, 0) => Err(UNINITIALIZED),
        (cards, _) => count.set(cards.len() as u32).or(Err(INVALID_ARGUMENT)),
    };
    nvmlDeviceGetHandleByIndex_v2(index: u32, card: Out<Handle>) => {
        with_card(index as Handle + 1, |_| card.set(index as Handle + 1))
    };
    nvmlDeviceGetName(card: Handle, name: Out<u8>, capacity: u32) => {
        with_card(card, |_| name.set_text(capacity as usize, CARD_NAME))
    };
    nvmlDeviceGetUUID(card: Handle, uuid: Out<u8>, capacity: u32) => {
        with_card(card, |card| uuid.set_text(capacity as usize, &uuid_text(card.uuid)))
    };
    nvmlDeviceGetMemoryInfo(card: Handle, info: Out<MemoryInfo>) => {
        with_memory(card, |Memory { total, free }| info.set(MemoryInfo { total, free, used: total.wrapping_sub(free) }))
    };
    nvmlDeviceGetMemoryInfo_v2(card: Handle, info: Out<MemoryInfoV2>) => with_memory(card, |Memory { total, free }| {
        let used = total.wrapping_sub(free);
        info.set(MemoryInfoV2 { version: MemoryInfoV2::VERSION, total, reserved: 0, free, used })
    });
}

fn initialise() -> Result<(), i32> {
    let (cards, users) = &mut *open();
    if *users == 0 {
        *cards = Card::open_all().or(Err(DRIVER_NOT_LOADED))?;
    }
    *users += 1;
    Ok(())
}
