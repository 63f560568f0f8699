//! Hardware counters, through CUPTI's range profiler.
//!
//! Each call takes one struct: its size, a null, and then its fields. Those are written here as words, in the order of
//! the headers. Narrow fields share a word, from its low bits up.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::{Mutex, OnceLock, PoisonError};

use super::abi::Handle;
use crate::Error;

pub const LIBRARY: &str = "libcupti.so.13";
/// How many ranges are measured between two readings.
pub const RANGES: usize = 256;
const USER_RANGE: usize = 2;
const USER_REPLAY: usize = 3;

type Lookup = Box<dyn Fn(&CStr) -> *mut c_void + Send + Sync>;
/// It stays loaded and started, since starting it a second time can crash.
static LOOKUP: OnceLock<Lookup> = OnceLock::new();

fn refusal(call: &CStr, status: i32) -> Error {
    let cause = match status {
        35 => "this user may not read them; see NVIDIA's ERR_NVGPUCTRPERM",
        26 | 39 => "another profiler has them",
        33 | 40 | 41 | 43 => "a virtual, confidential or partitioned card has none",
        1 | 17 if call == c"cuptiProfilerHostConfigAddMetrics" => "this card lacks one of the metrics",
        _ => "CUPTI failed",
    };
    Error::Refused(format!("the hardware counters cannot be read: {cause} ({} gave {status})", call.to_string_lossy()))
}

/// Gives the fields as the call has left them. The last of them has `last_bytes`.
///
/// # Safety
/// The fields are those of the call's struct, with valid pointers.
unsafe fn call_narrow<const N: usize>(name: &CStr, fields: [usize; N], last_bytes: usize) -> Result<[usize; N], Error> {
    #[repr(C)]
    struct Parameters<const N: usize>(usize, usize, [usize; N]);
    let mut parameters = Parameters(size_of::<Parameters<N>>() - 8 + last_bytes, 0, fields);
    let found = LOOKUP.get().map(|find| find(name)).filter(|found| !found.is_null());
    let found = found.ok_or(Error::Unsupported("reading counters with a CUPTI older than 12.6"))?;
    // SAFETY: every call has this form, and the caller vouches for the struct.
    match unsafe {
        std::mem::transmute::<*mut c_void, extern "C" fn(&mut Parameters<N>) -> i32>(found)(&mut parameters)
    } {
        0 => Ok(parameters.2),
        status => Err(refusal(name, status)),
    }
}

macro_rules! cupti {
    ($name:ident($($field:expr),*) $(, last $bytes:literal)?) => {
        // SAFETY: these are the call's fields, and each pointer is to a live value of the size that goes with it.
        unsafe { call_narrow($crate::symbol!($name), [$($field as usize),*], [$($bytes,)? 8][0]) }
    };
}

/// Metrics that the card can measure in one pass.
pub struct Group {
    host: usize,
    _names: Vec<CString>,
    pointers: Vec<*const c_char>,
    configuration: Vec<u8>,
}

/// The card answers only while no session has its counters, so it is asked before its first.
fn available_counters(context: Handle, card: u32) -> Result<Vec<u8>, Error> {
    static BY_CARD: Mutex<BTreeMap<u32, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let mut by_card = BY_CARD.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = by_card.get(&card) {
        return Ok(known.clone());
    }
    let [_, bytes, _] = cupti!(cuptiProfilerGetCounterAvailability(context, 0, 0))?;
    let mut available = vec![0u8; bytes];
    cupti!(cuptiProfilerGetCounterAvailability(context, bytes, available.as_mut_ptr()))?;
    Ok(by_card.entry(card).or_insert(available).clone())
}

