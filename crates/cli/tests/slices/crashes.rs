//! Many processes, and processes that die or stop at any moment.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::{CONTEXT, GIB, MIB, Machine, Tenant, build, processor};

fn member(machine: &Machine, name: &str, quota: &str) -> Tenant {
    let variables = [("GPUSLICE_NAME", name), ("GPUSLICE_MEMORY", quota), ("GPUSLICE_COMPUTE", "50%")];
    Tenant::start(&mut machine.preloaded(build::tenant(), &variables))
}

fn all_must(tenants: &mut [Tenant], command: &str) {
    tenants.iter_mut().for_each(|tenant| tenant.send(command));
    tenants.iter_mut().for_each(|tenant| assert_eq!(tenant.reply().0, 0, "{command}"));
}

#[test]
fn sixty_four_racing_processes_never_exceed_the_quota() {
    let _alone = processor();
    let machine = Machine::simulated();
    let (room, counts) = (256 * MIB, machine.path().join("counts"));
    fs::write(&counts, [0; 24]).unwrap();
    let mut racers: Vec<_> = (0..64).map(|_| member(&machine, "race", &format!("{}B", 64 * CONTEXT + room))).collect();
    all_must(&mut racers, "open 0");
    all_must(&mut racers, &format!("race {} 64 300", counts.display()));
    let counts: Vec<u64> =
        fs::read(counts).unwrap().as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect();
    let [held, most, refusals] = counts[..] else { panic!() };
    assert!(held == 0 && (room / 2..=room).contains(&most) && refusals > 0, "{counts:?}");
    assert_eq!(racers[0].free(), room);
}

#[test]
fn after_a_thousand_kills_nothing_stays_charged() {
    let _alone = processor();
    let machine = Machine::simulated();
    let mut survivor = member(&machine, "storm", "1GiB");
    survivor.must("open 0");
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let machine = &machine;
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                for round in 0..250 {
                    let mut victim = member(machine, "storm", "1GiB");
                    victim.send("open 0\nlaunch kernel 1\nstorm");
                    // Every other one is killed at work, however slow the machine; the rest while they start.
                    if round % 2 == 0 {
                        victim.reply();
                    }
                    std::thread::sleep(Duration::from_micros(random.u64(..8000)));
                }
            });
        }
    });
    assert_eq!(machine.used("storm").iter().sum::<u64>(), CONTEXT);
    survivor.must(&format!("take plain {}", (GIB - CONTEXT) / MIB - 2));
    survivor.must("launch kernel 0");
}

#[test]
fn a_stopped_process_blocks_nobody() {
    let machine = Machine::simulated();
    let mut tenants = [(); 2].map(|()| member(&machine, "halt", "1GiB"));
    all_must(&mut tenants, "open 0");
    let [halted, other] = &mut tenants;
    halted.send("storm");
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..100 {
        std::thread::sleep(Duration::from_micros(random.u64(..2000)));
        halted.signal(Signal::STOP);
        for command in ["take plain 512", "drop", "take exported 2", "drop", "launch kernel 0"] {
            other.must(command);
        }
        halted.signal(Signal::CONT);
    }
}

#[test]
fn three_hundred_processes_in_fifty_slices_start_beside_stopped_ones() {
    let _alone = processor();
    let machine = Machine::simulated();
    let mut stopped = member(&machine, "slice-0", "1GiB");
    stopped.send("open 1");
    stopped.signal(Signal::STOP);
    let mut tenants: Vec<_> = (0..300).map(|at| member(&machine, &format!("slice-{}", 1 + at % 50), "1GiB")).collect();
    all_must(&mut tenants[..150], "open 0");
    all_must(&mut tenants[150..], "open 1");
    let slices = machine.list().into_iter().filter(|slice| slice["name"] != "slice-0");
    assert_eq!(slices.map(|slice| slice["pids"].as_array().unwrap().len()).collect::<Vec<_>>(), [6; 50]);
}

#[test]
fn a_process_past_the_limit_is_told_so() {
    let machine = Machine::simulated();
    let (folder, name) = (gpuslice_ledger::Folder::named(machine.path()), "crowd".parse().unwrap());
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    )
    .unwrap();
    let enter = || {
        gpuslice_ledger::Slice::open_or_create(&folder, &name, &Default::default())
            .and_then(|slice| gpuslice_ledger::Member::enter(vec![slice], machine.path()))
    };
    let _crowd: Vec<_> = (0..gpuslice_ledger::MAX_PROCESSES).map(|_| enter().unwrap()).collect();
    let refusal = machine.refusal(machine.preloaded(build::tenant(), &[("GPUSLICE_NAME", "crowd")]).arg("open 0"));
    assert_eq!(
        refusal,
        "78 gpuslice: a slice can have 1024 processes on the GPU at once; use fewer, or several slices"
    );
}
