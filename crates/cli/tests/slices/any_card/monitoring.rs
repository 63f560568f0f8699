//! What `top` and `metrics` take from NVML.

use crate::metrics::Page;
use crate::support::{MIB, Machine, Tenant, awaited, build, stdout};

#[test]
fn memory_outside_slices_is_told_from_that_inside() {
    /// For what the driver keeps for itself, which no slice is charged for.
    const TOLERANCE: f64 = (32 * MIB) as f64;
    let machine = Machine::any();
    let outside = || Page::of(&machine).first_card("card_memory_outside_bytes").unwrap();
    let mut stranger = Tenant::open(machine.bare(build::tenant()).env("CUDA_DEVICE_ORDER", "PCI_BUS_ID"));
    let before = outside();
    let mut sliced = machine.tenant("--device 0 --memory 2GiB --name inside");
    sliced.must("take plain 1024");
    stranger.must("take plain 512");
    let grown = outside() - before;
    let frame = stdout(&mut machine.gpuslice("top"));
    eprintln!("{frame}");
    assert!((grown - (512 * MIB) as f64).abs() < TOLERANCE, "{grown}");
    assert!(frame.contains("outside slices") && frame.contains(&format!("{} tenant", sliced.pid())));
}

#[test]
fn a_card_that_is_kept_busy_shows_as_busy() {
    let machine = Machine::any();
    let mut tenant = machine.tenant("--device 0");
    tenant.send("busy kernel 10000 6000 4");
    let command = |words| {
        let mut command = machine.gpuslice(words);
        command.env("GPUSLICE_SIM_FAULTS", "utilization=90");
        command
    };
    let busy = || Page(stdout(&mut command("metrics --once"))).first_card("card_busy_ratio");
    awaited(|| busy().filter(|ratio| (0.8..=1.0).contains(ratio)).ok_or_else(|| stdout(&mut command("top"))));
    eprintln!("{}", stdout(&mut command("top")));
}
