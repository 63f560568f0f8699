//! Pods as HAMi's Ascend plugin sets them up, and the files that its exporter reads.

use std::fs;
use std::process::Command;

use gpuslice_driver::simulated::card_number;

use crate::any_card::neighbours::{assert_within, compete};
use crate::support::{GIB, MIB, OUT_OF_MEMORY, Tenant, build, eventually, processor, stdout};
use crate::vendors::Site;

/// `variables` are split at commas, and `NPU_` goes before each. `DIR` in them is the machine's folder.
fn in_pod(site: &Site, mut command: Command, pod: &str, variables: &str) -> Command {
    let all = format!("GLOBAL_SHM_PATH=DIR/node/global_registry,LOCAL_SHM_PATH=DIR/{pod}/vnpu_local_shmem,{variables}");
    for (name, value) in all.split(',').filter_map(|variable| variable.split_once('=')) {
        command.env(format!("NPU_{name}"), value.replace("DIR", site.machine.path().to_str().unwrap()));
    }
    command
}

fn pod(site: &Site, name: &str, variables: &str) -> Command {
    in_pod(site, site.preloaded(&[]), name, variables)
}

fn tenant(site: &Site, name: &str, variables: &str) -> Tenant {
    Tenant::open(&mut pod(site, name, variables))
}

/// The memory limit, the compute limit and the use of each card, as the exporter reads them.
fn exported(site: &Site, file: &str) -> (u64, u64, [u64; 2]) {
    let bytes = fs::read(site.machine.path().join(file)).unwrap();
    let word = |at: usize| u32::from_ne_bytes(bytes[at..at + 4].try_into().unwrap());
    let long = |at: usize| u64::from_ne_bytes(bytes[at..at + 8].try_into().unwrap());
    assert_eq!((bytes.len(), word(6220)), (6512, 1));
    let slots = || (0..64).map(|slot| 1080 + 80 * slot).filter(|&at| word(at + 72) == 1 && word(at) > 0);
    let used = [0, 1].map(|card| slots().map(|at| long(at + 8 + 8 * card)).sum());
    assert_eq!(long(8), used.iter().sum::<u64>());
    (long(0), long(16), used)
}

fn file_of(card: u32) -> String {
    format!("a/vnpu_local_shmem.device-{}", card_number(card))
}

#[test]
fn a_pod_with_half_a_card_is_refused_at_its_half() {
    let site = Site::of("cann");
    for variables in
        ["MEMORY_LIMIT_MB= 8192 ", "MEM_QUOTA=8192", "MEMORY_LIMIT_MB=8GiB", "MEMORY_LIMIT_MB=9000,MEM_QUOTA=8192"]
    {
        let mut tenant = tenant(&site, "a", variables);
        assert_eq!(tenant.must("info"), [8 * GIB - 128 * MIB, 8 * GIB], "{variables}");
        assert_eq!(tenant.status("take plain 12288"), OUT_OF_MEMORY);
        assert_eq!([tenant.status("take plain 8192"), tenant.status("take plain 1")], [0, OUT_OF_MEMORY]);
    }
}

#[test]
fn the_local_path_names_the_quota_group() {
    let site = Site::of("cann");
    let [mut first, mut same, mut other] = ["a", "a", "b"].map(|name| tenant(&site, name, "MEMORY_LIMIT_MB=1024"));
    first.must("take plain 600");
    assert_eq!([same.status("take plain 600"), other.status("take plain 600")], [OUT_OF_MEMORY, 0]);
}

#[test]
fn a_command_inside_the_pod_reports_its_quota_and_use() {
    let (site, variables) = (Site::of("cann"), "MEMORY_LIMIT_MB=8192,COMPUTE_LIMIT=50,SCHED_POLICY=fixed");
    let mut worker = tenant(&site, "a", variables);
    worker.must("take plain 1024");
    assert_eq!(Tenant::start(&mut pod(&site, "a", variables)).must("hbm 0"), [1024 + 128, 8192]);
    let list = stdout(in_pod(&site, site.machine.preloaded(build::gpuslice(), &[]), "a", variables).arg("list"));
    assert!(["1GiB", "8GiB", "50%"].iter().all(|figure| list.contains(figure)), "{list}");
}

