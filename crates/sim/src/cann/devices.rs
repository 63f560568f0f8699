//! Devices, contexts and core limits.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Mutex;

use gpuslice_driver::cann::abi::*;
use gpuslice_driver::simulated;

use super::{is_present, lock, outcome};
use crate::cuda::Outcome;
use crate::cuda::api::contexts::*;
use crate::cuda::driver::{Call, enter};
use crate::ffi::Out;

/// Cube and Vector, as on a 910B3.
const CORES: [u32; 2] = [20, 40];

/// Of each device and each stream that has limits.
static DEVICE_CORES: Mutex<BTreeMap<(Ordinal, i32), u32>> = Mutex::new(BTreeMap::new());
static STREAM_CORES: Mutex<BTreeMap<(Handle, i32), u32>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// As in the real runtime, asking for these takes no lock.
    static CURRENT: Cell<Option<(Handle, Ordinal)>> = const { Cell::new(None) };
}

runtime! {
    rtGetDeviceCount(count: Out<i32>) => started(|call| count.set(call.cards.len() as i32));
    rtGetDevicePhyIdByIndex(device: Ordinal, physical: Out<u32>) => {
        started(|call| physical.set(simulated::card_number(call.card(device)?.index())))
    };
    rtSetDevice(device: Ordinal) => {
        let mut context = 0;
        started(|_| Ok(()))?;
        call!(cuDevicePrimaryCtxRetain(Out::to(&mut context), device)).and_then(|()| make_current(context))
    };
    rtsSetDevice(device: Ordinal) => forward!(rtSetDevice(device));
    rtGetDevice(device: Out<Ordinal>) => {
        device.set(current().map(|(_, device)| device).or(simulated::fault("default-device").ok_or(NO_CONTEXT))?)
    };
    rtDeviceReset(device: Ordinal) => call!(cuDevicePrimaryCtxRelease(device)).map(|()| forget_if_ended(device));
    rtDeviceResetForce(device: Ordinal) => {
        while call!(cuDevicePrimaryCtxRelease(device)).is_ok() {}
        forget_if_ended(device);
        Ok(())
    };
    rtsGetPrimaryCtxState(device: Ordinal, flags: Out<u32>, active: Out<i32>) => {
        call!(cuDevicePrimaryCtxGetState(device, flags, active))
    };
    rtCtxCreateEx(context: Out<Handle>, flags: u32, device: Ordinal) => {
        let mut made = 0;
        started(|_| Ok(()))?;
        call!(cuCtxCreate_v2(Out::to(&mut made), 0, device))?;
        make_current(made).and(context.set(made))
    };
    rtCtxDestroyEx(context: Handle) => {
        call!(cuCtxDestroy_v2(context)).map(|()| CURRENT.set(CURRENT.get().filter(|(it, _)| *it != context)))
    };
    rtCtxSetCurrent(context: Handle) => make_current(context);
    rtCtxGetCurrent(context: Out<Handle>) => context.set(current()?.0);

    rtsGetDeviceResLimit(device: Ordinal, kind: i32, cores: Out<u32>) => cores.set(device_cores(device, kind)?);
    rtsSetDeviceResLimit(device: Ordinal, kind: i32, cores: u32) => {
        device_cores(device, kind).and_then(|_| check_cores(kind, cores))?;
        if simulated::fault("cores-stay").is_none() {
            lock(&DEVICE_CORES).insert((device, kind), cores);
        }
        Ok(())
    };
    rtsResetDeviceResLimit(device: Ordinal) => device_cores(device, 0).map(|_| forget_cores(device));
    rtsGetStreamResLimit(stream: Handle, kind: i32, cores: Out<u32>) => {
        let own = lock(&STREAM_CORES).get(&(stream, kind)).copied();
        cores.set(own.unwrap_or(device_cores(current()?.1, kind)?))
    };
    rtsSetStreamResLimit(stream: Handle, kind: i32, cores: u32) => {
        check_cores(kind, cores).map(|()| lock(&STREAM_CORES).extend([((stream, kind), cores)]))
    };
    rtsResetStreamResLimit(stream: Handle) => {
        lock(&STREAM_CORES).retain(|&(other, _), _| other != stream);
        Ok(())
    };
}

/// The runtime has no call to start it.
fn started(body: impl FnOnce(&mut Call) -> Outcome) -> Outcome {
    is_present().then_some(()).ok_or(NO_DEVICE)?;
    outcome(enter("cuInit", |call| initialise(call).and_then(|()| body(call))))
}

pub fn current() -> Outcome<(Handle, Ordinal)> {
    CURRENT.get().ok_or(NO_CONTEXT)
}

/// A call that needs a device opens the default one, if there is one.
pub fn opened() -> Outcome {
    current().map(drop).or_else(|_| call!(rtSetDevice(simulated::fault("default-device").ok_or(NO_CONTEXT)?)))
}

fn make_current(context: Handle) -> Outcome {
    let mut device = 0;
    call!(cuCtxSetCurrent(context))?;
    call!(cuCtxGetDevice(Out::to(&mut device))).map(|()| CURRENT.set(Some((context, device))))
}

fn is_open(device: Ordinal) -> bool {
    started(|call| call.contexts.values().find(|it| it.device == device).map(drop).ok_or(NO_CONTEXT)).is_ok()
}

fn forget_cores(device: Ordinal) {
    lock(&DEVICE_CORES).retain(|&(other, _), _| other != device);
}

fn forget_if_ended(device: Ordinal) {
    if !is_open(device) {
        forget_cores(device);
        CURRENT.set(CURRENT.get().filter(|(_, it)| *it != device));
    }
}

fn check_cores(kind: i32, cores: u32) -> Outcome {
    CORES.get(kind as usize).filter(|&&all| cores <= all).map(drop).ok_or(INVALID_VALUE)
}

fn device_cores(device: Ordinal, kind: i32) -> Outcome<u32> {
    let all = *CORES.get(kind as usize).ok_or(INVALID_VALUE)?;
    is_open(device).then(|| lock(&DEVICE_CORES).get(&(device, kind)).copied().unwrap_or(all)).ok_or(INVALID_DEVICE)
}
