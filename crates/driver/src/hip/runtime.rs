//! [`Runtime`] over HIP.

use super::abi::*;
use super::card::HipCard;
use super::{Api, LIBRARIES, LIBRARY, VENDOR};
use crate::binding::load;
use crate::device::{Address, CaptureMode, Device, Kind, Outcome, Pointer, Runtime};
use crate::last_error::{LastError, Risk};
use crate::{Error, Vendor};

/// The library, and how its next call is to be made.
#[derive(Clone, Copy)]
pub struct Hip {
    pub api: &'static Api,
    pub version: i32,
    pub risk: Risk,
}

impl Hip {
    #[inline]
    pub fn at(self, risk: Risk) -> Self {
        Self { risk, ..self }
    }

    /// The thread's device, or -1 before its first call. Unlike `hipGetDevice`, this leaves the last error alone.
    #[inline]
    pub fn device(&self) -> Ordinal {
        // SAFETY: the null stream exists. The result is no status.
        unsafe { self.api.hipGetStreamDeviceId(NULL_STREAM) }
    }

    #[inline]
    pub fn within<T>(&self, call: impl FnOnce(&Api) -> Outcome<T>) -> Outcome<T> {
        self.keeping_last_error(self.risk, || call(self.api))
    }
}

impl LastError for Hip {
    #[inline]
    fn is_pending(&self) -> bool {
        // SAFETY: the call takes no arguments.
        unsafe { self.api.hipPeekAtLastError() != SUCCESS }
    }

    fn clear(&self) {
        // SAFETY: the call takes no arguments.
        unsafe { self.api.hipGetLastError() };
    }

    #[inline]
    fn is_cleared_by_success(&self) -> bool {
        self.version < version(7, 0)
    }

    fn relax(&self) {
        // SAFETY: the mode is a live temporary.
        unsafe { self.api.hipThreadExchangeStreamCaptureMode(&mut { CaptureMode::RELAXED.0 }) };
    }
}

pub struct HipRuntime {
    hip: Hip,
    cards: Vec<Box<dyn Device>>,
}

impl HipRuntime {
    pub fn start() -> Outcome<Self> {
        // ROCm is often not among the loader's folders.
        let home = std::env::var("ROCM_PATH").unwrap_or("/opt/rocm".into());
        let names = LIBRARIES.map(|name| name.to_string_lossy().into_owned());
        let paths = names.iter().cloned().chain(names.iter().map(|name| format!("{home}/lib/{name}")));
        // SAFETY: the symbols come from the runtime, which stays loaded.
        let api = Box::leak(Box::new(unsafe { Api::resolve(load(LIBRARY, paths)?) }));
        let mut hip = Hip { api, version: 0, risk: Risk::Ordinary };
        let count = match within!(hip, count = hipGetDeviceCount(&mut count)) {
            Err(Error::Call { status: NO_DEVICE, .. }) => return Ok(Self { hip, cards: Vec::new() }),
            counted => counted?,
        };
        hip.version = within!(hip, found = hipRuntimeGetVersion(&mut found))?;
        Ok(Self { hip, cards: (0..count).map(|ordinal| Box::new(HipCard { hip, ordinal }) as _).collect() })
    }

    fn attributes(&self, address: Address) -> Outcome<PointerAttributes> {
        match within!(self.hip.at(Risk::Refusable), found = hipPointerGetAttributes(&mut found, address)) {
            // That is its answer for null.
            Err(Error::Call { status: INVALID_VALUE, .. }) => Ok(PointerAttributes::default()),
            found => found,
        }
    }
}

impl Runtime for HipRuntime {
    fn vendor(&self) -> &'static Vendor {
        &VENDOR
    }

    fn devices(&self) -> &[Box<dyn Device>] {
        &self.cards
    }

    fn current(&self) -> Option<u32> {
        self.hip.device().try_into().ok()
    }

    fn pointer(&self, address: Address) -> Outcome<Pointer> {
        let found = self.attributes(address)?;
        let kind = match found.kind {
            _ if found.is_managed != 0 => Kind::Managed,
            MEMORY_HOST => Kind::Pinned,
            MEMORY_DEVICE | MEMORY_ARRAY => Kind::Device,
            _ => return Ok(Pointer::PAGEABLE),
        };
        Ok(Pointer { kind, card: found.device.try_into().ok(), is_mapped: found.device_pointer != 0 })
    }

    fn device_address(&self, host: Address) -> Outcome<Option<Address>> {
        Ok(Some(self.attributes(host)?.device_pointer).filter(|&address| address != 0))
    }
}
