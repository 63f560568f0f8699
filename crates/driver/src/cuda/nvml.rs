//! The cards of this machine, from NVML. Unlike CUDA it needs no context, and lists every card in `nvidia-smi`'s order.

use std::ffi::{CStr, c_char};

use libloading::Library;

use super::abi::Handle;
use crate::{Activity, Card, Error, Memory, Monitor, PerCard};

pub const LIBRARY: &str = "libnvidia-ml.so.1";
pub const UNINITIALIZED: i32 = 1;
pub const INVALID_ARGUMENT: i32 = 2;
pub const NOT_SUPPORTED: i32 = 3;
pub const NO_PERMISSION: i32 = 4;
pub const NOT_FOUND: i32 = 6;
pub const INSUFFICIENT_SIZE: i32 = 7;
pub const DRIVER_NOT_LOADED: i32 = 9;

/// `nvmlMemory_t`.
#[repr(C)]
#[derive(Default)]
pub struct MemoryInfo {
    pub total: u64,
    pub free: u64,
    pub used: u64,
}

/// `nvmlMemory_v2_t`, in which `used` leaves out what the driver has reserved.
#[repr(C)]
#[derive(Default)]
pub struct MemoryInfoV2 {
    pub version: u32,
    pub total: u64,
    pub reserved: u64,
    pub free: u64,
    pub used: u64,
}

impl MemoryInfoV2 {
    pub const VERSION: u32 = 2 << 24 | size_of::<Self>() as u32;
}

macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        match $library.get::<unsafe extern "C" fn($($type),*) -> i32>($crate::symbol!($name)) {
            Err(why) => Err(Error::NoLibrary(LIBRARY, why)),
            Ok(function) => match function($($argument),*) {
                0 => Ok(()),
                status => Err(Error::Call { call: stringify!($name), status }),
            },
        }
    };
}

// Below the macro, which it uses.
mod activity;

pub use activity::{CardSample, ProcessInfo, ProcessSample, Utilization};

/// NVML, kept initialised. Starting it takes far longer than asking it.
pub struct Session {
    library: Library,
}

impl Session {
    pub fn open() -> Result<Self, Error> {
        // SAFETY: NVML's initialisers have no preconditions.
        let library = unsafe { Library::new(LIBRARY) }.map_err(|why| Error::NoLibrary(LIBRARY, why))?;
        // SAFETY: the signature is NVML's.
        match unsafe { call!(library, nvmlInit_v2()) } {
            Err(Error::Call { status: DRIVER_NOT_LOADED, .. }) => Err(Error::NoDriver(super::VENDOR.maker)),
            started => started.map(|()| Self { library }),
        }
    }

    /// Leaves out the cards that this process may not use.
    fn each_card<T>(&self, ask: fn(&Self, Handle) -> Result<T, Error>) -> Result<PerCard<T>, Error> {
        let mut count = 0;
        // SAFETY: the signature is NVML's, and `count` is a live local.
        unsafe { call!(self.library, nvmlDeviceGetCount_v2(&mut count => *mut u32))? };
        let answer = |index| {
            let mut card = 0;
            // SAFETY: the signature is NVML's, and `card` is a live local.
            unsafe { call!(self.library, nvmlDeviceGetHandleByIndex_v2(index => u32, &mut card => *mut Handle))? };
            ask(self, card)
        };
        let barred = |answer: &_| matches!(answer, Err(Error::Call { status: NO_PERMISSION, .. }));
        Ok((0..count).map(answer).filter(|answer| !barred(answer)).collect())
    }

    fn describe(&self, card: Handle) -> Result<Card, Error> {
        const TEXT: u32 = 96;
        let library = &self.library;
        let mut memory = MemoryInfoV2 { version: MemoryInfoV2::VERSION, ..Default::default() };
        let (mut uuid, mut name) = ([0u8; TEXT as usize], [0u8; TEXT as usize]);
        // SAFETY: the signatures are NVML's, and each buffer is a live local of the length that is passed.
        unsafe {
            call!(library, nvmlDeviceGetUUID(card => Handle, uuid.as_mut_ptr().cast() => *mut c_char, TEXT => u32))?;
            call!(library, nvmlDeviceGetName(card => Handle, name.as_mut_ptr().cast() => *mut c_char, TEXT => u32))?;
            match call!(library, nvmlDeviceGetMemoryInfo_v2(card => Handle, &mut memory => *mut MemoryInfoV2)) {
                Ok(()) | Err(Error::Call { status: NOT_SUPPORTED, .. }) => {}
                Err(error) => return Err(error),
            }
        }
        let text = |bytes: &[u8]| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned();
        let uuid =
            super::parse_uuid(&text(&uuid)).ok_or(Error::Call { call: "nvmlDeviceGetUUID", status: NOT_SUPPORTED })?;
        // Inside a slice the totals are lowered, and NVML's subtraction of the reserve can wrap.
        let used = memory.used.min(memory.total.saturating_sub(memory.free));
        Ok(Card { uuid, name: text(&name), memory: Memory { total: memory.total, free: memory.free }, used })
    }
}

impl Monitor for Session {
    fn cards(&self) -> Result<PerCard<Card>, Error> {
        self.each_card(Self::describe)
    }

    fn survey(&self) -> Result<PerCard<(Card, Activity)>, Error> {
        self.each_card(|session, card| Ok((session.describe(card)?, session.activity(card))))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: the signature is NVML's, and the call balances the one in `open`.
        let _ = unsafe { call!(self.library, nvmlShutdown()) };
    }
}
