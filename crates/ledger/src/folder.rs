//! The folder that holds slice files.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::ErrorKind::AlreadyExists;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::process::geteuid;

use crate::slice::is_running;
use crate::turn::Board;
use crate::{Error, Name, setting};

/// `/run/user` and `/dev/shm` are emptied at logout, and a home folder may be on another machine.
const BASE: &str = "/tmp";
/// It outlasts a restart with no help from the init system.
const MACHINE_WIDE: &str = "/var/lib/gpuslice";
/// Tells a folder of several people from the volume of one container.
const SET_UP_MARK: &str = "users-apart";
/// Everybody may add files, and only their owners may remove them.
const OPEN_TO_ALL: u32 = 0o1777;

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
    /// Set up by the administrator, for all users of the machine.
    MachineWide,
}

impl Folder {
    /// The folder that `GPUSLICE_DIR` names, else the machine's if it was set up, else the user's own.
    pub fn chosen() -> Self {
        Self::from_variable().unwrap_or_else(Self::usual)
    }

    pub fn usual() -> Self {
        let is_set_up = |found: fs::Metadata| found.uid() == 0 && found.mode() & 0o7777 == OPEN_TO_ALL;
        match fs::metadata(MACHINE_WIDE).is_ok_and(is_set_up) {
            true => Self { path: MACHINE_WIDE.into(), kind: Kind::MachineWide },
            false => Self::own(),
        }
    }

    /// Each folder in which a slice may be running that concerns this user.
    pub fn visible() -> Vec<Self> {
        let chosen = Self::chosen();
        let from_before_set_up = (chosen.kind == Kind::MachineWide).then(Self::own).filter(|own| own.check().is_ok());
        let common = Some(Self::common()).filter(|common| chosen.kind != Kind::Named && common.files().is_ok());
        [chosen].into_iter().chain(from_before_set_up).chain(common).collect()
    }

    /// Opens the folder that `GPUSLICE_DIR` names, else the machine's, to all users.
    pub fn set_up() -> Result<Self, Error> {
        let folder = Self::from_variable().unwrap_or_else(|| Self::named(MACHINE_WIDE));
        let path = folder.create()?;
        let open_up = || {
            let opened = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_DIRECTORY).open(&path)?;
            std::os::unix::fs::fchown(&opened, Some(geteuid().as_raw()), None)?;
            opened.set_permissions(Permissions::from_mode(OPEN_TO_ALL))?;
            DirBuilder::new().recursive(true).create(path.join(SET_UP_MARK))
        };
        open_up().map_err(Error::storage(&path))?;
        // The first to make the board could keep the others from it.
        Board::in_folder(&path).check().map(|()| folder)
    }

    /// Whether one slice here may have processes of several users.
    pub(crate) fn mixes_users(&self) -> bool {
        self.kind == Kind::Common || self.kind == Kind::Named && !self.path.join(SET_UP_MARK).exists()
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
    pub(crate) fn of_container() -> Option<Self> {
        const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
        let contained = fs::metadata("/proc/self/ns/pid").is_ok_and(|space| space.ino() != FIRST_PID_NAMESPACE);
        contained.then(Self::common)
    }

    pub fn common() -> Self {
        Self { path: "/dev/shm/gpuslice".into(), kind: Kind::Common }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where this user's slice of that name is, or is to be.
    pub(crate) fn place_for(&self, name: &Name) -> Result<PathBuf, Error> {
        let (folder, user) = (self.create()?, geteuid().as_raw());
        let [plain, own] = [None, Some(user)].map(|user| folder.join(name.file_name(user)));
        let is_others = |path: &Path| fs::symlink_metadata(path).is_ok_and(|found| found.uid() != user);
        match if is_others(&plain) || is_running(&own) { own } else { plain } {
            path if is_others(&path) => Err(Error::NotYours(name.to_string())),
            path => Ok(path),
        }
    }

    /// The files of the running slices that have this name.
    pub(crate) fn running(&self, name: &Name) -> Result<Vec<PathBuf>, Error> {
        let named = self.files()?.into_iter().filter(|(found, _)| found == name);
        Ok(named.map(|(_, path)| path).filter(|path| is_running(path)).collect())
    }

    /// Makes the folder if need be, and gives its absolute path.
    pub fn create(&self) -> Result<PathBuf, Error> {
        let mode = if self.kind == Kind::Private { 0o700 } else { 0o777 };
        match DirBuilder::new().recursive(self.kind == Kind::Named).mode(mode).create(&self.path) {
            Ok(()) if self.kind == Kind::Common => fs::set_permissions(&self.path, Permissions::from_mode(OPEN_TO_ALL)),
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
            Kind::Named | Kind::MachineWide => true,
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
