//! Stands in for HAMi-core in a pod that HAMi's device plugin has set up. Nothing else knows of HAMi.

pub mod amd;
mod region;
mod variables;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use gpuslice_driver::cuda::proc;
use gpuslice_ledger::anchor::identity;
use gpuslice_ledger::pace::{self, MILLISECOND};
use gpuslice_ledger::{Error, Flags, Folder, Limits, Member, Slice, Terms, Uuid};
use region::Region;
use variables::{Policy, Settings, USUAL_PRIORITY, Variables};

use crate::guest::lock;
use crate::placement::{self, Plugin};

/// The plugin mounts this one folder of the node in every pod.
const NODE_FOLDER: &str = "/tmp/vgpulock";
/// The monitor repeats a block every five seconds. One that it does not repeat ends, as the monitor may be gone.
const BLOCK_FOR: u64 = 6000 * MILLISECOND;
const ACTIVE_FOR: u64 = 1000 * MILLISECOND;

pub const PLUGIN: Plugin = Plugin { sets: variables::is_setting, read: || Some(Box::new(Variables::read()?)) };

struct Pod {
    settings: Settings,
    /// NVML's index of each card that this process has met.
    indexes: Mutex<BTreeMap<Uuid, u64>>,
}

/// The slice of all processes that name the shared cache at `path`, whose identity is `cache`.
fn slice_of(path: &str, cache: io::Result<u64>, cards: &[Limits], flags: Flags) -> Result<Slice, Error> {
    let cache = cache.map_err(|cause| {
        Error::malformed(
            "the shared cache",
            path,
            format!("cannot be used: {cause}; name a file that this pod can write"),
        )
    })?;
    // These hold until a card has been told from the others.
    let limits = Limits {
        memory: cards.iter().filter_map(|card| card.memory).min_by_key(|quota| quota.bytes(u64::MAX)),
        compute: cards.iter().filter_map(|card| card.compute).min(),
    };
    let folder = Folder::from_variable().unwrap_or_else(Folder::common);
    let terms = Terms { limits, flags: flags | Flags::SCHEDULED | Flags::METERED, ..Terms::default() };
    Slice::open_or_create(&folder, &format!("hami-{cache:x}").parse()?, &terms)
}

impl placement::Variables for Variables {
    fn names(&self) -> Vec<&str> {
        self.all_names().collect()
    }

    fn enter(&self) -> Result<(Box<dyn placement::Pod>, Slice), Error> {
        let settings = self.settings()?;
        let region = Region::open_or_create(settings.region.as_ref(), settings.priority, &settings.cards);
        let mut flags = Flags::empty();
        flags.set(Flags::HIGH_PRIORITY, settings.priority < USUAL_PRIORITY);
        let slice = slice_of(&settings.region, region.and_then(|it| identity(it.0)), &settings.cards, flags)?;
        Ok((Box::new(Pod { settings, indexes: Mutex::default() }), slice))
    }
}

impl placement::Pod for Pod {
    fn forum(&self) -> Option<PathBuf> {
        Path::new(NODE_FOLDER).is_dir().then(|| NODE_FOLDER.into())
    }

    fn meet_card(&self, member: &Member, card: Uuid, instance: u32) {
        static ORDER: LazyLock<Vec<Uuid>> = LazyLock::new(proc::reachable_cards);
        let listed = ORDER.iter().position(|&other| other == card);
        let index = listed.unwrap_or(instance as usize);
        let Some(&limits) = self.settings.cards.get(index) else { return };
        if lock(&self.indexes).insert(card, index as u64).is_none() {
            // The instance may count cards of the node that the pod does not have, so it frees no card of a limit.
            let lowest = if listed.is_some() { Limits::default() } else { member.outermost_slice().limits() };
            let limits = Limits { memory: limits.memory.or(lowest.memory), compute: limits.compute.or(lowest.compute) };
            member.limit_card(card, limits);
            let _ = Region::open(self.settings.region.as_ref()).and_then(|it| it.name_card(index as u64, card));
        }
    }

    /// Shows the monitor the slice's use, and takes its orders.
    fn report(&self, member: &Member) {
        // A region that has gone costs the monitor its figures. The limits do not depend on it.
        let _ = Region::open(self.settings.region.as_ref())
            .and_then(|region| self.show_use(&region, member).and_then(|_| self.follow_monitor(&region, member)));
    }

    fn report_exit(&self, member: &Member) {
        if let Ok(region) = Region::open(self.settings.region.as_ref()) {
            placement::until_settled(|| self.show_use(&region, member).ok());
        }
    }
}

impl Pod {
    /// Gives the sum of the memory shown.
    fn show_use(&self, region: &Region, member: &Member) -> io::Result<u64> {
        // At an exit from a signal handler, this very thread may have the lock.
        let indexes = self.indexes.try_lock().map(|it| it.clone()).unwrap_or_default();
        let mut cards = member.lasting_use();
        for card in &mut cards {
            card.compute_used = card.compute_used.filter(|_| card.memory_used > 0);
            indexes.get(&card.uuid).map_or(Ok(()), |&index| region.show_use(index, card))?;
        }
        Ok(cards.iter().map(|card| card.memory_used).sum())
    }

    fn follow_monitor(&self, region: &Region, member: &Member) -> io::Result<()> {
        let (slice, now, recent) = (member.outermost_slice(), pace::now(), region.word(region::RECENT)?);
        if self.settings.policy == Policy::Monitored {
            slice.set_flags(Flags::BURST, region.word(region::SWITCH)? == 0);
        }
        if member.was_active_since(now.saturating_sub(ACTIVE_FOR)) {
            // A neighbour that takes turns goes first without a block. One that still runs HAMi-core needs it.
            if recent < 0 && !member.has_urgent_neighbour() {
                slice.pause_until(now + BLOCK_FOR);
            }
            if recent != region::ACTIVE {
                region.set_word(region::RECENT, region::ACTIVE)?;
            }
            region.show_launch()?;
        }
        Ok(())
    }
}