impl Group {
    /// `context` is that of the card, and the thread's.
    pub fn new(context: Handle, card: u32, metrics: &[String]) -> Result<Self, Error> {
        if LOOKUP.get().is_none() {
            let _ = LOOKUP.set(Box::new(super::load_from_toolkit(LIBRARY)?));
        }
        let names: Vec<_> = metrics.iter().map(|name| CString::new(&**name).unwrap_or_default()).collect();
        let pointers = names.iter().map(|name| name.as_ptr()).collect();
        cupti!(cuptiProfilerInitialize())?;
        let [_, chip] = cupti!(cuptiDeviceGetChipName(card, 0))?;
        let available = available_counters(context, card)?;
        let [.., host] = cupti!(cuptiProfilerHostInitialize(0, chip, available.as_ptr(), 0))?;
        let mut group = Self { host, _names: names, pointers, configuration: Vec::new() };
        cupti!(cuptiProfilerHostConfigAddMetrics(host, group.pointers.as_ptr(), metrics.len()))?;
        let [_, bytes] = cupti!(cuptiProfilerHostGetConfigImageSize(host, 0))?;
        group.configuration.resize(bytes, 0);
        cupti!(cuptiProfilerHostGetConfigImage(host, bytes, group.configuration.as_mut_ptr()))?;
        match cupti!(cuptiProfilerHostGetNumOfPasses(bytes, group.configuration.as_ptr(), 0))? {
            [.., 1] => Ok(group),
            [.., passes] => Err(Error::Refused(format!("these counters need {passes} passes, and a task runs once"))),
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = cupti!(cuptiProfilerHostDeinitialize(self.host));
    }
}

/// The card's counters, which one session at a time can have. It is used on a thread that has the context.
pub struct Session<'a> {
    group: &'a Group,
    profiler: usize,
    image: Vec<u8>,
    is_started: bool,
    pub ranges: usize,
}

impl<'a> Session<'a> {
    pub fn new(context: Handle, group: &'a Group) -> Result<Self, Error> {
        let [_, profiler] = cupti!(cuptiRangeProfilerEnable(context, 0))?;
        let mut session = Self { group, profiler, image: Vec::new(), is_started: false, ranges: 0 };
        let (names, count) = (group.pointers.as_ptr(), group.pointers.len());
        let [.., bytes] = cupti!(cuptiRangeProfilerGetCounterDataSize(profiler, names, count, RANGES, RANGES, 0))?;
        session.image.resize(bytes, 0);
        session.start().map(|()| session)
    }

    fn start(&mut self) -> Result<(), Error> {
        let (profiler, image, bytes) = (self.profiler, self.image.as_mut_ptr(), self.image.len());
        let (setup, modes, one_level) = (&self.group.configuration, USER_RANGE | USER_REPLAY << 32, 1 | 1 << 16);
        cupti!(cuptiRangeProfilerCounterDataImageInitialize(profiler, bytes, image))?;
        cupti!(
            cuptiRangeProfilerSetConfig(profiler, setup.len(), setup.as_ptr(), bytes, image, modes, RANGES, one_level, 0, 1),
            last 2
        )?;
        cupti!(cuptiRangeProfilerStart(profiler)).map(|_| self.is_started = true)
    }

    /// At most [`RANGES`] between two readings.
    pub fn measure<T>(&mut self, work: impl FnOnce() -> T) -> Result<T, Error> {
        if !self.is_started {
            self.start()?;
        }
        // Ranges of one name would be added up.
        let name = format!("{}\0", self.ranges);
        cupti!(cuptiRangeProfilerPushRange(self.profiler, name.as_ptr()))?;
        self.ranges += 1;
        let outcome = work();
        cupti!(cuptiRangeProfilerPopRange(self.profiler)).map(|_| outcome)
    }

    /// Each metric of each range since the last reading.
    pub fn read(&mut self) -> Result<Vec<Vec<f64>>, Error> {
        if !std::mem::take(&mut self.is_started) {
            return Ok(Vec::new());
        }
        let (image, bytes, ranges) = (self.image.as_ptr(), self.image.len(), std::mem::take(&mut self.ranges));
        cupti!(cuptiRangeProfilerStop(self.profiler, 0, 0, 0), last 1)?;
        let [_, dropped] = if ranges > 0 { cupti!(cuptiRangeProfilerDecodeData(self.profiler, 0))? } else { [0; 2] };
        if dropped > 0 {
            return Err(Error::Refused(format!("CUPTI has lost the counters of {dropped} tasks")));
        }
        let (host, names, count) = (self.group.host, self.group.pointers.as_ptr(), self.group.pointers.len());
        let values_of = |range: usize| {
            let mut values = vec![0.0; count];
            cupti!(cuptiProfilerHostEvaluateToGpuValues(host, image, bytes, range, names, count, values.as_mut_ptr()))?;
            Ok(values)
        };
        (0..ranges).map(values_of).collect()
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let _ = self.is_started.then(|| cupti!(cuptiRangeProfilerStop(self.profiler, 0, 0, 0), last 1));
        let _ = cupti!(cuptiRangeProfilerDisable(self.profiler));
    }
}
