//! Keeps leases as files, so that they outlast the agent.
//!
//! A lease is a folder with a record, and for each slot a grant and a slice file. The record is written before the CDI
//! spec and removed after it, so whenever the agent is killed, no container can get what is not on record. Containers
//! get single files and never a folder, so they can add nothing to the node, and remove nothing.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use gpuslice_ledger::setting::PRELOAD_FILE;
use gpuslice_ledger::{Board, Folder, Name, grant, is_running, open_or_make_file};
use rustix::fs::{StatVfsMountFlags, statvfs};
use serde::{Deserialize, Serialize};

use super::{Lease, Settings};
use crate::cdi::{self, Device, Edits, Mount};
use crate::{DRIVER, Error, Result, log, write_file};

const VERSION: u32 = 1;
const RECORD: &str = "lease.json";
const PRELOAD_LIST: &str = "ld.so.preload";

#[derive(Deserialize, Serialize)]
struct Record<T> {
    version: u32,
    lease: T,
}

pub struct Store {
    state: PathBuf,
    /// Within `state`, and private to the agent's user.
    home: PathBuf,
    cdi: PathBuf,
    leases: BTreeMap<String, Lease>,
    _only_agent: File,
}

/// Ignores one kind of failure.
fn unless(harmless: ErrorKind, outcome: io::Result<()>, path: &Path) -> Result {
    outcome.or_else(|cause| if cause.kind() == harmless { Ok(()) } else { Err(Error::file(path)(cause)) })
}

impl Store {
    pub fn open(settings: &Settings) -> Result<Self> {
        let (state, cdi) = (settings.state.clone(), settings.cdi.last().cloned().unwrap_or_default());
        let home = Folder::private_in(&state).create()?.join("kube");
        for folder in [&home.join("leases"), &cdi] {
            fs::create_dir_all(folder).map_err(Error::file(folder))?;
        }
        // In a container the loader would only warn, and run the program with no limits.
        if statvfs(&home).is_ok_and(|found| found.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
            return Err(Error::Refused(format!(
                "no library can be loaded from {state:?}: it is mounted noexec; set GPUSLICE_DIR elsewhere"
            )));
        }
        let lock = File::open(&home).map_err(Error::file(&home))?;
        lock.try_lock().map_err(|failure| match failure {
            TryLockError::WouldBlock => Error::Refused(format!("another agent is using {state:?}; run one on a node")),
            TryLockError::Error(cause) => Error::file(&home)(cause),
        })?;
        // A running container keeps the library that it was started with, since a mount holds on to the old file.
        write_file(&home.join(PRELOAD_FILE), settings.library)?;
        let library = Path::new(grant::FOLDER).join(PRELOAD_FILE);
        let list = [&library].into_iter().chain(&settings.further_preloads).map(|it| format!("{}\n", it.display()));
        write_file(&home.join(PRELOAD_LIST), list.collect::<String>().as_bytes())?;

        let mut store = Self { state, home, cdi, leases: BTreeMap::new(), _only_agent: lock };
        let leases = store.folder("");
        for entry in fs::read_dir(&leases).map_err(Error::file(&leases))?.flatten() {
            store.take_up(&entry.path()).unwrap_or_else(|why| log(format_args!("a lease is left out: {why}")));
        }
        Ok(store)
    }

