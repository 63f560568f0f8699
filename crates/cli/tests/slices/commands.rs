//! `run`, `list`, `doctor`, `demo` and `libs` as a user meets them.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{CONTEXT, GIB, MIB, Machine, OUT_OF_MEMORY, Tenant, build, stdout, user_name};

/// The command as it is on a machine with no simulator set up.
fn unprepared(machine: &Machine, words: &str) -> Command {
    let mut command = Command::new(build::gpuslice());
    command.args(words.split(' ')).env("GPUSLICE_DIR", machine.path()).env_remove("CUDA_VISIBLE_DEVICES");
    command
}

/// `gpuslice run`, twice over.
pub fn nested(machine: &Machine, outer: &str, inner: &str) -> Command {
    let mut command = machine.run(outer, build::gpuslice());
    command.arg("run").args(inner.split_whitespace()).arg("--").arg(build::tenant());
    command
}

#[test]
fn run_becomes_the_program() {
    let machine = Machine::simulated();
    let shell = |script| {
        machine.run("--memory 1GiB", "sh").args(["-c", script]).stdout(std::process::Stdio::piped()).spawn().unwrap()
    };
    let child = shell("echo $$; exit 42");
    let (pid, output) = (child.id(), child.wait_with_output().unwrap());
    assert_eq!((output.status.code(), output.stdout), (Some(42), format!("{pid}\n").into_bytes()));
    assert_eq!(shell("kill -PIPE $$").wait().unwrap().signal(), Some(13));
}

#[test]
fn simulate_and_join_need_nothing_set_up() {
    let machine = Machine::simulated();
    let mut first =
        Tenant::open(unprepared(&machine, "run --simulate CUDA --memory 1GiB --name sim --").arg(build::tenant()));
    let _second = Tenant::open(unprepared(&machine, "run --join sim --").arg(build::tenant()));
    assert_eq!(first.free(), GIB - 2 * CONTEXT);
}

#[test]
fn a_child_with_an_empty_environment_still_finds_the_simulator() {
    let machine = Machine::simulated();
    let mut command = unprepared(&machine, "run --simulate cuda --memory 1GiB -- env -i");
    assert_eq!(Tenant::open(command.arg(build::tenant())).must("info")[1], GIB);
}

