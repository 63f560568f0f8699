//! The preload library in the place of HAMi-core.

pub mod pod;

use std::time::{Duration, Instant};

use insta::assert_snapshot;
use pod::{Pod, Region};

use crate::any_card::compute::assert_held;
use crate::any_card::neighbours::assert_within;
use crate::support::{
    CONTEXT, GIB, MIB, Machine, OUT_OF_MEMORY, Tenant, build, can_make_namespaces, eventually, processor,
};

fn node() -> Option<Machine> {
    can_make_namespaces().then(Machine::simulated)
}

fn preloaded(machine: &Machine, variables: &[(&str, &str)]) -> std::process::Command {
    let mut command = machine.preloaded(build::tenant(), variables);
    command.env("CUDA_DEVICE_MEMORY_SHARED_CACHE", machine.path().join("pod.cache")).envs(variables.iter().copied());
    command
}

#[test]
fn sizes_have_their_plain_meaning_and_are_clamped_to_the_card() {
    let machine = Machine::simulated();
    let sizes = [
        ("3000m", 3000 * MIB),
        ("2G", 2 * GIB),
        ("1048576k", GIB),
        ("1073741824", GIB),
        ("0x400m", GIB),
        ("02000 m", GIB),
        ("8Gi", 8 * GIB),
        ("1.5g", 1536 * MIB),
        (" 512 MB\r", 512 * MIB),
        ("100g", 16 * GIB),
        ("99999999999999g", 16 * GIB),
        ("0m", 16 * GIB),
        ("", 16 * GIB),
    ];
    for (text, bytes) in sizes {
        let mut tenant = Tenant::open(&mut preloaded(&machine, &[("CUDA_DEVICE_MEMORY_LIMIT_0", text)]));
        assert_eq!(tenant.must("info")[1], bytes, "{text:?}");
    }
}

