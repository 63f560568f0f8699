//! The start of the names of a run's files, which no other run has meanwhile, in any process.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

const LOCK: &str = "gpuslice-lock";

pub struct Prefix {
    /// With the dot or the slash that comes before the rest.
    start: PathBuf,
    _lock: File,
}

fn joined(start: &Path, rest: &str) -> PathBuf {
    let mut path = start.as_os_str().to_owned();
    path.push(rest);
    path.into()
}

impl Prefix {
    /// Makes the folders, and fails if one of `files` could not be written. It changes none of them.
    pub fn claim(path: &Path, files: &[&str]) -> Result<Self> {
        let refusal = |cause| Error::of_file("write diagnostics under", path)(cause);
        let is_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        // The program may change its folder before the run ends.
        let start = joined(&std::path::absolute(path).map_err(refusal)?, if is_folder { "" } else { "." });
        for file in files.iter().map(|name| joined(&start, name)) {
            fs::create_dir_all(file.with_file_name("")).map_err(refusal)?;
            match File::options().write(true).open(&file) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                    return Err(Error::of_file("write", &file)(cause));
                }
                _ => {}
            }
        }
        let name = joined(&start, LOCK);
        loop {
            let lock = File::options().append(true).create(true).open(&name).map_err(refusal)?;
            match lock.try_lock() {
                Err(TryLockError::Error(cause)) => return Err(refusal(cause)),
                Err(_) => return Err(Error::Invalid(format!("a run that is in flight has the prefix {path:?}"))),
                // Its last holder may have removed it since it was opened.
                Ok(()) if name.metadata().ok().map(|it| it.ino()) != Some(lock.metadata().map_err(refusal)?.ino()) => {}
                Ok(()) => return Ok(Self { start, _lock: lock }),
            }
        }
    }

    pub fn path(&self, rest: &str) -> PathBuf {
        joined(&self.start, rest)
    }

    pub fn write(&self, rest: &str, fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result {
        let path = self.path(rest);
        let opened = File::create(&path).map(|file| BufWriter::with_capacity(1 << 16, file));
        opened.and_then(|mut out| fill(&mut out).and_then(|()| out.flush())).map_err(Error::of_file("write", &path))
    }
}

impl Drop for Prefix {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.path(LOCK));
    }
}
