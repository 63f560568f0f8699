//! Damage to the files that slices share must not reach a healthy slice, nor the commands.

use std::fs;

use rustix::process::Signal;

use super::fuzzing::{damaged, overwrite, pick, rounds};
use crate::support::{DEADLINE, GIB, Machine, OUT_OF_MEMORY, Tenant, build};

/// The output of a command that must succeed, or else refuse in good time and say why.
fn answer(machine: &Machine, words: &str, round: usize) -> Result<String, String> {
    let mut command = machine.bare("timeout");
    command.arg(DEADLINE.as_secs().to_string()).arg(build::gpuslice()).args(words.split(' '));
    let output = command.output().unwrap();
    let [out, message] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let is_clear = message.lines().all(|line| line.starts_with("gpuslice: "));
    let is_refusal = matches!(output.status.code(), Some(1 | 2 | 75 | 78)) && !message.is_empty();
    assert!(
        is_clear && (output.status.success() || is_refusal),
        "round {round}, {words}: {}: {message}",
        output.status
    );
    if output.status.success() { Ok(out) } else { Err(message) }
}

fn assert_keeps_its_quota(tenant: &mut Tenant, round: usize) {
    assert_eq!(tenant.must("info")[1], GIB, "round {round}");
    let statuses = ["take plain 900", "take plain 100", "drop"].map(|command| tenant.status(command));
    assert_eq!(statuses, [0, OUT_OF_MEMORY, 0], "round {round}");
}

#[test]
fn a_damaged_slice_file_harms_no_other_slice_and_no_command() {
    let machine = Machine::simulated();
    let mut healthy = machine.tenant("--device 0 --name healthy --memory 1GiB --compute 50%");
    let mut hurt = machine.tenant("--device 0,1 --name hurt --memory 1GiB --compute 30%");
    for command in ["share handle 2", "work kernel 1000 20"] {
        hurt.must(command);
    }
    assert_eq!(hurt.status("take plain 2048"), OUT_OF_MEMORY);
    // Its slice runs on, and it is not killed by the truncation of a file that it has mapped.
    hurt.signal(Signal::STOP);
    let path = machine.path().join("hurt.gpuslice");
    let sound = fs::read(&path).unwrap();
    for (round, rng) in rounds(6).iter_mut().enumerate() {
        overwrite(&path, &damaged(rng, &sound));
        for words in [pick(rng, &["list", "list --json"]), "top --once", "metrics --once"] {
            assert!(answer(&machine, words, round).unwrap().contains("healthy"), "round {round}, {words}");
        }
        // Damage may pass for use, and so leave less room, but never frees what the healthy slice was promised.
        assert!(answer(&machine, "run --device 0 --memory 15.5GiB -- true", round).is_err(), "round {round}");
        for words in ["run --compute 10% -- true", "set healthy --compute 50%"] {
            answer(&machine, words, round).unwrap();
        }
        let change = pick(rng, &["--compute 60%", "--memory 2GiB", "--burst"]);
        if let Err(why) = answer(&machine, &format!("set hurt {change}"), round) {
            assert!(!why.contains("healthy.gpuslice"), "round {round}: {why}");
        }
        assert_keeps_its_quota(&mut healthy, round);
    }
}

#[test]
fn a_damaged_board_stops_no_work_and_changes_no_quota() {
    let machine = Machine::simulated();
    let mut tenants = [(); 2].map(|()| machine.tenant("--device 0 --memory 1GiB --compute 50%"));
    let board = machine.path().join("turns-1");
    for (round, rng) in rounds(10).iter_mut().enumerate() {
        tenants.iter_mut().for_each(|tenant| tenant.send("work kernel 1000 30"));
        // Notices lapse, so the damage is done to fresh ones.
        for _ in 0..10 {
            overwrite(&board, &damaged(rng, &fs::read(&board).unwrap()));
            std::thread::sleep(std::time::Duration::from_millis(3));
        }
        answer(&machine, pick(rng, &["list", "top --once", "metrics --once", "run --compute 1% -- true"]), round)
            .unwrap();
        for tenant in &mut tenants {
            assert_eq!(tenant.reply().0, 0, "round {round}");
            assert_keeps_its_quota(tenant, round);
        }
    }
}