#[test]
fn the_exporter_finds_a_file_for_each_card() {
    let (site, variables) = (Site::of("cann"), "MEMORY_LIMIT_MB=4096,COMPUTE_LIMIT=30");
    let (mut first, mut second) = (tenant(&site, "a", variables), Tenant::start(&mut pod(&site, "a", variables)));
    assert_eq!(exported(&site, &file_of(0)), (4 * GIB, 30, [0, 0]));
    second.must("open 1");
    first.must("take plain 1024");
    second.must("take plain 2048");
    eventually(|| [0, 1].map(|card| exported(&site, &file_of(card)).2) == [[GIB, 0], [2 * GIB, 0]]);
    assert!(!site.machine.path().join("a/vnpu_local_shmem").exists());
    drop(second);
    eventually(|| exported(&site, &file_of(1)).2 == [0, 0]);
    assert_eq!(first.finish(), 0);
    assert_eq!(exported(&site, &file_of(0)).2, [0, 0]);
}

#[test]
fn the_older_exporter_finds_one_file_for_all_cards() {
    let site = Site::of("cann");
    let mut tenant = tenant(&site, "a", "MEM_QUOTA=4096,PRIORITY=20");
    for command in ["select 1", "take plain 2048", "select 0", "take plain 1024"] {
        tenant.must(command);
    }
    eventually(|| exported(&site, "a/vnpu_local_shmem") == (4 * GIB, 20, [GIB, 2 * GIB]));
}

#[test]
fn the_time_policies_are_caps_or_weights() {
    let _alone = processor();
    let rows = [
        ("COMPUTE_LIMIT=30,SCHED_POLICY=fixed", 24..=36),
        ("COMPUTE_LIMIT=30%,SCHED_POLICY= Fixed", 24..=36),
        ("PRIORITY=30,FIXED_SHARE_RATIO=true", 24..=36),
        ("COMPUTE_LIMIT=30,SCHED_POLICY=dynamic", 75..=100),
        ("COMPUTE_LIMIT=30,SCHED_POLICY=overdraft", 75..=100),
        ("PRIORITY=30", 75..=100),
        ("MEM_QUOTA=1024,PRIORITY=0", 75..=100),
        ("COMPUTE_LIMIT=30", 75..=100),
    ];
    let started = rows.map(|(variables, bounds)| {
        let site = Site::of("cann");
        let mut tenant = tenant(&site, "a", variables);
        assert_eq!(tenant.must("cores"), if variables == "COMPUTE_LIMIT=30" { [6, 12] } else { [20, 40] });
        let is_first = site.machine.list()[0]["priority"] == "high";
        assert_eq!(is_first, variables.ends_with("overdraft"));
        tenant.send("work kernel 4000 1500");
        (variables, bounds, tenant, site)
    });
    for (variables, bounds, mut tenant, _site) in started {
        let got = tenant.reply().1[0];
        assert!(bounds.contains(&got), "{variables}: {got}");
    }
}

#[test]
fn pods_that_share_only_the_nodes_folder_split_a_card_by_weight() {
    let (_alone, site) = (processor(), Site::of("cann"));
    let mut tenants =
        [("a", "PRIORITY=10"), ("b", "COMPUTE_LIMIT=30,SCHED_POLICY=dynamic")].map(|(name, variables)| {
            Tenant::open(pod(&site, name, variables).env("GPUSLICE_DIR", site.machine.path().join(name)))
        });
    assert_within(compete(tenants.each_mut(), ["kernel"; 2]), [18..=32, 60..=79]);
}