    /// Writes its files again too: a restart of the node empties the folder of the CDI specs.
    fn take_up(&mut self, folder: &Path) -> Result {
        let path = folder.join(RECORD);
        let text = match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                return fs::remove_dir_all(folder).map_err(Error::file(folder));
            }
            read => read.map_err(Error::file(&path))?,
        };
        match serde_json::from_slice::<Record<Lease>>(&text) {
            Ok(Record { version: VERSION, lease }) if self.folder(&lease.id) == folder => self.put(lease),
            _ => Err(Error::Refused(format!("{path:?} is damaged, or from another version of gpuslice"))),
        }
    }

    fn folder(&self, id: &str) -> PathBuf {
        self.home.join("leases").join(id)
    }

    fn spec(&self, id: &str) -> PathBuf {
        self.cdi.join(format!("{DRIVER}-slice_{id}.json"))
    }

    /// A slot's slice file, and the link to it in the state folder. `gpuslice run` removes the files of ended slices
    /// there, which must not take the one that a container has mounted.
    fn slice_files(&self, lease: &Lease, slot: usize) -> Result<[PathBuf; 2]> {
        let file_name = |name: &str| name.parse::<Name>().map(|name| name.file_name(None));
        let own = self.folder(&lease.id).join(file_name(&lease.slot_name(slot))?);
        Ok([own, self.state.join(file_name(&lease.slots[slot].slice)?)])
    }

    pub fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.leases.values()
    }

    pub fn get(&self, id: &str) -> Option<&Lease> {
        self.leases.get(id)
    }

    /// Whether any process is using a card under it.
    pub fn is_running(&self, lease: &Lease) -> bool {
        (0..lease.slots.len()).flat_map(|slot| self.slice_files(lease, slot)).any(|[own, _]| is_running(&own))
    }

    /// Makes whichever of its files are missing or out of date.
    pub fn put(&mut self, lease: Lease) -> Result {
        let folder = self.folder(&lease.id);
        fs::create_dir_all(&folder).map_err(Error::file(&folder))?;
        let record = serde_json::to_vec(&Record { version: VERSION, lease: &lease });
        write_file(&folder.join(RECORD), &record.map_err(|why| Error::file(&folder)(why.into()))?)?;
        self.leases.insert(lease.id.clone(), lease.clone());
        let devices = (0..lease.slots.len()).map(|slot| self.furnish(&lease, slot)).collect::<Result<_>>()?;
        cdi::write(&self.spec(&lease.id), cdi::KIND, devices)
    }

    fn furnish(&self, lease: &Lease, slot: usize) -> Result<Device> {
        let name = lease.slot_name(slot);
        let grant = self.folder(&lease.id).join(&name).with_extension(grant::EXTENSION);
        write_file(&grant, lease.slots[slot].grant().text().as_bytes())?;
        let [slice, link] = self.slice_files(lease, slot)?;
        // A container's processes may be of any user.
        open_or_make_file(&slice, 0o666).map_err(Error::file(&slice))?;
        unless(ErrorKind::AlreadyExists, fs::hard_link(&slice, &link), &link)?;
        let board = Board::in_folder(&self.state);
        board.check()?;

        let files = [(&*self.home.join(PRELOAD_FILE), false), (&grant, false), (&slice, true), (board.path(), true)];
        let inside = |file: &Path| Path::new(grant::FOLDER).join(file.file_name().unwrap_or_default());
        let mut mounts = files.map(|(file, writable)| Mount::new(file, inside(file), writable)).to_vec();
        mounts.push(Mount::new(self.home.join(PRELOAD_LIST), "/etc/ld.so.preload", false));
        let mut groups: Vec<_> = lease.slots[slot].parts.iter().flat_map(|it| it.access.groups.clone()).collect();
        groups.sort_unstable();
        groups.dedup();
        Ok(Device { name, container_edits: Edits { mounts, additional_gids: groups, ..Edits::default() } })
    }

    /// One that is not there is no fault.
    pub fn remove(&mut self, id: &str) -> Result {
        let mut files = vec![self.spec(id)];
        if let Some(lease) = self.get(id) {
            files.extend((0..lease.slots.len()).flat_map(|slot| self.slice_files(lease, slot)).map(|[_, link]| link));
        }
        files.push(self.folder(id).join(RECORD));
        files.iter().try_for_each(|file| unless(ErrorKind::NotFound, fs::remove_file(file), file))?;
        self.leases.remove(id);
        unless(ErrorKind::NotFound, fs::remove_dir_all(self.folder(id)), &self.folder(id))
    }
}
