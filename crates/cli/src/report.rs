//! `gpuslice run --report`: stays as the program's parent, to tell in the end what the slice has used.

use std::convert::Infallible;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use gpuslice_ledger::{Bytes, Slice, Snapshot};
use rustix::process::{Pid, Signal, getpid, getsid, kill_process, set_parent_process_death_signal};
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::{list, text};

/// Runs the program, reports, and ends as the program has ended.
pub fn supervise(command: &mut Command, slice: &Slice) -> io::Result<Infallible> {
    let start = Instant::now();
    let status = await_program(command)?;
    if let Ok(Some(snapshot)) = Snapshot::take(slice.path(), &list::anchors()) {
        let _ = io::stderr().write_all(describe(&slice.name(), &snapshot, start.elapsed()).as_bytes());
    }
    // Shells tell a program that was killed from one that has returned the same number.
    status.signal().map(signal_hook::low_level::emulate_default_handler);
    std::process::exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}

fn await_program(command: &mut Command) -> io::Result<ExitStatus> {
    // SAFETY: the closure is one system call.
    let mut child = unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) }.spawn()?;
    // Only now, so that the program inherits what was ignored, as under `nohup`.
    let mut signals =
        SignalsInfo::<WithRawSiginfo>::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM])?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        // What the terminal sends has reached the program too, but for the hang-up that only a session's leader gets.
        let for_us_alone = signals.wait().filter(|info| match info.si_signo {
            SIGCHLD => false,
            SIGHUP if getsid(None) == Ok(getpid()) => true,
            _ => info.si_code <= 0,
        });
        for signal in for_us_alone.filter_map(|info| Signal::from_named_raw(info.si_signo)) {
            let _ = kill_process(Pid::from_child(&child), signal);
        }
    }
}

fn describe(name: &str, slice: &Snapshot, elapsed: Duration) -> String {
    let [ran, throttled, waited] = [elapsed, slice.throttled, slice.waited].map(text::seconds);
    let mut lines =
        format!("gpuslice: {name:?} ran for {ran}: throttled {throttled}, waiting for neighbours {waited}\n");
    for card in &slice.cards {
        let quota = card.memory_limit.map(|limit| format!(" of {}", Bytes(limit))).unwrap_or_default();
        let time = card.gpu_time.map_or("unknown".into(), |time| {
            format!("{} ({:.0}%)", text::seconds(time), 100.0 * time.div_duration_f64(elapsed))
        });
        let refusals = card.last_refusal.as_ref().map(|last| format!(", {}", text::refusals(card.refusals, last)));
        let (card, peak, refusals) =
            (text::short_card(card.uuid), Bytes(card.memory_peak), refusals.unwrap_or_default());
        lines += &format!("gpuslice: {card}: peak memory {peak}{quota}, GPU time {time}{refusals}\n");
    }
    lines
}
