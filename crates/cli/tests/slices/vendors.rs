//! One table of slice behaviours, run against every vendor's simulated cards.

use std::process::Command;

use rustix::process::Signal;

use crate::any_card::neighbours::{assert_within, compete};
use crate::support::{GIB, MIB, Machine, OUT_OF_MEMORY, Tenant, build, can_make_namespaces, processor, stdout};

macro_rules! table {
    ($($vendor:ident)+: $behaviours:tt) => { $(table!(@one $vendor $behaviours);)+ };
    (@one $vendor:ident [$($behaviour:ident)+]) => {
        mod $vendor {
            $(#[test]
            fn $behaviour() {
                super::$behaviour(&super::Site::of(stringify!($vendor)));
            })+
        }
    };
}

table!(cuda cann hip: [
    a_quota_is_shown_and_held
    processes_share_one_quota
    a_killed_process_is_refunded
    each_card_has_a_quota_of_its_own
    other_cards_are_hidden
    a_cap_holds
    neighbours_get_their_shares
    a_running_slice_can_be_resized
    a_full_card_admits_no_more
    variables_alone_make_a_slice
    a_login_with_no_variables_shares_the_containers_quota
    the_commands_work_on_simulated_cards
]);

pub struct Site {
    pub machine: Machine,
    vendor: &'static str,
}

impl Site {
    pub fn of(vendor: &'static str) -> Self {
        Self { machine: Machine::of(vendor), vendor }
    }

    pub fn run(&self, options: &str) -> Command {
        self.machine.run(options, build::portable(self.vendor))
    }

    pub fn tenant(&self, options: &str) -> Tenant {
        Tenant::open(&mut self.run(options))
    }

    pub fn preloaded(&self, variables: &[(&str, &str)]) -> Command {
        self.machine.preloaded(build::portable(self.vendor), variables)
    }
}

fn a_quota_is_shown_and_held(site: &Site) {
    let mut tenant = site.tenant("--memory 1GiB --name a");
    let [free, total] = tenant.must("info")[..] else { panic!() };
    assert!(total == GIB && (850 * MIB..GIB).contains(&free), "{free} of {total}");
    let (at_first, steps) = (site.machine.used("a")[0], tenant.fill("plain"));
    assert_eq!(steps, (GIB - at_first) / (64 * MIB));
    assert_eq!(site.machine.used("a"), [at_first + steps * 64 * MIB]);
    assert_eq!(site.machine.slice("a")["cards"][0]["refusals"], 1);
    tenant.must("drop");
    assert_eq!([tenant.status("take plain 64"), tenant.status("take plain 64")], [0, OUT_OF_MEMORY]);
}

fn processes_share_one_quota(site: &Site) {
    let (mut first, mut second) = (site.tenant("--memory 1GiB --name a --device 1"), site.tenant("--join a"));
    let before = second.free();
    first.must("take plain 512");
    assert_eq!((second.free(), second.status("take plain 600")), (before - 512 * MIB, OUT_OF_MEMORY));
    first.must("drop");
    second.must("take plain 600");
}

fn a_killed_process_is_refunded(site: &Site) {
    let (mut first, mut second) = (site.tenant("--memory 1GiB --name a"), site.tenant("--join a"));
    second.must("take plain 700");
    second.signal(Signal::STOP);
    assert_eq!(first.status("take plain 700"), OUT_OF_MEMORY);
    drop(second);
    assert!(first.free() > 850 * MIB);
    first.must("take plain 700");
}

fn each_card_has_a_quota_of_its_own(site: &Site) {
    let mut first = site.tenant("--memory 14GiB --name a --device all");
    let mut second = Tenant::start(&mut site.run("--join a"));
    second.must("open 1");
    let before = [first.free(), second.free()];
    first.must("take plain 13312");
    second.must("take plain 12288");
    assert_eq!([first.free(), second.free()], [before[0] - 13 * GIB, before[1] - 12 * GIB]);
    assert_eq!(site.machine.used("a").iter().map(|bytes| bytes / GIB).collect::<Vec<_>>(), [13, 12]);
}

fn other_cards_are_hidden(site: &Site) {
    let mut tenant = site.tenant("--device 1 --name a");
    assert_eq!(tenant.must("cards"), [1]);
    tenant.must("take plain 12288");
    // Only the first card has room for this, and it can be named as `list` names it.
    let (mut other, first) = (site.tenant("--memory 8GiB --name b"), &site.machine.slice("b")["cards"][0]["uuid"]);
    assert_ne!(first, &site.machine.slice("a")["cards"][0]["uuid"]);
    other.must("take plain 7168");
    let mut third = site.tenant(&format!("--device {}", first.as_str().unwrap()));
    assert!((8 * GIB..9 * GIB).contains(&third.free()));
}

