//! The meter against `ioctl` traffic from a real card. The card's own answers in it tell how much was really taken.

use std::fs;
use std::process::Command;

use crate::support::{GIB, MIB, Machine, build, stdout};

pub const RECORDING: &str = include_str!("recordings/h100-driver-580.txt");
/// Every route that passes the meter, each followed by a query.
const SCRIPT: &str = "open 0, take plain 128, drop, take odd 8, take async 128, drop, take pool 64, take graph 64, \
                      take array 128, drop, take stack 0, take host 64, take mapped 128, drop, take exported 128, \
                      take plain 2, drop, drop, share handle 64, drop, share handle 64, drop, \
                      share descriptor 64, drop, take context 0, drop, nvml 0";

/// Gives the lines that `c/replay.c` prints.
fn replay(recording: &str, quota: &str) -> Vec<String> {
    let machine = Machine::simulated();
    build::compile("libreplay.so", "-shared -fPIC replay.c");
    let (file, control) = (machine.path().join("recording"), machine.path().join("simulator/cuda"));
    fs::write(&file, recording).unwrap();
    let mut player = Command::new(build::compile("replay", "-L. -lreplay"));
    player.args([file, control]).env("LD_PRELOAD", build::libraries().join("libgpuslice_preload.so"));
    stdout(player.env("GPUSLICE_DIR", machine.path()).env("GPUSLICE_MEMORY", quota)).lines().map(String::from).collect()
}

/// Gives the number of queries.
fn assert_account_follows_card(recording: &str) -> usize {
    let free: Vec<Vec<u64>> = replay(recording, "4GiB")
        .iter()
        .map(|line| {
            line.strip_prefix("free ").unwrap().split(' ').map(|kib| kib.parse::<u64>().unwrap() << 10).collect()
        })
        .collect();
    for (at, answer) in free.iter().enumerate() {
        let (taken, charged) = (free[0][0] - answer[0], 4 * GIB - answer[1]);
        assert!(taken.abs_diff(charged) <= 4 * MIB, "query {at}: {} MiB taken, {} charged", taken / MIB, charged / MIB);
    }
    free.len()
}

#[test]
fn the_account_follows_the_cards_own() {
    assert!(assert_account_follows_card(RECORDING) > SCRIPT.split(',').count());
}

/// A query tidies the account, so this leaves out those between the sharing of two buffers that have the same handle.
#[test]
fn shared_memory_is_refunded_when_its_handle_is_reused() {
    let lines: Vec<&str> = RECORDING.lines().collect();
    let mut shares = (0..lines.len()).filter(|&at| lines[at].contains(" c0184635 "));
    let between = shares.next().unwrap()..shares.next().unwrap();
    let kept = (0..lines.len()).filter(|at| !between.contains(at) || !lines[*at].contains(" c020462a "));
    assert!(assert_account_follows_card(&kept.map(|at| format!("{}\n", lines[at])).collect::<String>()) > 0);
}

#[test]
fn a_request_over_the_quota_never_reaches_the_driver() {
    assert_eq!(replay(RECORDING, "600MiB").last().unwrap(), "refused 81");
}

#[test]
#[ignore = "makes a new recording on a real card, in the file that RECORDING names"]
fn record() {
    let file = std::env::var("RECORDING").unwrap();
    fs::write(&file, "").unwrap();
    let mut tenant = Command::new(build::tenant());
    tenant.args(SCRIPT.split(", ").flat_map(|command| [command, "info"]));
    let replies = stdout(tenant.env("LD_PRELOAD", build::compile("librecord.so", "-shared -fPIC record.c")));
    assert!(replies.lines().all(|reply| reply.starts_with('0')), "{replies}");
}
