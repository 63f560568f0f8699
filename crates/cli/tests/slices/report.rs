//! Peaks, refusals and time used, in `list` and from `run --report`.

use std::os::unix::process::ExitStatusExt;
use std::time::UNIX_EPOCH;

use rustix::process::Signal;

use crate::support::{CONTEXT, MIB, Machine, OUT_OF_MEMORY, Tenant, build, eventually, has_tool, stdout};

pub fn number_after(text: &str, label: &str) -> f64 {
    text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok()).expect(text)
}

#[test]
fn list_shows_the_peak_and_the_last_refusal() {
    let machine = Machine::simulated();
    let mut tenant = machine.tenant("--memory 1GiB --name a");
    // What a dead process held is no part of a later peak.
    machine.tenant("--join a").must("take plain 400");
    tenant.must("take managed 500");
    tenant.must("drop");
    let before = UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    assert_eq!([2000, 1000].map(|size| tenant.status(&format!("take plain {size}"))), [OUT_OF_MEMORY; 2]);
    let card = &machine.slice("a")["cards"][0];
    assert_eq!((&card["memory_peak"], &card["refusals"]), (&(500 * MIB + CONTEXT).into(), &2.into()));
    let last = &card["last_refusal"];
    assert_eq!([&last["bytes"], &last["pid"]], [1000 * MIB, tenant.pid().into()]);
    assert!(last["program"] == "tenant" && last["time"].as_f64().unwrap() > before - 0.01, "{last}");
    let table = stdout(&mut machine.gpuslice("list"));
    let note = format!("\na on GPU-51000000 was refused 2 times, last 1000MiB to tenant (PID {}), ", tenant.pid());
    assert!(table.contains(&note) && table.contains(" 570MiB "), "{table}");
}

#[test]
fn names_stay_text_in_the_table() {
    let machine = Machine::simulated();
    let program = machine.path().join("\x1b[2Jx");
    std::os::unix::fs::symlink(build::tenant(), &program).unwrap();
    let mut tenant = Tenant::open(machine.gpuslice("run --memory 1GiB --name").arg("a\u{202e}b").arg(program));
    tenant.status("take plain 2000");
    let table = stdout(&mut machine.gpuslice("list"));
    assert!(table.is_ascii() && !table.contains('\x1b') && table.contains(r"to \u{1b}[2Jx (PID"), "{table}");
}

#[test]
fn the_report_has_peak_memory_gpu_time_and_time_throttled() {
    let machine = Machine::simulated();
    for (options, throttled) in [("--compute 25%", 0.4..5.0), ("", 0.0..0.001)] {
        let mut command = machine.run(&format!("--memory 1GiB --report {options}"), build::tenant());
        let output = command.args(["open 0", "take plain 186", "drop", "busy kernel 10000 30 3"]).output().unwrap();
        let report = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && report.contains("peak memory 256MiB of 1GiB"), "{report}");
        assert!((0.24..0.45).contains(&number_after(&report, "GPU time ")), "{report}");
        assert!(throttled.contains(&number_after(&report, "throttled ")), "{report}");
    }
}

#[test]
fn with_a_report_the_status_and_signals_are_still_the_programs() {
    let machine = Machine::simulated();
    let ending = |script: &str| machine.run("--report", "sh").args(["-c", script]).output().unwrap();
    assert_eq!(ending("exit 9").status.code(), Some(9));
    for (name, number) in [("TERM", 15), ("KILL", 9)] {
        let killed = ending(&format!("kill -{name} $$"));
        assert!(killed.status.signal() == Some(number) && killed.stderr.starts_with(b"gpuslice: \"sh-1\" ran for "));
    }
    let forwarded = ending("trap 'exit 3' TERM; sleep 0.3; kill $PPID; for _ in $(seq 200); do sleep 0.05; done");
    assert_eq!(forwarded.status.code(), Some(3));
    let mut command = machine.run("--report", "sh");
    let mut orphaned = Tenant::start(command.args(["-c", "echo 0; exec sleep 100"]));
    orphaned.reply();
    orphaned.signal(Signal::KILL);
    eventually(|| machine.list().is_empty());
}

#[test]
fn with_a_report_a_terminal_that_hangs_up_still_ends_the_program() {
    if !has_tool("tmux") {
        return;
    }
    let machine = Machine::simulated();
    let tmux = |words: &str| {
        let mut command = machine.bare("tmux");
        command.args(["-f", "/dev/null", "-S"]).arg(machine.path().join("tmux")).args(words.split(' '));
        command
    };
    stdout(tmux("new-session -d").arg(build::gpuslice()).args(["run", "--report", "--", "sleep", "100"]));
    eventually(|| machine.list().first().is_some_and(|slice| slice["pids"].as_array().unwrap().len() == 2));
    stdout(&mut tmux("kill-server"));
    eventually(|| machine.list().is_empty());
}
