//! Which card an object is on. CUDA and NVML ask for the UUID themselves; for other clients it is in `/proc`.

use std::ffi::CStr;

use gpuslice_driver::cuda::rm::{Argument, CardInfo, IdInfo, SubdeviceUuid};
use gpuslice_driver::cuda::{parse_uuid, proc};
use gpuslice_ledger::Uuid;
use rustc_hash::FxHashMap;

use super::Request;
use super::objects::Id;
use crate::guest::lock;

#[derive(Default)]
pub struct Cards {
    gpu_of_instance: FxHashMap<u32, u32>,
    address_of_gpu: FxHashMap<u32, String>,
}

impl Cards {
    pub fn note_instance(&mut self, reply: Argument) {
        self.gpu_of_instance.extend(reply.read::<IdInfo>().map(|info| (info.instance, info.gpu_id)));
    }

    pub fn note_addresses(&mut self, reply: Argument) {
        for card in reply.array::<CardInfo>(usize::MAX).filter_map(Argument::read::<CardInfo>) {
            if card.valid != 0 {
                let address = format!("{:04x}:{:02x}:{:02x}.{:x}", card.domain, card.bus, card.slot, card.function);
                self.address_of_gpu.insert(card.gpu_id, address);
            }
        }
    }

    fn look_up(&self, instance: u32) -> Option<Uuid> {
        proc::card_at(self.address_of_gpu.get(self.gpu_of_instance.get(&instance)?)?)
    }
}

impl Request<'_> {
    pub(super) fn card_of(&self, id: Id) -> Option<Uuid> {
        let mut objects = lock(&self.meter().objects);
        let (instance, card) = objects.device_of(id)?;
        if card.is_none() {
            *card = lock(&self.meter().cards).look_up(instance);
            card.inspect(|&card| self.process.meet_card(card, instance));
        }
        *card
    }

    pub(super) fn note_uuid(&self, subdevice: Id, reply: Argument) {
        let uuid = reply.read::<SubdeviceUuid>().and_then(|reply| match reply.length {
            16 => Uuid::from_slice(&reply.data[..16]).ok(),
            _ => parse_uuid(CStr::from_bytes_until_nul(&reply.data).ok()?.to_str().ok()?),
        });
        if let Some((uuid, (instance, card))) = uuid.zip(lock(&self.meter().objects).device_of(subdevice)) {
            self.process.meet_card(uuid, instance);
            *card = Some(uuid);
        }
    }
}
