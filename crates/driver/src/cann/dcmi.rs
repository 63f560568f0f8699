//! The cards of this machine, from DCMI. It has boards with one or more chips, and each chip is a card to us.
//! From the 950 on, only the `dcmiv2` calls answer, which name a chip by its logical ID.

use std::ffi::CStr;
use std::path::PathBuf;

use super::VENDOR;
use crate::binding::load;
use crate::{Activity, Card, Error, Memory, Monitor, PerCard, ProcessUse};

pub const LIBRARY: &str = "libdcmi.so";
pub type Status = i32;
pub const SUCCESS: Status = 0;
pub const INVALID_PARAMETER: Status = -8001;
pub const INNER_ERROR: Status = -8005;
pub const NOT_SUPPORTED: Status = -8255;
pub const NOT_FOUND: Status = NOT_SUPPORTED;
/// DCMI has no such status.
const OUT_OF_MEMORY: Status = Status::MIN;
pub const MIB: u64 = 1 << 20;
const AI_CORE: i32 = 2;
const MAX_BOARDS: usize = 64;
/// The call is given no length. Today's drivers write 64 entries at most.
const MAX_PROCESSES: usize = 1024;

/// `dcmi_hbm_info`, with sizes in MiB.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct HbmInfo {
    pub total: u64,
    pub frequency: u32,
    pub used: u64,
    pub temperature: i32,
    pub bandwidth_percent: u32,
}

/// `dcmi_get_memory_info_stru`, for cards without HBM. The first two sizes are in MiB.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct DdrInfo {
    pub total: u64,
    pub free: u64,
    pub frequency: u32,
    pub huge_page_kib: u64,
    pub huge_pages: u64,
    pub huge_pages_free: u64,
    pub used_percent: u32,
    pub reserved: [u32; 15],
}

/// `dcmi_chip_info_v2`, of which the first generation fills in all but the last field.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ChipInfo {
    pub kind: [u8; 32],
    pub name: [u8; 32],
    pub version: [u8; 32],
    pub cores: u32,
    pub npu_name: [u8; 32],
}

/// `dcmi_proc_mem_info`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ProcessInfo {
    pub pid: u32,
    pub bytes: u64,
}

bind! {
    dcmi_init();
    dcmi_get_card_list(count: *mut i32, boards: *mut i32, room: i32);
    dcmi_get_device_num_in_card(board: i32, chips: *mut i32);
    dcmi_get_device_logic_id(logical: *mut i32, board: i32, chip: i32);
    dcmi_get_device_phyid_from_logicid(logical: u32, physical: *mut u32);
    dcmi_get_device_chip_info(board: i32, chip: i32, info: *mut ChipInfo);
    dcmi_get_device_hbm_info(board: i32, chip: i32, info: *mut HbmInfo);
    dcmi_get_device_memory_info_v3(board: i32, chip: i32, info: *mut DdrInfo);
    dcmi_get_device_utilization_rate(board: i32, chip: i32, kind: i32, percent: *mut u32);
    dcmi_get_device_resource_info(board: i32, chip: i32, processes: *mut ProcessInfo, count: *mut i32);
    dcmiv2_init();
    dcmiv2_get_device_list(logical: *mut i32, count: *mut i32, room: i32);
    dcmiv2_get_chip_phy_id_by_dev_id(logical: i32, physical: *mut u32);
    dcmiv2_get_device_chip_info(logical: i32, info: *mut ChipInfo);
    dcmiv2_get_device_hbm_info(logical: i32, info: *mut HbmInfo);
    dcmiv2_get_device_utilization_rate(logical: i32, kind: i32, percent: *mut u32);
    dcmiv2_get_device_proc_mem_info(logical: i32, processes: *mut ProcessInfo, count: *mut i32);
}

/// Asks about a chip in the generation of calls that it answers.
macro_rules! ask {
    ($api:expr, $chip:expr, $first:ident | $second:ident($($argument:expr),*)) => {
        match $chip.place {
            Some((board, number)) => checked!($api, $first(board, number, $($argument),*)),
            None => checked!($api, $second($chip.logical, $($argument),*)),
        }
    };
}

impl Api {
    pub fn logical_id(&self, board: i32, chip: i32) -> Result<i32, Error> {
        let mut logical = 0;
        // SAFETY: the output is a live local.
        unsafe { checked!(self, dcmi_get_device_logic_id(&mut logical, board, chip)) }.map(|()| logical)
    }

