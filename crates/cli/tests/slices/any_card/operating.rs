//! What an operator does with a running card: resizing, queueing, and asking what was used.

use std::process::Stdio;

use crate::hami::pod::{Pod, Region};
use crate::support::{GIB, MIB, Machine, OUT_OF_MEMORY, build, can_make_namespaces, eventually, stdout};

#[test]
fn a_quota_can_be_lowered_and_raised_under_a_program() {
    let machine = Machine::any();
    let mut tenant = machine.tenant("--memory 4GiB --name a");
    tenant.must("take plain 2048");
    stdout(&mut machine.gpuslice("set a --memory 1GiB"));
    assert_eq!((tenant.free(), tenant.status("take plain 64")), (0, OUT_OF_MEMORY));
    stdout(&mut machine.gpuslice("set a --memory 8GiB"));
    tenant.must("take plain 4096");
    tenant.must("drop");
    let card = &machine.slice("a")["cards"][0];
    assert!(card["memory_peak"].as_u64().unwrap() > 6 * GIB, "{card}");
    assert_eq!([&card["last_refusal"]["bytes"], &card["last_refusal"]["pid"]], [64 * MIB, tenant.pid().into()]);
}

#[test]
fn one_who_waits_starts_when_the_card_is_free() {
    let machine = Machine::any();
    let holder = machine.tenant("--device 0 --memory 60%");
    let mut command = machine.run("--device 0 --memory 60% --wait", build::tenant());
    let mut waiter = command.arg("open 0").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(waiter.try_wait().unwrap().is_none());
    drop(holder);
    eventually(|| waiter.try_wait().unwrap().is_some());
    assert_eq!(waiter.wait_with_output().unwrap().stdout, b"0\n");
}

#[test]
fn the_report_has_the_gpu_time_of_a_slice_with_no_share() {
    let machine = Machine::any();
    let mut command = machine.run("--report", build::tenant());
    let output = command.args(["open 0", "busy kernel 10000 50 5"]).output().unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    assert!((0.4..0.7).contains(&crate::report::number_after(&report, "GPU time ")), "{report}");
}

#[test]
fn a_busy_pod_with_no_compute_limit_is_not_shown_as_idle() {
    let Some(machine) = can_make_namespaces().then(Machine::any) else { return };
    let pod = Pod::new(&machine, "a");
    let (mut tenant, region) = (pod.tenant("CUDA_DEVICE_MEMORY_LIMIT_0=1024m CUDA_DEVICE_SM_LIMIT=0"), pod.region());
    region.set(Region::RECENT, 0);
    tenant.send("work kernel 5000 60000");
    eventually(|| region.utilization(0) > 80);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!(region.int(Region::RECENT) == 2 && now - region.long(Region::LAST_LAUNCH) < 5);
}