#[test]
fn spatial_sets_and_caps_the_cores() {
    let site = Site::of("cann");
    assert_eq!(tenant(&site, "b", "").must("cores"), [1, 1]);
    let mut tenant = tenant(&site, "a", "COMPUTE_LIMIT=31");
    let steps = [
        ("select 1", [7, 13], [7, 13]),
        ("set-cores 0 20", [7, 13], [7, 13]),
        ("set-cores 1 5", [7, 5], [7, 5]),
        ("open 1", [7, 5], [7, 5]),
        ("reset-cores", [7, 13], [7, 13]),
        ("set-stream-cores 1 40", [7, 13], [7, 13]),
        ("set-stream-cores 0 2", [7, 13], [2, 13]),
        ("reset-stream-cores", [7, 13], [7, 13]),
    ];
    for (command, of_device, of_stream) in steps {
        tenant.must(command);
        assert_eq!([tenant.must("cores"), tenant.must("stream-cores")], [of_device, of_stream], "{command}");
    }
    for again in ["select 1", "context 1"] {
        tenant.must("force-reset");
        tenant.must(again);
        assert_eq!(tenant.must("cores"), [7, 13], "{again}");
    }
}

#[test]
fn spatial_holds_on_a_default_device_that_nobody_selects() {
    let site = Site::of("cann");
    let mut command = pod(&site, "a", "COMPUTE_LIMIT=50,MEMORY_LIMIT_MB=1024");
    let mut tenant = Tenant::start(command.env("GPUSLICE_SIM_FAULTS", "default-device=0"));
    assert_eq!([tenant.status("take plain 600"), tenant.status("take plain 600")], [0, OUT_OF_MEMORY]);
    assert_eq!(tenant.must("cores"), [10, 20]);
}

#[test]
fn a_cap_within_a_spatial_pod_holds_too() {
    let (_alone, site) = (processor(), Site::of("cann"));
    let mut tenant = Tenant::open(&mut in_pod(&site, site.run("--compute 20%"), "a", "COMPUTE_LIMIT=50"));
    assert_eq!(tenant.must("cores"), [10, 20]);
    assert_within([tenant.must("work kernel 2000 800")[0]], [12..=27]);
}

#[test]
fn under_spatial_a_child_that_is_forked_too_late_stops() {
    let site = Site::of("cann");
    let mut command = pod(&site, "a", "COMPUTE_LIMIT=50");
    let mut tenant = Tenant::start(command.stderr(fs::File::create(site.machine.path().join("errors")).unwrap()));
    assert_eq!(tenant.must("fork open 0"), [0]);
    tenant.must("open 0");
    for command in ["open 0", "info", "take plain 1", "work kernel 1 1"] {
        assert_eq!(tenant.must(&format!("fork {command}")), [78], "{command}");
    }
    assert!(fs::read_to_string(site.machine.path().join("errors")).unwrap().contains("was forked after its parent"));
    // Under a time policy, the runtime's own answer stands.
    assert_eq!(self::tenant(&site, "b", "SCHED_POLICY=dynamic").must("fork info"), [1]);
}

