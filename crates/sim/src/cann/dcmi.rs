//! The part of DCMI that names cards and tells their use. Each board has one chip, and a number of its own.

use std::sync::OnceLock;

use gpuslice_driver::cann::dcmi::*;
use gpuslice_driver::{Memory, simulated};

use super::is_present;
use crate::cuda::Outcome;
use crate::cuda::client::Card;
use crate::ffi::Out;

const FIRST_BOARD: i32 = 4;

static CARDS: OnceLock<Vec<Card>> = OnceLock::new();

runtime! {
    dcmi_init() => {
        let cards = is_present().then(Card::open_all).and_then(Result::ok).ok_or(INNER_ERROR)?;
        CARDS.get_or_init(|| cards);
        Ok(())
    };
    dcmi_get_card_list(count: Out<i32>, boards: Out<i32>, room: i32) => {
        let length = CARDS.get().ok_or(INNER_ERROR)?.len() as i32;
        // Not in the runtime's order.
        let listed = (length <= room).then(|| boards.set_all((FIRST_BOARD..FIRST_BOARD + length).rev()));
        listed.ok_or(INVALID_PARAMETER)?.and(count.set(length))
    };
    dcmi_get_device_num_in_card(board: i32, chips: Out<i32>) => card(board, 0).and_then(|_| chips.set(1));
    dcmi_get_device_logic_id(logical: Out<u32>, board: i32, chip: i32) => logical.set(card(board, chip)?.index());
    dcmi_get_device_phyid_from_logicid(logical: i32, physical: Out<u32>) => {
        physical.set(simulated::card_number(card(logical.wrapping_add(FIRST_BOARD), 0)?.index()))
    };
    dcmi_get_device_chip_info(board: i32, chip: i32, info: Out<ChipInfo>) => {
        let text = |text: &str| std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0));
        card(board, chip)?;
        info.set(ChipInfo { kind: text("Simulated Ascend"), name: text("card"), ..ChipInfo::default() })
    };
    dcmi_get_device_hbm_info(board: i32, chip: i32, info: Out<HbmInfo>) => {
        let Memory { total, free } = memory(board, chip, false)?;
        info.set(HbmInfo { total: total / MIB, used: (total - free) / MIB, ..HbmInfo::default() })
    };
    dcmi_get_device_memory_info_v3(board: i32, chip: i32, info: Out<DdrInfo>) => {
        let Memory { total, free } = memory(board, chip, true)?;
        info.set(DdrInfo { total: total / MIB, free: free / MIB, ..DdrInfo::default() })
    };
    dcmi_get_device_utilization_rate(board: i32, chip: i32, kind: i32, percent: Out<i32>) => {
        card(board, chip).and_then(|_| percent.set(simulated::fault("utilization").ok_or(NOT_SUPPORTED)?))
    };
    dcmi_get_device_resource_info(board: i32, chip: i32, list: Out<ProcessInfo>, count: Out<i32>) => {
        const MOST: usize = 64;
        let processes = card(board, chip)?.processes()?;
        count.set(processes.len().min(MOST) as i32)?;
        list.set_all(processes.into_iter().take(MOST).map(|(pid, bytes)| ProcessInfo { pid, bytes }))
    };
}

fn card(board: i32, chip: i32) -> Outcome<&'static Card> {
    let cards = CARDS.get().ok_or(INNER_ERROR)?;
    cards.get(board.wrapping_sub(FIRST_BOARD) as usize).filter(|_| chip == 0).ok_or(INVALID_PARAMETER)
}

/// A card has HBM or DDR, and never both.
fn memory(board: i32, chip: i32, of_ddr: bool) -> Outcome<Memory> {
    let card = card(board, chip)?;
    if simulated::fault("no-hbm").is_some() == of_ddr { card.memory() } else { Err(NOT_SUPPORTED) }
}
