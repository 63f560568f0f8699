//! The machine's cards.

use std::cell::Cell;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::MetadataExt;

use gpuslice_driver::vendor::{self, VENDOR_VARIABLE};
use gpuslice_driver::{Activity, Card, Error, Memory, Monitor, PerCard, Uuid, VENDORS, Vendor, simulated};
use gpuslice_ledger::Folder;

use crate::failure::{Failure, Outcome};
use crate::libraries;

/// The digest of the circumstances, and each card's UUID, name and size.
type Record = (u64, Vec<((u64, u64), String, u64)>);

type Question<T> = fn(&dyn Monitor) -> Result<Vec<T>, Error>;

/// Why no card was found.
pub struct Absence {
    /// The vendor whose software is installed, if there is one.
    vendor: Option<&'static Vendor>,
    pub cause: String,
}

pub fn candidates() -> Outcome<Vec<&'static Vendor>> {
    vendor::candidates().map_err(Failure::usage)
}

thread_local! {
    /// Starting a monitor takes far longer than asking it, so the last one that answered is kept. One that fails is
    /// dropped, so a driver that is loaded later is found.
    static KEPT: Cell<Option<(&'static Vendor, Box<dyn Monitor>)>> = const { Cell::new(None) };
}

/// Lets go of the driver, whose descriptors a program must not inherit.
pub fn close() {
    KEPT.take();
}

fn ask<T>(vendor: &'static Vendor, question: Question<T>) -> Result<Vec<T>, Error> {
    let monitor = match KEPT.take() {
        Some((open, monitor)) if open == vendor => monitor,
        other => {
            KEPT.set(other);
            (vendor.monitor)()?
        }
    };
    let cards = question(&*monitor)?;
    if !cards.is_empty() {
        KEPT.set(Some((vendor, monitor)));
    }
    Ok(cards)
}

/// The answer of the first vendor that has cards.
fn ask_among<T>(vendors: &[&'static Vendor], question: Question<T>) -> Result<Vec<T>, Absence> {
    let mut absence = None;
    for &vendor in vendors {
        let cause = match ask(vendor, question) {
            Ok(cards) if !cards.is_empty() => return Ok(cards),
            Ok(_) => format!("the {} driver lists no card", vendor.maker),
            Err(Error::NoLibrary(..) | Error::NoDriver(_)) if vendors.len() > 1 => continue,
            Err(error) => error.to_string(),
        };
        absence.get_or_insert(Absence { vendor: Some(vendor), cause });
    }
    let makers: Vec<_> = vendors.iter().map(|vendor| vendor.maker).collect();
    Err(absence.unwrap_or_else(|| Absence { vendor: None, cause: format!("no driver of {}", makers.join(", ")) }))
}

fn cards_among(vendors: &[&'static Vendor]) -> Outcome<Vec<Card>> {
    ask_among(vendors, |monitor| monitor.cards()?.into_iter().collect()).map_err(|Absence { vendor, cause }| {
        let Vendor { tool, name, .. } = vendor.unwrap_or(vendors[0]);
        Failure::unenforceable(format!("no GPU was found ({cause}); check `{tool}`, or try --simulate {name}"))
    })
}

/// Never empty.
pub fn query() -> Outcome<Vec<Card>> {
    cards_among(&candidates()?)
}

pub fn of(vendor: &'static Vendor) -> Outcome<Vec<Card>> {
    cards_among(&[vendor])
}

/// Each card and what runs on it now.
pub fn survey(vendors: &[&'static Vendor]) -> Result<PerCard<(Card, Activity)>, Absence> {
    ask_among(vendors, |monitor| monitor.survey())
}

pub fn uuids(cards: &[Card]) -> Vec<Uuid> {
    cards.iter().map(|card| card.uuid).collect()
}

/// Brings the use of `cards` up to date.
pub fn refresh(cards: &mut [Card]) -> Outcome {
    let Some(first) = cards.first() else { return Ok(()) };
    for now in of(Vendor::of(first.uuid))? {
        cards.iter_mut().filter(|card| card.uuid == now.uuid).for_each(|card| *card = now.clone());
    }
    Ok(())
}

/// Like [`query`], but with no figure for free memory. NVML takes 20 to 40 ms, so the last answer is kept.
pub fn remembered() -> Outcome<Vec<Card>> {
    let (file, circumstances) = (Folder::own().create().map(|folder| folder.join("cards.json")), circumstances());
    let recall = || {
        let (then, cards): Record = serde_json::from_slice(&fs::read(file.as_ref().ok()?).ok()?).ok()?;
        let card = |((high, low), name, total)| Card {
            uuid: Uuid::from_u64_pair(high, low),
            name,
            memory: Memory { total, free: 0 },
            used: 0,
        };
        (then == circumstances && !cards.is_empty()).then(|| cards.into_iter().map(card).collect())
    };
    recall().map(Ok).unwrap_or_else(|| {
        let cards = query()?;
        let facts = cards.iter().map(|card| (card.uuid.as_u64_pair(), card.name.clone(), card.memory.total)).collect();
        let record: Record = (circumstances, facts);
        if let (Ok(file), Ok(text)) = (&file, serde_json::to_vec(&record)) {
            let _ = libraries::install(file, &text);
        }
        Ok(cards)
    })
}

/// All that decides which cards a process finds: the boot, the driver's cards and device files, the process's control
/// group, and the libraries that it would load.
fn circumstances() -> u64 {
    let facts = ["/proc/sys/kernel/random/boot_id", "/proc/self/cgroup"].map(|file| fs::read(file).ok());
    let entries =
        ["/dev", "/dev/dri", "/proc/driver/nvidia/gpus"].into_iter().flat_map(fs::read_dir).flatten().flatten();
    let is_of_driver = |path: &str| VENDORS.iter().any(|vendor| path.contains(vendor.device_files));
    let of_driver = entries.filter(|entry| is_of_driver(&entry.path().to_string_lossy()));
    let files: Vec<_> =
        of_driver.map(|entry| (entry.file_name(), entry.metadata().ok().map(|found| found.ino()))).collect();
    let variables = ["LD_LIBRARY_PATH", "LD_PRELOAD", VENDOR_VARIABLE].into_iter().chain(simulated::VARIABLES);
    let values: Vec<_> = variables.map(std::env::var_os).collect();
    BuildHasherDefault::<DefaultHasher>::default().hash_one((facts, files, values))
}
