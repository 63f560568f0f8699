//! Every way to take memory on simulated Ascend cards, and to ask about it.

use gpuslice_driver::simulated::card_number;

use crate::support::{GIB, MIB, OUT_OF_MEMORY, Tenant};
use crate::vendors::Site;

const ROUTES: &str =
    "plain configured cached policy dvpp dvpp-flag managed mbuf buff physical physical-by-policy mapped retained";

fn with_faults(site: &Site, options: &str, faults: &str) -> Tenant {
    Tenant::open(site.run(options).env("GPUSLICE_SIM_FAULTS", faults))
}

#[test]
fn each_route_is_charged_once_and_refunded_once_however_the_runtime_calls_itself() {
    for faults in ["", "symbolic"] {
        let site = Site::of("cann");
        let mut tenant = with_faults(&site, "--memory 1GiB", faults);
        for route in ROUTES.split(' ') {
            for held in [300, 600] {
                tenant.must(&format!("take {route} 300"));
                assert_eq!(tenant.free(), (896 - held) * MIB, "{route} {faults}");
            }
            assert_eq!(tenant.status(&format!("take {route} 426")), OUT_OF_MEMORY, "{route} {faults}");
            for held in [300, 0] {
                tenant.must("drop");
                assert_eq!(tenant.free(), (896 - held) * MIB, "{route} {faults}");
            }
        }
    }
}

#[test]
fn whole_pages_are_charged_and_host_memory_is_not() {
    let site = Site::of("cann");
    let mut tenant = site.tenant("--memory 2GiB --name a");
    for (command, held) in [("padded 64", 66), ("giant 1", 1090), ("host 1500", 1090), ("physical-on-host 1500", 1090)]
    {
        tenant.must(&format!("take {command}"));
        assert_eq!(site.machine.used("a"), [held * MIB], "{command}");
    }
}

#[test]
fn memory_is_charged_to_the_physical_card_that_it_is_on() {
    let site = Site::of("cann");
    let mut tenant = site.tenant("--memory 1GiB --device 1,0 --name a");
    assert_eq!(tenant.must("physical 1"), [u64::from(card_number(1))]);
    assert_eq!(site.machine.slice("a")["cards"][0]["uuid"], format!("NPU-{}", card_number(1)));
    for command in ["take physical-on-1 200", "take configured-on-1 100", "take plain 50"] {
        tenant.must(command);
    }
    assert_eq!(site.machine.used("a"), [300 * MIB, 50 * MIB]);
    tenant.must("select 1");
    tenant.must("drop");
    assert_eq!(site.machine.used("a"), [300 * MIB, 0]);
}

#[test]
fn a_native_failure_keeps_its_code_and_changes_no_charge() {
    let site = Site::of("cann");
    let mut tenant = with_faults(&site, "--memory 1GiB", "rtMemAlloc=507899,rtMallocPhysical=107000,rtFree=507000");
    assert_eq!([tenant.status("take configured 500"), tenant.status("take physical 500")], [507_899, 107_000]);
    tenant.must("take plain 600");
    assert_eq!((tenant.status("drop"), tenant.free()), (507_000, 296 * MIB));
}

#[test]
fn a_pool_is_charged_for_what_it_keeps() {
    let site = Site::of("cann");
    let mut tenant = site.tenant("--memory 1GiB");
    assert_eq!([tenant.status("take pool 600"), tenant.status("take pool 600")], [0, OUT_OF_MEMORY]);
    tenant.must("drop");
    assert_eq!(tenant.status("take plain 600"), OUT_OF_MEMORY);
    // The pool cannot use what it has kept for another size, so it has to give that back.
    for command in ["take pool 600", "drop", "ask-with-no-context", "take pool 700"] {
        tenant.must(command);
    }
    assert_eq!(tenant.free(), 196 * MIB);
    for command in ["drop", "trim", "take plain 1024", "drop", "take pool 800", "drop", "end-pool", "take plain 1024"] {
        tenant.must(command);
    }
}

