//! The compute cap. These tests bound how soon work may finish, which a slow machine cannot upset.

use std::time::{Duration, Instant};

use crate::support::{Machine, Tenant, build};

const KERNELS: [&str; 7] = ["kernel", "stream", "configured", "cooperative", "graph", "thread", "context"];

/// A 60 ms kernel at 20% is paid for after 300 ms, less the 100 ms of credit that resting can earn.
#[track_caller]
pub fn assert_held(first: &mut Tenant, spender: &str, second: Option<&mut Tenant>, follower: &str) {
    let start = Instant::now();
    first.must(&format!("launch {spender} 60"));
    first.must("sync");
    // Long enough for the news that the kernel was stalled to go stale.
    std::thread::sleep(Duration::from_millis(10));
    second.unwrap_or(first).must(&format!("launch {follower} 0"));
    assert!(start.elapsed() > Duration::from_millis(170), "{follower} after {spender}: {:?}", start.elapsed());
}

fn warm(tenant: &mut Tenant, entries: &[&str]) {
    entries.iter().for_each(|entry| drop(tenant.must(&format!("launch {entry} 0"))));
    tenant.must("sync");
}

#[test]
fn every_entry_point_is_charged_and_held() {
    let machine = Machine::any();
    let mut tenant = machine.tenant("--compute 20%");
    warm(&mut tenant, &KERNELS);
    for (at, spender) in KERNELS.iter().enumerate() {
        assert_held(&mut tenant, spender, None, KERNELS[(at + 1) % KERNELS.len()]);
    }
    for transfer in ["copy", "upload", "fill"] {
        assert_held(&mut tenant, "kernel", None, transfer);
    }
}

#[test]
fn a_long_launch_of_a_kernel_that_was_always_short_is_charged() {
    let machine = Machine::any();
    let mut tenant = machine.tenant("--compute 20%");
    warm(&mut tenant, &["flood"]);
    for _ in 0..3 {
        assert_held(&mut tenant, "flood", None, "kernel");
    }
}

#[test]
fn processes_share_one_cap() {
    let machine = Machine::any();
    let (mut first, mut second) = (machine.tenant("--compute 20% --name both"), machine.tenant("--join both"));
    warm(&mut second, &["kernel"]);
    assert_held(&mut first, "kernel", Some(&mut second), "kernel");
}

#[test]
fn blocking_launches_are_charged() {
    let machine = Machine::any();
    let mut tenant = Tenant::open(machine.run("--compute 20%", build::tenant()).env("CUDA_LAUNCH_BLOCKING", "1"));
    warm(&mut tenant, &["kernel"]);
    assert_held(&mut tenant, "kernel", None, "kernel");
}

#[test]
fn graph_replay_gets_its_share() {
    let machine = Machine::any();
    let busy = machine.tenant("--compute 30%").must("busy graph 4000 120 1")[0];
    assert!((15..=35).contains(&busy), "{busy}%");
}

#[test]
fn a_program_that_never_synchronizes_is_held() {
    let machine = Machine::any();
    let mut tenant = machine.tenant("--compute 50%");
    tenant.must("busy kernel 0 200 200");
    let busy = tenant.must("busy kernel 10000 150 150")[0];
    assert!((25..=62).contains(&busy), "{busy}%");
}

#[test]
fn a_new_stream_for_each_task_is_held() {
    let machine = Machine::any();
    let mut tenant = machine.tenant("--compute 20%");
    warm(&mut tenant, &["kernel"]);
    let start = Instant::now();
    tenant.must("streams 64 20");
    assert!(start.elapsed() > Duration::from_millis(200), "{:?}", start.elapsed());
}

#[test]
fn a_capture_beside_running_work_succeeds() {
    let machine = Machine::any();
    let mut tenant = machine.tenant("--compute 60%");
    for mode in 0..3 {
        assert_eq!(tenant.must(&format!("capture {mode}")), [60]);
    }
}

#[test]
fn a_kernel_that_waits_for_a_later_launch_gets_it() {
    let machine = Machine::any();
    let mut tenant = machine.tenant("--compute 60%");
    assert_eq!(tenant.must("rendezvous other 200"), [1]);
    assert_eq!(tenant.must("rendezvous same 5"), [1]);
}

#[test]
fn ranks_that_wait_for_each_other_finish() {
    let machine = Machine::any();
    let (mut first, mut second) = (machine.tenant("--compute 40% --name ranks"), machine.tenant("--join ranks"));
    let [pid, fd] = first.must("share handle 2")[..] else { panic!() };
    second.must(&format!("import handle {pid} {fd} 2"));
    first.send("rank 0 50");
    assert_eq!(second.must("rank 1 50"), [50]);
    assert_eq!(first.reply(), (0, vec![50]));
}

#[test]
fn streams_and_contexts_may_go_while_their_work_is_sampled() {
    let machine = Machine::any();
    let mut tenant = machine.tenant("--compute 20%");
    assert_eq!(tenant.must("streams 300"), [30000]);
    for command in ["launch kernel 20", "reset", "open 0", "launch kernel 0"] {
        tenant.must(command);
    }
    assert_held(&mut tenant, "kernel", None, "kernel");
}

#[test]
fn list_shows_use_under_a_cap_and_unknown_without() {
    let machine = Machine::any();
    let (mut capped, mut free) = (machine.tenant("--compute 50% --name a"), machine.tenant("--memory 1GiB --name b"));
    free.must("busy kernel 2000 20 1");
    capped.must("busy kernel 2000 300 1");
    let slices = machine.list();
    let used = slices[0]["cards"][0]["compute_used"].as_f64().unwrap();
    assert!((10.0..=55.0).contains(&used), "{used}");
    assert!(slices[1]["cards"][0]["compute_used"].is_null());
}
