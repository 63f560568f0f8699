//! Who the processes on a card are, and which slice each is in.

use std::collections::BTreeMap;
use std::fs;

use gpuslice_driver::ProcessUse;
use gpuslice_ledger::setting::PRELOAD_FILE;

use super::Tenant;

pub struct Process {
    pub usage: ProcessUse,
    pub identity: Option<Identity>,
}

pub struct Identity {
    /// As the process has set it, so it may hold any character.
    pub program: String,
    pub user: u32,
    /// Its PID as it sees it, which differs in a container.
    own_pid: u32,
}

/// Gives each process to the innermost slice that has it, and returns the rest.
///
/// A slice knows its processes by the PIDs that they see, and those repeat between containers. So a process is placed
/// only where the PID leaves no doubt.
pub fn place(listed: Vec<ProcessUse>, tenants: &mut [Tenant]) -> Vec<Process> {
    let mut claims = BTreeMap::<u32, Vec<usize>>::new();
    for (at, tenant) in tenants.iter().enumerate() {
        for &pid in &tenant.slice.state.pids {
            let claimants = claims.entry(pid).or_default();
            claimants.retain(|&other| tenant.slice.state.parent.as_ref() != Some(&tenants[other].slice.name));
            claimants.push(at);
        }
    }
    let listed: Vec<_> = listed.into_iter().map(|usage| Process { usage, identity: identify(usage.pid) }).collect();
    let own_pid = |process: &Process| process.identity.as_ref().map_or(process.usage.pid, |found| found.own_pid);
    let own_pids: Vec<u32> = listed.iter().map(own_pid).collect();
    let mut outsiders = Vec::new();
    for (process, pid) in listed.into_iter().zip(&own_pids) {
        match claims.get(pid).map(Vec::as_slice) {
            Some(&[at]) if own_pids.iter().filter(|&other| other == pid).count() == 1 => {
                tenants[at].processes.push(process);
            }
            _ => outsiders.push(process),
        }
    }
    // Where the driver shows none of a slice's processes, the slice's own list stands in.
    let unmatched: Vec<bool> = tenants.iter().map(|tenant| tenant.processes.is_empty()).collect();
    for (pid, claimants) in claims {
        for at in claimants.into_iter().filter(|&at| unmatched[at]) {
            // From a container, this PID may be a stranger's here.
            let identity = identify(pid).filter(|_| is_preloaded(pid));
            tenants[at].processes.push(Process { usage: ProcessUse { pid, memory: None, busy: None }, identity });
        }
    }
    outsiders
}

/// `None` if the process has ended, or is outside this PID namespace.
fn identify(pid: u32) -> Option<Identity> {
    let read = |file| Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into_owned());
    let (status, program) = (read("status")?, read("comm")?);
    let numbers = |key| {
        let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
        line.split_whitespace().filter_map(|word| word.parse().ok())
    };
    Some(Identity {
        program: program.strip_suffix('\n').unwrap_or(&program).into(),
        user: numbers("Uid:").next()?,
        own_pid: numbers("NSpid:").next_back().unwrap_or(pid),
    })
}

/// Whether it was started with the preload library, as every process of a slice is.
fn is_preloaded(pid: u32) -> bool {
    fs::read(format!("/proc/{pid}/environ")).is_ok_and(|all| String::from_utf8_lossy(&all).contains(PRELOAD_FILE))
}
