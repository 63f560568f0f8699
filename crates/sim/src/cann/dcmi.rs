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
    dcmi_init() => first_generation().and_then(|()| open());
    dcmi_get_card_list(count: Out<i32>, boards: Out<i32>, room: i32) => {
        first_generation().and_then(|()| list(FIRST_BOARD, boards, count, room))
    };
    dcmi_get_device_num_in_card(board: i32, chips: Out<i32>) => on_board(board, 0).and_then(|_| chips.set(1));
    dcmi_get_device_logic_id(logical: Out<u32>, board: i32, chip: i32) => logical.set(on_board(board, chip)?.index());
    dcmi_get_device_phyid_from_logicid(logical: i32, physical: Out<u32>) => {
        first_generation().and_then(|()| physical.set(simulated::card_number(card(logical)?.index())))
    };
    dcmi_get_device_chip_info(board: i32, chip: i32, names: Out<[[u8; 32]; 3]>) => on_board(board, chip).and(name(names));
    dcmi_get_device_hbm_info(board: i32, chip: i32, info: Out<HbmInfo>) => hbm(on_board(board, chip)?, info);
    dcmi_get_device_memory_info_v3(board: i32, chip: i32, info: Out<DdrInfo>) => {
        let Memory { total, free } = memory(on_board(board, chip)?, true)?;
        info.set(DdrInfo { total: total / MIB, free: free / MIB, ..DdrInfo::default() })
    };
    dcmi_get_device_utilization_rate(board: i32, chip: i32, kind: i32, percent: Out<i32>) => {
        on_board(board, chip).and_then(|_| utilization(percent))
    };
    dcmi_get_device_resource_info(board: i32, chip: i32, list: Out<ProcessInfo>, count: Out<i32>) => {
        processes(on_board(board, chip)?, list, count)
    };

    dcmiv2_init() => first_generation().map_or_else(|_| open(), |()| Err(NOT_SUPPORTED));
    dcmiv2_get_device_list(logical: Out<i32>, count: Out<i32>, room: i32) => list(0, logical, count, room);
    dcmiv2_get_chip_phy_id_by_dev_id(logical: i32, physical: Out<u32>) => {
        physical.set(simulated::card_number(card(logical)?.index()))
    };
    dcmiv2_get_device_chip_info(logical: i32, names: Out<[[u8; 32]; 3]>) => card(logical).and(name(names));
    dcmiv2_get_device_hbm_info(logical: i32, info: Out<HbmInfo>) => hbm(card(logical)?, info);
    dcmiv2_get_device_utilization_rate(logical: i32, kind: i32, percent: Out<i32>) => {
        card(logical).and_then(|_| utilization(percent))
    };
    dcmiv2_get_device_proc_mem_info(logical: i32, list: Out<ProcessInfo>, count: Out<i32>) => {
        processes(card(logical)?, list, count)
    };
}

fn first_generation() -> Outcome {
    simulated::fault("ascend-950").map_or(Ok(()), |_| Err(NOT_SUPPORTED))
}

fn open() -> Outcome {
    let cards = is_present().then(Card::open_all).and_then(Result::ok).ok_or(INNER_ERROR)?;
    CARDS.get_or_init(|| cards);
    Ok(())
}

/// Not in the runtime's order.
fn list(first: i32, numbers: Out<i32>, count: Out<i32>, room: i32) -> Outcome {
    let length =
        Some(CARDS.get().ok_or(INNER_ERROR)?.len() as i32).filter(|&it| it <= room).ok_or(INVALID_PARAMETER)?;
    numbers.set_all((first..first + length).rev()).and(count.set(length))
}

fn card(logical: i32) -> Outcome<&'static Card> {
    CARDS.get().ok_or(INNER_ERROR)?.get(logical as usize).ok_or(INVALID_PARAMETER)
}

fn on_board(board: i32, chip: i32) -> Outcome<&'static Card> {
    first_generation().and_then(|()| card(if chip == 0 { board.wrapping_sub(FIRST_BOARD) } else { -1 }))
}

fn name(names: Out<[[u8; 32]; 3]>) -> Outcome {
    let padded = |text: &str| std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0));
    names.set(["Simulated Ascend", "card", ""].map(padded))
}

/// A card has HBM or DDR, and never both.
fn memory(card: &Card, of_ddr: bool) -> Outcome<Memory> {
    if simulated::fault("no-hbm").is_some() == of_ddr { card.memory() } else { Err(NOT_SUPPORTED) }
}

fn hbm(card: &Card, info: Out<HbmInfo>) -> Outcome {
    let Memory { total, free } = memory(card, false)?;
    info.set(HbmInfo { total: total / MIB, used: (total - free) / MIB, ..HbmInfo::default() })
}

fn utilization(percent: Out<i32>) -> Outcome {
    percent.set(simulated::fault("utilization").ok_or(NOT_SUPPORTED)?)
}

fn processes(card: &Card, list: Out<ProcessInfo>, count: Out<i32>) -> Outcome {
    const MOST: usize = 64;
    let processes = card.processes()?;
    count.set(processes.len().min(MOST) as i32)?;
    list.set_all(processes.into_iter().take(MOST).map(|(pid, bytes)| ProcessInfo { pid, bytes }))
}
