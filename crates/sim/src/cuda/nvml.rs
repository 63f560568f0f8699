//! The part of NVML that names cards and tells their use. The handle of a card is its index, plus one.

use std::sync::{Mutex, MutexGuard, PoisonError};

use gpuslice_driver::cuda::abi::Handle;
use gpuslice_driver::cuda::nvml::{
    CardSample, DRIVER_NOT_LOADED, INSUFFICIENT_SIZE, INVALID_ARGUMENT, MemoryInfo, MemoryInfoV2, NOT_FOUND,
    NOT_SUPPORTED, ProcessInfo, ProcessSample, UNINITIALIZED, Utilization,
};
use gpuslice_driver::label;
use gpuslice_driver::{Memory, simulated};

use super::client::{Card, is_nvidia};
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

fn with_card<T>(handle: Handle, answer: impl FnOnce(&Card) -> Result<T, i32>) -> Result<T, i32> {
    match &*open() {
        (_, 0) => Err(UNINITIALIZED),
        (cards, _) => cards.get(handle.wrapping_sub(1)).and_then(|card| answer(card).ok()).ok_or(INVALID_ARGUMENT),
    }
}

fn with_memory(handle: Handle, answer: impl FnOnce(Memory) -> Result<(), i32>) -> Result<(), i32> {
    simulated::fault("unified-memory")
        .map_or_else(|| with_card(handle, |card| answer(card.memory()?)), |_| Err(NOT_SUPPORTED))
}

fn processes(handle: Handle) -> Result<Vec<(u32, u64)>, i32> {
    let offset = simulated::fault("host-pids").unwrap_or(0) as u32;
    Ok(with_card(handle, Card::processes)?.into_iter().map(|(pid, bytes)| (pid.wrapping_add(offset), bytes)).collect())
}

/// The simulator does not measure it, so it has a figure only if one is given.
fn utilization() -> Result<u32, i32> {
    simulated::fault("utilization").map(|percent| percent as u32).ok_or(NOT_SUPPORTED)
}

/// The card's last two samples, which swing about the mean as a throttled program's do.
fn samples() -> Result<[u32; 2], i32> {
    let mean = utilization()?;
    let swing = mean.min(100u32.saturating_sub(mean)).min(20);
    Ok([mean + swing, mean - swing])
}

/// `count` is the room on entry, and the length of the list on return.
fn give_list<T>(list: Vec<T>, count: Out<u32>, entries: Out<T>) -> Result<(), i32> {
    if count.replace(list.len() as u32).or(Err(INVALID_ARGUMENT))? < list.len() as u32 {
        return Err(INSUFFICIENT_SIZE);
    }
    entries.set_all(list).or(Err(INVALID_ARGUMENT))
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
        with_card(card, |card| uuid.set_text(capacity as usize, &label(card.uuid)))
    };
    nvmlDeviceGetMemoryInfo(card: Handle, info: Out<MemoryInfo>) => {
        with_memory(card, |Memory { total, free }| info.set(MemoryInfo { total, free, used: total.wrapping_sub(free) }))
    };
    nvmlDeviceGetMemoryInfo_v2(card: Handle, info: Out<MemoryInfoV2>) => with_memory(card, |Memory { total, free }| {
        let used = total.wrapping_sub(free);
        info.set(MemoryInfoV2 { version: MemoryInfoV2::VERSION, total, reserved: 0, free, used })
    });
    nvmlDeviceGetComputeRunningProcesses_v3(card: Handle, count: Out<u32>, entries: Out<ProcessInfo>) => {
        let entry = |(pid, memory)| ProcessInfo { pid, memory, mig_instances: [u32::MAX; 2] };
        give_list(processes(card)?.into_iter().map(entry).collect(), count, entries)
    };
    nvmlDeviceGetGraphicsRunningProcesses_v3(card: Handle, count: Out<u32>, entries: Out<ProcessInfo>) => {
        with_card(card, |_| give_list(Vec::new(), count, entries))
    };
    nvmlDeviceGetUtilizationRates(card: Handle, rates: Out<Utilization>) => {
        let [_, gpu] = samples()?;
        with_card(card, |_| rates.set(Utilization { gpu, memory: 0 }))
    };
    nvmlDeviceGetSamples(card: Handle, _kind: u32, since: u64, _type: Out<u32>, count: Out<u32>, entries: Out<CardSample>) => {
        let samples = samples()?.map(|percent| CardSample { time: since.saturating_add(1), percent });
        with_card(card, |_| give_list(samples.into(), count, entries))
    };
    nvmlDeviceGetProcessUtilization(card: Handle, entries: Out<ProcessSample>, count: Out<u32>, since: u64) => {
        let (sm, processes) = (utilization()?, processes(card)?);
        if sm == 0 || processes.is_empty() {
            return Err(NOT_FOUND);
        }
        let sm = sm / processes.len() as u32;
        let entry = |(pid, _)| ProcessSample { pid, time: since.saturating_add(1), sm, other_engines: [0; 3] };
        give_list(processes.into_iter().map(entry).collect(), count, entries)
    };
}

fn initialise() -> Result<(), i32> {
    let (cards, users) = &mut *open();
    if *users == 0 {
        *cards = is_nvidia().then(Card::open_all).and_then(Result::ok).ok_or(DRIVER_NOT_LOADED)?;
    }
    *users += 1;
    Ok(())
}
