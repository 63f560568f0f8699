//! Many claims on one node. With `--nocapture` it prints the figures for the benchmarks, and asserts nothing of them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::time::{Duration, Instant};

use gpuslice_driver::label;
use gpuslice_ledger::grant::Grant;
use serde_json::{Value, json};

use crate::kube::support::cluster::{Cluster, items, request};
use crate::kube::support::container::text;
use crate::support::{DEADLINE, GIB, MIB};

const CLAIMS: usize = 500;
/// More than the cards have room for, so that they stay full.
const AT_ONCE: usize = 100;
const LEAVING_AT_ONCE: usize = 20;

/// The bytes and the percent of each card.
type Sums = BTreeMap<String, (u64, u32)>;

fn sum(parts: impl Iterator<Item = (String, u64, u32)>) -> Sums {
    parts.fold(Sums::new(), |mut sums, (card, bytes, percent)| {
        let sum = sums.entry(card).or_default();
        *sum = (sum.0 + bytes, sum.1 + percent);
        sums
    })
}

fn fits(sums: &Sums) -> bool {
    sums.values().all(|&(bytes, percent)| bytes <= 16 * GIB && percent <= 100)
}

/// By the files that containers would get.
fn granted(cluster: &Cluster) -> Sums {
    let leases = fs::read_dir(cluster.node.leases()).unwrap().flatten();
    let files = leases.flat_map(|lease| fs::read_dir(lease.path()).unwrap().flatten()).map(|file| file.path());
    let grants = files.filter(|file| file.extension().is_some_and(|it| it == "grant"));
    let portions = grants.flat_map(|file| Grant::parse(&fs::read_to_string(file).unwrap()).unwrap().0);
    sum(portions.map(|(card, it)| (label(card).to_lowercase(), it.bytes, it.millionths / 10_000)))
}

/// By the scheduler.
fn allocated<'a>(claims: impl Iterator<Item = &'a Value>) -> Sums {
    sum(claims.map(|claim| {
        let result = &claim["status"]["allocation"]["devices"]["results"][0];
        let [memory, compute] = ["memory", "compute"].map(|name| text(&result["consumedCapacity"][name]));
        let (number, unit) = memory.split_at(memory.len() - 2);
        let bytes = number.parse::<u64>().unwrap() * if unit == "Gi" { GIB } else { MIB };
        (text(&result["device"]).into(), bytes, compute.parse().unwrap())
    }))
}

fn name(claim: &Value) -> &str {
    text(&claim["metadata"]["name"])
}

#[test]
fn no_card_of_eight_is_overbooked_while_500_claims_come_and_go() {
    let Some(cluster) = Cluster::join("scale") else { return };
    let agent = cluster.node.start(cluster.command().env("GPUSLICE_SIM_CARDS", "8"));
    let (mut driver, mut random) = (cluster.driver(), fastrand::Rng::with_seed(1));
    cluster.resource_slices(8);
    let (mut submitted, mut ended, mut most, mut progress) = (0, 0, 0, Instant::now());
    let (mut running, mut times) = (VecDeque::new(), BTreeMap::new());
    let (mut refused, mut filled) = (BTreeSet::new(), BTreeSet::new());
    while ended < CLAIMS {
        let names: Vec<_> = (submitted..CLAIMS.min(ended + AT_ONCE)).map(|number| format!("pod-{number}")).collect();
        let mut asked = || json!({ "memory": format!("{}Mi", random.u64(256..4096)), "compute": random.u32(..20) });
        let pods: Vec<_> = names.iter().map(|name| (name.as_str(), json!([request("gpu", asked())]))).collect();
        if !pods.is_empty() {
            cluster.submit(&pods);
        }
        submitted += pods.len();

        for claim in items(&format!("resourceclaims -n {}", cluster.name)) {
            if claim["status"]["reservedFor"].is_array() && !times.contains_key(name(&claim)) {
                let (start, outcome) = (Instant::now(), driver.prepare(&claim));
                let time = start.elapsed();
                // The scheduler does allocate too much now and then. Kubelet then asks again later.
                assert_eq!(outcome.is_ok(), fits(&allocated(running.iter().chain([&claim]))), "{outcome:?}");
                if outcome.is_ok() {
                    times.insert(name(&claim).to_owned(), time);
                    running.push_back(claim);
                    progress = start;
                } else {
                    refused.insert(name(&claim).to_owned());
                }
            }
        }
        let granted = granted(&cluster);
        assert!(fits(&granted) && granted == allocated(running.iter()), "{granted:?}");
        filled.extend(granted.into_iter().filter(|(_, (bytes, _))| *bytes > 12 * GIB).map(|(card, _)| card));
        most = most.max(running.len());
        agent.metrics();

        if running.len() >= AT_ONCE / 2 || submitted == CLAIMS || progress.elapsed() > Duration::from_secs(1) {
            let leaving: Vec<_> = running.drain(..running.len().min(LEAVING_AT_ONCE)).collect();
            leaving.iter().for_each(|claim| assert_eq!(driver.unprepare(claim), ""));
            cluster.delete(&leaving.iter().map(name).collect::<Vec<_>>());
            ended += leaving.len();
        }
        assert!(progress.elapsed() < DEADLINE, "only {} claims were allocated", times.len());
    }
    assert_eq!((filled.len(), cluster.node.leftovers()), (8, [0; 3]));

    let mut times: Vec<_> = times.into_values().collect();
    times.sort();
    let [median, p99, slowest] = [CLAIMS / 2, CLAIMS * 99 / 100, CLAIMS - 1].map(|at| times[at].as_secs_f64() * 1e3);
    let status = fs::read_to_string(format!("/proc/{}/status", agent.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak = peak.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0;
    println!("\n| ms to prepare a claim: median | 99th percentile | slowest | the agent's MiB |\n|---|---|---|---|");
    println!("| {median:.1} | {p99:.1} | {slowest:.1} | {peak:.1} |\n");
    println!("{most} claims at once; {} that the scheduler had no room for were refused at first", refused.len());
}
