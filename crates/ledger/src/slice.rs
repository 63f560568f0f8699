//! Making, entering and removing slice files.
//!
//! Every process of a slice holds a shared lock in [`MEMBERS`], so a slice runs while any lock is there. Only the
//! holder of an exclusive lock on the whole range, which proves that the slice has ended, may rewrite or remove the
//! file.

use std::ffi::{OsStr, OsString};
use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::geteuid;
use uuid::Uuid;

use crate::locks::{self, Mode};
use crate::mapped::Mapped;
use crate::open::{open_file, out_of_the_way};
use crate::{Error, Flags, Folder, Limits, Name, Quota, Share};

pub const MAX_DEPTH: usize = 8;
/// A process locks the byte of its PID, which serves only to list it. Byte 0 stands for no process in particular.
pub const MEMBERS: Range<u64> = 0..1 << 32;
/// Setting a file up takes microseconds; this is for a process that was stopped in the middle.
const PATIENCE: Duration = Duration::from_secs(5);
/// The cleaner of `/tmp` spares sticky files, however long a slice runs.
const STICKY: u32 = 0o1000;

/// What a new slice is given.
#[derive(Default)]
pub struct Terms {
    pub limits: Limits,
    /// Each card with its total memory. With none, the slice may use any.
    pub cards: Vec<(Uuid, u64)>,
    pub flags: Flags,
    /// The slice that this one is inside, whose limits hold too.
    pub parent: Option<Address>,
}

/// Names one slice for good: a later slice may have the same file, but not the same serial number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub serial: u64,
    pub path: PathBuf,
}

impl Address {
    /// `SERIAL:PATH`.
    pub fn text(&self) -> OsString {
        [format!("{:x}:", self.serial).as_ref(), self.path.as_os_str()].into_iter().collect()
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let (serial, path) = text.split_at(text.iter().position(|&byte| byte == b':')?);
        let serial = u64::from_str_radix(str::from_utf8(serial).ok()?, 16).ok()?;
        Some(Self { serial, path: OsStr::from_bytes(&path[1..]).into() })
    }
}

/// A slice that this process is in. It stays running while this value lives.
pub struct Slice {
    pub(crate) file: File,
    pub(crate) layout: Mapped,
    path: PathBuf,
}

pub fn is_running(path: &Path) -> bool {
    open_file(path, false).is_ok_and(|file| locks::held(&file, MEMBERS))
}

/// Repeats a step that found somebody else in the middle of setting up or removing the file.
fn persist<T>(path: &Path, mut step: impl FnMut() -> Result<Option<T>, Error>) -> Result<T, Error> {
    let start = Instant::now();
    loop {
        match step()? {
            Some(done) => return Ok(done),
            None if start.elapsed() > PATIENCE => return Err(Error::Stuck(path.into())),
            None => std::thread::sleep(Duration::from_micros(fastrand::u64(100..1000))),
        }
    }
}

enum Attempt {
    Made(Slice),
    Running(File),
    Again,
}

impl Slice {
    pub fn create(folder: &Folder, name: &Name, terms: &Terms) -> Result<Self, Error> {
        if let Some(parent) = &terms.parent
            && Self::open(parent)?.with_ancestors()?.len() == MAX_DEPTH
        {
            return Err(Error::TooDeep);
        }
        let path = folder.place_for(name)?;
        let slice = persist(&path, || match Self::try_create(&path, 0o644, terms)? {
            Attempt::Made(slice) => Ok(Some(slice)),
            Attempt::Running(_) => Err(Error::NameInUse(name.to_string())),
            Attempt::Again => Ok(None),
        })?;
        match folder.running(name)?.iter().any(|other| other.file_name() != path.file_name()) {
            true => Err(Error::NotYours(name.to_string())),
            false => Ok(slice),
        }
    }

