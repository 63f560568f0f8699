//! Slices that are set up by variables alone, with no `gpuslice` command.

use std::os::unix::process::CommandExt;

use crate::support::{CONTEXT, GIB, MIB, Machine, OUT_OF_MEMORY, Tenant, build, can_make_namespaces, is_root};

const BOX: (&str, &str) = ("GPUSLICE_NAME", "box");

fn contained(machine: &Machine, variables: &[(&str, &str)]) -> Tenant {
    Tenant::open(&mut machine.preloaded(build::tenant(), variables))
}

#[test]
fn processes_with_the_same_variables_form_one_slice() {
    let machine = Machine::simulated();
    let [mut first, mut second] = [(); 2].map(|()| contained(&machine, &[("GPUSLICE_MEMORY", " 12.5 %\r")]));
    first.must("take plain 1024");
    assert_eq!(second.must("info")[..2], [GIB - 2 * CONTEXT, 2 * GIB]);
    assert_eq!(machine.list().len(), 1);
}

#[test]
fn limits_hold_on_the_visible_cards_of_four() {
    let machine = Machine::simulated();
    let variables = [BOX, ("GPUSLICE_MEMORY", "1GiB"), ("GPUSLICE_SIM_CARDS", "4"), ("CUDA_VISIBLE_DEVICES", "2,3")];
    let mut tenant = contained(&machine, &variables);
    tenant.must("take plain 100");
    tenant.must("open 1");
    assert_eq!(tenant.status("take plain 1000"), OUT_OF_MEMORY);
    let used = [0, 1, 2, 3].map(|card| tenant.must(&format!("nvml {card}"))[2]);
    assert_eq!(used, [0, 0, CONTEXT + 100 * MIB, CONTEXT]);
}

#[test]
fn a_process_with_no_limits_does_not_free_the_next() {
    for earlier in [&[][..], &[BOX]] {
        let machine = Machine::simulated();
        let mut first = contained(&machine, earlier);
        assert_eq!(first.must("info")[1], 16 * GIB);
        let mut second = contained(&machine, &[BOX, ("GPUSLICE_MEMORY", "1GiB")]);
        assert_eq!(second.status("take plain 1024"), OUT_OF_MEMORY);
    }
}

#[test]
fn use_above_the_quota_shows_as_nothing_free() {
    let machine = Machine::simulated();
    let mut tenant = contained(&machine, &[BOX, ("GPUSLICE_MEMORY", "4GiB")]);
    tenant.must("take plain 2048");
    let mut lower = Tenant::start(&mut machine.preloaded(build::tenant(), &[BOX, ("GPUSLICE_MEMORY", "1GiB")]));
    assert_eq!(lower.must("nvml 0"), [GIB, 0, GIB, GIB, 0, GIB]);
    assert_eq!(tenant.must("info")[..2], [0, GIB]);
}

#[test]
fn a_restarted_container_gets_its_new_limits() {
    let machine = Machine::simulated();
    for size in [1, 2] {
        assert_eq!(contained(&machine, &[("GPUSLICE_MEMORY", &format!("{size}G"))]).must("info")[1], size * GIB);
    }
}

#[test]
fn root_and_an_ordinary_user_share_the_quota_in_either_order() {
    for users in [[0, 1234], [1234, 0]].into_iter().filter(|_| is_root()) {
        let machine = Machine::simulated();
        let [mut first, mut second] = users.map(|user| {
            Tenant::open(machine.preloaded(build::tenant(), &[("GPUSLICE_MEMORY", "1GiB")]).uid(user).gid(user))
        });
        first.must("take plain 600");
        assert_eq!(second.status("take plain 600"), OUT_OF_MEMORY);
    }
}

#[test]
fn a_slice_made_inside_a_container_is_part_of_it() {
    let machine = Machine::simulated();
    let mut command = machine.preloaded(build::gpuslice(), &[BOX, ("GPUSLICE_MEMORY", "1GiB")]);
    let mut inner = Tenant::open(command.args(["run", "--"]).arg(build::tenant()));
    assert_eq!(inner.status("take plain 1024"), OUT_OF_MEMORY);
    assert_eq!(machine.used("box").iter().sum::<u64>(), CONTEXT);
}

#[test]
fn the_users_of_a_container_meet_without_a_folder_being_named() {
    let namespaces = ["--mount", "--pid", "--fork", "--mount-proc"];
    if !can_make_namespaces() {
        return;
    }
    let machine = Machine::simulated();
    // The second process starts once the first has replied twice. The first ends with the container.
    let script = r"mount -t tmpfs none /dev/shm && cd /dev/shm && mkfifo in out && exec 3<>in 4<>out || exit
        printf 'open 0\ntake plain 600\n' >&3
        setpriv --reuid 1234 $0 <in >out &
        read _ <&4; read _ <&4; $0 'open 0' 'take plain 600'";
    let mut container = machine.preloaded("timeout", &[("GPUSLICE_MEMORY", "1GiB")]);
    container.args(["--signal=KILL", "30", "unshare", "--kill-child"]);
    let output =
        container.env_remove("GPUSLICE_DIR").args(namespaces).args(["sh", "-c", script]).arg(build::tenant()).output();
    assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), "0\n2\n");
}
