//! Tenants start, work, are resized and die at random. `GPUSLICE_TEST_SOAK` gives the seconds.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::support::{DEADLINE, MIB, Machine, OUT_OF_MEMORY, Tenant, awaited, processor, stdout};

const SEATS: u64 = 4;
/// In MiB. Two contexts fit on any card.
const QUOTAS: std::ops::Range<u64> = 1400..3000;

/// With the MiB of each block that it holds.
struct Member(Tenant, Vec<u64>);

/// One slice, from its start until its processes are killed. Each step tells whether it met the quota.
fn live(machine: &Machine, name: &str, random: &mut Rng, steps: &Sender<bool>) {
    let limits = |random: &mut Rng| {
        let quota = random.u64(QUOTAS);
        (quota, format!("--memory {quota}MiB --compute {}", random.u32(5..40)))
    };
    let (mut quota, options) = limits(random);
    let manner = random.choice(["", "--burst", "--priority high"]).unwrap();
    let mut members = vec![Member(machine.tenant(&format!("--device 0 --name {name} {options} {manner}")), Vec::new())];
    if random.bool() {
        members.push(Member(machine.tenant(&format!("--join {name}")), Vec::new()));
    }
    // The first launch loads code, which takes memory.
    members.iter_mut().for_each(|member| drop(member.0.must("work kernel 10 1")));
    while !members.is_empty() {
        let (at, held) = (random.usize(..members.len()), members.iter().flat_map(|it| &it.1).sum::<u64>());
        let (Member(tenant, blocks), mut is_refused) = (&mut members[at], false);
        match random.u32(..40) {
            0..18 => {
                let (route, size) = (random.choice(["plain", "mapped", "exported"]).unwrap(), 2 * random.u64(1..400));
                let status = tenant.status(&format!("take {route} {size}"));
                is_refused = status == OUT_OF_MEMORY;
                if !is_refused {
                    assert!(status == 0 && held + size <= quota, "{status}: {size} beside {held}, under {quota}");
                    assert!(machine.used(name)[0] <= quota * MIB);
                    blocks.push(size);
                }
            }
            18..28 => blocks.pop().into_iter().for_each(|_| drop(tenant.must("drop"))),
            28..35 => drop(tenant.must(&format!("work kernel {} 20", random.u32(10..3000)))),
            35..39 => {
                let (new, options) = limits(random);
                stdout(&mut machine.gpuslice(&format!("set {name} {options}")));
                quota = new;
            }
            _ => {
                tenant.send("work kernel 1000 10000");
                std::thread::sleep(Duration::from_millis(random.u64(..30)));
                members.swap_remove(at);
            }
        }
        steps.send(is_refused).unwrap();
    }
}

#[test]
fn no_quota_is_exceeded_nothing_leaks_and_nobody_hangs() {
    let (_alone, machine) = (processor(), Arc::new(Machine::any()));
    let seconds = std::env::var("GPUSLICE_TEST_SOAK").map_or(4, |text| text.parse().unwrap());
    let (before, end) = (machine.observer().card_used(), Instant::now() + Duration::from_secs(seconds));
    let seat = |seed| {
        let (machine, (steps, taken)) = (machine.clone(), channel());
        let tenants = std::thread::spawn(move || {
            let mut random = Rng::with_seed(seed);
            let lives = (0..).take_while(|&life| life == 0 || Instant::now() < end);
            lives.map(|life| live(&machine, &format!("seat{seed}-{life}"), &mut random, &steps)).count()
        });
        std::thread::spawn(move || {
            let mut counts = [0; 2];
            loop {
                match taken.recv_timeout(DEADLINE) {
                    Ok(is_refused) => counts[usize::from(is_refused)] += 1,
                    Err(RecvTimeoutError::Timeout) => panic!("seat {seed} hangs"),
                    Err(RecvTimeoutError::Disconnected) => return [tenants.join().unwrap(), counts[0], counts[1]],
                }
            }
        })
    };
    let seats: Vec<_> = (0..SEATS).map(seat).collect();
    let sum = |sum: [usize; 3], seat: [usize; 3]| [0, 1, 2].map(|at| sum[at] + seat[at]);
    let [slices, steps, refusals] = seats.into_iter().map(|seat| seat.join().unwrap()).fold([0; 3], sum);
    eprintln!("{slices} slices, {steps} steps, {refusals} refusals");
    assert!(refusals > 0);
    awaited(|| match (machine.list(), machine.observer().card_used()) {
        (left, used) if left.is_empty() && used <= before + 8 * MIB => Ok(()),
        left => Err(format!("{left:?}, after {before} at first")),
    });
}
