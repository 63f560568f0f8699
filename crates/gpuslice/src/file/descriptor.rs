//! A file, through descriptors of our own. The program's flags and position are never touched.

use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use rustix::fs::OFlags;

use super::Direction;
use crate::{Error, Result};

/// A regular file. Copies share its descriptors, which close with the last copy or request.
#[derive(Clone, Debug)]
pub struct File(Arc<Descriptors>);

#[derive(Debug)]
struct Descriptors {
    /// For messages.
    name: PathBuf,
    /// As the program gave them.
    flags: OFlags,
    identity: (u64, u64),
    cached: fs::File,
    direct: OnceLock<Option<fs::File>>,
    refuses_direct: AtomicBool,
    refuses_vendor: AtomicBool,
}

fn link_of(descriptor: BorrowedFd<'_>) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

fn reopen(descriptor: BorrowedFd<'_>, flags: OFlags, more: OFlags) -> io::Result<fs::File> {
    let kept = flags & (OFlags::RWMODE | OFlags::SYNC | OFlags::DSYNC);
    Ok(rustix::fs::open(link_of(descriptor), kept | more | OFlags::CLOEXEC, 0.into())?.into())
}

impl File {
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::with(path, fs::File::options().read(true))
    }

    /// For reading and writing. A file that is there is emptied.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        Self::with(path, fs::File::options().read(true).write(true).create(true).truncate(true))
    }

    pub fn with(path: impl AsRef<Path>, options: &fs::OpenOptions) -> Result<Self> {
        let path = path.as_ref();
        let mut options = options.clone();
        // Without this, a pipe would block here, and never get its refusal.
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            options.custom_flags(libc::O_NONBLOCK);
        }
        Self::named(options.open(path).map_err(Error::of_file("open", path))?.as_fd(), path.into())
    }

    /// The same file with the same rights. `descriptor` may be closed afterwards.
    ///
    /// If it has `O_DIRECT`, aligned writes from a card go past the page cache.
    pub fn from_fd(descriptor: BorrowedFd<'_>) -> Result<Self> {
        let name = fs::read_link(link_of(descriptor));
        Self::named(descriptor, name.unwrap_or_else(|_| format!("descriptor {}", descriptor.as_raw_fd()).into()))
    }

    pub(super) fn named(descriptor: BorrowedFd<'_>, name: PathBuf) -> Result<Self> {
        let examine = || {
            let copy = fs::File::from(descriptor.try_clone_to_owned()?);
            io::Result::Ok((copy.metadata()?, rustix::fs::fcntl_getfl(&copy)?, copy))
        };
        let (found, flags, copy) = examine().map_err(Error::of_file("use", &name))?;
        if !found.is_file() || flags.contains(OFlags::PATH) {
            return Err(Error::Invalid(format!("{name:?} is not an open regular file")));
        }
        // Either flag would change what a write at an offset does.
        let cached = match flags.intersects(OFlags::DIRECT | OFlags::APPEND) {
            true => reopen(descriptor, flags, OFlags::empty()).map_err(Error::of_file("reopen", &name))?,
            false => copy,
        };
        let (direct, refuses_direct, refuses_vendor) = Default::default();
        let identity = (found.dev(), found.ino());
        Ok(Self(Arc::new(Descriptors { name, flags, identity, cached, direct, refuses_direct, refuses_vendor })))
    }

    pub fn name(&self) -> &Path {
        &self.0.name
    }

    pub fn size(&self) -> Result<u64> {
        Ok(self.0.cached.metadata().map_err(Error::of_file("examine", self.name()))?.len())
    }

    /// Waits until all that was written is on the drive.
    pub fn sync(&self) -> Result {
        self.0.cached.sync_all().map_err(Error::of_file("write", self.name()))
    }

    /// Its device and inode.
    pub fn identity(&self) -> (u64, u64) {
        self.0.identity
    }

    /// The same for all its copies.
    pub(super) fn handle(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    pub(super) fn check_rights(&self, direction: Direction) -> Result {
        let (barred, action) = match direction {
            Direction::Read => (OFlags::WRONLY, "read the write-only file"),
            Direction::Write => (OFlags::RDONLY, "write the read-only file"),
        };
        let refusal = || Error::of_file(action, self.name())(io::Error::from_raw_os_error(libc::EBADF));
        (self.0.flags & OFlags::RWMODE != barred).then_some(()).ok_or_else(refusal)
    }

    pub(super) fn cached(&self) -> &fs::File {
        &self.0.cached
    }

    /// `None` where the file system has no direct IO.
    pub(super) fn direct(&self) -> Option<&fs::File> {
        let direct = self.0.direct.get_or_init(|| reopen(self.0.cached.as_fd(), self.0.flags, OFlags::DIRECT).ok());
        direct.as_ref().filter(|_| !self.0.refuses_direct.load(Relaxed))
    }

    pub(super) fn wants_direct_writes(&self) -> bool {
        self.0.flags.contains(OFlags::DIRECT)
    }

    pub(super) fn give_up_direct(&self) {
        self.0.refuses_direct.store(true, Relaxed);
    }

    /// Set once the vendor's own call has declined it.
    pub(super) fn refuses_vendor(&self) -> &AtomicBool {
        &self.0.refuses_vendor
    }
}