#[test]
fn bad_settings_stop_the_program_before_the_runtime_is_called() {
    let site = Site::of("cann");
    fs::create_dir(site.machine.path().join("node")).unwrap();
    std::os::unix::fs::symlink("node/global_registry", site.machine.path().join("link")).unwrap();
    let refusal = |variables: &str, change: fn(&mut Command) -> &mut Command| {
        let mut shell = site.machine.preloaded("sh", &[]);
        shell.args(["-c", "echo open 0 | \"$0\""]).arg(build::portable("cann"));
        site.machine.refusal(change(&mut in_pod(&site, shell, "a", variables)))
    };
    let settings = "COMPUTE_LIMIT=0 COMPUTE_LIMIT=101 COMPUTE_LIMIT= COMPUTE_LIMIT=0.5 MEMORY_LIMIT_MB=-1 \
        MEMORY_LIMIT_MB= MEMORY_LIMIT_MB=17592186044416 MEM_QUOTA=lots PRIORITY=high PRIORITY=inf PRIORITY=nan \
        FIXED_SHARE_RATIO=2 SCHED_POLICY=fair GLOBAL_SHM_PATH= LOCAL_SHM_PATH= LOCAL_SHM_PATH=DIR/link \
        LOCAL_SHM_PATH=/proc/none/file GLOBAL_SHM_PATH=/proc/none/file,SCHED_POLICY=fixed";
    let mut lines: Vec<_> = settings.split(' ').map(|variables| refusal(variables, |it| it)).collect();
    lines.extend([
        refusal("", |it| it.env_remove("NPU_GLOBAL_SHM_PATH")),
        refusal("", |it| it.env("CUDA_DEVICE_MEMORY_LIMIT", "1g")),
        refusal("", |it| it.env("GPUSLICE_SIM_FAULTS", "rtsSetDeviceResLimit=207000")),
        refusal("", |it| it.env("GPUSLICE_SIM_FAULTS", "cores-stay")),
    ]);
    insta::assert_snapshot!(lines.join("\n"), @r#"
    78 gpuslice: NPU_COMPUTE_LIMIT "0" is not a whole number from 1 to 100
    78 gpuslice: NPU_COMPUTE_LIMIT "101" is not a whole number from 1 to 100
    78 gpuslice: NPU_COMPUTE_LIMIT "" is not a whole number from 1 to 100
    78 gpuslice: NPU_COMPUTE_LIMIT "0.5" is not a whole number from 1 to 100
    78 gpuslice: NPU_MEMORY_LIMIT_MB "-1" is not a whole number of MiB; write it like 4096
    78 gpuslice: NPU_MEMORY_LIMIT_MB "" is not a whole number of MiB; write it like 4096
    78 gpuslice: NPU_MEMORY_LIMIT_MB "17592186044416" is too large; it counts MiB
    78 gpuslice: NPU_MEM_QUOTA "lots" is not a whole number of MiB; write it like 4096
    78 gpuslice: NPU_PRIORITY "high" is not a weight; write a number from 1 to 100
    78 gpuslice: NPU_PRIORITY "inf" is not a weight; write a number from 1 to 100
    78 gpuslice: NPU_PRIORITY "nan" is not a weight; write a number from 1 to 100
    78 gpuslice: NPU_FIXED_SHARE_RATIO "2" is neither on nor off; write 1 or 0
    78 gpuslice: NPU_SCHED_POLICY "fair" is no policy; write spatial, dynamic, fixed or overdraft
    78 gpuslice: NPU_GLOBAL_SHM_PATH "" names no file; give the path of one
    78 gpuslice: NPU_LOCAL_SHM_PATH "" names no file; give the path of one
    78 gpuslice: NPU_LOCAL_SHM_PATH "[DIR]/link" is the same file as NPU_GLOBAL_SHM_PATH; give each quota group one of its own
    78 gpuslice: the shared path "/proc/none/" cannot be used: No such file or directory (os error 2); name one that this pod can write
    78 gpuslice: the shared path "/proc/none/" cannot be used: No such file or directory (os error 2); name one that this pod can write
    78 gpuslice: NPU_GLOBAL_SHM_PATH "" is required; name a file in a folder that the node's pods share
    78 gpuslice: beside CUDA_DEVICE_MEMORY_LIMIT, the variable "NPU_GLOBAL_SHM_PATH" is from another device plugin; unset the variables of one of the two
    78 gpuslice: cannot limit the cores of device 0: CANN answers with status 207000; update CANN, or set NPU_SCHED_POLICY=fixed
    78 gpuslice: cannot limit the cores of device 0: a limit of 1 reads back as 20; update CANN, or set NPU_SCHED_POLICY=fixed
    "#);
}
