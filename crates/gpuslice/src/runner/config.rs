//! What a user asks of one run, and the one function that resolves it. The runner itself has none of this.

use std::path::PathBuf;
use std::str::FromStr;

use rustc_hash::FxHashMap;

use super::diagnostics::Prefix;
use super::{Graph, Region};
use crate::{Error, Result};

/// Each fits one pass, on the cards from Volta on.
const COUNTER_GROUPS: [(&str, &str); 3] = [
    ("compute", "sm__ctas_launched.sum, sm__inst_executed.sum, sm__cycles_active.sum"),
    ("memory", "dram__bytes_read.sum, dram__bytes_write.sum"),
    ("cache", "lts__t_sectors_op_read.sum, lts__t_sectors_op_write.sum"),
];

/// The first is the default. Each is read from its name in any letter case.
macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident $what:literal { $first:ident $(, $other:ident)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name { #[default] $first $(, $other)* }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                let all = [Self::$first $(, Self::$other)*].map(|it| (format!("{it:?}").to_lowercase(), it));
                let found = all.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim())).map(|it| it.1);
                found.ok_or_else(|| Error::Invalid(format!("the {} {text:?} is none of {:?}", $what, all.map(|it| it.0))))
            }
        }
    )*};
}

choices! {
    /// With `Resident`, device functions run in a resident kernel, and all else on streams.
    Engine "engine" { Resident, Streams }
    /// `Phases` adds the run's stages, and the launching of each task.
    Timeline "timeline level" { Off, Tasks, Phases }
    Dump "dump level" { Off, Marked, All }
}

/// How a region is shown in a dump, in the place of a row of bytes.
#[derive(Clone, Debug)]
pub struct Layout {
    /// As NumPy writes it, like `<f4`.
    pub element: String,
    pub shape: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub engine: Engine,
    /// The most blocks of a resident kernel. Without it, that follows the graph's width.
    pub workers: Option<u32>,
    /// What the name of each diagnostic's file begins with. One that ends in `/` is a folder.
    pub prefix: Option<PathBuf>,
    pub timeline: Timeline,
    pub dump: Dump,
    /// `compute`, `memory` or `cache`; or CUPTI's metrics, with commas between.
    pub counters: Option<String>,
    pub dependencies: bool,
    pub scopes: bool,
    pub layouts: Vec<(Region, Layout)>,
}

/// It travels with its run, and nothing changes it.
pub(super) struct Config {
    pub engine: Engine,
    pub workers: Option<u32>,
    pub timeline: Timeline,
    pub dump: Dump,
    pub metrics: Vec<String>,
    pub dependencies: bool,
    pub scopes: bool,
    pub layouts: FxHashMap<(u32, u64, u64), Layout>,
    /// There is one if any diagnostic is on, and no other run has it.
    pub prefix: Option<Prefix>,
}

impl Config {
    pub fn resolve(settings: &Settings, graph: &Graph) -> Result<Self> {
        let &Settings { engine, workers, timeline, dump, dependencies, scopes, .. } = settings;
        if workers == Some(0) {
            return Err(Error::Invalid("a resident kernel needs at least one worker".into()));
        }
        let metrics = settings.counters.as_deref().map(metrics_of).transpose()?.unwrap_or_default();
        if !metrics.is_empty() && graph.card.vendor()? != "cuda" {
            return Err(gpuslice_driver::Error::Unsupported("reading hardware counters").into());
        }
        let layouts =
            settings.layouts.iter().map(|(it, layout)| ((it.slot, it.start, it.len), layout.clone())).collect();
        let config = Self { engine, workers, timeline, dump, metrics, dependencies, scopes, layouts, prefix: None };
        let files = config.files();
        if files.is_empty() {
            return Ok(config);
        }
        let path = settings.prefix.as_ref().filter(|path| !path.as_os_str().is_empty());
        let path =
            path.ok_or_else(|| Error::Invalid("a run with diagnostics needs a prefix for their files".into()))?;
        Ok(Self { prefix: Some(Prefix::claim(path, &files)?), ..config })
    }

    /// Whether each task's time is measured.
    pub fn is_timed(&self) -> bool {
        self.timeline != Timeline::Off || self.dependencies || self.scopes
    }
}

fn metrics_of(choice: &str) -> Result<Vec<String>> {
    let choice = choice.trim().to_lowercase();
    let list = COUNTER_GROUPS.iter().find(|group| group.0 == choice).map_or(&*choice, |group| group.1);
    let metrics: Vec<String> = list.split([',', ' ']).filter(|name| !name.is_empty()).map(Into::into).collect();
    let is_metric =
        |name: &String| name.contains("__") && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"._".contains(&it));
    let unknown =
        || format!("the counters {choice:?} are not {:?}, or a list of metrics", COUNTER_GROUPS.map(|it| it.0));
    (!metrics.is_empty() && metrics.iter().all(is_metric)).then_some(metrics).ok_or_else(|| Error::Invalid(unknown()))
}
