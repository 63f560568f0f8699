//! [`Runtime`] over the CUDA driver API.

use super::abi::*;
use super::card::CudaCard;
use super::{Api, LIBRARY, VENDOR};
use crate::binding::load;
use crate::device::{Address, Device, Kind, Pointer, Runtime};
use crate::{Error, Vendor};

pub struct CudaRuntime {
    api: &'static Api,
    cards: Vec<Box<dyn Device>>,
}

impl CudaRuntime {
    pub fn start() -> Result<Self, Error> {
        let mut count = 0;
        // SAFETY: the symbols come from the driver, which stays loaded. The output is a live local.
        let api: &Api = unsafe {
            let api = Box::leak(Box::new(Api::resolve(load::<&str>(LIBRARY, [])?)));
            match checked!(api, cuInit(0)) {
                Err(Error::Call { status: NO_DEVICE, .. }) => Ok(()),
                started => started.and_then(|()| checked!(api, cuDeviceGetCount(&mut count))),
            }?;
            api
        };
        Ok(Self { api, cards: (0..count).map(|ordinal| Box::new(CudaCard::new(api, ordinal)) as _).collect() })
    }
}

impl Runtime for CudaRuntime {
    fn vendor(&self) -> &'static Vendor {
        &VENDOR
    }

    #[inline]
    fn devices(&self) -> &[Box<dyn Device>] {
        &self.cards
    }

    fn current(&self) -> Option<u32> {
        let mut device = 0;
        // SAFETY: the output is a live local.
        (unsafe { self.api.cuCtxGetDevice(&mut device) } == SUCCESS).then_some(device as u32)
    }

    fn pointer(&self, address: Address) -> Result<Pointer, Error> {
        let (mut kind, mut managed, mut card, mut on_device) = (0u32, 0u32, -1i32, 0u64);
        let names = [POINTER_MEMORY_TYPE, POINTER_IS_MANAGED, POINTER_ORDINAL, POINTER_ON_DEVICE];
        let values =
            [(&raw mut kind).cast(), (&raw mut managed).cast(), (&raw mut card).cast(), (&raw mut on_device).cast()];
        // SAFETY: each value is a live local of its attribute's type. This form of the call takes any address.
        unsafe { checked!(self.api, cuPointerGetAttributes(4, names.as_ptr(), values.as_ptr(), address)) }?;
        let kind = match kind {
            _ if managed != 0 => Kind::Managed,
            MEMORY_TYPE_HOST => Kind::Pinned,
            MEMORY_TYPE_DEVICE => Kind::Device,
            _ => Kind::Pageable,
        };
        let card = u32::try_from(card).ok().filter(|_| kind != Kind::Pageable);
        Ok(Pointer { kind, card, on_device: (on_device != 0).then_some(on_device) })
    }
}
