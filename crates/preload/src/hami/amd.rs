//! Stands in for amd-hami-core. Its plugin shares compute by a mask, which ROCr applies, and it has no monitor.

use gpuslice_driver::hip::{topology, visibility};
use gpuslice_ledger::anchor::identity;
use gpuslice_ledger::{Error, Flags, Limits, MAX_CARDS, Member, Quota, Slice, Uuid, open_or_make_file};

use super::slice_of;
use super::variables::{self, Variables};
use crate::placement::{self, Plugin};

const MEMORY: &str = "HIP_DEVICE_MEMORY_LIMIT";
const CACHE: &str = "HIP_DEVICE_MEMORY_SHARED_CACHE";

pub const PLUGIN: Plugin = Plugin {
    sets: |name| {
        marks_a_pod(name)
            || [visibility::OF_ROCR, visibility::OF_HIP, visibility::MASK, visibility::GLOBAL_MASK].contains(&name)
    },
    read: || {
        let found = Variables::among(std::env::vars_os(), marks_a_pod);
        let is_pod = found.all_names().next().is_some();
        is_pod.then(|| Box::new(AmdVariables(found)) as _)
    },
};

struct AmdVariables(Variables);

/// The limits of each HIP device.
struct Pod([Limits; MAX_CARDS]);

fn marks_a_pod(name: &str) -> bool {
    name.starts_with(MEMORY) || name == CACHE
}

/// Here a leading zero does not mean octal.
fn quota(text: &str) -> Result<Option<Quota>, Error> {
    let zeros = text.as_bytes().windows(2).take_while(|pair| pair[0] == b'0' && pair[1].is_ascii_digit()).count();
    variables::quota(&text[zeros..])
}

impl placement::Variables for AmdVariables {
    fn names(&self) -> Vec<&str> {
        self.0.all_names().collect()
    }

    fn enter(&self) -> Result<(Box<dyn placement::Pod>, Slice), Error> {
        let (plain, mut cards) = (self.0.parsed(MEMORY, quota)?, [Limits::default(); MAX_CARDS]);
        for (index, card) in cards.iter_mut().enumerate() {
            card.memory = self.0.parsed(&format!("{MEMORY}_{index}"), quota)?.or(plain);
        }
        let path = self.0.get(CACHE).unwrap_or("/tmp/hipdevshr.cache");
        let slice = slice_of(path, open_or_make_file(path.as_ref(), 0o666).and_then(identity), &cards, Flags::empty())?;
        Ok((Box::new(Pod(cards)), slice))
    }
}

impl placement::Pod for Pod {
    /// A card whose number cannot be told keeps the lowest limit. `gpuslice run` numbers the cards anew.
    fn meet_card(&self, member: &Member, card: Uuid, _: u32) {
        let devices = visibility::devices(&topology::nodes());
        let is_nested = !std::ptr::eq(member.slice(), member.outermost_slice());
        let device = devices.iter().position(|&other| other == card).filter(|_| !is_nested);
        device.and_then(|device| self.0.get(device)).inspect(|&&limits| member.limit_card(card, limits));
    }
}
