//! What runs on a card. Any of these queries may be unsupported, as under MIG, and that leaves its figures unknown.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use super::{Handle, INSUFFICIENT_SIZE, LIBRARY, Session};
use crate::{Activity, Error, ProcessUse};

/// How far back the driver's samples are taken.
const WINDOW: Duration = Duration::from_secs(2);
const UTILIZATION_SAMPLES: u32 = 1;
const NOT_AVAILABLE: u64 = u64::MAX;

/// `nvmlUtilization_t`, in percent.
#[repr(C)]
#[derive(Default)]
pub struct Utilization {
    pub gpu: u32,
    pub memory: u32,
}

/// `nvmlProcessInfo_t`.
#[repr(C)]
#[derive(Clone, Default)]
pub struct ProcessInfo {
    pub pid: u32,
    pub memory: u64,
    pub mig_instances: [u32; 2],
}

/// `nvmlProcessUtilizationSample_t`. The time is in microseconds since 1970, and the rest in percent.
#[repr(C)]
#[derive(Clone, Default)]
pub struct ProcessSample {
    pub pid: u32,
    pub time: u64,
    pub sm: u32,
    pub other_engines: [u32; 3],
}

/// `nvmlSample_t`, whose value is a union of eight bytes.
#[repr(C)]
#[derive(Clone, Default)]
pub struct CardSample {
    pub time: u64,
    pub percent: u32,
}

const _: () =
    assert!(size_of::<ProcessInfo>() == 24 && size_of::<ProcessSample>() == 32 && size_of::<CardSample>() == 16);

fn window_start() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(WINDOW).as_micros() as u64
}

/// Gives `ask` the room in entries, and a buffer that large. The list can grow between two tries.
fn list<T: Clone + Default>(ask: impl Fn(*mut u32, *mut T) -> Result<(), Error>) -> Result<Vec<T>, Error> {
    const MOST: u32 = 1 << 16;
    let mut room = 128;
    loop {
        let (mut count, mut entries) = (room, vec![T::default(); room as usize]);
        match ask(&mut count, entries.as_mut_ptr()) {
            Err(Error::Call { status: INSUFFICIENT_SIZE, .. }) if room < MOST => room = 2 * count.clamp(room, MOST),
            outcome => {
                entries.truncate(count as usize);
                return outcome.map(|()| entries);
            }
        }
    }
}

impl Session {
    pub(super) fn activity(&self, card: Handle) -> Activity {
        let (busy, memory) = (self.mean_busy(card).or_else(|| self.last_busy(card)), self.memory_by_process(card));
        let samples = self.samples(card);
        // An idle process has no sample. But silence proves nothing where the card's work is not put down to the listed
        // processes, as in a container.
        let explained = !samples.is_empty() && samples.keys().all(|pid| memory.contains_key(pid));
        let unsampled = (explained || busy == Some(0.0)).then_some(0.0);
        let process = |(pid, memory)| ProcessUse { pid, memory, busy: samples.get(&pid).copied().or(unsampled) };
        Activity { busy, processes: memory.into_iter().map(process).collect() }
    }

    /// Over the same time as the figures of slices and processes. One sample can fall wholly within a slice's rest.
    fn mean_busy(&self, card: Handle) -> Option<f64> {
        // SAFETY: the signature is NVML's, and `list` passes a count and a buffer with that much room.
        let samples = list(|count, entries| unsafe {
            call!(self.library, nvmlDeviceGetSamples(
                card => Handle, UTILIZATION_SAMPLES => u32, window_start() => u64, &mut 0 => *mut u32,
                count => *mut u32, entries => *mut CardSample
            ))
        });
        let percents: Vec<_> = samples.ok()?.iter().map(|it| f64::from(it.percent)).filter(|&it| it <= 100.0).collect();
        (!percents.is_empty()).then(|| percents.iter().sum::<f64>() / percents.len() as f64)
    }

    fn last_busy(&self, card: Handle) -> Option<f64> {
        let mut rates = Utilization::default();
        // SAFETY: the signature is NVML's, and `rates` is a live local.
        unsafe { call!(self.library, nvmlDeviceGetUtilizationRates(card => Handle, &mut rates => *mut Utilization)) }
            .ok()?;
        (rates.gpu <= 100).then_some(rates.gpu.into())
    }

    /// A process that both computes and draws is in both lists, each time with all its memory.
    fn memory_by_process(&self, card: Handle) -> BTreeMap<u32, Option<u64>> {
        macro_rules! running {
            ($name:ident) => {
                // SAFETY: the signature is NVML's, and `list` passes a count and a buffer with that much room.
                list(|count, entries| unsafe {
                    call!(self.library, $name(card => Handle, count => *mut u32, entries => *mut ProcessInfo))
                })
            };
        }
        let lists =
            [running!(nvmlDeviceGetGraphicsRunningProcesses_v3), running!(nvmlDeviceGetComputeRunningProcesses_v3)];
        let entries = lists.into_iter().flatten().flatten();
        entries.map(|entry| (entry.pid, Some(entry.memory).filter(|&bytes| bytes != NOT_AVAILABLE))).collect()
    }

    /// The mean of each process's recent samples.
    fn samples(&self, card: Handle) -> BTreeMap<u32, f64> {
        // SAFETY: the signature is NVML's, and `list` passes a count and a buffer with that much room.
        let samples = list(|count, entries| unsafe {
            call!(self.library, nvmlDeviceGetProcessUtilization(
                card => Handle, entries => *mut ProcessSample, count => *mut u32, window_start() => u64
            ))
        });
        let mut sums = BTreeMap::<u32, (f64, f64)>::new();
        for sample in samples.iter().flatten().filter(|sample| sample.pid != 0 && sample.sm <= 100) {
            let (sum, count) = sums.entry(sample.pid).or_default();
            (*sum, *count) = (*sum + f64::from(sample.sm), *count + 1.0);
        }
        sums.into_iter().map(|(pid, (sum, count))| (pid, sum / count)).collect()
    }
}
