//! The machine's cards.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::MetadataExt;

use gpuslice_driver::cuda::{nvml, parse_uuid, uuid_text};
use gpuslice_driver::{Card, Error, Memory, simulated};
use gpuslice_ledger::Folder;

use crate::failure::{Failure, Outcome};
use crate::libraries;

/// The digest of the circumstances, and each card's UUID, name and size.
type Record = (u64, Vec<(String, String, u64)>);

pub fn query() -> Outcome<Vec<Card>> {
    let cause = match nvml::cards() {
        Ok(cards) if !cards.is_empty() => return Ok(cards),
        Ok(_) => "the NVIDIA driver lists no card".to_owned(),
        Err(Error::Call { status: nvml::DRIVER_NOT_LOADED, .. }) => "the NVIDIA driver is not loaded".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Failure::unenforceable(format!("no GPU was found ({cause}); check `nvidia-smi`, or try --simulate cuda")))
}

/// Brings the use of `cards` up to date.
pub fn refresh(cards: &mut [Card]) -> Outcome {
    for now in query()? {
        cards.iter_mut().filter(|card| card.uuid == now.uuid).for_each(|card| *card = now.clone());
    }
    Ok(())
}

/// Like [`query`], but with no figure for free memory. NVML takes 20 to 40 ms, so its last answer is kept.
pub fn remembered() -> Outcome<Vec<Card>> {
    let (file, circumstances) = (Folder::own().create().map(|folder| folder.join("cards.json")), circumstances());
    let recall = || {
        let (then, cards): Record = serde_json::from_slice(&fs::read(file.as_ref().ok()?).ok()?).ok()?;
        let card = |(uuid, name, total): (String, _, _)| {
            Some(Card { uuid: parse_uuid(&uuid)?, name, memory: Memory { total, free: 0 }, used: 0 })
        };
        cards
            .into_iter()
            .map(card)
            .collect::<Option<Vec<_>>>()
            .filter(|cards| then == circumstances && !cards.is_empty())
    };
    recall().map(Ok).unwrap_or_else(|| {
        let cards = query()?;
        let facts = cards.iter().map(|card| (uuid_text(card.uuid), card.name.clone(), card.memory.total)).collect();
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
    let entries = ["/dev", "/proc/driver/nvidia/gpus"].into_iter().flat_map(fs::read_dir).flatten().flatten();
    let of_driver = entries.filter(|entry| entry.path().to_string_lossy().contains("nvidia"));
    let files: Vec<_> =
        of_driver.map(|entry| (entry.file_name(), entry.metadata().ok().map(|found| found.ino()))).collect();
    let variables = ["LD_LIBRARY_PATH", "LD_PRELOAD", simulated::CONTROL_FILE, simulated::CARDS, simulated::FAULTS];
    BuildHasherDefault::<DefaultHasher>::default().hash_one((facts, files, variables.map(std::env::var_os)))
}
