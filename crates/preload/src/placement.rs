//! The variables that put a process in slices: our own, and those of a cluster's device plugin. Where there are both,
//! both hold.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use gpuslice_ledger::setting::{self, Setting};
use gpuslice_ledger::{Error, Member, Slice, Uuid};

use crate::loader::is_second_copy;
use crate::{hami, kube, vnpu};

static PLUGINS: &[Plugin] = &[kube::PLUGIN, hami::PLUGIN, hami::amd::PLUGIN, vnpu::PLUGIN];

/// Read as the library loads, before the program can change its environment. `None` outside any slice.
pub static PLACEMENT: LazyLock<Option<Placement>> = LazyLock::new(|| {
    Placement::read().or_else(|| adopt_containers_variables().then(Placement::read)?).filter(|_| !is_second_copy())
});

/// Our own node agent, or a device plugin whose library we stand in for.
pub struct Plugin {
    /// Whether a variable is one of those that it sets.
    pub sets: fn(&str) -> bool,
    /// `None` where no variable says that this is one of its pods.
    pub read: fn() -> Option<Box<dyn Variables>>,
}

pub trait Variables: Send + Sync {
    fn names(&self) -> Vec<&str>;
    /// Checks the values, and enters the pod's slice.
    fn enter(&self) -> Result<(Box<dyn Pod>, Slice), Error>;
}

/// What a pod does beyond an ordinary slice.
pub trait Pod: Send + Sync {
    /// Where the pods of the node meet.
    fn forum(&self) -> Option<PathBuf> {
        None
    }

    /// The percentage of a card's cores, where that stands in the place of a share of its time.
    fn core_percent(&self) -> Option<u32> {
        None
    }

    /// Called before anything is charged to a card. `index` is the vendor's own number for it.
    fn meet_card(&self, member: &Member, card: Uuid, index: u32);

    /// Shows the plugin's monitor the slice's use. Called a few times a second.
    fn report(&self, _: &Member) {}

    /// Called at an orderly exit, after which there may be no process left to correct the figures.
    fn report_exit(&self, _: &Member) {}
}

/// Repeats `show` until it gives the same figures twice: another process may have left, and written its figures, while
/// these were on their way.
pub fn until_settled<T: PartialEq>(show: impl Fn() -> T) {
    let mut shown = show();
    for _ in 0..8 {
        if std::mem::replace(&mut shown, show()) == shown {
            break;
        }
    }
}

pub struct Placement {
    own: Option<Setting>,
    pods: Vec<Box<dyn Variables>>,
}

impl Placement {
    fn read() -> Option<Self> {
        let pods: Vec<_> = PLUGINS.iter().filter_map(|plugin| (plugin.read)()).collect();
        let own = Setting::from_environment();
        (own.is_some() || !pods.is_empty()).then_some(Self { own, pods })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.own.iter().flat_map(Setting::names).chain(self.pods.iter().flat_map(|pod| pod.names()))
    }

    pub fn enter(&self) -> Result<(Member, Option<Box<dyn Pod>>), Error> {
        if let [one, other, ..] = &self.pods[..] {
            let problem = "is from another device plugin; unset the variables of one of the two";
            let what = format!("beside {}, the variable", one.names()[0]);
            return Err(Error::malformed(what, other.names()[0], problem));
        }
        let mut chain = self.own.as_ref().map(|own| own.enter()?.with_ancestors()).transpose()?.unwrap_or_default();
        let (pod, slice) = self.pods.first().map(|pod| pod.enter()).transpose()?.unzip();
        chain.extend(slice);
        let forum =
            pod.as_ref().and_then(|pod| pod.forum()).or(chain.last().map(|outermost| outermost.folder().into()));
        Ok((Member::enter(chain, &forum.unwrap_or_default())?, pod))
    }
}

/// Keeps the slice running while this process lives. A fault is left for the first use of a GPU to report, so that a
/// shell still works in a broken slice.
pub fn stay_in_slice() {
    if let Some(setting) = PLACEMENT.as_ref().and_then(|it| it.own.as_ref()).filter(|setting| setting.is_made())
        && let Ok(chain) = setting.enter().and_then(Slice::with_ancestors)
    {
        chain.into_iter().for_each(Slice::stay);
    }
}

/// A login to a container has none of the container's variables, so it takes those of the first process. False if
/// that has none either.
fn adopt_containers_variables() -> bool {
    let first = std::fs::read("/proc/1/environ").unwrap_or_default();
    let mut adopted = false;
    for entry in first.split(|&byte| byte == 0) {
        let Some(at) = entry.iter().position(|&byte| byte == b'=') else { continue };
        let name = String::from_utf8_lossy(&entry[..at]);
        let is_ours = setting::ALL.contains(&&*name) || PLUGINS.iter().any(|plugin| (plugin.sets)(&name));
        if is_ours && std::env::var_os(&*name).is_none() {
            // SAFETY: this runs as the library loads, before the program has started a thread.
            unsafe { std::env::set_var(&*name, OsStr::from_bytes(&entry[at + 1..])) };
            adopted = true;
        }
    }
    adopted
}
