//! Device memory: blocks with real contents, and the address space that they are mapped into.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use gpuslice_driver::cuda::abi::*;
use gpuslice_driver::device::Addressing;
use gpuslice_driver::simulated;
use memmap2::{MmapOptions, MmapRaw};

use super::Outcome;
use super::client::{Object, control_path};

pub const PAGE: u64 = 2 << 20;
/// No host mapping can be here, so reading a device pointer on the host faults.
const DEVICE_ADDRESSES: u64 = 1 << 56;

pub struct Block {
    pub object: Object,
    pub device: Ordinal,
    start: u64,
    bytes: u64,
    /// Memory that the program has registered is its own.
    contents: Option<MmapRaw>,
    /// Locked while any process uses it.
    shared_file: OnceLock<File>,
}

fn shared_path(id: u32) -> Outcome<PathBuf> {
    Ok(control_path()?.with_file_name(format!("{id}.block")))
}

/// Removes the contents of shared blocks that nobody has had open for long. A descriptor alone does not keep them.
pub fn remove_abandoned_contents() {
    let Ok(Ok(files)) = control_path().map(|path| path.with_file_name("").read_dir()) else { return };
    for path in
        files.flatten().map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|it| it == "block"))
    {
        let age = path.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        if age > Some(Duration::from_secs(600)) && File::open(&path).is_ok_and(|file| file.try_lock().is_ok()) {
            let _ = std::fs::remove_file(path);
        }
    }
}

impl Block {
    pub fn new(object: Object, device: Ordinal, bytes: u64) -> Outcome<Arc<Self>> {
        let contents =
            MmapOptions::new().len(bytes as usize).no_reserve_swap().map_anon().map_err(|_| OUT_OF_MEMORY)?;
        Ok(Self::of(object, device, contents.into(), OnceLock::new()))
    }

    fn of(object: Object, device: Ordinal, contents: MmapRaw, shared_file: OnceLock<File>) -> Arc<Self> {
        let (start, bytes) = (contents.as_ptr() as u64, contents.len() as u64);
        Arc::new(Self { object, device, start, bytes, contents: Some(contents), shared_file })
    }

    pub fn registered(object: Object, device: Ordinal, start: u64, bytes: u64) -> Arc<Self> {
        Arc::new(Self { object, device, start, bytes, contents: None, shared_file: OnceLock::new() })
    }

    pub fn is_registered(&self) -> bool {
        self.contents.is_none()
    }

    pub fn imported(object: Object, device: Ordinal, id: u32) -> Outcome<Arc<Self>> {
        let file = File::options().read(true).write(true).open(shared_path(id)?).map_err(|_| INVALID_VALUE)?;
        let contents = file.lock_shared().and_then(|()| MmapRaw::map_raw(&file)).map_err(|_| OUT_OF_MEMORY)?;
        Ok(Self::of(object, device, contents, file.into()))
    }

    pub fn len(&self) -> u64 {
        self.bytes
    }

    /// Moves the contents into a sparse file that other processes can map.
    pub fn share_contents(&self) -> Outcome {
        if self.shared_file.get().is_some() {
            return Ok(());
        }
        let contents = self.contents.as_ref().ok_or(INVALID_VALUE)?;
        let (path, start, length) = (shared_path(self.object.block_id())?, contents.as_mut_ptr(), contents.len());
        let fill = || {
            let file = File::options().read(true).write(true).create(true).truncate(true).open(path)?;
            file.lock_shared().and_then(|()| file.set_len(self.len()))?;
            // SAFETY: the mapping is this long, and the driver's lock keeps all work off it.
            let pages = unsafe { std::slice::from_raw_parts(start, length) }.chunks(4096).enumerate();
            for (at, page) in pages.filter(|(_, page)| **page != [0; 4096]) {
                file.write_all_at(page, at as u64 * 4096)?;
            }
            std::io::Result::Ok(file)
        };
        let file = fill().map_err(|_| OUT_OF_MEMORY)?;
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: this replaces exactly the block's own mapping, with the same bytes.
        let mapped = unsafe { libc::mmap(start.cast(), length, access, kind, file.as_raw_fd(), 0) };
        let _ = self.shared_file.set(file);
        (mapped != libc::MAP_FAILED).then_some(()).ok_or(OUT_OF_MEMORY)
    }

    pub fn host_address(&self) -> u64 {
        self.start
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Device,
    Managed,
    Pinned,
}

pub struct Mapping {
    pub block: Arc<Block>,
    pub offset: u64,
    pub bytes: u64,
    pub kind: Kind,
    /// The context that takes it along when destroyed, or 0.
    pub context: Handle,
    /// A bit for the ordinal of each card that may use it.
    pub users: u32,
}

impl Mapping {
    /// Of the start of a block, for all cards.
    pub fn of(block: Arc<Block>, bytes: u64, kind: Kind) -> Self {
        Self { block, offset: 0, bytes, kind, context: 0, users: u32::MAX }
    }
}

/// How the simulated machine's cards reach pageable memory.
pub fn addressing() -> Addressing {
    match (simulated::fault("hmm"), simulated::fault("ats")) {
        (_, Some(_)) => Addressing::Ats,
        (Some(_), _) => Addressing::Hmm,
        _ => Addressing::None,
    }
}

#[derive(Default)]
pub struct AddressSpace {
    pub mappings: BTreeMap<DevicePointer, Mapping>,
    /// The size of each range that the program has reserved.
    pub reservations: BTreeMap<DevicePointer, u64>,
    /// Under HMM, pageable memory has a device pointer from then on.
    pub has_touched_pageable: bool,
    /// By a range attribute and the start of a range: its end, and the card that it was given, or -1 for the host.
    pub placements: BTreeMap<(i32, DevicePointer), (DevicePointer, Ordinal)>,
    reserved: u64,
}

impl AddressSpace {
    pub fn reserve(&mut self, bytes: u64) -> DevicePointer {
        let start = DEVICE_ADDRESSES + self.reserved;
        self.reserved += bytes.next_multiple_of(PAGE) + PAGE;
        start
    }

