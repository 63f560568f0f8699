//! The folder that holds slice files.

use std::fs::{self, DirBuilder, Permissions};
use std::io::ErrorKind::AlreadyExists;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::process::geteuid;

use crate::{Error, Name, setting};

/// `/run/user` and `/dev/shm` are emptied at logout, and a home folder may be on another machine.
const BASE: &str = "/tmp";

#[derive(Clone, Debug)]
pub struct Folder {
    path: PathBuf,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Private,
    /// Named by the user, who decides who may share it.
    Named,
    /// For all users of one container.
    Common,
}

impl Folder {
    /// The folder that `GPUSLICE_DIR` names, else the user's own.
    pub fn chosen() -> Self {
        Self::from_variable().unwrap_or_else(Self::own)
    }

    pub fn from_variable() -> Option<Self> {
        setting::variable(setting::DIR).map(Self::named)
    }

    pub fn named(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), kind: Kind::Named }
    }

    pub fn own() -> Self {
        Self::private_in(Path::new(BASE))
    }

    pub fn private_in(base: &Path) -> Self {
        Self { path: base.join(format!("gpuslice-{}", geteuid().as_raw())), kind: Kind::Private }
    }

    /// Where the slice of a container goes by default. Its processes may change user, and must still meet there.
    pub fn of_container() -> Option<Self> {
        const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
        let contained = fs::metadata("/proc/self/ns/pid").is_ok_and(|space| space.ino() != FIRST_PID_NAMESPACE);
        contained.then(|| Self { path: "/dev/shm/gpuslice".into(), kind: Kind::Common })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&self, name: &Name) -> PathBuf {
        self.path.join(name.file_name())
    }

    /// Makes the folder if need be, and gives its absolute path.
    pub fn create(&self) -> Result<PathBuf, Error> {
        let mode = if self.kind == Kind::Private { 0o700 } else { 0o777 };
        match DirBuilder::new().recursive(self.kind == Kind::Named).mode(mode).create(&self.path) {
            Ok(()) if self.kind == Kind::Common => fs::set_permissions(&self.path, Permissions::from_mode(0o1777)),
            Err(error) if error.kind() == AlreadyExists && self.kind != Kind::Named => Ok(()),
            result => result,
        }
        .map_err(Error::storage(&self.path))?;
        self.check()?;
        std::path::absolute(&self.path).map_err(Error::storage(&self.path))
    }

    /// Refuses a default folder that somebody else has put in place.
    pub fn check(&self) -> Result<(), Error> {
        let Ok(found) = fs::symlink_metadata(&self.path) else { return Ok(()) };
        let sound = match self.kind {
            Kind::Private => found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0,
            Kind::Common => found.is_dir(),
            Kind::Named => true,
        };
        sound.then_some(()).ok_or_else(|| Error::NotPrivate(self.path.clone()))
    }

    /// The slice files here, of running and of ended slices.
    pub fn files(&self) -> Result<Vec<(Name, PathBuf)>, Error> {
        self.check()?;
        match fs::read_dir(&self.path) {
            Ok(entries) => {
                let paths = entries.flatten().map(|entry| entry.path());
                Ok(paths.filter_map(|path| Some((Name::of_file(&path)?, path))).collect())
            }
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(Error::storage(&self.path)(error)),
        }
    }
}
