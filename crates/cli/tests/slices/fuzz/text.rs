//! Limits in variables and options: each has the value that was meant, or is refused.

use std::process::Command;

use fastrand::Rng;
use gpuslice_driver::simulated::{CARD_BYTES, card_uuid};
use gpuslice_ledger::MAX_CARDS;

use super::fuzzing::{amount, pick, rounds, spelled, spoiled};
use super::slice_or_refusal;
use crate::support::{GIB, Machine, build};

/// A tenant in the kind of pod that `variable` belongs to. `DIR` in a value is the machine's folder.
fn tenant_with(variable: &str, text: &str) -> (Machine, Command) {
    let (vendor, others) = match variable.split('_').next().unwrap() {
        "CUDA" => ("cuda", "CUDA_DEVICE_MEMORY_SHARED_CACHE=DIR/cache CUDA_DEVICE_SM_LIMIT=77"),
        "HIP" => ("hip", "HIP_DEVICE_MEMORY_SHARED_CACHE=DIR/cache"),
        "NPU" => ("cann", "NPU_GLOBAL_SHM_PATH=DIR/global NPU_LOCAL_SHM_PATH=DIR/local NPU_SCHED_POLICY=fixed"),
        _ => ("cuda", ""),
    };
    let machine = Machine::of(vendor);
    let mut command = machine.preloaded(build::portable(vendor), &[(variable, text)]);
    for (name, value) in others.split(' ').filter_map(|it| it.split_once('=')) {
        command.env(name, value.replace("DIR", machine.path().to_str().unwrap()));
    }
    (machine, command)
}

/// HAMi-core reads its numbers as C does.
fn written(rng: &mut Rng, variable: &str, number: u128) -> String {
    match (variable.split('_').next().unwrap(), rng.u8(..3)) {
        ("CUDA", 0) => format!("{number:#x}"),
        ("CUDA", 1) => format!("0{number:o}"),
        ("HIP" | "NPU" | "GPUSLICE", 0) => format!("00{number}"),
        _ => number.to_string(),
    }
}

#[test]
fn a_size_in_a_variable_is_exact_or_refused() {
    let variables = [
        "GPUSLICE_MEMORY",
        "CUDA_DEVICE_MEMORY_LIMIT",
        "CUDA_DEVICE_MEMORY_LIMIT_0",
        "HIP_DEVICE_MEMORY_LIMIT",
        "NPU_MEMORY_LIMIT_MB",
        "NPU_MEM_QUOTA",
    ];
    for rng in &mut rounds(100) {
        let (variable, number) = (pick(rng, &variables), amount(rng));
        let bare = if variable.starts_with("NPU") { ("", 20) } else { ("g", 30) };
        let (unit, shift) = pick(rng, &[("k", 10), ("m", 20), ("g", 30), bare]);
        let digits = written(rng, variable, number);
        let (text, bytes) = (spelled(rng, &[&digits, unit]), number << shift);
        let (machine, mut tenant) = tenant_with(variable, &text);
        match slice_or_refusal(&machine, &mut tenant) {
            Ok(slice) => {
                let card = &slice.cards[0];
                let clamped = |bytes: u128| bytes.min(card.memory_total.max(CARD_BYTES).into());
                let found = card.memory_limit.map(|it| clamped(it.into()));
                assert_eq!(found, (bytes > 0).then(|| clamped(bytes)), "{variable}={text:?}");
            }
            Err(why) => assert!(!(GIB.into()..CARD_BYTES.into()).contains(&bytes), "{variable}={text:?}: {why}"),
        }
    }
}

#[test]
fn a_share_in_a_variable_is_exact_or_refused() {
    for rng in &mut rounds(100) {
        let variable = pick(rng, &["GPUSLICE_COMPUTE", "CUDA_DEVICE_SM_LIMIT_0", "NPU_COMPUTE_LIMIT", "NPU_PRIORITY"]);
        let number = amount(rng);
        let (digits, sign) = (written(rng, variable, number), pick(rng, &["", "%"]));
        let text = spelled(rng, &[&digits, sign]);
        let (machine, mut tenant) = tenant_with(variable, &text);
        if variable.starts_with("CUDA") {
            // A simulated card is not in `/proc`, and so would be held to the lowest share of any card.
            tenant.envs((1..MAX_CARDS).map(|card| (format!("CUDA_DEVICE_SM_LIMIT_{card}"), "100")));
        }
        let meant = match (variable, number) {
            ("CUDA_DEVICE_SM_LIMIT_0", 0) => 77,
            _ => number.clamp(1, 100),
        };
        match slice_or_refusal(&machine, &mut tenant) {
            Ok(slice) => {
                let found = slice.cards[0].compute_limit.map_or(100.0, |it| it.percent());
                assert_eq!(found, meant as f64, "{variable}={text:?}");
            }
            Err(why) => assert!(!(1..=100).contains(&number), "{variable}={text:?}: {why}"),
        }
    }
}

#[test]
fn a_variable_with_a_stray_character_is_refused_by_name() {
    let sound = [
        ("GPUSLICE_MEMORY", "2GiB"),
        ("GPUSLICE_COMPUTE", "30%"),
        ("CUDA_DEVICE_MEMORY_LIMIT_3", "0x800m"),
        ("CUDA_DEVICE_SM_LIMIT_0", "30"),
        ("CUDA_TASK_PRIORITY", "0"),
        ("HIP_DEVICE_MEMORY_LIMIT", "002g"),
        ("NPU_MEMORY_LIMIT_MB", "2048"),
        ("NPU_COMPUTE_LIMIT", "30"),
        ("NPU_PRIORITY", "30.5"),
        ("NPU_OVERDRAFT_ENABLED", "true"),
    ];
    for rng in &mut rounds(100) {
        let (variable, text) = pick(rng, &sound);
        let text = spoiled(rng, text);
        let (machine, mut tenant) = tenant_with(variable, &text);
        let refusal = slice_or_refusal(&machine, &mut tenant).err();
        assert!(refusal.as_ref().is_some_and(|it| it.contains(variable)), "{variable}={text:?}: {refusal:?}");
    }
}

#[test]
fn a_list_of_cards_names_those_cards_or_is_refused() {
    for rng in &mut rounds(30) {
        let (mut entries, mut meant) = (Vec::new(), Vec::new());
        for _ in 0..rng.usize(1..4) {
            let index = rng.u128(..4) + if rng.u8(..3) == 0 { 1 << pick(rng, &[2, 32, 64]) } else { 0 };
            let card = (index < 4).then(|| card_uuid(index as u32));
            let by_uuid = card.filter(|_| rng.bool()).map(|it| format!("GPU-{it}")[..rng.usize(12..=40)].to_owned());
            entries.push(spelled(rng, &[&by_uuid.unwrap_or(index.to_string())]));
            meant.extend((!meant.contains(&card)).then_some(card));
        }
        let (machine, list, priority) = (Machine::simulated(), entries.join(","), pick(rng, &["high", "normal"]));
        let mut run = machine.gpuslice(&format!("run --priority {}", spelled(rng, &[priority])));
        run.args(["--device", &list, "--"]).arg(build::tenant()).env("GPUSLICE_SIM_CARDS", "4");
        let found = slice_or_refusal(&machine, &mut run).ok();
        let found = found.map(|slice| (slice.cards.iter().map(|card| card.uuid).collect(), slice.priority()));
        assert_eq!(found, meant.into_iter().collect::<Option<Vec<_>>>().map(|it| (it, priority)), "{list:?}");
    }
}
