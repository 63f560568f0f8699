//! Every way to put work on a simulated Ascend card, under a cap.

use crate::any_card::neighbours::assert_within;
use crate::support::{Tenant, processor};
use crate::vendors::Site;

#[test]
fn each_kind_of_launch_is_held_to_the_cap() {
    let entries = "kernel default-stream new-stream stub flag vector handle aicpu aicpu-args function array simt config \
                   device-args general model whole-model copy";
    let _alone = processor();
    let start = |entry| {
        let site = Site::of("cann");
        let mut tenant = site.tenant("--compute 20%");
        tenant.send(&format!("work {entry} 4000 1500"));
        (entry, tenant, site)
    };
    for (entry, mut tenant, _site) in entries.split(' ').map(start).collect::<Vec<_>>() {
        let (status, got) = tenant.reply();
        assert!(status == 0 && (12..=25).contains(&got[0]), "{entry}: {status} {got:?}");
    }
}

#[test]
fn work_that_is_only_recorded_is_left_alone() {
    for way in 0..3 {
        let site = Site::of("cann");
        let mut tenant = site.tenant("--compute 10% --name a");
        tenant.must(&format!("record {way}"));
        tenant.must("work kernel 100 1");
        assert!(site.machine.slice("a")["cards"][0]["gpu_seconds"].as_f64().unwrap() < 0.012, "{way}");
    }
}

#[test]
fn the_cap_holds_across_resets_and_contexts() {
    let (_alone, site) = (processor(), Site::of("cann"));
    let mut tenant = site.tenant("--compute 20%");
    for commands in [["reset", "context 0"], ["end-context", "open 0"], ["force-reset", "open 0"]] {
        for command in ["work kernel 2000 10", "work default-stream 2000 10"].into_iter().chain(commands) {
            tenant.must(command);
        }
        assert_within([tenant.must("work default-stream 2000 600")[0]], [12..=27]);
    }
}

#[test]
fn run_limits_time_and_never_cores() {
    let site = Site::of("cann");
    for options in ["--memory 1GiB", "--compute 30%"] {
        assert_eq!(Tenant::open(&mut site.run(options)).must("cores"), [20, 40]);
    }
}
