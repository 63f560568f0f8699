//! The count of opens, and what is registered. The last close drops all of that.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::BorrowedFd;

use gpuslice::file::{self, File};
use gpuslice::{Address, Error};
use parking_lot::RwLock;

use crate::statistics::{Counter, note};
use crate::status::*;

const DESCRIPTOR: i32 = 1;

#[repr(C)]
pub struct Description {
    kind: i32,
    padding: std::mem::MaybeUninit<i32>,
    /// The first part of a union with a pointer.
    number: i32,
}

struct Driver {
    opens: i64,
    /// A handle is never given twice.
    handles_made: usize,
    files: BTreeMap<usize, (i32, File)>,
    /// Those of `files`, each with its file's identity. A number that was closed and has come again is another one.
    descriptors: BTreeSet<(i32, (u64, u64))>,
    buffers: BTreeSet<Address>,
}

static DRIVER: RwLock<Driver> = RwLock::new(Driver {
    opens: 0,
    handles_made: 0,
    files: BTreeMap::new(),
    descriptors: BTreeSet::new(),
    buffers: BTreeSet::new(),
});

pub fn is_open() -> bool {
    DRIVER.read().opens > 0
}

pub fn file_of(handle: usize) -> Outcome<File> {
    let driver = DRIVER.read();
    let unknown = if driver.opens > 0 { UNKNOWN_HANDLE } else { Fault::Errno(libc::EINVAL) };
    let (descriptor, file) = driver.files.get(&handle).ok_or(unknown)?;
    // SAFETY: the call takes numbers.
    let is_open = unsafe { libc::fcntl(*descriptor, libc::F_GETFD) } >= 0;
    is_open.then(|| file.clone()).ok_or(Fault::Errno(libc::EBADF))
}

fn register_file(out: Option<&mut usize>, description: Option<&Description>) -> Outcome {
    let (out, description) = out.zip(description).ok_or(INVALID_VALUE)?;
    let descriptor = match *description {
        Description { kind: DESCRIPTOR, number: number @ 0.., .. } => number,
        Description { kind: 2 | 3, .. } => return Err(UNSUPPORTED_FILE),
        _ => return Err(INVALID_VALUE),
    };
    // SAFETY: it is only copied, which fails if it is closed.
    let file = File::from_fd(unsafe { BorrowedFd::borrow_raw(descriptor) }).map_err(|error| match error {
        Error::File { cause, .. } if cause.raw_os_error() == Some(libc::EBADF) => INVALID_VALUE,
        Error::File { .. } => NO_NEW_DESCRIPTOR,
        _ => FILE_TYPE,
    })?;
    let driver = &mut *DRIVER.write();
    if !driver.descriptors.insert((descriptor, file.identity())) {
        return Err(HANDLE_TWICE);
    }
    (driver.opens, driver.handles_made) = (driver.opens.max(1), driver.handles_made + 1);
    *out = driver.handles_made;
    driver.files.insert(*out, (descriptor, file));
    Ok(())
}

fn deregister_file(handle: usize) -> Outcome {
    let driver = &mut *DRIVER.write();
    let (descriptor, file) = driver.files.remove(&handle).ok_or(UNKNOWN_HANDLE)?;
    driver.descriptors.remove(&(descriptor, file.identity()));
    Ok(())
}

fn register_buffer(base: Address, len: usize) -> Outcome {
    (base != 0 && len > 0).then_some(()).ok_or(INVALID_VALUE)?;
    let is_new =
        file::register(base, len).map_err(|it| if let Error::Invalid(_) = it { PAST_ALLOCATION } else { it.into() });
    is_new?.then_some(()).ok_or(BUFFER_TWICE)?;
    let driver = &mut *DRIVER.write();
    driver.opens = driver.opens.max(1);
    driver.buffers.insert(base);
    Ok(())
}

fn deregister_buffer(base: Address) -> Outcome {
    let driver = &mut *DRIVER.write();
    let unknown = if driver.opens > 0 { UNKNOWN_BUFFER } else { CLOSING };
    (driver.buffers.remove(&base) && file::deregister(base)).then_some(()).ok_or(unknown)
}

fn close() -> Outcome {
    let driver = &mut *DRIVER.write();
    driver.opens = Some(driver.opens - 1).filter(|&left| left >= 0).ok_or(NOT_OPEN)?;
    if driver.opens == 0 {
        driver.files.clear();
        driver.descriptors.clear();
        std::mem::take(&mut driver.buffers).into_iter().for_each(|base| _ = file::deregister(base));
    }
    Ok(())
}

exports! {
    cuFileDriverOpen hipFileDriverOpen() -> Status {
        DRIVER.write().opens += 1;
        status(|| Ok(()))
    }
    cuFileDriverClose cuFileDriverClose_v2 hipFileDriverClose() -> Status { status(close) }
    cuFileUseCount hipFileUseCount() -> i64 { DRIVER.read().opens }
    cuFileHandleRegister hipFileHandleRegister(out: Option<&mut usize>, description: Option<&Description>) -> Status {
        status(|| note(Counter::RegisterFile, register_file(out, description)))
    }
    cuFileHandleDeregister hipFileHandleDeregister(handle: usize) -> () {
        let _ = note(Counter::DeregisterFile, deregister_file(handle));
    }
    cuFileBufRegister hipFileBufRegister(base: Address, len: usize, _flags: i32) -> Status {
        status(|| note(Counter::RegisterBuffer, register_buffer(base, len)))
    }
    cuFileBufDeregister hipFileBufDeregister(base: Address) -> Status {
        status(|| note(Counter::DeregisterBuffer, deregister_buffer(base)))
    }
}
