//! Opens files in a folder that others can write, from inside somebody else's program.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rustix::io::fcntl_dupfd_cloexec;

/// Neither a planted link nor a planted pipe is followed or waited for.
pub fn open_file(path: &Path, write: bool) -> io::Result<File> {
    let file =
        OpenOptions::new().read(true).write(write).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { out_of_the_way(file) } else { Err(io::Error::other("not a regular file")) }
}

/// Like [`open_file`] for writing, but makes the file first if need be, with `mode` whatever the umask.
pub fn open_or_make_file(path: &Path, mode: u32) -> io::Result<File> {
    match File::create_new(path) {
        Ok(made) => made.set_permissions(Permissions::from_mode(mode)).and_then(|()| open_file(path, true)),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => open_file(path, true),
        Err(error) => Err(error),
    }
}

/// Moves a descriptor clear of the numbers that scripts redirect, and of standard output where that was closed.
pub fn out_of_the_way(file: File) -> io::Result<File> {
    Ok(fcntl_dupfd_cloexec(&file, 100).or_else(|_| fcntl_dupfd_cloexec(&file, 3))?.into())
}
