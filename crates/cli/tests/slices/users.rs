//! Several Unix users on one machine, which the administrator has set up.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::Command;

use insta::assert_snapshot;

use crate::any_card::neighbours::{assert_within, compete};
use crate::support::{Machine, Tenant, build, can_make_namespaces, is_root, processor, stdout};

const ROOT: u32 = 0;
const DAEMON: u32 = 1;
const NOBODY: u32 = 65534;

/// Each command gets the same `/var/lib`, apart from the real one, and a strict umask.
struct Shared(Machine);

impl Shared {
    fn new() -> Option<Self> {
        let machine = (is_root() && can_make_namespaces()).then(Machine::simulated)?;
        fs::create_dir(machine.path().join("lib")).unwrap();
        Some(Self(machine))
    }

    fn command(&self, user: u32, program: impl AsRef<OsStr>) -> Command {
        let script = format!(
            r#"mount --bind "$0" /var/lib && umask 077 && exec setpriv --reuid {user} --regid {user} --clear-groups "$@""#
        );
        let mut command = self.0.bare("unshare");
        command.env_remove("GPUSLICE_DIR").args(["--mount", "sh", "-c", &script]).arg(self.0.path().join("lib"));
        command.arg(program);
        command
    }

    fn gpuslice(&self, user: u32, words: &str) -> Command {
        let mut command = self.command(user, build::public_gpuslice());
        command.args(words.split_whitespace());
        command
    }

    fn tenant(&self, user: u32, options: &str) -> Tenant {
        Tenant::open(self.gpuslice(user, &format!("run --device 0 {options} --")).arg(build::tenant()))
    }

    fn set_up() -> Option<Self> {
        Self::new().inspect(|machine| drop(stdout(&mut machine.gpuslice(ROOT, "setup"))))
    }
}

#[test]
fn users_see_each_others_slices_only_after_the_set_up() {
    let Some(machine) = Shared::new() else { return };
    let name = format!("early-{}", std::process::id());
    let sees = |user, name: &str| stdout(&mut machine.gpuslice(user, "list")).contains(name);
    let _early = machine.tenant(DAEMON, &format!("--name {name}"));
    assert!(!sees(NOBODY, &name));
    assert_snapshot!(machine.0.refusal(&mut machine.gpuslice(NOBODY, "setup")), @r#"78 gpuslice: cannot set up "/var/lib/gpuslice": Permission denied (os error 13); run this as root"#);
    stdout(&mut machine.gpuslice(ROOT, "setup"));
    let _late = machine.tenant(DAEMON, "--name late");
    assert!(sees(NOBODY, "late  daemon") && sees(DAEMON, &name));
}

#[test]
fn users_take_turns_with_each_other() {
    let _alone = processor();
    let Some(machine) = Shared::set_up() else { return };
    let mut tenants =
        [(DAEMON, 20), (NOBODY, 70)].map(|(user, share)| machine.tenant(user, &format!("--compute {share}")));
    assert_within(compete(tenants.each_mut(), ["kernel"; 2]), [16..=24, 61..=74]);
}

#[test]
fn a_user_cannot_change_anothers_slice() {
    let Some(machine) = Shared::set_up() else { return };
    let mut theirs = machine.tenant(DAEMON, "--memory 12GiB --name train");
    let attempts = [
        "set train --memory 1GiB",
        "run --join train true",
        "run --name train true",
        "run --device 0 --memory 8GiB true",
    ];
    assert_snapshot!(attempts.map(|words| machine.0.refusal(&mut machine.gpuslice(NOBODY, words))).join("\n"), @r#"
    78 gpuslice: the slice "train" belongs to another user; only its owner or root can enter or change it
    78 gpuslice: the slice "train" belongs to another user; only its owner or root can enter or change it
    2 gpuslice: the name "train" belongs to another user; choose another --name
    75 gpuslice: Simulated CUDA card (GPU-51000000) has room for 4GiB of its 16GiB, not for 8GiB: "train" of daemon has 12GiB; ask for less, or use --wait or --overcommit
    "#);
    for script in ["rm -f train.gpuslice", "truncate -s 0 train.gpuslice", "mv train.gpuslice x", "rm -f turns-1"] {
        let mut command = machine.command(NOBODY, "sh");
        let output = command.args(["-c", &format!("cd /var/lib/gpuslice || exit 0; {script}")]).output().unwrap();
        assert!(!output.status.success(), "{script}");
    }
    assert_eq!(theirs.must("info")[1], 12 << 30);
    stdout(&mut machine.gpuslice(ROOT, "set train --memory 1GiB"));
    assert_eq!(theirs.must("info")[1], 1 << 30);
}

#[test]
fn the_name_of_anothers_ended_slice_is_free() {
    let Some(machine) = Shared::set_up() else { return };
    drop(machine.tenant(DAEMON, "--name train"));
    let mut tenant = machine.tenant(NOBODY, "--name train");
    stdout(&mut machine.gpuslice(NOBODY, "set train --memory 1GiB"));
    assert_eq!(tenant.must("info")[1], 1 << 30);
    for user in [DAEMON, NOBODY] {
        assert!(machine.0.refusal(&mut machine.gpuslice(user, "run --name train true")).starts_with("2 "));
    }
}

#[test]
fn in_a_named_folder_that_is_set_up_variables_do_not_join_two_users() {
    let Some(machine) = is_root().then(Machine::simulated) else { return };
    stdout(&mut machine.gpuslice("setup"));
    let [mut first, _second] = [(DAEMON, "8GiB"), (NOBODY, "1GiB")].map(|(user, quota)| {
        Tenant::open(machine.preloaded(build::tenant(), &[("GPUSLICE_MEMORY", quota)]).uid(user).gid(user))
    });
    assert_eq!(first.must("info")[1], 8 << 30);
}

#[test]
fn what_is_planted_for_the_simulator_or_the_set_up_is_left_alone() {
    let machine = Machine::simulated();
    let [control, precious, link] = ["simulator/cuda", "precious", "link"].map(|name| machine.path().join(name));
    fs::write(&precious, "keep").unwrap();
    fs::remove_file(&control).unwrap();
    symlink(&precious, &control).unwrap();
    let mut tenant = Tenant::start(&mut machine.run("--name a", build::tenant()));
    assert_ne!(tenant.status("open 0"), 0);
    assert_eq!(fs::read_to_string(&precious).unwrap(), "keep");

    fs::remove_file(&control).unwrap();
    stdout(Command::new("mkfifo").arg(&control));
    assert!(
        stdout(
            Command::new("timeout").arg("20").arg(build::gpuslice()).arg("list").env("GPUSLICE_DIR", machine.path())
        )
        .contains("\na ")
    );

    symlink(machine.path().join("simulator"), &link).unwrap();
    assert!(machine.refusal(machine.gpuslice("setup").env("GPUSLICE_DIR", link)).starts_with("78 "));
}
