//! HAMi-core's variables. What it would misread in silence gets its plain meaning, or is refused.

use std::ffi::OsString;

use gpuslice_ledger::{Error, Limits, MAX_CARDS, Quota, Share};

const MEMORY: &str = "CUDA_DEVICE_MEMORY_LIMIT";
const COMPUTE: &str = "CUDA_DEVICE_SM_LIMIT";
const POLICY: &str = "GPU_CORE_UTILIZATION_POLICY";
const PRIORITY: &str = "CUDA_TASK_PRIORITY";
const REGION: &str = "CUDA_DEVICE_MEMORY_SHARED_CACHE";
/// Its lines replace the variables, also for a process that enters the pod with none.
const OVERRIDES: &str = "/overrideEnv";
pub const USUAL_PRIORITY: i32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    Force,
    Disable,
    /// The share is a cap while the monitor says so.
    Monitored,
}

/// The later of two with the same name holds.
pub struct Variables(Vec<(String, String)>);

pub struct Settings {
    /// By NVML's index.
    pub cards: [Limits; MAX_CARDS],
    pub policy: Policy,
    pub priority: i32,
    pub region: String,
}

/// An integer as C reads it, in any of its three bases.
fn c_integer(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => u64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }),
    }
    .ok()
}

/// A bare number is bytes, and zero is no limit.
pub fn quota(text: &str) -> Result<Option<Quota>, Error> {
    let unit = ['k', 'm', 'g', 't'].iter().position(|&unit| text.to_ascii_lowercase().ends_with(unit));
    let (digits, power) = unit.map_or((text, 0), |at| (text[..text.len() - 1].trim_end(), at as u32 + 1));
    match c_integer(digits) {
        Some(0) => Ok(None),
        Some(number) => Ok(Some(Quota::Bytes(number.saturating_mul(1024u64.pow(power))))),
        None => text.parse().map(Some),
    }
}

fn whole_percent(text: &str) -> Option<u64> {
    c_integer(text.trim_end_matches(['%', ' ']))
}

/// Zero, and 100 or more, are no limit.
fn share(text: &str) -> Result<Option<Share>, Error> {
    match whole_percent(text) {
        Some(0 | 100..) => Ok(None),
        Some(percent) => percent.to_string().parse().map(Some),
        None => text.parse().map(Some),
    }
}

fn marks_a_pod(name: &str) -> bool {
    [MEMORY, COMPUTE, REGION].iter().any(|start| name.starts_with(start))
}

pub fn is_setting(name: &str) -> bool {
    marks_a_pod(name) || [POLICY, PRIORITY].contains(&name)
}

impl Variables {
    /// `None` where no variable says that this is a pod of HAMi's.
    pub fn read() -> Option<Self> {
        let overrides = std::fs::read_to_string(OVERRIDES).unwrap_or_default();
        let overrides = overrides.lines().map_while(|line| line.split_once('=')).map(|(a, b)| (a.into(), b.into()));
        let ours = Self::among(std::env::vars_os().chain(overrides), is_setting);
        let is_pod = ours.all_names().any(marks_a_pod);
        is_pod.then_some(ours)
    }

    pub fn among(all: impl Iterator<Item = (OsString, OsString)>, is_wanted: fn(&str) -> bool) -> Self {
        let wanted = all.filter_map(|(name, value)| {
            let name = name.to_str().map(str::trim).filter(|&it| is_wanted(it))?;
            Some((name.to_owned(), value.to_string_lossy().trim().to_owned()))
        });
        Self(wanted.collect())
    }

    pub fn all_names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|(found, _)| found == name).map(|(_, value)| value.as_str()).filter(|it| !it.is_empty())
    }

    pub fn parsed<T>(&self, name: &str, parse: fn(&str) -> Result<Option<T>, Error>) -> Result<Option<T>, Error> {
        self.get(name).map_or(Ok(None), parse).map_err(|error| error.naming(name))
    }

    pub fn settings(&self) -> Result<Settings, Error> {
        let policy = match self.get(POLICY).map(str::to_ascii_lowercase).as_deref() {
            Some("force") => Policy::Force,
            Some("disable") => Policy::Disable,
            Some("default") | None => Policy::Monitored,
            Some(other) => {
                return Err(Error::malformed(POLICY, other, "is no policy; write default, force or disable"));
            }
        };
        let priority = self.get(PRIORITY).map_or(Ok(USUAL_PRIORITY), |text| {
            text.parse().map_err(|_| Error::malformed(PRIORITY, text, "is not a whole number; write 0 for high, or 1"))
        })?;
        let plain = Limits { memory: self.parsed(MEMORY, quota)?, compute: self.parsed(COMPUTE, share)? };
        let mut cards = [plain; MAX_CARDS];
        for (index, card) in cards.iter_mut().enumerate() {
            card.memory = self.parsed(&format!("{MEMORY}_{index}"), quota)?.or(plain.memory);
            let own = format!("{COMPUTE}_{index}");
            let is_whole = self.get(&own).and_then(whole_percent).is_some_and(|percent| percent >= 100);
            card.compute =
                self.parsed(&own, share)?.or(plain.compute).filter(|_| !is_whole && policy != Policy::Disable);
        }
        Ok(Settings { cards, policy, priority, region: self.get(REGION).unwrap_or("/tmp/cudevshr.cache").into() })
    }
}