#[test]
fn shared_memory_is_charged_once_for_as_long_as_anybody_has_it() {
    let site = Site::of("cann");
    let (mut owner, mut other) = (site.tenant("--memory 1GiB --name a"), site.tenant("--join a"));
    owner.must("take physical 64");
    other.must(&format!("import {}", owner.must("export")[0]));
    assert_eq!(site.machine.used("a"), [64 * MIB]);
    owner.must("drop");
    assert_eq!((site.machine.used("a"), owner.free()), (vec![64 * MIB], 832 * MIB));
    other.must("unimport");
    assert_eq!((site.machine.used("a"), owner.free()), (vec![0], 896 * MIB));
}

#[test]
fn a_reset_refunds_only_when_the_device_has_ended() {
    let site = Site::of("cann");
    let mut tenant = site.tenant("--memory 1GiB --name a");
    let steps = [
        ("open 0", 0),
        ("take plain 100", 100),
        ("reset", 100),
        ("context 0", 100),
        ("take plain 200", 300),
        ("reset", 300),
        ("end-context", 0),
        ("open 0", 0),
        ("take mapped 400", 400),
        ("force-reset", 0),
    ];
    for (command, held) in steps {
        tenant.must(command);
        assert_eq!(site.machine.used("a"), [held * MIB], "{command}");
    }
}

#[test]
fn a_small_pool_an_empty_one_and_a_rejected_type_never_show_the_quota() {
    let site = Site::of("cann");
    let mut tenant = site.tenant("--memory 4GiB --device all");
    tenant.must("take plain 1024");
    for (query, answer) in [("pool 8", [512, 512]), ("pool 0", [0, 0]), ("typed-info 1", [3968, 4096])] {
        assert_eq!(tenant.must(query), answer, "{query}");
    }
    for query in ["pool 1", "pool 13", "plain-info", "typed-info 0"] {
        assert_eq!(tenant.must(query), [2944, 4096], "{query}");
    }
    assert_eq!([tenant.status("pool 10"), tenant.status("pool 99")], [207_000, 107_016]);
}

#[test]
fn dcmi_shows_the_quota_on_the_slices_cards() {
    for (faults, query) in [("", "hbm"), ("no-hbm", "ddr"), ("ascend-950", "hbm-v2")] {
        let site = Site::of("cann");
        let mut tenant = with_faults(&site, "--memory 4GiB --device 1", faults);
        tenant.must("take plain 1024");
        assert_eq!(tenant.must(&format!("{query} 1")), [1024 + 128, 4096]);
        assert_eq!(tenant.must(&format!("{query} 0")), [0, 16 * GIB / MIB]);
    }
}

#[test]
fn what_cannot_be_enforced_stops_the_program() {
    let site = Site::of("cann");
    let refusal = |faults: &str, program: &str| {
        let mut command = site.machine.run("--memory 1GiB --device 0", "sh");
        command.args(["-c", &format!("echo open 0 | {program} \"$0\"")]).arg(crate::support::build::portable("cann"));
        site.machine.refusal(command.env("GPUSLICE_SIM_FAULTS", faults))
    };
    insta::assert_snapshot!(
        [refusal("rtGetDevicePhyIdByIndex=107001", ""), refusal("deepbind", ""), refusal("", "ASCEND_RT_VISIBLE_DEVICES=1")].join("\n"),
        @"
    78 gpuslice: CANN does not tell which card device 0 is (status 107001), so the limits cannot be enforced; check the driver with `npu-smi info`
    78 gpuslice: a device was selected past the calls of CANN's runtime (as under RTLD_DEEPBIND), so the limits cannot be enforced; load CANN in the ordinary way
    78 gpuslice: NPU-1000007 is not one of the slice's cards, 16 at most; name it with --device
    "
    );
}
