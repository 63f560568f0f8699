//! In the place of amd-hami-core.

use std::ffi::OsStr;
use std::process::Command;

use super::{assert_stops, machine, program};
use crate::support::{GIB, MIB, Machine, OUT_OF_MEMORY, Tenant, build, can_make_namespaces, stdout};

const LIMIT: &str = "HIP_DEVICE_MEMORY_LIMIT";
const CACHE: &str = "HIP_DEVICE_MEMORY_SHARED_CACHE";

fn in_pod(machine: &Machine, program: impl AsRef<OsStr>, variables: &[(&str, &str)]) -> Command {
    let mut command = machine.preloaded(program, variables);
    command.env(CACHE, machine.path().join("cache"));
    command
}

/// With the library where the plugin puts its own.
pub fn audited(machine: &Machine, program: impl AsRef<OsStr>) -> Command {
    let mut command = machine.bare(program);
    command.env("LD_AUDIT", build::libraries().join("libgpuslice_preload.so"));
    command.env(LIMIT, "1024m").env(CACHE, machine.path().join("cache"));
    command
}

#[test]
fn sizes_are_read_as_the_plugin_writes_them() {
    for (text, bytes) in
        [("1024m", GIB), ("2G", 2 * GIB), ("010g", 10 * GIB), ("1073741824", GIB), ("0", 16 * GIB), ("1T", 16 * GIB)]
    {
        let machine = machine();
        assert_eq!(Tenant::open(&mut in_pod(&machine, program(), &[(LIMIT, text)])).must("info")[1], bytes, "{text}");
    }
    for (name, text, cause) in [
        (LIMIT, "lots", "HIP_DEVICE_MEMORY_LIMIT \"lots\""),
        ("HIP_DEVICE_MEMORY_LIMIT_1", "-1", "HIP_DEVICE_MEMORY_LIMIT_1 \"-1\""),
    ] {
        let machine = machine();
        assert_stops(&machine, in_pod(&machine, program(), &[(name, text)]).arg("open 0"), cause);
    }
}

#[test]
fn each_device_has_its_own_limit() {
    let machine = machine();
    let variables = [(LIMIT, "2g"), ("HIP_DEVICE_MEMORY_LIMIT_0", "1g"), ("ROCR_VISIBLE_DEVICES", "1,0")];
    let mut tenant = Tenant::open(&mut in_pod(&machine, program(), &variables));
    assert_eq!([tenant.must("sizes 0")[0], tenant.must("sizes 1")[0]], [GIB, 2 * GIB]);
    assert_eq!(tenant.status("take plain 1500"), OUT_OF_MEMORY);
    tenant.must("device 1");
    tenant.must("take plain 1500");
}

#[test]
fn processes_that_name_one_cache_share_the_limit() {
    let machine = machine();
    let start =
        |cache| Tenant::open(in_pod(&machine, program(), &[(LIMIT, "1024m")]).env(CACHE, machine.path().join(cache)));
    let (mut first, mut second, mut other) = (start("one"), start("one"), start("two"));
    first.must("take plain 600");
    assert_eq!(second.status("take plain 600"), OUT_OF_MEMORY);
    other.must("take plain 600");
    drop(first);
    second.must("take plain 600");
}

#[test]
fn a_login_with_no_variables_gets_the_containers_limit_cards_and_mask() {
    if !can_make_namespaces() {
        return;
    }
    let machine = machine();
    let variables = [(LIMIT, "512m"), ("ROCR_VISIBLE_DEVICES", "1"), ("HSA_CU_MASK", "0:0-7")];
    // The first process lacks the library, so it passes nothing on. The login has it, as by `/etc/ld.so.preload`.
    let script = r#"env -i LD_PRELOAD="$1" GPUSLICE_SIM="$GPUSLICE_SIM" GPUSLICE_SIM_VENDOR=hip \
        LD_LIBRARY_PATH="$LD_LIBRARY_PATH" /bin/sh -c 'echo $HSA_CU_MASK; $0 places "sizes 0"' "$0"; true"#;
    let mut container = in_pod(&machine, "unshare", &variables);
    let preload = container.get_envs().find(|(name, _)| *name == "LD_PRELOAD").unwrap().1.unwrap().to_owned();
    container.env_remove("LD_PRELOAD").args(["--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", script]);
    let sizes = format!(" {}", 512 * MIB).repeat(6);
    assert_eq!(stdout(container.arg(program()).arg(preload)), format!("0:0-7\n0 1\n0{sizes}\n"));
}

#[test]
fn a_script_under_ld_audit_keeps_its_arguments_and_its_children_are_limited() {
    let machine = machine();
    let script = machine.path().join("script");
    // Written by a child, since a file that another test's fork has open for writing cannot be run.
    let text = "#!/bin/sh\necho \"$0|$1|$2|$3|$LD_AUDIT\"; exec \"$3\" 'take plain 1024'";
    stdout(Command::new("sh").args(["-c", r#"echo "$1" >"$0" && chmod +x "$0""#]).arg(&script).arg(text));
    let output = stdout(audited(&machine, &script).args(["", "a b"]).arg(program()));
    assert_eq!(output, format!("{}||a b|{}|\n2\n", script.display(), program().display()));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_auditor_that_cannot_start_the_program_again_stops_it() {
    let machine = machine();
    let mut command = audited(&machine, "/lib64/ld-linux-x86-64.so.2");
    command.env_remove("LD_AUDIT").arg("--audit").arg(build::libraries().join("libgpuslice_preload.so"));
    assert_stops(&machine, command.arg(program()), "name it in LD_PRELOAD instead");
}
