//! The file that HAMi's monitor reads, in the layout of HAMi-core's shared region 1.2.
//!
//! The monitor maps it once, so it is never replaced or shortened. It sums the slots, so the first carries the slice.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use gpuslice_driver::label;
use gpuslice_ledger::{CardUse, Limits, Share, Uuid, open_file, open_or_make_file};

const BYTES: u64 = 2_008_952;
const MAGIC: i32 = 19_920_718;
const VERSION: [i32; 2] = [1, 2];
const SEMAPHORES: [u64; 2] = [24, SLOT_COUNT + 24];
const CARD_COUNT: u64 = 56;
const UUIDS: u64 = 64;
const UUID_BYTES: u64 = 96;
const MEMORY_LIMITS: u64 = 1600;
const COMPUTE_LIMITS: u64 = 1728;
const SLOT: u64 = 1856;
const SLOT_STATUS: u64 = SLOT + 1928;
const SLOT_COUNT: u64 = 2_008_896;
/// The monitor clears it while the pod has its cards to itself.
pub const SWITCH: u64 = SLOT_COUNT + 4;
/// The monitor counts it down to tell whether the pod is active, and makes it negative to block the pod.
pub const RECENT: u64 = SLOT_COUNT + 8;
pub const ACTIVE: i32 = 2;
const PRIORITY: u64 = SLOT_COUNT + 12;
const LAST_LAUNCH: u64 = SLOT_COUNT + 16;

fn open_semaphore() -> [u8; size_of::<libc::sem_t>()] {
    // SAFETY: a `sem_t` is plain bytes that hold no address, and the call only fills them in.
    unsafe {
        let mut semaphore: libc::sem_t = std::mem::zeroed();
        libc::sem_init(&mut semaphore, 1, 1);
        std::mem::transmute(semaphore)
    }
}

pub struct Region(pub File);

impl Region {
    /// The region is opened for each use, since the program could close a descriptor that was kept.
    pub fn open(path: &Path) -> io::Result<Self> {
        open_file(path, true).map(Self)
    }

    pub fn open_or_create(path: &Path, priority: i32, cards: &[Limits]) -> io::Result<Self> {
        let region = Self(open_or_make_file(path, 0o666)?);
        if region.0.metadata()?.len() < BYTES {
            region.0.set_len(BYTES)?;
        }
        if region.word(0)? != MAGIC {
            [(4, VERSION[0]), (8, VERSION[1]), (SWITCH, 1), (RECENT, ACTIVE)]
                .into_iter()
                .try_for_each(|(at, value)| region.set_word(at, value))?;
            // A container may be restarted on HAMi-core, which then takes its locks and limits from here.
            SEMAPHORES.into_iter().try_for_each(|at| region.update(at, &open_semaphore()))?;
            for (index, card) in (0..).zip(cards) {
                region.show_limits(index, card.memory.map(|quota| quota.bytes(0)), card.compute)?;
            }
        }
        // The monitor takes the file up as soon as it finds the magic number.
        [(PRIORITY, priority), (SLOT, std::process::id() as i32), (SLOT_STATUS, 1), (SLOT_COUNT, 1), (0, MAGIC)]
            .into_iter()
            .try_for_each(|(at, value)| region.set_word(at, value))?;
        Ok(region)
    }

    pub fn word(&self, at: u64) -> io::Result<i32> {
        let mut bytes = [0; 4];
        self.0.read_exact_at(&mut bytes, at).map(|()| i32::from_ne_bytes(bytes))
    }

    pub fn set_word(&self, at: u64, value: i32) -> io::Result<()> {
        self.0.write_all_at(&value.to_ne_bytes(), at)
    }

    /// Writes only what has changed, so that an idle pod causes no disk traffic.
    fn update(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        let mut present = vec![0; bytes.len()];
        self.0.read_exact_at(&mut present, at)?;
        if present == bytes { Ok(()) } else { self.0.write_all_at(bytes, at) }
    }

    pub fn name_card(&self, index: u64, card: Uuid) -> io::Result<()> {
        self.update(UUIDS + index * UUID_BYTES, label(card).as_bytes())?;
        let count = (index + 1).max(self.word(CARD_COUNT)? as u64);
        self.update(CARD_COUNT, &count.to_ne_bytes())
    }

    fn show_limits(&self, index: u64, memory: Option<u64>, compute: Option<Share>) -> io::Result<()> {
        self.update(MEMORY_LIMITS + 8 * index, &memory.unwrap_or(0).to_ne_bytes())?;
        let percent = compute.unwrap_or(Share::WHOLE).percent().ceil() as u64;
        self.update(COMPUTE_LIMITS + 8 * index, &percent.to_ne_bytes())
    }

    pub fn show_use(&self, index: u64, card: &CardUse) -> io::Result<()> {
        self.show_limits(index, card.memory_limit, card.compute_limit)?;
        self.update(SLOT + 1176 + 48 * index, &(card.compute_used.unwrap_or(0.0).round() as u64).to_ne_bytes())?;
        let memory = SLOT + 8 + 64 * index;
        // Context, modules, buffers, an unused word, and the total. The meter does not tell the kinds apart.
        self.update(memory, [0, 0, card.memory_used, 0, card.memory_used].map(u64::to_ne_bytes).as_flattened())
    }

    pub fn show_launch(&self) -> io::Result<()> {
        self.update(LAST_LAUNCH, &std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().to_ne_bytes())
    }
}
