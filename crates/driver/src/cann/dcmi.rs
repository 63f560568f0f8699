//! The cards of this machine, from DCMI. It has boards with one or more chips, and each chip is a card to us.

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
pub const AI_CORE: i32 = 2;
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

/// `dcmi_chip_info`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ChipInfo {
    pub kind: [u8; 32],
    pub name: [u8; 32],
    pub version: [u8; 32],
    pub cores: u32,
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
        unsafe { checked!(self, dcmi_get_device_phyid_from_logicid(logical as u32, &mut physical)) }?;
        Ok(VENDOR.card(physical))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Chip {
    logical: i32,
    board: i32,
    number: i32,
}

pub struct Session(Api);

impl Session {
    pub fn open() -> Result<Self, Error> {
        let home = std::env::var_os("ASCEND_DRIVER_HOME").map_or("/usr/local/Ascend/driver".into(), PathBuf::from);
        let paths = [home.join("lib64/driver"), "/usr/local/dcmi".into()].map(|folder| folder.join(LIBRARY));
        // SAFETY: the symbols come from DCMI, which stays loaded. Its start takes no arguments.
        unsafe {
            let api = Api::resolve(load(LIBRARY, paths)?);
            checked!(api, dcmi_init()).map(|()| Self(api))
        }
    }

    /// In the order in which the runtime numbers them. In a container, those that it was not given do not answer.
    fn chips(&self) -> Result<Vec<Chip>, Error> {
        let (mut count, mut boards, mut chips) = (0, [0; MAX_BOARDS], Vec::new());
        // SAFETY: the outputs are live locals, and the array has the length that is passed.
        unsafe { checked!(self.0, dcmi_get_card_list(&mut count, boards.as_mut_ptr(), MAX_BOARDS as i32)) }?;
        for &board in boards.iter().take(count as usize) {
            let mut count = 0;
            // SAFETY: the output is a live local.
            unsafe { self.0.dcmi_get_device_num_in_card(board, &mut count) };
            let chip = |number| Some(Chip { logical: self.0.logical_id(board, number).ok()?, board, number });
            chips.extend((0..count).filter_map(chip));
        }
        chips.sort();
        Ok(chips)
    }

    fn describe(&self, Chip { logical, board, number }: Chip) -> Result<Card, Error> {
        let (mut chip, mut hbm, mut ddr) = (ChipInfo::default(), HbmInfo::default(), DdrInfo::default());
        // SAFETY: the outputs are live locals.
        let (total, used) = unsafe {
            checked!(self.0, dcmi_get_device_chip_info(board, number, &mut chip))?;
            if self.0.dcmi_get_device_hbm_info(board, number, &mut hbm) == SUCCESS && hbm.total > 0 {
                (hbm.total, hbm.used)
            } else {
                checked!(self.0, dcmi_get_device_memory_info_v3(board, number, &mut ddr))?;
                (ddr.total, ddr.total.saturating_sub(ddr.free))
            }
        };
        let text = |bytes| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy();
        let (name, free) = (format!("{} {}", text(&chip.kind), text(&chip.name)), total.saturating_sub(used) * MIB);
        Ok(Card { uuid: self.0.card(logical)?, name, memory: Memory { total: total * MIB, free }, used: used * MIB })
    }

    fn activity(&self, Chip { board, number, .. }: Chip) -> Activity {
        let (mut percent, mut count, mut list) = (0, 0, vec![ProcessInfo::default(); MAX_PROCESSES]);
        // SAFETY: the outputs are live, and the list is longer than any that DCMI writes.
        let (measured, listed) = unsafe {
            let measured = self.0.dcmi_get_device_utilization_rate(board, number, AI_CORE, &mut percent);
            (measured, self.0.dcmi_get_device_resource_info(board, number, list.as_mut_ptr(), &mut count))
        };
        list.truncate(if listed == SUCCESS { count as usize } else { 0 });
        list.sort_by_key(|process| process.pid);
        let process = |it: ProcessInfo| ProcessUse { pid: it.pid, memory: Some(it.bytes), busy: None };
        Activity {
            busy: (measured == SUCCESS).then_some(percent.into()),
            processes: list.into_iter().map(process).collect(),
        }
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
