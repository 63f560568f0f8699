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

    /// An attribute of 64 bits, unless it is null.
    fn word(&self, name: i32, address: Address) -> Result<Option<u64>, Error> {
        let mut word = 0u64;
        // SAFETY: the value is a live local of the attribute's size.
        unsafe { checked!(self.api, cuPointerGetAttributes(1, &name, &(&raw mut word).cast(), address)) }?;
        Ok((word != 0).then_some(word))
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

    #[inline]
    fn pointer(&self, address: Address) -> Result<Pointer, Error> {
        const NAMES: [i32; 4] = [POINTER_MEMORY_TYPE, POINTER_IS_MANAGED, POINTER_ORDINAL, POINTER_ON_DEVICE];
        let (mut kind, mut managed, mut card, mut on_device) = (0u32, 0u32, -1i32, 0u64);
        let values =
            [(&raw mut kind).cast(), (&raw mut managed).cast(), (&raw mut card).cast(), (&raw mut on_device).cast()];
        // SAFETY: each value is a live local of its attribute's type. This form of the call takes any address.
        let ask = |count| unsafe {
            checked!(self.api, cuPointerGetAttributes(count, NAMES.as_ptr(), values.as_ptr(), address))
        };
        // The last needs the thread to have a context.
        ask(4).or_else(|_| ask(3))?;
        let kind = match kind {
            _ if managed != 0 => Kind::Managed,
            MEMORY_TYPE_HOST => Kind::Pinned,
            MEMORY_TYPE_DEVICE => Kind::Device,
            _ => return Ok(Pointer::PAGEABLE),
        };
        Ok(Pointer { kind, card: card.try_into().ok(), is_mapped: on_device != 0 })
    }

    /// The driver answers for the thread's context. A thread with none borrows the one that pinned the memory.
    fn device_address(&self, host: Address) -> Result<Option<Address>, Error> {
        let (found, mut own) = (self.word(POINTER_ON_DEVICE, host), 0);
        // SAFETY: the output is a live local.
        if matches!(found, Ok(Some(_))) || unsafe { self.api.cuCtxGetCurrent(&mut own) } != SUCCESS || own != 0 {
            return found;
        }
        // Pageable memory has no context, and no address but its own.
        let Some(context) = self.word(POINTER_CONTEXT, host)? else { return Ok(Some(host)) };
        // SAFETY: the context lasts as its memory does, and the thread had none before.
        unsafe {
            checked!(self.api, cuCtxSetCurrent(context as Handle))?;
            (self.word(POINTER_ON_DEVICE, host), self.api.cuCtxSetCurrent(0)).0
        }
    }
}