    pub fn map(&mut self, mapping: Mapping) -> DevicePointer {
        let start = if mapping.kind == Kind::Device {
            self.reserve(mapping.bytes)
        } else {
            mapping.block.host_address() + mapping.offset
        };
        self.mappings.insert(start, mapping);
        start
    }

    pub fn find(&self, address: u64) -> Option<(DevicePointer, &Mapping)> {
        let (&start, mapping) = self.mappings.range(..=address).next_back()?;
        (address - start < mapping.bytes).then_some((start, mapping))
    }

    /// The start and the size of the one that holds the address.
    pub fn reservation(&self, address: u64) -> Option<(DevicePointer, u64)> {
        let (&start, &bytes) = self.reservations.range(..=address).next_back()?;
        (address - start < bytes).then_some((start, bytes))
    }

    pub fn overlaps(&self, start: u64, bytes: u64) -> bool {
        let last = self.mappings.range(..start.saturating_add(bytes)).next_back();
        last.is_some_and(|(other, mapping)| other + mapping.bytes > start)
    }

    /// The starts of the mappings that make up exactly this range.
    pub fn run(&self, start: u64, bytes: u64) -> Outcome<Vec<DevicePointer>> {
        let (mut at, end, mut starts) = (start, start.saturating_add(bytes), Vec::new());
        while at < end {
            starts.push(at);
            at += self.mappings.get(&at).ok_or(INVALID_VALUE)?.bytes;
        }
        (at == end && bytes > 0).then_some(starts).ok_or(INVALID_VALUE)
    }

    pub fn is_pageable(&self, address: u64) -> bool {
        (1..DEVICE_ADDRESSES).contains(&address) && self.find(address).is_none()
    }

    /// Fails unless a kernel or a fill on `device` may use the range.
    pub fn check_use(&self, device: Ordinal, mut address: u64, bytes: u64) -> Outcome {
        let end = address.saturating_add(bytes);
        while address < end {
            match (self.find(address), addressing()) {
                (Some((start, mapping)), _) if mapping.users >> device & 1 != 0 => address = start + mapping.bytes,
                (None, Addressing::Ats) if self.is_pageable(address) => break,
                (None, Addressing::Hmm) if self.is_pageable(address) => {
                    eprintln!("simulated card: it was made to use pageable memory under HMM, which can hang for ever");
                    std::process::abort()
                }
                _ => return Err(ILLEGAL_ADDRESS),
            }
        }
        Ok(())
    }

    /// Where an address is on the host, and how many of `bytes` follow it there. Other host memory stands for itself.
    fn resolve(&self, address: u64, bytes: u64) -> Outcome<(*mut u8, u64)> {
        match self.find(address) {
            Some((_, Mapping { users: 0, .. })) => Err(ILLEGAL_ADDRESS),
            Some((start, mapping)) => {
                let host = mapping.block.host_address() + mapping.offset + (address - start);
                Ok((host as *mut u8, bytes.min(mapping.bytes - (address - start))))
            }
            None if (1..DEVICE_ADDRESSES).contains(&address) => Ok((address as *mut u8, bytes)),
            None => Err(ILLEGAL_ADDRESS),
        }
    }

    pub fn check(&self, mut address: u64, mut bytes: u64) -> Outcome {
        while bytes > 0 {
            let (_, part) = self.resolve(address, bytes).map_err(|_| INVALID_VALUE)?;
            (address, bytes) = (address + part, bytes - part);
        }
        Ok(())
    }

    pub fn copy(&self, to: u64, from: u64, bytes: u64) -> Outcome {
        let mut done = 0;
        while done < bytes {
            let (source, part) = self.resolve(from + done, bytes - done)?;
            let (target, part) = self.resolve(to + done, part)?;
            // SAFETY: each side lies in a live block, or in host memory that the program vouched for.
            unsafe { std::ptr::copy(source, target, part as usize) };
            done += part;
        }
        Ok(())
    }

    pub fn fill(&self, to: u64, pattern: [u8; 4], bytes: u64) -> Outcome {
        let chunk = pattern.repeat(1 << 14);
        let mut starts = (0..bytes).step_by(chunk.len());
        starts.try_for_each(|at| self.copy(to + at, chunk.as_ptr() as u64, (bytes - at).min(chunk.len() as u64)))
    }

    /// A word that kernels, of other processes too, and the host may use at once.
    pub fn word(&self, device: Ordinal, address: u64) -> Outcome<&AtomicU32> {
        match self.check_use(device, address, 4).and(self.resolve(address, 4)) {
            Ok((host, 4)) if address.is_multiple_of(4) => {
                // SAFETY: the word is aligned and lies in a block that `self` keeps alive, or in the program's memory.
                Ok(unsafe { AtomicU32::from_ptr(host.cast()) })
            }
            _ => Err(ILLEGAL_ADDRESS),
        }
    }
}
