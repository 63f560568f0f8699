//! [`Runtime`] over CANN.

use super::abi::*;
use super::card::CannCard;
use super::{Api, LIBRARY, VENDOR};
use crate::binding::load;
use crate::device::{Address, Device, Kind, Outcome, Pointer, Runtime};
use crate::last_error::{LastError, Risk};
use crate::{Error, Vendor};

/// The library, and how its next call is to be made.
#[derive(Clone, Copy)]
pub struct Cann {
    pub api: &'static Api,
    risk: Risk,
}

impl Cann {
    pub fn refusable(self) -> Self {
        Self { risk: Risk::Refusable, ..self }
    }

    /// What CANN can do depends on the model of card, and only a call tells.
    #[inline]
    pub fn within<T>(&self, call: impl FnOnce(&Api) -> Outcome<T>) -> Outcome<T> {
        self.keeping_last_error(self.risk, || call(self.api)).map_err(|error| match error {
            Error::Call { call, status: NOT_SUPPORTED } => Error::Unsupported(call),
            other => other,
        })
    }
}

impl LastError for Cann {
    fn is_pending(&self) -> bool {
        // SAFETY: the call takes a number.
        !matches!(unsafe { self.api.rtPeekAtLastError(THREAD_LEVEL) }, SUCCESS | NOT_FOUND)
    }

    fn clear(&self) {
        // SAFETY: the call takes a number.
        unsafe { self.api.rtGetLastError(THREAD_LEVEL) };
    }

    #[inline]
    fn is_cleared_by_success(&self) -> bool {
        false
    }

    fn relax(&self) {
        // SAFETY: the mode is a live temporary.
        unsafe { self.api.rtThreadExchangeCaptureMode(&mut { CAPTURE_MODE_RELAXED }) };
    }
}

pub struct CannRuntime {
    cann: Cann,
    cards: Vec<Box<dyn Device>>,
}

impl CannRuntime {
    pub fn start() -> Outcome<Self> {
        let home = std::env::var("ASCEND_HOME_PATH").unwrap_or("/usr/local/Ascend/ascend-toolkit/latest".into());
        // SAFETY: the symbols come from the runtime, which stays loaded.
        let api = Box::leak(Box::new(unsafe { Api::resolve(load(LIBRARY, [format!("{home}/lib64/{LIBRARY}")])?) }));
        let cann = Cann { api, risk: Risk::Ordinary };
        let count = match within!(cann.refusable(), count = rtGetDeviceCount(&mut count)) {
            Err(Error::Call { status: NO_DEVICE, .. }) => 0,
            counted => counted?,
        };
        Ok(Self { cann, cards: (0..count).map(|ordinal| Box::new(CannCard::new(cann, ordinal)) as _).collect() })
    }
}

impl Runtime for CannRuntime {
    fn vendor(&self) -> &'static Vendor {
        &VENDOR
    }

    fn devices(&self) -> &[Box<dyn Device>] {
        &self.cards
    }

    fn current(&self) -> Option<u32> {
        within!(self.cann, device = rtGetDevice(&mut device)).ok().and_then(|device: i32| device.try_into().ok())
    }

    fn pointer(&self, address: Address) -> Outcome<Pointer> {
        if address == 0 {
            return Ok(Pointer::PAGEABLE);
        }
        let found: PointerAttributes = within!(self.cann, found = rtsPointerGetAttributes(address, &mut found))?;
        Ok(match found.location {
            location::DEVICE => Pointer { kind: Kind::Device, card: Some(found.device), is_mapped: true },
            location::MANAGED => Pointer { kind: Kind::Managed, card: Some(found.device), is_mapped: true },
            location::HOST | location::HOST_NUMA => Pointer { kind: Kind::Pinned, card: None, is_mapped: false },
            _ => Pointer::PAGEABLE,
        })
    }

    /// Memory may be mapped for one card and not for another, so the answer is for the thread's, if it has one.
    fn device_address(&self, host: Address) -> Outcome<Option<Address>> {
        let Ok(context) = within!(self.cann, context = rtCtxGetCurrent(&mut context)) else { return Ok(None) };
        let (asker, mut address) = (std::thread::current().id(), 0);
        // SAFETY: the context exists, and the output is a live local.
        let asked = self.cann.refusable().within(|api| unsafe {
            if std::thread::current().id() != asker {
                checked!(api, rtCtxSetCurrent(context))?;
            }
            checked!(api, rtHostGetDevicePointer(host, &mut address, 0))
        });
        match asked {
            Err(Error::Unsupported(_) | Error::Call { status: INVALID_VALUE, .. }) => Ok(None),
            asked => asked.map(|()| Some(address)),
        }
    }
}