fn a_cap_holds(site: &Site) {
    let _alone = processor();
    let mut tenant = site.tenant("--compute 30% --name a");
    assert_within(compete([&mut tenant], ["kernel"]), [25..=34]);
    assert!((22.0..38.0).contains(&site.machine.slice("a")["cards"][0]["compute_used"].as_f64().unwrap()));
}

fn neighbours_get_their_shares(site: &Site) {
    let _alone = processor();
    let mut tenants = ["25%", "70%"].map(|share| site.tenant(&format!("--device 0 --compute {share} --burst")));
    assert_within(compete(tenants.each_mut(), ["kernel"; 2]), [19..=32, 58..=77]);
}

fn a_running_slice_can_be_resized(site: &Site) {
    let _alone = processor();
    let mut tenant = site.tenant("--memory 1GiB --compute 10% --name a");
    assert_eq!(tenant.status("take plain 1500"), OUT_OF_MEMORY);
    stdout(&mut site.machine.gpuslice("set a --memory 2GiB --compute 60%"));
    tenant.must("take plain 1500");
    assert_within([tenant.must("work kernel 2000 1000")[0]], [50..=70]);
    stdout(&mut site.machine.gpuslice("set a --memory 1GiB"));
    assert_eq!((tenant.must("info"), tenant.status("take plain 64")), (vec![0, GIB], OUT_OF_MEMORY));
}

fn a_full_card_admits_no_more(site: &Site) {
    let mut outsider = Tenant::open(&mut site.machine.bare(build::portable(site.vendor)));
    outsider.must("take plain 6144");
    let _first = site.tenant("--device 0 --memory 6GiB --name a");
    let refusal = site.machine.refusal(&mut site.run("--device 0 --memory 6GiB"));
    assert!(refusal.starts_with("75 ") && refusal.contains("\"a\""), "{refusal}");
    site.tenant("--device 0 --memory 3GiB");
}

fn variables_alone_make_a_slice(site: &Site) {
    let mut tenant = Tenant::open(&mut site.preloaded(&[("GPUSLICE_MEMORY", "25%")]));
    assert_eq!((tenant.must("info")[1], tenant.status("take plain 4200")), (4 * GIB, OUT_OF_MEMORY));
    tenant.must("take plain 3900");
}

fn a_login_with_no_variables_shares_the_containers_quota(site: &Site) {
    if !can_make_namespaces() {
        return;
    }
    // The first program holds its memory while the second answers. The shell has no library, which would put the
    // variables back.
    let script = r#"exec 3<&0; (echo open 0; echo take plain 600; sleep 60) | LD_PRELOAD=$LIBRARIES "$0" |
        { read -r _ && read -r _ && env -u GPUSLICE_MEMORY -u GPUSLICE_DIR LD_PRELOAD="$LIBRARIES" "$0" <&3; }"#;
    let preloading = site.preloaded(&[]);
    let list = preloading.get_envs().find(|(name, _)| *name == "LD_PRELOAD").unwrap().1.unwrap();
    let mut container = site.machine.bare("unshare");
    container.args(["--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", script]);
    container.arg(build::portable(site.vendor)).env("GPUSLICE_MEMORY", "1GiB").env("LIBRARIES", list);
    let mut login = Tenant::open(&mut container);
    assert_eq!((login.must("info")[1], login.status("take plain 600")), (GIB, OUT_OF_MEMORY));
}

fn the_commands_work_on_simulated_cards(site: &Site) {
    let _alone = processor();
    let command = |words: &str| {
        let mut command = Command::new(build::gpuslice());
        command.env("GPUSLICE_DIR", site.machine.path()).args(words.replace("VENDOR", site.vendor).split(' '));
        command
    };
    let report = stdout(&mut command("doctor --simulate VENDOR"));
    assert!(report.matches("was refused at").count() >= 3 && report.contains("under a cap of 25%\n"), "{report}");
    assert!(report.contains(env!("CARGO_PKG_VERSION")) && report.contains(", simulated\n"), "{report}");
    let demo = stdout(&mut command("demo --simulate VENDOR --seconds 2"));
    let got = |line: &str| line.split_whitespace().last()?.strip_suffix('%')?.parse::<f64>().ok();
    let got: Vec<_> = demo.lines().filter(|line| line.contains("refused")).filter_map(got).collect();
    assert!(matches!(got[..], [30.0..48.0, 14.0..26.0, 6.0..14.0]), "{demo}");

    let mut tenant =
        Tenant::open(command("run --simulate VENDOR --memory 2GiB --name seen").arg(build::portable(site.vendor)));
    tenant.must("take plain 1024");
    let mut joined = Tenant::open(command("run --join seen").arg(build::portable(site.vendor)));
    assert!(joined.free() < GIB);
    let [list, top] = ["list", "top --simulate VENDOR"].map(|words| stdout(&mut command(words)));
    assert!(list.contains("seen") && list.contains("2GiB"), "{list}");
    assert!(top.contains("Simulated") && top.contains("seen") && top.contains(&tenant.pid().to_string()), "{top}");
}
