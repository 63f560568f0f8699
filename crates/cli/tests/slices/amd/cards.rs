//! Which cards a slice has, and how the commands show them.

use serde_json::Value;

use super::{FAULTS, assert_stops, machine, program, run, tenant};
use crate::support::{CONTEXT, GIB, MIB, Machine, Tenant, build, stdout};

const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const MASK: (&str, &str) = ("HSA_CU_MASK", "0:0-7;1:8-15");
const FOUR: (&str, &str) = ("GPUSLICE_SIM_CARDS", "4");

#[test]
fn the_variables_choose_the_cards_as_hip_reads_them() {
    let machine = machine();
    for (variables, cards) in [
        (&[(ROCR, "2,0")][..], "2 0"),
        (&[(ROCR, "3,GPU-51A1,3,0")], "3 1"),
        (&[(HIP, "1,1,2,9,0")], "1 2"),
        (&[(CUDA, "3")], "3"),
        (&[(HIP, "1"), (CUDA, "3")], "1"),
        (&[(ROCR, "3,2"), (HIP, "1")], "2"),
        (&[(ROCR, "3,2"), (CUDA, "GPU-51a3000000000000")], "3"),
        (&[(ROCR, "3,2"), (HIP, "1,0"), MASK], "2 3"),
    ] {
        let mut command = run(&machine, "--memory 1GiB");
        command.envs([FOUR]).envs(variables.iter().copied()).args(["places", "take plain 1"]);
        assert_eq!(stdout(&mut command), format!("0 {cards}\n0\n"), "{variables:?}");
    }
    assert_stops(&machine, run(&machine, "").envs([(ROCR, "1"), (HIP, "1")]), "names no whole card");
}

#[test]
fn a_mask_keeps_meaning_the_same_cards() {
    let machine = machine();
    let seen = |device: &str, variables: &[(&str, &str)]| {
        let mut command = machine.run(&format!("--simulate hip --device {device}"), "env");
        command.env_remove("GPUSLICE_SIM").env_remove("LD_PRELOAD");
        let script = format!("echo ${ROCR}/${HIP}/$HSA_CU_MASK; exec $0 places");
        stdout(
            command.envs([FOUR]).envs(variables.iter().copied()).args(["-i", "/bin/sh", "-c", &script]).arg(program()),
        )
    };
    assert_eq!(seen("2", &[(ROCR, "3,2")]), "2//\n0 2\n");
    assert_eq!(seen("2", &[MASK]), "/2/0:0-7;1:8-15\n0 2\n");
    assert_eq!(seen("2", &[(ROCR, "3,2"), MASK]), "3,2/1/0:0-7;1:8-15\n0 2\n");
    assert_eq!(seen("0", &[(ROCR, "3,2"), MASK]), "3,2,0/2/0:0-7;1:8-15\n0 0\n");
}

#[test]
fn a_program_counts_among_its_slices_cards_and_gets_no_other() {
    let machine = machine();
    let within = |setting: &str| {
        let mut command = machine.run("--memory 1GiB --device 1", "env");
        command.arg(setting).arg(program()).args(["places", "take plain 1"]);
        command
    };
    assert_eq!(stdout(&mut within("HIP_VISIBLE_DEVICES=0")), "0 1\n0\n");
    assert_stops(&machine, &mut within("ROCR_VISIBLE_DEVICES=0"), "AMD-1000003 is not one of the slice's cards");
}

#[test]
fn partitions_with_one_address_are_told_apart() {
    let machine = machine();
    let mut tenant = Tenant::open(run(&machine, "--memory 1GiB --device 1 --name part").env(FAULTS, "partitions"));
    tenant.must("take managed 100");
    assert_eq!(tenant.must("info"), [GIB - CONTEXT - 100 * MIB, GIB]);
}

#[test]
fn the_commands_show_cards_and_the_processes_outside_any_slice() {
    let machine = machine();
    let (mut inside, mut outside) = (tenant(&machine, "--memory 1GiB --device 1 --name mine"), machine.bare(program()));
    inside.must("take plain 100");
    let mut outside = Tenant::open(&mut outside);
    outside.must("take plain 2000");
    let listed: Value = machine.slice("mine");
    assert_eq!(listed["cards"][0]["uuid"], "AMD-1000007");
    let shown = stdout(machine.gpuslice("top").env(FAULTS, "utilization=60"));
    for part in ["Simulated HIP card", "mine", "60%", "2.02GiB", &outside.pid().to_string()] {
        assert!(shown.contains(part), "{part}:\n{shown}");
    }
}

#[test]
fn only_a_simulated_amd_machine_has_simulated_amd_cards() {
    assert_eq!(stdout(Machine::simulated().bare(program()).arg("cards")), "100\n");
    let machine = machine();
    assert_eq!(stdout(machine.bare(build::tenant()).arg("cards")), "100\n");
    let real = machine.gpuslice("top").env_remove("GPUSLICE_SIM").env("GPUSLICE_VENDOR", "hip").output().unwrap();
    assert!(!String::from_utf8_lossy(&real.stdout).contains("Simulated"), "{real:?}");
}