    pub fn card(&self, logical: i32) -> Result<crate::Uuid, Error> {
        let mut physical = 0;
        // SAFETY: the output is a live local.
        unsafe {
            checked!(self, dcmi_get_device_phyid_from_logicid(logical as u32, &mut physical))
                .or_else(|why| checked!(self, dcmiv2_get_chip_phy_id_by_dev_id(logical, &mut physical)).or(Err(why)))
        }?;
        Ok(VENDOR.card(physical))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Chip {
    logical: i32,
    /// Its board and its number there, where the first generation of calls serves.
    place: Option<(i32, i32)>,
}

pub struct Session {
    api: Api,
    has_boards: bool,
}

/// Where the library is looked for, beside the loader's folders.
pub fn folders() -> [PathBuf; 2] {
    let home = std::env::var_os("ASCEND_DRIVER_HOME").map_or("/usr/local/Ascend/driver".into(), PathBuf::from);
    [home.join("lib64/driver"), "/usr/local/dcmi".into()]
}

impl Session {
    pub fn open() -> Result<Self, Error> {
        let paths = folders().map(|folder| folder.join(LIBRARY));
        // SAFETY: the symbols come from DCMI, which stays loaded. Its start takes no arguments.
        unsafe {
            let api = Api::resolve(load(LIBRARY, paths)?);
            match checked!(api, dcmi_init()) {
                Ok(()) => Ok(Self { api, has_boards: true }),
                Err(why) => checked!(api, dcmiv2_init()).map(|()| Self { api, has_boards: false }).or(Err(why)),
            }
        }
    }

    /// In the order in which the runtime numbers them. In a container, those that it was not given do not answer.
    fn chips(&self) -> Result<Vec<Chip>, Error> {
        let (mut count, mut list, room) = (0, [0; MAX_BOARDS], MAX_BOARDS as i32);
        // SAFETY: the outputs are live locals, and the array has the length that is passed.
        unsafe {
            match self.has_boards {
                true => checked!(self.api, dcmi_get_card_list(&mut count, list.as_mut_ptr(), room)),
                false => checked!(self.api, dcmiv2_get_device_list(list.as_mut_ptr(), &mut count, room)),
            }
        }?;
        let chips =
            |entry| if self.has_boards { self.chips_on(entry) } else { vec![Chip { logical: entry, place: None }] };
        let mut chips: Vec<_> = list.into_iter().take(count as usize).flat_map(chips).collect();
        chips.sort();
        Ok(chips)
    }

    fn chips_on(&self, board: i32) -> Vec<Chip> {
        let mut count = 0;
        // SAFETY: the output is a live local.
        unsafe { self.api.dcmi_get_device_num_in_card(board, &mut count) };
        let chip = |at| Some(Chip { logical: self.api.logical_id(board, at).ok()?, place: Some((board, at)) });
        (0..count).filter_map(chip).collect()
    }

    fn describe(&self, chip: Chip) -> Result<Card, Error> {
        let (api, mut info, mut hbm, mut ddr) =
            (&self.api, ChipInfo::default(), HbmInfo::default(), DdrInfo::default());
        // SAFETY: the outputs are live locals.
        let (total, used) = unsafe {
            ask!(api, chip, dcmi_get_device_chip_info | dcmiv2_get_device_chip_info(&mut info))?;
            let answer = ask!(api, chip, dcmi_get_device_hbm_info | dcmiv2_get_device_hbm_info(&mut hbm));
            match chip.place.filter(|_| answer.is_err() || hbm.total == 0) {
                None => answer.map(|()| (hbm.total, hbm.used)),
                Some((board, number)) => checked!(api, dcmi_get_device_memory_info_v3(board, number, &mut ddr))
                    .map(|()| (ddr.total, ddr.total.saturating_sub(ddr.free))),
            }
        }?;
        let text = |bytes| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy();
        let (name, free) = (format!("{} {}", text(&info.kind), text(&info.name)), total.saturating_sub(used) * MIB);
        Ok(Card { uuid: api.card(chip.logical)?, name, memory: Memory { total: total * MIB, free }, used: used * MIB })
    }

    fn activity(&self, chip: Chip) -> Activity {
        let (api, mut percent, mut count, mut list) = (&self.api, 0, 0, vec![ProcessInfo::default(); MAX_PROCESSES]);
        let (percent_at, list_at) = (&raw mut percent, list.as_mut_ptr());
        // SAFETY: the outputs are live, and the list is longer than any that DCMI writes.
        let (measured, listed) = unsafe {
            (
                ask!(
                    api,
                    chip,
                    dcmi_get_device_utilization_rate | dcmiv2_get_device_utilization_rate(AI_CORE, percent_at)
                ),
                ask!(api, chip, dcmi_get_device_resource_info | dcmiv2_get_device_proc_mem_info(list_at, &mut count)),
            )
        };
        list.truncate(listed.map_or(0, |()| count as usize));
        list.sort_by_key(|process| process.pid);
        let process = |it: ProcessInfo| ProcessUse { pid: it.pid, memory: Some(it.bytes), busy: None };
        Activity { busy: measured.ok().map(|()| percent.into()), processes: list.into_iter().map(process).collect() }
    }
}

impl Monitor for Session {
    fn cards(&self) -> Result<PerCard<Card>, Error> {
        Ok(self.chips()?.into_iter().map(|chip| self.describe(chip)).collect())
    }

    fn survey(&self) -> Result<PerCard<(Card, Activity)>, Error> {
        Ok(self.chips()?.into_iter().map(|chip| Ok((self.describe(chip)?, self.activity(chip)))).collect())
    }
}
