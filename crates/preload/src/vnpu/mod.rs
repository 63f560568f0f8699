//! Stands in for hami-vnpu-core in a pod that HAMi's Ascend plugin has set up. Nothing else knows of it.

mod local;
mod variables;

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Mutex;

use gpuslice_driver::cann::VENDOR;
use gpuslice_ledger::pace::{self, MILLISECOND};
use gpuslice_ledger::{Board, Error, Flags, Folder, Limits, Member, Slice, Terms, Uuid};
use local::{CARDS_PER_FILE, Figures};
use rustc_hash::FxBuildHasher;
use variables::{Policy, Settings, Variables};

use crate::guest::{lock, stop};
use crate::placement::{self, Plugin};

pub const PLUGIN: Plugin =
    Plugin { sets: |name| variables::ALL.contains(&name), read: || Some(Box::new(Variables::read()?)) };

const WORKING_FOR: u64 = 1000 * MILLISECOND;

struct Pod {
    settings: Settings,
    /// The device number of each card that this process has met.
    numbers: Mutex<BTreeMap<Uuid, u32>>,
}

impl placement::Variables for Variables {
    fn names(&self) -> Vec<&str> {
        self.all_names()
    }

    /// All processes that name the same local file are one slice.
    fn enter(&self) -> Result<(Box<dyn placement::Pod>, Slice), Error> {
        let settings = self.settings()?;
        let (home, policy) = (settings.local.with_file_name(""), settings.policy);
        let found = std::fs::create_dir_all(&home).and_then(|()| home.metadata()).map_err(unusable(&home))?;
        let group = FxBuildHasher.hash_one((found.dev(), found.ino(), settings.local.file_name()));
        if policy != Policy::Spatial {
            std::fs::create_dir_all(&settings.node_folder).map_err(unusable(&settings.node_folder))?;
            Board::in_folder(&settings.node_folder).check().map_err(unusable(&settings.node_folder))?;
        }
        let limits =
            Limits { memory: settings.memory, compute: (policy != Policy::Spatial).then_some(settings.compute) };
        let flags = match policy {
            Policy::Spatial | Policy::Fixed => Flags::SCHEDULED,
            Policy::Dynamic => Flags::SCHEDULED | Flags::BURST,
            Policy::Overdraft => Flags::SCHEDULED | Flags::BURST | Flags::HIGH_PRIORITY,
        };
        let folder = Folder::from_variable().unwrap_or_else(Folder::common);
        let terms = Terms { limits, flags, ..Terms::default() };
        let slice = Slice::open_or_create(&folder, &format!("vnpu-{group:x}").parse()?, &terms)?;
        Ok((Box::new(Pod { settings, numbers: Mutex::default() }), slice))
    }
}

fn unusable<Cause: std::fmt::Display>(path: &std::path::Path) -> impl FnOnce(Cause) -> Error {
    move |cause| {
        Error::malformed(
            "the shared path",
            path.to_string_lossy(),
            format!("cannot be used: {cause}; name one that this pod can write"),
        )
    }
}

impl placement::Pod for Pod {
    fn forum(&self) -> Option<PathBuf> {
        Some(self.settings.node_folder.clone())
    }

    fn core_percent(&self) -> Option<u32> {
        (self.settings.policy == Policy::Spatial).then(|| self.settings.compute.percent().round() as u32)
    }

    fn meet_card(&self, member: &Member, card: Uuid, number: u32) {
        if VENDOR.number(card).is_some() && member.may_use(card) {
            lock(&self.numbers).insert(card, number);
            self.show_use(member).unwrap_or_else(|cause| stop(unusable(&self.settings.local)(cause)));
        }
    }

    fn report(&self, member: &Member) {
        // A file that has gone costs the exporter its figures. The limits do not depend on it.
        let _ = self.show_use(member);
    }

    fn report_exit(&self, member: &Member) {
        placement::until_settled(|| self.show_use(member).ok());
    }
}

impl Pod {
    /// Gives the sum of the memory shown.
    fn show_use(&self, member: &Member) -> io::Result<u64> {
        // At an exit from a signal handler, this very thread may have the lock.
        let numbers = self.numbers.try_lock().map(|it| it.clone()).unwrap_or_default();
        let figures = |memory_limit: Option<u64>| Figures {
            memory_limit: memory_limit.unwrap_or(0),
            compute_percent: member.outermost_slice().limits().compute.unwrap_or(self.settings.compute).percent()
                as u64,
            is_working: member.was_active_since(pace::now().saturating_sub(WORKING_FOR)),
            ..Figures::default()
        };
        let cards = member.lasting_use();
        let mut all = figures(cards.first().and_then(|card| card.memory_limit));
        for (position, card) in
            cards.iter().filter(|it| it.memory_peak > 0 || numbers.contains_key(&it.uuid)).enumerate()
        {
            let Some(physical) = VENDOR.number(card.uuid) else { continue };
            let mut own = figures(card.memory_limit);
            own.used[0] = card.memory_used;
            local::show(&self.settings.local.with_added_extension(format!("device-{physical}")), &own)?;
            all.used[numbers.get(&card.uuid).map_or(position, |&it| it as usize) % CARDS_PER_FILE] += card.memory_used;
        }
        // The exporter of the older generation reads one file for all cards.
        if self.settings.is_retired {
            local::show(&self.settings.local, &all)?;
        }
        Ok(all.used.iter().sum())
    }
}
