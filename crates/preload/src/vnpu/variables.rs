//! hami-vnpu-core's variables, of both generations. Where two name the same limit, the lower holds.

use std::path::{Path, PathBuf};

use gpuslice_ledger::{Error, Quota, Share};

const GLOBAL: &str = "NPU_GLOBAL_SHM_PATH";
const LOCAL: &str = "NPU_LOCAL_SHM_PATH";
const MEMORY: &str = "NPU_MEMORY_LIMIT_MB";
const COMPUTE: &str = "NPU_COMPUTE_LIMIT";
const POLICY: &str = "NPU_SCHED_POLICY";
const OLD_MEMORY: &str = "NPU_MEM_QUOTA";
const OLD_WEIGHT: &str = "NPU_PRIORITY";
const OLD_FIXED: &str = "NPU_FIXED_SHARE_RATIO";
const OLD_OVERDRAFT: &str = "NPU_OVERDRAFT_ENABLED";
const RETIRED: [&str; 4] = [OLD_MEMORY, OLD_WEIGHT, OLD_FIXED, OLD_OVERDRAFT];
pub const ALL: [&str; 9] = [GLOBAL, LOCAL, MEMORY, COMPUTE, POLICY, OLD_MEMORY, OLD_WEIGHT, OLD_FIXED, OLD_OVERDRAFT];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    Spatial,
    Dynamic,
    Fixed,
    Overdraft,
}

pub struct Variables(Vec<(&'static str, String)>);

pub struct Settings {
    /// The folder that all pods of the node share.
    pub node_folder: PathBuf,
    /// Names the quota group.
    pub local: PathBuf,
    pub memory: Option<Quota>,
    pub compute: Share,
    pub policy: Policy,
    /// Whether a plugin of the older generation set the pod up.
    pub is_retired: bool,
}

/// A bare number is MiB, and zero is no limit.
fn quota(name: &str, text: &str) -> Result<Option<Quota>, Error> {
    match text.parse::<u64>() {
        Ok(0) => Ok(None),
        Ok(mib) => {
            let bytes =
                mib.checked_mul(1 << 20).ok_or_else(|| Error::malformed(name, text, "is too large; it counts MiB"))?;
            Ok(Some(Quota::Bytes(bytes)))
        }
        Err(_) => match text.parse() {
            Ok(size @ Quota::Bytes(_)) => Ok(Some(size)),
            _ => Err(Error::malformed(name, text, "is not a whole number of MiB; write it like 4096")),
        },
    }
}

fn percent(name: &str, text: &str) -> Result<Option<f64>, Error> {
    let whole = text.trim_end_matches(['%', ' ']).parse::<u8>().ok().filter(|percent| (1..=100).contains(percent));
    whole.map(|it| Some(it.into())).ok_or_else(|| Error::malformed(name, text, "is not a whole number from 1 to 100"))
}

/// The plugin writes a percentage here, and 0 where the pod asked for none.
fn weight(name: &str, text: &str) -> Result<Option<f64>, Error> {
    let weight = text.trim_end_matches(['%', ' ']).parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0);
    let weight = weight.ok_or_else(|| Error::malformed(name, text, "is not a weight; write a number from 1 to 100"))?;
    Ok((weight > 0.0).then_some(weight.clamp(1.0, 100.0)))
}

fn switch(name: &str, text: &str) -> Result<Option<bool>, Error> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(Some(true)),
        "0" | "false" | "no" | "off" => Ok(Some(false)),
        _ => Err(Error::malformed(name, text, "is neither on nor off; write 1 or 0")),
    }
}

fn policy(name: &str, text: &str) -> Result<Option<Policy>, Error> {
    Ok(Some(match text.to_ascii_lowercase().as_str() {
        "spatial" => Policy::Spatial,
        "dynamic" => Policy::Dynamic,
        "fixed" => Policy::Fixed,
        "overdraft" => Policy::Overdraft,
        _ => return Err(Error::malformed(name, text, "is no policy; write spatial, dynamic, fixed or overdraft")),
    }))
}

fn path(name: &str, text: &str) -> Result<Option<PathBuf>, Error> {
    let path = Some(Path::new(text)).filter(|path| path.file_name().is_some() && !text.ends_with('/'));
    let path = path.ok_or_else(|| Error::malformed(name, text, "names no file; give the path of one"))?;
    std::path::absolute(path).map(Some).map_err(Error::storage(path))
}

/// Whether two paths are one file, or would be once it is made.
fn is_same_file(one: &Path, other: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let place = |path: &Path| {
        let target = path.read_link().map_or_else(|_| path.into(), |link| path.with_file_name("").join(link));
        (target.parent().and_then(identity), target.file_name().map(ToOwned::to_owned))
    };
    one == other
        || identity(one).is_some_and(|it| Some(it) == identity(other))
        || place(one).0.is_some() && place(one) == place(other)
}

impl Variables {
    /// `None` where none is set.
    pub fn read() -> Option<Self> {
        let value = |name| Some((name, std::env::var_os(name)?.to_string_lossy().trim().to_owned()));
        let set: Vec<_> = ALL.into_iter().filter_map(value).collect();
        (!set.is_empty()).then_some(Self(set))
    }

    pub fn all_names(&self) -> Vec<&str> {
        self.0.iter().map(|(name, _)| *name).collect()
    }

    /// A retired variable that is empty counts as unset.
    fn parsed<T>(&self, name: &str, parse: fn(&str, &str) -> Result<Option<T>, Error>) -> Result<Option<T>, Error> {
        let found = self.0.iter().find(|(found, text)| *found == name && !(text.is_empty() && RETIRED.contains(found)));
        found.map_or(Ok(None), |(_, text)| parse(name, text))
    }

    pub fn settings(&self) -> Result<Settings, Error> {
        let is_set = |name| self.0.iter().any(|(found, _)| *found == name);
        let missing =
            || Error::malformed(GLOBAL, "", "is required; name a file in a folder that the node's pods share");
        let global = self.parsed(GLOBAL, path)?.ok_or_else(missing)?;
        let local = self.parsed(LOCAL, path)?.unwrap_or_else(|| "/tmp/vnpu_local_shmem".into());
        if is_same_file(&global, &local) {
            let problem = format!("is the same file as {GLOBAL}; give each quota group one of its own");
            return Err(Error::malformed(LOCAL, local.to_string_lossy(), problem));
        }
        let memory = [self.parsed(MEMORY, quota)?, self.parsed(OLD_MEMORY, quota)?];
        let compute = [self.parsed(COMPUTE, percent)?, self.parsed(OLD_WEIGHT, weight)?];
        let is_retired = RETIRED.into_iter().any(is_set);
        let usual = match (self.parsed(OLD_FIXED, switch)?, self.parsed(OLD_OVERDRAFT, switch)?) {
            (Some(true), _) => Policy::Fixed,
            (_, Some(true)) => Policy::Overdraft,
            // The older generation had no other way to share.
            _ if is_retired && !is_set(COMPUTE) => Policy::Dynamic,
            _ => Policy::Spatial,
        };
        Ok(Settings {
            node_folder: global.with_file_name(""),
            local,
            memory: memory.into_iter().flatten().min_by_key(|quota| quota.bytes(0)),
            compute: format!("{}%", compute.into_iter().flatten().reduce(f64::min).unwrap_or(1.0)).parse()?,
            policy: self.parsed(POLICY, policy)?.unwrap_or(usual),
            is_retired,
        })
    }
}