    /// For processes that each bring the terms along. The lowest limits hold.
    pub fn open_or_create(folder: &Folder, name: &Name, terms: &Terms) -> Result<Self, Error> {
        let (path, mode) = match folder.mixes_users() {
            true => (folder.create()?.join(name.file_name(None)), 0o666),
            false => (folder.place_for(name)?, 0o644),
        };
        let slice = persist(&path, || match Self::try_create(&path, mode, terms)? {
            Attempt::Made(slice) => Ok(Some(slice)),
            Attempt::Running(file) => Self::try_enter(file, &path),
            Attempt::Again => Ok(None),
        })?;
        slice.layout.tighten(None, terms.limits);
        Ok(slice)
    }

    /// Enters the slice that the process was started in. It may be all that is left of it, fresh from an `exec`.
    pub fn open(address: &Address) -> Result<Self, Error> {
        let slice = Self::open_path(&address.path)?;
        if slice.address() == *address { Ok(slice) } else { Err(Error::NotRunning(slice.path)) }
    }

    fn open_path(path: &Path) -> Result<Self, Error> {
        persist(path, || match open_file(path, true) {
            Ok(file) => Self::try_enter(file, path),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::NotRunning(path.into())),
            Err(error) => Err(Error::storage(path)(error)),
        })
    }

    /// Enters a running slice from outside. It must be the user's own, unless the user is root.
    pub fn join(name: &Name) -> Result<Self, Error> {
        let found =
            Folder::visible().iter().map(|folder| folder.running(name)).collect::<Result<Vec<_>, _>>()?.concat();
        let owner = |path: &&PathBuf| std::fs::symlink_metadata(path).map(|found| found.uid()).ok();
        let own = found.iter().find(|path| owner(path) == Some(geteuid().as_raw()));
        match own.or(found.first().filter(|_| geteuid().is_root())) {
            Some(path) => Self::open_path(&std::path::absolute(path).map_err(Error::storage(path))?),
            None if found.is_empty() => Err(Error::NoSuchSlice(name.to_string())),
            None => Err(Error::OtherUsers(name.to_string())),
        }
    }

    fn try_create(path: &Path, mode: u32, terms: &Terms) -> Result<Attempt, Error> {
        let failed = |error| Error::storage(path)(error);
        let file = match OpenOptions::new().read(true).write(true).create_new(true).mode(mode).open(path) {
            Ok(file) => file
                .set_permissions(Permissions::from_mode(STICKY | mode))
                .and_then(|()| out_of_the_way(file))
                .map_err(failed)?,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => match open_file(path, true) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Attempt::Again),
                // Another user may be between making the file and opening it to all.
                Err(_) if std::fs::symlink_metadata(path).is_ok_and(|found| found.is_file() && found.len() == 0) => {
                    return Ok(Attempt::Again);
                }
                result => result.map_err(failed)?,
            },
            Err(error) => return Err(failed(error)),
        };
        if !locks::take(&file, Mode::Exclusive, MEMBERS).map_err(failed)? {
            let running = locks::holder(&file, MEMBERS).map_err(failed)?.is_some_and(|lock| lock.mode == Mode::Shared);
            return Ok(if running { Attempt::Running(file) } else { Attempt::Again });
        }
        if file.metadata().map_err(failed)?.nlink() == 0 {
            return Ok(Attempt::Again);
        }
        // The blocks are taken now, because a full disk would otherwise show as SIGBUS in the program.
        file.set_len(0).map_err(failed)?;
        if let Err(error) = fallocate(&file, FallocateFlags::empty(), 0, Mapped::BYTES) {
            let _ = std::fs::remove_file(path);
            return Err(failed(error.into()));
        }
        let layout = Mapped::shared(&file).map_err(failed)?;
        layout.initialise(terms)?;
        let own = own_byte();
        locks::take(&file, Mode::Shared, MEMBERS).map_err(failed)?;
        locks::release(&file, MEMBERS.start..own.start).map_err(failed)?;
        locks::release(&file, own.end..MEMBERS.end).map_err(failed)?;
        Ok(Attempt::Made(Self { file, layout, path: path.into() }))
    }

    fn try_enter(file: File, path: &Path) -> Result<Option<Self>, Error> {
        let failed = |error| Error::storage(path)(error);
        if !locks::take(&file, Mode::Shared, own_byte()).map_err(failed)? {
            return Ok(None);
        }
        let found = file.metadata().map_err(failed)?;
        if found.nlink() == 0 {
            return Ok(None);
        }
        if found.len() != Mapped::BYTES {
            Mapped::copy_of(&file).map_err(failed)?.check(path)?;
            return Err(Error::Damaged(path.into()));
        }
        let layout = Mapped::shared(&file).map_err(failed)?;
        layout.check(path)?;
        Ok(Some(Self { file, layout, path: path.into() }))
    }

    /// Removes the files of ended slices, as far as this user may.
    pub fn remove_ended(folder: &Folder) -> Result<(), Error> {
        for (_, path) in folder.files()? {
            if let Ok(file) = open_file(&path, true)
                && locks::take(&file, Mode::Exclusive, MEMBERS).is_ok_and(|ended| ended)
                && file.metadata().is_ok_and(|found| found.nlink() > 0)
            {
                let _ = std::fs::remove_file(path);
            }
        }
        Ok(())
    }

    /// This slice, then each one that it is inside.
    pub fn with_ancestors(self) -> Result<Vec<Self>, Error> {
        let mut chain = vec![self];
        while let Some(parent) = chain[chain.len() - 1].layout.parent() {
            if chain.len() == MAX_DEPTH {
                return Err(Error::TooDeep);
            }
            chain.push(Self::open(&parent)?);
        }
        Ok(chain)
    }

    /// Stays in the slice until the process ends or calls `exec`, with no descriptor that the program could close.
    pub fn stay(self) {
        std::mem::forget(self.layout);
    }

    /// Keeps the slice running through `exec`, even into a static program, by a descriptor that is left open.
    pub fn stay_through_exec(&self) -> Result<(), Error> {
        let hold = || {
            let file = open_file(&self.path, false)?;
            locks::take(&file, Mode::Shared, locks::byte(MEMBERS.start))?;
            fcntl_setfd(&file, FdFlags::empty())?;
            io::Result::Ok(file.into_raw_fd())
        };
        hold().map(drop).map_err(Error::storage(&self.path))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn address(&self) -> Address {
        Address { serial: self.layout.serial(), path: self.path.clone() }
    }

    pub fn flags(&self) -> Flags {
        self.layout.flags()
    }

    pub fn set_flags(&self, flags: Flags, on: bool) {
        if self.flags() & flags != if on { flags } else { Flags::empty() } {
            self.layout.set_flags(flags, on);
            self.layout.seat.interrupt();
        }
    }

    /// Shows the neighbours a quota that may soon be set, so that they leave room for it. It lapses at `until`.
    pub fn ask_for(&self, quota: Option<Quota>, until: u64) {
        self.layout.ask_for(quota, until);
    }

    /// Nothing is taken away: use above a new quota only keeps the slice from growing.
    pub fn resize(&self, limits: Limits, now: u64) {
        let [old, new] = [self.limits(), limits].map(|it| it.compute.unwrap_or(Share::WHOLE));
        self.layout.resize(limits);
        if new > old {
            self.layout.gate.reprice(self.layout.cards.iter().map(|card| &card.meter), now, old, new);
        }
        self.layout.seat.interrupt();
    }

    /// Holds the launches of a slice that has a cap.
    pub fn pause_until(&self, time: u64) {
        self.layout.gate.close_until(time);
    }

    pub fn name(&self) -> String {
        Name::of_file(&self.path).map(|name| name.to_string()).unwrap_or_default()
    }

    pub fn limits(&self) -> Limits {
        self.layout.limits()
    }

    /// The quota in bytes on a card whose size the slice knows.
    pub fn quota_on(&self, card: Uuid) -> Option<u64> {
        let at = self.layout.uuids().position(|other| other == card)?;
        self.layout.quota(at).filter(|_| self.layout.cards[at].total.load(Relaxed) > 0)
    }

    /// The slice's cards, unless it may use any.
    pub fn cards(&self) -> Option<Vec<Uuid>> {
        self.flags().contains(Flags::FIXED_CARDS).then(|| self.layout.uuids().collect())
    }
}

fn own_byte() -> Range<u64> {
    locks::byte(MEMBERS.start + u64::from(std::process::id()))
}
