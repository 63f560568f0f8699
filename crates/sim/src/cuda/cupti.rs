//! A simulated `libcupti.so`. A metric with `ctas` in its name counts the blocks that were launched, and any other the
//! threads. Each call's struct is taken as words, after its size and its null.

use std::ffi::c_char;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpuslice_driver::simulated;

use super::Outcome;
use crate::ffi::{In, Out};

const INVALID_PARAMETER: i32 = 1;
const IN_USE: i32 = 26;
const METRICS_IN_A_PASS: usize = 4;

#[derive(Default)]
struct Session {
    most: usize,
    is_in_range: bool,
    /// Blocks and threads.
    ranges: Vec<[u64; 2]>,
}

static SESSION: Mutex<Option<Session>> = Mutex::new(None);

fn session() -> MutexGuard<'static, Option<Session>> {
    SESSION.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with<T>(change: impl FnOnce(&mut Session) -> T) -> Outcome<T> {
    session().as_mut().map(change).ok_or(INVALID_PARAMETER)
}

pub fn count(blocks: u64, threads: u64) {
    let _ = with(|it| {
        it.ranges.last_mut().filter(|_| it.is_in_range).map(|sum| *sum = [sum[0] + blocks, sum[1] + threads])
    });
}

/// A field as the pointer that it is.
fn typed<T: Copy>(word: &usize) -> T {
    // SAFETY: `T` is one of the wrapped pointers, and the call's contract says what it points to.
    unsafe { std::mem::transmute_copy(word) }
}

fn names(start: &usize, count: usize) -> Outcome<Vec<String>> {
    (0..count).map(|at| typed::<In<In<c_char>>>(start).nth(at)?.text()).collect()
}

macro_rules! calls {
    ($($($name:ident)+ ($($field:ident)*) => $body:expr;)*) => { calls!(@rows $([$($name)+] [$($field),*] $body;)*); };
    (@rows $([$($name:ident)+] $fields:tt $body:expr;)*) => { $($(calls!(@one $name $fields $body);)+)* };
    (@one $name:ident [$($field:ident),*] $body:expr) => {
        #[unsafe(no_mangle)]
        #[allow(unused_variables, clippy::redundant_closure_call)]
        extern "C" fn $name(words: &mut [usize; 2 + <[&str]>::len(&[$(stringify!($field)),*])]) -> i32 {
            let [_, _, $($field),*] = words;
            simulated::fault(stringify!($name)).or_else(|| Outcome::err((|| $body)())).unwrap_or(0)
        }
    };
}

fn set(field: &mut usize, value: usize) -> Outcome {
    *field = value;
    Ok(())
}

calls! {
    cuptiProfilerInitialize cuptiProfilerHostDeinitialize cuptiProfilerGetCounterAvailability() => Ok(());
    cuptiDeviceGetChipName(card name) => set(name, c"SIMULATED".as_ptr() as usize);
    // The host object is the count of its metrics.
    cuptiProfilerHostInitialize(kind chip available host) => set(host, Box::leak(Box::new(0usize)) as *mut _ as usize);
    cuptiProfilerHostConfigAddMetrics(host start count) => {
        let are_known = names(start, *count)?.iter().all(|name| name.contains("__"));
        if are_known { typed::<Out<usize>>(host).set(*count) } else { Err(INVALID_PARAMETER) }
    };
    cuptiProfilerHostGetConfigImageSize(host bytes) => set(bytes, size_of::<usize>());
    cuptiProfilerHostGetConfigImage(host bytes image) => typed::<Out<usize>>(image).set(typed::<In<usize>>(host).get()?);
    cuptiProfilerHostGetNumOfPasses(bytes image passes) => {
        set(passes, typed::<In<usize>>(image).get()?.div_ceil(METRICS_IN_A_PASS))
    };
    cuptiRangeProfilerEnable() => Some(session()).filter(|it| it.is_none()).map(|mut it| *it = Some(Session::default())).ok_or(IN_USE);
    cuptiRangeProfilerDisable() => session().take().map(drop).ok_or(INVALID_PARAMETER);
    cuptiRangeProfilerGetCounterDataSize(profiler start count ranges nodes bytes) => set(bytes, 16 * *ranges);
    cuptiRangeProfilerCounterDataImageInitialize() => with(|it| it.ranges.clear());
    cuptiRangeProfilerSetConfig(profiler a b c d modes most) => with(|it| it.most = *most);
    cuptiRangeProfilerStart cuptiRangeProfilerStop cuptiRangeProfilerPopRange() => with(|it| it.is_in_range = false);
    cuptiRangeProfilerPushRange() => with(|it| it.is_in_range = (it.ranges.push([0; 2]), true).1);
    cuptiRangeProfilerDecodeData(profiler dropped) => with(|it| *dropped = it.ranges.len().saturating_sub(it.most));
    cuptiProfilerHostEvaluateToGpuValues(host image bytes range start count values) => {
        let [blocks, threads] = with(|it| it.ranges.get(*range).copied())?.ok_or(INVALID_PARAMETER)?;
        let value = |name: String| (if name.contains("ctas") { blocks } else { threads }) as f64;
        typed::<Out<f64>>(values).set_all(names(start, *count)?.into_iter().map(value))
    };
}