#[test]
fn junk_stops_the_program() {
    let machine = Machine::simulated();
    let settings = [
        ("CUDA_DEVICE_MEMORY_LIMIT", "lots"),
        ("CUDA_DEVICE_MEMORY_LIMIT_1", "-1g"),
        ("CUDA_DEVICE_MEMORY_LIMIT_0", "4096"),
        ("CUDA_DEVICE_SM_LIMIT", "0.3"),
        ("CUDA_DEVICE_SM_LIMIT_0", "half"),
        ("GPU_CORE_UTILIZATION_POLICY", "forced"),
        ("CUDA_TASK_PRIORITY", "high"),
        ("CUDA_DEVICE_MEMORY_SHARED_CACHE", "/nowhere/pod.cache"),
    ];
    assert_snapshot!(settings.map(|it| machine.refusal(preloaded(&machine, &[it]).arg("open 0"))).join("\n"), @r#"
    78 gpuslice: CUDA_DEVICE_MEMORY_LIMIT "lots" is not a size; write it like 8GiB, 1.5GiB, 512MiB or 25%
    78 gpuslice: CUDA_DEVICE_MEMORY_LIMIT_1 "-1g" is not a size; write it like 8GiB, 1.5GiB, 512MiB or 25%
    78 gpuslice: a quota of 4KiB is too small for one context on this card; give it 1GiB or more
    78 gpuslice: CUDA_DEVICE_SM_LIMIT "0.3" is ambiguous; write 30% or 0.3%
    78 gpuslice: CUDA_DEVICE_SM_LIMIT_0 "half" is not a percentage; write it like 30%
    78 gpuslice: GPU_CORE_UTILIZATION_POLICY "forced" is no policy; write default, force or disable
    78 gpuslice: CUDA_TASK_PRIORITY "high" is not a whole number; write 0 for high, or 1
    78 gpuslice: the shared cache "/nowhere/pod.cache" cannot be used: No such file or directory (os error 2); name a file that this pod can write
    "#);
}

#[test]
fn each_card_has_the_limit_of_its_index_among_the_pods_cards() {
    let machine = Machine::simulated();
    let variables = [
        ("GPUSLICE_SIM_CARDS", "4"),
        ("CUDA_VISIBLE_DEVICES", "2,3"),
        ("CUDA_DEVICE_MEMORY_LIMIT", "2g"),
        ("CUDA_DEVICE_MEMORY_LIMIT_0", "1g"),
        ("CUDA_DEVICE_MEMORY_LIMIT_3", "3g"),
    ];
    let mut tenant = Tenant::start(&mut preloaded(&machine, &variables));
    for (ordinal, quota) in [(0, 2), (1, 3)] {
        tenant.must(&format!("open {ordinal}"));
        assert_eq!(tenant.status(&format!("take plain {}", quota << 10)), OUT_OF_MEMORY);
        tenant.must(&format!("take plain {}", (quota << 10) - 100));
    }
}

#[test]
fn a_pod_can_be_lowered_by_hand_but_not_raised() {
    let machine = Machine::simulated();
    let limits = [("CUDA_DEVICE_MEMORY_LIMIT_0", "4g"), ("CUDA_DEVICE_MEMORY_LIMIT_1", "2g")];
    let mut tenant = Tenant::open(&mut preloaded(&machine, &limits));
    let name = machine.list()[0]["name"].as_str().unwrap().to_owned();
    let set = |change: &str| machine.gpuslice(&format!("set {name} {change}")).output().unwrap().status.code();
    assert_eq!((set("--memory 8GiB"), set("--compute 10"), tenant.must("info")[1]), (Some(78), Some(0), 4 * GIB));
    assert_eq!((set("--memory 1GiB"), tenant.must("info")[1]), (Some(0), GIB));
}

#[test]
fn the_monitor_sees_what_the_processes_of_a_pod_use() {
    let Some(machine) = node() else { return };
    let (pod, variables) =
        (Pod::new(&machine, "a"), "CUDA_DEVICE_MEMORY_LIMIT_0=1024m CUDA_DEVICE_MEMORY_LIMIT_1=99999m");
    let [mut first, mut second] = [(); 2].map(|()| pod.tenant(variables));
    first.must("take plain 600");
    assert_eq!(second.status("take plain 600"), OUT_OF_MEMORY);
    let region = pod.region();
    eventually(|| region.memory(0) == 600 * MIB + 2 * CONTEXT);
    let uuid = |card: u32| gpuslice_driver::label(gpuslice_driver::simulated::card_uuid(card));
    assert_eq!(region.cards(), [(uuid(0), GIB), (uuid(1), 16 * GIB)]);
    assert_eq!([Region::SWITCH, Region::PRIORITY].map(|at| region.int(at)), [1, 1]);
    // HAMi-core needs its two semaphores open, should the container be restarted on it.
    assert_eq!([24, 2_008_920].map(|at| region.int(at)), [1, 1]);
    drop(first);
    eventually(|| region.memory(0) == CONTEXT);
    assert_eq!((second.exit_status("info"), region.memory(0)), (0, 0));
}

#[test]
fn the_policy_decides_whether_the_monitor_may_lift_the_cap() {
    let _alone = processor();
    let Some(machine) = node() else { return };
    for (policy, switch, bounds) in
        [("default", 1, 10..=30), ("default", 0, 70..=100), ("FORCE", 0, 10..=30), ("disable", 1, 70..=100)]
    {
        let pod = Pod::new(&machine, &format!("{policy}{switch}"));
        let mut tenant = pod.tenant(&format!("CUDA_DEVICE_SM_LIMIT=20 GPU_CORE_UTILIZATION_POLICY={policy}"));
        pod.region().set(Region::SWITCH, switch);
        tenant.must("work kernel 2000 500");
        assert_within([tenant.must("work kernel 2000 500")[0]], [bounds]);
    }
}

#[test]
fn the_monitors_block_holds_unless_the_pod_of_high_priority_takes_turns() {
    let Some(machine) = node() else { return };
    let (low, high) = (Pod::new(&machine, "low"), Pod::new(&machine, "high"));
    let mut tenant = low.tenant("CUDA_DEVICE_SM_LIMIT=50");
    let mut is_blocked = || {
        let start = Instant::now();
        tenant.must("work kernel 1000 300");
        low.region().set(Region::RECENT, -1);
        tenant.must("work kernel 1000 1000");
        start.elapsed() > Duration::from_secs(6)
    };
    assert!(is_blocked());
    let mut server = high.tenant("CUDA_DEVICE_SM_LIMIT=50 CUDA_TASK_PRIORITY=0");
    server.must("launch kernel 1");
    assert!(!is_blocked() && high.region().int(Region::PRIORITY) == 0);
}

#[test]
fn the_override_file_reaches_a_process_with_no_variables() {
    let Some(machine) = node() else { return };
    let pod = Pod::new(&machine, "a");
    std::fs::write(pod.root().join("overrideEnv"), "CUDA_DEVICE_MEMORY_LIMIT=1g\r\nend\nCUDA_DEVICE_MEMORY_LIMIT=9g\n")
        .unwrap();
    assert_eq!(pod.tenant("CUDA_DEVICE_MEMORY_LIMIT=4g").must("info")[1], GIB);
    assert_eq!(pod.tenant("env -u CUDA_DEVICE_MEMORY_SHARED_CACHE").must("info")[1], GIB);
}

#[test]
fn a_slice_made_inside_a_pod_is_charged_once_and_held_to_the_pods_limits() {
    let Some(machine) = node() else { return };
    let pod = Pod::new(&machine, "a");
    let mut command = pod.command("CUDA_DEVICE_MEMORY_LIMIT=2g CUDA_DEVICE_SM_LIMIT=20", &build::public_gpuslice());
    let mut tenant = Tenant::open(command.args(["run", "--memory", "1GiB", "--"]).arg(build::tenant()));
    assert_eq!(tenant.free(), GIB - CONTEXT);
    eventually(|| pod.region().memory(0) == CONTEXT);
    assert_held(&mut tenant, "kernel", None, "kernel");
}

#[test]
fn processes_that_end_together_leave_no_use_showing() {
    let Some(machine) = node() else { return };
    let pod = Pod::new(&machine, "a");
    let tenants = [(); 6].map(|()| pod.tenant("CUDA_DEVICE_MEMORY_LIMIT=4g"));
    std::thread::scope(|scope| tenants.map(|mut tenant| drop(scope.spawn(move || tenant.exit_status("linger")))));
    assert_eq!(pod.region().memory(0), 0);
}
