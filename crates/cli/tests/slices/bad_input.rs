//! Each kind of bad input gets one line with the cause and the remedy, and the program does not run unlimited.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use insta::assert_snapshot;

use crate::support::{Machine, Tenant, build, is_root, stdout};

fn refusals(machine: &Machine, commands: &[&str]) -> String {
    commands.iter().map(|words| machine.refusal(&mut machine.gpuslice(words))).collect::<Vec<_>>().join("\n")
}

#[test]
fn limits_that_are_malformed_or_impossible() {
    let options = [
        "--memory 8",
        "--memory lots",
        "--memory -1GiB",
        "--memory 0GiB",
        "--memory 17GiB",
        "--memory 1MiB",
        "--compute 0.3",
        "--compute 130%",
        "--compute half",
    ];
    let commands = options.map(|option| format!("run {option} -- true"));
    assert_snapshot!(refusals(&Machine::simulated(), &commands.each_ref().map(String::as_str)), @r#"
    78 gpuslice: the memory quota "8" has no unit; write 8GiB or 8MiB
    78 gpuslice: the memory quota "lots" is not a size; write it like 8GiB, 1.5GiB, 512MiB or 25%
    78 gpuslice: the memory quota "-1GiB" is not a size; write it like 8GiB, 1.5GiB, 512MiB or 25%
    78 gpuslice: the memory quota "0GiB" is zero; leave it out for no limit
    78 gpuslice: a quota of 17GiB is larger than Simulated CUDA card (GPU-51000000-0000-4000-8000-000000000000), which has 16GiB; ask for less
    78 gpuslice: a quota of 1MiB is too small for one context on this card; give it 1GiB or more
    78 gpuslice: the compute share "0.3" is ambiguous; write 30% or 0.3%
    78 gpuslice: the compute share "130%" is out of range; give 0.1% to 100%, or leave it out for no limit
    78 gpuslice: the compute share "half" is not a percentage; write it like 30%
    "#);
}

#[test]
fn cards_and_names_that_are_wrong() {
    let machine = Machine::simulated();
    let _running = machine.tenant("--name taken");
    let commands = [
        "run --device 2 -- true",
        "run --device GPU-51 -- true",
        "run --device , -- true",
        "run --device auto:3 -- true",
        "run --device auto:x -- true",
        "run --name taken -- true",
        "run --name \x1b[2J -- true",
        "run --join absent -- true",
    ];
    assert_snapshot!(refusals(&machine, &commands), @r#"
    2 gpuslice: there is no card "2"; give an index from 0 to 1, a UUID, auto:N or all
    2 gpuslice: there is no card "gpu-51"; give an index from 0 to 1, a UUID, auto:N or all
    2 gpuslice: there is no card ""; give an index from 0 to 1, a UUID, auto:N or all
    2 gpuslice: 3 cards were asked for, but 2 can be used; ask for fewer
    2 gpuslice: --device "auto:x" has no count; write it like auto:2
    2 gpuslice: a slice named "taken" is running; choose another --name, or enter that one with --join
    2 gpuslice: the name "\u{1b}[2J" has a control character; use printable ones
    2 gpuslice: no slice named "absent" is running; see `gpuslice list`
    "#);
    assert_eq!(machine.gpuslice("run --join taken --memory 1GiB -- true").output().unwrap().status.code(), Some(2));
}

#[test]
fn programs_that_are_missing_or_would_leave_the_slice() {
    let commands = [
        "run -- no-such-program",
        "run -- /etc/passwd",
        "run -- docker run --gpus all image",
        "run -- env A=1 timeout 5 /usr/bin/podman exec box sh",
        "run -- sbatch job.sh",
        "run -- srun python",
        "run -- ssh host python",
    ];
    assert_snapshot!(refusals(&Machine::simulated(), &commands), @r#"
    127 gpuslice: the program "no-such-program" was not found; check its spelling and PATH
    126 gpuslice: "/etc/passwd" is not executable; use chmod +x, or name its interpreter
    78 gpuslice: docker would start the program outside the slice; mount the output of `gpuslice libs DIR`, and set LD_PRELOAD=DIR/libgpuslice_preload.so and GPUSLICE_MEMORY in the container
    78 gpuslice: podman would start the program outside the slice; mount the output of `gpuslice libs DIR`, and set LD_PRELOAD=DIR/libgpuslice_preload.so and GPUSLICE_MEMORY in the container
    78 gpuslice: sbatch would start the program outside the slice; put `gpuslice run ... -- PROGRAM` inside the job script
    78 gpuslice: srun would start the program outside the slice; use `srun gpuslice run ... -- PROGRAM`
    78 gpuslice: ssh would start the program outside the slice; use `ssh HOST gpuslice run ... -- PROGRAM`
    "#);
}

#[test]
fn programs_that_would_not_load_the_library() {
    let machine = Machine::simulated();
    let musl = build::compile("for-musl", "tenant.c -Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1");
    let script = machine.path().join("script");
    stdout(Command::new("sh").arg("-c").arg(format!("echo '#! {} -x' > $0; chmod +x $0", musl.display())).arg(&script));
    for program in [musl, script] {
        let refusal = machine.refusal(&mut machine.run("", program));
        assert!(refusal.starts_with("78") && refusal.contains("is built for musl"), "{refusal}");
    }
    if is_root() {
        let setuid = machine.path().join("setuid");
        stdout(Command::new("install").args(["-o", "1234", "-m", "4755", "/bin/true"]).arg(&setuid));
        assert_snapshot!(machine.refusal(&mut machine.run("", setuid)), @r#"78 gpuslice: "[DIR]/setuid" is setuid, setgid or has capabilities, so it would run without the slice's library; have it start `gpuslice run ... -- PROGRAM` instead"#);
    }
}

#[test]
fn machines_on_which_a_limit_cannot_be_enforced() {
    let machine = Machine::simulated();
    let with_fault = |fault| {
        machine.refusal(machine.run("--memory 1GiB", build::tenant()).arg("open 0").env("GPUSLICE_SIM_FAULTS", fault))
    };
    let faults = ["nvmlInit_v2=9", "unified-memory", "driver-version=12010"];
    let in_container = |fault| {
        let variables = [("GPUSLICE_MEMORY", "1GiB"), ("GPUSLICE_SIM_FAULTS", fault)];
        machine.refusal(machine.preloaded(build::tenant(), &variables).arg("open 0"))
    };
    let all = [&faults.map(with_fault)[..], &["unified-memory", "new-layout"].map(in_container)].concat();
    assert_snapshot!(all.join("\n"), @"
    78 gpuslice: no GPU was found (the NVIDIA driver is not loaded); check `nvidia-smi`, or try --simulate cuda
    78 gpuslice: Simulated CUDA card (GPU-51000000-0000-4000-8000-000000000000) has unified memory, where a quota cannot be enforced; limit the program's system memory instead
    78 gpuslice: this NVIDIA driver is too old to be metered; install 535 or later
    78 gpuslice: GPU-51000000-0000-4000-8000-000000000000 has unified memory, where a quota cannot be enforced; limit the program's system memory instead
    78 gpuslice: the driver's request 0x2b has an unknown layout of 56 bytes, so memory cannot be metered; update gpuslice
    ");
}

#[test]
fn variables_that_are_malformed_stop_only_a_program_that_uses_the_gpu() {
    let machine = Machine::simulated();
    let settings = [
        ("GPUSLICE_MEMORY", "8"),
        ("GPUSLICE_MEMORY", "20GiB"),
        ("GPUSLICE_COMPUTE", "0.5"),
        ("GPUSLICE_DIR", "relative"),
        ("GPUSLICE_DIR", "/proc/nowhere"),
        ("GPUSLICE_SLICE", "mine"),
    ];
    let refusals = settings.map(|setting| {
        let variables = [("GPUSLICE_NAME", "box"), setting];
        assert_eq!(stdout(machine.preloaded("echo", &variables).arg("fine")), "fine\n");
        machine.refusal(machine.preloaded(build::tenant(), &variables).arg("open 0"))
    });
    assert_snapshot!(refusals.join("\n"), @r#"
    78 gpuslice: GPUSLICE_MEMORY "8" has no unit; write 8GiB or 8MiB
    78 gpuslice: the quota is larger than GPU-51000000-0000-4000-8000-000000000000, which has 16GiB; ask for less
    78 gpuslice: GPUSLICE_COMPUTE "0.5" is ambiguous; write 50% or 0.5%
    78 gpuslice: GPUSLICE_DIR "relative" is relative, so processes would not agree on it; give an absolute path
    78 gpuslice: cannot use "/proc/nowhere": No such file or directory (os error 2); set GPUSLICE_DIR to a local folder that you can write and that has room
    78 gpuslice: GPUSLICE_SLICE "mine" was not set by `gpuslice run`; unset it
    "#);
}

#[test]
fn a_slice_file_that_is_damaged() {
    let damages: [(u64, &[u8]); 3] = [(0, b"junk"), (24, &[0xFF; 8]), (500_000, b"longer")];
    for (offset, bytes) in damages {
        let machine = Machine::simulated();
        let mut running = Tenant::idle(machine.run("--name hurt --memory 1GiB", build::tenant()).stderr(Stdio::null()));
        let file = fs::File::options().write(true).open(machine.path().join("hurt.gpuslice")).unwrap();
        file.write_all_at(bytes, offset).unwrap();
        let line = r#"gpuslice: the slice file "[DIR]/hurt.gpuslice" is damaged; end the slice's processes and start it again"#;
        assert_eq!(refusals(&machine, &["run --join hurt -- true", "list"]), format!("78 {line}\n0 {line}"));
        assert_eq!(running.exit_status("open 0"), 78);
        stdout(&mut machine.run("--name hurt", "true"));
    }
}

#[test]
fn a_preload_library_that_has_vanished() {
    let machine = Machine::simulated();
    let library = machine.path().join("libgpuslice_preload.so");
    let script = format!("rm {}; /bin/echo unlimited", library.display());
    fs::copy(build::libraries().join("libgpuslice_preload.so"), &library).unwrap();
    let mut shell = machine.preloaded("sh", &[("GPUSLICE_MEMORY", "1GiB"), ("LD_PRELOAD", library.to_str().unwrap())]);
    assert_snapshot!(machine.refusal(shell.args(["-c", &script])), @r#"78 gpuslice: "[DIR]/libgpuslice_preload.so" is gone or unreadable, so a child would run without its limits; start the slice again, as the user that the child runs as"#);
}

/// The default folder is that of a user who does not exist, so nobody's real one is touched.
#[test]
fn a_default_folder_that_is_planted_unwritable_or_full() {
    if !is_root() {
        return;
    }
    let (machine, user) = (Machine::simulated(), 3_000_000 + std::process::id());
    let folder = std::path::PathBuf::from(format!("/tmp/gpuslice-{user}"));
    let attempt = |prelude: &str| {
        let mut shell = machine.bare("sh");
        shell.args(["-c", &format!("{prelude} exec $0 run -- true")]).arg(build::public_gpuslice());
        shell.env_remove("GPUSLICE_DIR").uid(user).gid(user);
        shell
    };
    let refusal = |prelude| machine.refusal(&mut attempt(prelude)).replace(&user.to_string(), "[UID]");
    symlink(machine.path(), &folder).unwrap();
    let linked = refusal("");
    fs::remove_file(&folder).unwrap();
    fs::create_dir(&folder).unwrap();
    let planted = refusal("");
    stdout(attempt("").env("GPUSLICE_DIR", machine.path()));
    chown(&folder, Some(user), None).unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o500)).unwrap();
    let unwritable = refusal("");
    fs::set_permissions(&folder, Permissions::from_mode(0o700)).unwrap();
    stdout(&mut attempt(""));
    let full = refusal("trap '' XFSZ; ulimit -f 8;");
    fs::remove_dir_all(&folder).unwrap();
    assert_snapshot!([linked, planted, unwritable, full].join("\n"), @r#"
    78 gpuslice: "/tmp/gpuslice-[UID]" is not private to you, and another user may have planted it; remove it, or set GPUSLICE_DIR
    78 gpuslice: "/tmp/gpuslice-[UID]" is not private to you, and another user may have planted it; remove it, or set GPUSLICE_DIR
    78 gpuslice: cannot use "/tmp/gpuslice-[UID]": Permission denied (os error 13); set GPUSLICE_DIR to a local folder that you can write and that has room
    78 gpuslice: cannot use "/tmp/gpuslice-[UID]/true-1.gpuslice": File too large (os error 27); set GPUSLICE_DIR to a local folder that you can write and that has room
    "#);
}
