//! Puts a container that the node agent has prepared into its slice. All comes from mounted files and nothing from
//! variables, so a process can neither lose its limits nor change them.

use std::fs::{self, File};
use std::hash::BuildHasher;
use std::io;
use std::path::{Path, PathBuf};

use gpuslice_driver::cuda::proc;
use gpuslice_ledger::grant::{EXTENSION, FOLDER, Grant};
use gpuslice_ledger::locks::{self, Mode};
use gpuslice_ledger::{Error, Flags, Folder, Limits, Member, Quota, Slice, Terms, Uuid, open_file};
use rustc_hash::FxBuildHasher;
use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::placement::{self, Plugin};

pub const PLUGIN: Plugin = Plugin { sets: |_| false, read: || Some(Box::new(Mounted::find()?)) };

/// The bytes of a grant's file whose locks tell which sets of grants it is being used in.
const SETS: u64 = 1 << 48;

/// The files of the container's grants, in order. There is at least one.
struct Mounted(Vec<PathBuf>);

struct Pod {
    sum: Grant,
    _locked: Vec<File>,
}

impl Mounted {
    fn find() -> Option<Self> {
        let paths = fs::read_dir(FOLDER).ok()?.flatten().map(|entry| entry.path());
        // One that can be written is the container's own work.
        let is_mounted = |path: &Path| statvfs(path).map_or(true, |it| it.f_flag.contains(StatVfsMountFlags::RDONLY));
        let mut paths: Vec<_> =
            paths.filter(|path| path.extension().is_some_and(|it| it == EXTENSION) && is_mounted(path)).collect();
        paths.sort();
        (!paths.is_empty()).then_some(Self(paths))
    }

    /// Containers with the same grants are one slice. One that shares only some of them would spend those twice.
    fn take(&self, path: &Path) -> Result<(Grant, File), Error> {
        let refusal = |problem: &str| Error::malformed("the grant", path.to_string_lossy(), problem);
        let unreadable = |cause: io::Error| refusal(&format!("cannot be read: {cause}; start the pod again"));
        let file = open_file(path, false).map_err(unreadable)?;
        let grant = Grant::parse(&io::read_to_string(&file).map_err(unreadable)?)
            .ok_or_else(|| refusal("is damaged, or from another version of gpuslice; start the pod again"))?;
        let own = 1 + FxBuildHasher.hash_one(&self.0) % SETS;
        locks::take(&file, Mode::Shared, locks::byte(own)).map_err(unreadable)?;
        if locks::held(&file, 0..own) || locks::held(&file, own + 1..SETS + 2) {
            return Err(refusal("is in use in a container with other requests; share all of them, or none"));
        }
        Ok((grant, file))
    }
}

impl placement::Variables for Mounted {
    /// There are no variables, so the folder stands for them in messages.
    fn names(&self) -> Vec<&str> {
        vec![FOLDER]
    }

    fn enter(&self) -> Result<(Box<dyn placement::Pod>, Slice), Error> {
        let (grants, files): (Vec<_>, _) = self.0.iter().map(|path| self.take(path)).collect::<Result<_, _>>()?;
        let sum: Grant = grants.into_iter().flat_map(|grant| grant.0).collect();
        // These hold until a card has been told from the others.
        let limits = Limits {
            memory: sum.0.values().map(|it| it.bytes).min().map(Quota::Bytes),
            compute: sum.0.values().filter_map(|it| it.limits().compute).min(),
        };
        let mut flags = Flags::SCHEDULED | Flags::METERED;
        // An ordinary container has no other card's device file, but a privileged one has all.
        let reachable = proc::reachable_cards();
        flags.set(Flags::HIDES_CARDS, reachable.len() != sum.0.len());
        let terms = Terms { limits, cards: sum.0.keys().map(|&card| (card, 0)).collect(), flags, parent: None };
        let name = self.0[0].file_stem().unwrap_or_default().to_string_lossy().parse()?;
        let slice = Slice::open_or_create(&Folder::named(FOLDER), &name, &terms)?;
        Ok((Box::new(Pod { sum, _locked: files }), slice))
    }
}

impl placement::Pod for Pod {
    fn meet_card(&self, member: &Member, card: Uuid, _: u32) {
        self.sum.0.get(&card).inspect(|portion| member.limit_card(card, portion.limits()));
    }
}