#[test]
fn list_shows_running_slices_only() {
    let machine = Machine::simulated();
    let mut tenant =
        Tenant::open(machine.gpuslice("run --memory 2GiB --compute 30 --name").arg("../a \"b\"").arg(build::tenant()));
    let idle = Tenant::idle(&mut machine.run("--device 1", build::tenant()));
    stdout(&mut machine.run("--name ended", "true"));
    tenant.must("take plain 442");
    let card = json!({
        "uuid": "GPU-51000000-0000-4000-8000-000000000000",
        "memory_limit": 2 * GIB, "memory_used": 512 * MIB, "compute_limit": 30.0, "compute_used": 0.0,
        "memory_peak": 512 * MIB, "gpu_seconds": 0.0, "refusals": 0, "last_refusal": null,
    });
    let user = user_name();
    let slice = json!({
        "name": "../a \"b\"", "user": user, "parent": null, "pids": [tenant.pid()], "cards": [card],
        "burst": false, "priority": "normal", "throttled_seconds": 0.0, "waited_seconds": 0.0,
    });
    assert_eq!(machine.list()[0], slice);
    let table = stdout(&mut machine.gpuslice("list")).replace(&format!("{:1$}", "USER", user.len()), "USER");
    let ending = |tenant: &Tenant| format!(" {}\n", tenant.pid());
    let table = table.replace(&ending(&tenant), " [PID]\n").replace(&ending(&idle), " [PID]\n");
    assert_snapshot!(table.replace(&format!("  {user:4}  GPU"), "  [ME]  GPU"), @r#"
    NAME      USER  CARD          MEMORY  PEAK    QUOTA  COMPUTE  SHARE  PIDS
    ../a "b"  [ME]  GPU-51000000  512MiB  512MiB  2GiB   0%       30%    [PID]
    tenant-1  [ME]  GPU-51010000  0B      0B      none   unknown  none   [PID]
    "#);
    drop((tenant, idle));
    assert_eq!(stdout(&mut machine.gpuslice("list")), "No slice is running.\n");
}

#[test]
fn generated_names_are_unique_and_ended_slices_leave_no_files() {
    let machine = Machine::simulated();
    let mut tenants: Vec<_> = (0..12).map(|_| Tenant::start(&mut machine.run("", build::tenant()))).collect();
    tenants.iter_mut().for_each(|tenant| drop(tenant.must("cards")));
    assert_eq!(machine.list().len(), 12);
    drop(tenants);
    stdout(&mut machine.run("", "true"));
    let files = gpuslice_ledger::Folder::named(machine.path()).files().unwrap();
    assert_eq!(files.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>(), ["true-1"]);
}

#[test]
fn a_straggler_does_not_land_in_a_later_slice_of_the_same_name() {
    let machine = Machine::simulated();
    let address = stdout(machine.run("--name reused --memory 1GiB", "printenv").arg("GPUSLICE_SLICE"));
    let _later = machine.tenant("--name reused --memory 8GiB");
    let refusal =
        machine.refusal(machine.preloaded(build::tenant(), &[("GPUSLICE_SLICE", address.trim())]).arg("open 0"));
    assert!(refusal.starts_with("78 gpuslice: no slice is running"), "{refusal}");
}

#[test]
fn a_slice_inside_a_slice_is_held_to_both() {
    let machine = Machine::simulated();
    let mut outer = machine.tenant("--memory 2GiB --name outer");
    let mut inner = Tenant::open(&mut nested(&machine, "--join outer", "--memory 1GiB --name inner"));
    assert_eq!(inner.status("take plain 1024"), OUT_OF_MEMORY);
    outer.must("take plain 1500");
    assert_eq!(inner.status("take plain 600"), OUT_OF_MEMORY);
    assert_eq!((machine.used("inner"), machine.used("outer")), (vec![CONTEXT], vec![1500 * MIB + 2 * CONTEXT]));
    let mut unlimited = Tenant::open(&mut nested(&machine, "--memory 1GiB --compute 20%", ""));
    assert_eq!(unlimited.must("info")[1], GIB);
    crate::any_card::compute::assert_held(&mut unlimited, "kernel", None, "kernel");
}

#[test]
fn a_slice_inside_a_slice_cannot_ask_for_more() {
    let machine = Machine::simulated();
    let _roomy = machine.tenant("--name roomy");
    let attempts = ["--memory 2GiB", "--compute 31%", "--device 1", "--join roomy"];
    let refusal = |inner| machine.refusal(&mut nested(&machine, "--memory 1GiB --compute 30% --name outer", inner));
    assert_snapshot!(attempts.map(refusal).join("\n"), @r#"
    78 gpuslice: a slice cannot raise its limits: "outer" has 1GiB, not 2GiB; ask for less
    78 gpuslice: a slice cannot raise its limits: "outer" has 30%, not 31%; ask for less
    2 gpuslice: there is no card "1"; give an index from 0 to 0, a UUID, auto:N or all
    78 gpuslice: a program cannot leave its slice, "outer"; join "roomy" from outside
    "#);
}

#[test]
fn doctor_proves_the_limits_and_notices_when_one_fails() {
    let machine = Machine::simulated();
    let report = stdout(&mut unprepared(&machine, "doctor --simulate cuda"));
    assert_eq!(report.matches("was refused at 998MiB").count(), 4, "{report}");
    let blind = machine.gpuslice("doctor").env("GPUSLICE_SIM_FAULTS", "no-device-files").output().unwrap();
    assert_eq!(blind.status.code(), Some(78));
    assert!(String::from_utf8(blind.stdout).unwrap().contains("FAILED memory                 a context was made, but"));
}

#[test]
fn demo_says_first_that_it_uses_the_simulator() {
    let machine = Machine::simulated();
    // The simulator's NVML finds no card until it is asked to, so this hides any real one.
    let mut demo = unprepared(&machine, "demo --seconds 2");
    let output = stdout(demo.env("LD_LIBRARY_PATH", build::libraries().join("simulator")));
    assert!(output.starts_with("There is no GPU here, so this demo uses the simulator.\n"), "{output}");
    assert_eq!(output.matches(", refused").count(), 3, "{output}");
}

#[test]
fn every_command_has_examples() {
    let machine = Machine::simulated();
    for command in ["", "run", "list", "set", "setup", "top", "metrics", "kube", "doctor", "demo", "replay", "libs"] {
        let help = stdout(&mut machine.gpuslice(&format!("{command} --help")));
        assert!(
            help.split("Example").nth(1).is_some_and(|rest| rest.contains(&format!("gpuslice {command}"))),
            "{help}"
        );
    }
}

#[test]
fn the_man_pages_and_the_completions_know_the_options() {
    let machine = Machine::simulated();
    stdout(machine.gpuslice("manuals").arg(machine.path()));
    let share = machine.path().join("share");
    for file in ["man/man1/gpuslice-run.1", "zsh/site-functions/_gpuslice", "fish/vendor_completions.d/gpuslice.fish"] {
        assert!(std::fs::read_to_string(share.join(file)).unwrap().contains("overcommit"), "{file}");
    }
    let script = "source bash-completion/completions/gpuslice; COMP_WORDS=(gpuslice run --mem) COMP_CWORD=2
        _gpuslice gpuslice --mem run; echo $COMPREPLY";
    assert_eq!(stdout(machine.bare("bash").args(["-c", script]).current_dir(share)), "--memory\n");
}
