//! Limits a process to a part of a card's Cube and Vector cores, which operators read before they divide their work.

use std::sync::OnceLock;

use gpuslice_driver::cann::Api;
use gpuslice_driver::cann::abi::*;

use super::devices::{Device, current, named};
use super::{LIBRARY, enter, runtime};
use crate::guest::stop;
use crate::process::Process;

/// The most cores of each kind on one device.
#[derive(Default)]
pub struct Cores(OnceLock<[u32; 2]>);

hooks! {
    rtsSetDeviceResLimit(device: Ordinal, kind: i32, cores: u32) => {
        // SAFETY: the arguments are the caller's own, or lower.
        |_, native| capped(|process| named(process, device), kind, cores, native, |api, cores| unsafe {
            api.rtsSetDeviceResLimit(device, kind, cores)
        })
    }
    rtsSetStreamResLimit(stream: Handle, kind: i32, cores: u32) => {
        // SAFETY: the arguments are the caller's own, or lower.
        |_, native| capped(current, kind, cores, native, |api, cores| unsafe {
            api.rtsSetStreamResLimit(stream, kind, cores)
        })
    }
    // A stream whose limits are reset has the device's again, so that call needs no hook.
    rtsResetDeviceResLimit(device: Ordinal) => {
        |_, native| {
            let limited = enter().and_then(|process| Some((process.cann.core_percent?, named(process, device)?)));
            let status = native();
            if let Some((percent, device)) = limited.filter(|_| status == SUCCESS) {
                device.cores.impose(device.ordinal, percent);
            }
            status
        }
    }
}

fn capped(
    device: impl FnOnce(&'static Process) -> Option<&'static Device>,
    kind: i32,
    cores: u32,
    native: impl Fn() -> Status,
    set: impl FnOnce(&Api, u32) -> Status,
) -> Status {
    let most = enter().and_then(|process| {
        let (percent, device) = (process.cann.core_percent?, device(process)?);
        device.cores.most(device.ordinal, percent).ok()?.get(kind as usize).copied()
    });
    most.zip(runtime()).map_or_else(native, |(most, api)| set(api, cores.min(most)))
}

fn read(device: Ordinal, kind: i32) -> Result<u32, Status> {
    let mut cores = 0;
    // SAFETY: the output is a live local.
    match unsafe { runtime().ok_or(NOT_FOUND)?.rtsGetDeviceResLimit(device, kind, &mut cores) } {
        SUCCESS => Ok(cores),
        status => Err(status),
    }
}

impl Cores {
    /// Every call that sets a limit comes here first, so the first reading is of the whole card.
    fn most(&self, device: Ordinal, percent: u32) -> Result<[u32; 2], Status> {
        if let Some(&known) = self.0.get() {
            return Ok(known);
        }
        let [cube, vector] = CORE_KINDS.map(|kind| read(device, kind));
        let most = [cube?, vector?].map(|all| (u64::from(all) * u64::from(percent)).div_ceil(100) as u32);
        Ok(*self.0.get_or_init(|| most))
    }

    /// Sets the limits, unless the program has set lower ones. Gives a limit that reads back too high.
    fn set(&self, device: Ordinal, percent: u32) -> Result<Option<(u32, u32)>, Status> {
        for (kind, most) in CORE_KINDS.into_iter().zip(self.most(device, percent)?) {
            // SAFETY: the call takes only numbers.
            let status = unsafe {
                runtime().ok_or(NOT_FOUND)?.rtsSetDeviceResLimit(device, kind, read(device, kind)?.min(most))
            };
            let found = if status == SUCCESS { read(device, kind) } else { Err(status) }?;
            if found > most {
                return Ok(Some((most, found)));
            }
        }
        Ok(None)
    }

    #[cold]
    pub fn impose(&self, device: Ordinal, percent: u32) {
        let cause = match self.set(device, percent) {
            Ok(None) => return,
            Ok(Some((most, found))) => format!("a limit of {most} reads back as {found}"),
            Err(status) => format!("CANN answers with status {status}"),
        };
        stop(format_args!(
            "cannot limit the cores of device {device}: {cause}; update CANN, or set NPU_SCHED_POLICY=fixed"
        ))
    }
}
