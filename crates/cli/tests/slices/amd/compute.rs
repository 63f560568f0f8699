//! The cap, through each way to put work on a card.

use std::time::{Duration, Instant};

use super::portable::KERNELS;
use super::{assert_stops, machine, run, tenant};
use crate::any_card::compute::assert_held;
use crate::support::{Tenant, build, processor, stdout};

#[test]
fn every_entry_point_is_charged_and_held() {
    let _alone = processor();
    let pairs = KERNELS.map(|how| (how, how)).into_iter().chain([("kernel", "copy"), ("kernel", "fill")]);
    std::thread::scope(|threads| {
        for (spender, follower) in pairs {
            threads.spawn(move || {
                let machine = machine();
                let mut tenant = tenant(&machine, "--compute 20%");
                tenant.must("small 1");
                assert_held(&mut tenant, spender, None, follower);
            });
        }
    });
}

#[test]
fn a_stream_of_another_device_is_held() {
    let machine = machine();
    let mut tenant = Tenant::start(&mut run(&machine, "--compute 20% --device all"));
    ["open 1", "device 0", "launch kernel 60"].iter().for_each(|command| drop(tenant.must(command)));
    tenant.must("device 1");
    let start = Instant::now();
    ["sync", "launch null 0"].iter().for_each(|command| drop(tenant.must(command)));
    std::thread::sleep(Duration::from_millis(10));
    tenant.must("launch null 0");
    assert!(start.elapsed() > Duration::from_millis(140), "{:?}", start.elapsed());
}

#[test]
fn a_launch_into_a_capture_is_not_held() {
    let machine = machine();
    let mut tenant = tenant(&machine, "--compute 1%");
    // This is paid for after ten seconds.
    ["launch kernel 100", "sync"].iter().for_each(|command| drop(tenant.must(command)));
    std::thread::sleep(Duration::from_millis(10));
    let start = Instant::now();
    tenant.must("launch capture 1");
    assert!(start.elapsed() < Duration::from_secs(3), "{:?}", start.elapsed());
}

#[test]
fn a_failed_launch_is_still_the_last_error() {
    let machine = machine();
    let mut tenant = tenant(&machine, "--compute 20%");
    assert_eq!(["kernel", "null", "pointer"].map(|how| tenant.status(&format!("fail {how}"))), [400; 3]);
}

/// The simulator ends a program that asks about a stream or an event that is gone.
#[test]
fn work_in_flight_survives_a_capture_and_the_end_of_its_stream_or_device() {
    let machine = machine();
    let mut command = run(&machine, "--compute 90%");
    let flood = ["launch kernel 1"; 6];
    for ending in ["launch graph 1", "destroy", "reset"] {
        command.args(["open 0", "launch thread 20"]).args(flood).arg(ending);
    }
    let replies = stdout(command.args(["open 0", "launch null 20", "sync"]));
    assert_eq!(replies, "0\n".repeat(30));
}

#[test]
fn work_is_charged_whose_stream_ends_before_it() {
    for commands in [&["brief-thread 100"][..], &["launch kernel 100", "destroy"]] {
        let machine = machine();
        let mut tenant = tenant(&machine, "--compute 90% --name a");
        commands.iter().for_each(|command| drop(tenant.must(command)));
        std::thread::sleep(Duration::from_millis(20));
        tenant.must("info");
        assert!(machine.slice("a")["cards"][0]["gpu_seconds"].as_f64().unwrap() > 0.07, "{commands:?}");
    }
}

#[test]
fn a_queue_that_is_not_hips_cannot_be_capped() {
    let (machine, program) = (machine(), build::compile("queue", "queue.c"));
    assert_stops(&machine, &mut machine.run("--compute 50% --device 0", &program), "past HIP");
    stdout(&mut machine.run("--memory 1GiB --device 0", &program));
}
