//! `gpuslice top`: its plain frame, and its live view in a real terminal.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use insta::assert_snapshot;
use rustix::process::{Pid, Signal, kill_process};
use unicode_width::UnicodeWidthStr;

use crate::support::{Machine, OUT_OF_MEMORY, Tenant, awaited, build, has_tool, stdout};

/// With single spaces between cells, and with the user's name and the tenants' PIDs masked.
fn tidied(frame: &str, tenants: &[&Tenant]) -> String {
    let user = stdout(Command::new("sh").args(["-c", "id -un 2>/dev/null || true"]));
    let masked = |word| match tenants.iter().position(|tenant| tenant.pid().to_string() == word) {
        Some(at) => format!("[PID{at}]"),
        None if word == user.trim() => "[USER]".into(),
        None => String::from(word),
    };
    let lines = frame.lines().map(|line| {
        let indent = &line[..line.len() - line.trim_start().len()];
        indent.to_owned() + &line.split_whitespace().map(masked).collect::<Vec<_>>().join(" ")
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn frame(machine: &Machine, faults: &str) -> String {
    let output = machine.gpuslice("top").envs([("GPUSLICE_SIM_FAULTS", faults), ("GPUSLICE_SIM_CARDS", "1")]).output();
    let output = output.unwrap();
    assert!(output.status.success());
    String::from_utf8([output.stderr, output.stdout].concat()).unwrap()
}

/// One tenant within a slice within a slice, and one in none.
fn mixed_company(machine: &Machine) -> [Tenant; 2] {
    let mut outer = machine.run("--device 0 --name team --memory 4GiB", build::gpuslice());
    let inner = outer.args("run --name job --memory 1GiB --".split(' ')).arg(build::tenant());
    let mut tenants = [inner, &mut machine.bare(build::tenant())].map(Tenant::open);
    tenants[0].must("take plain 200");
    tenants[1].must("take plain 500");
    tenants
}

#[test]
fn a_frame_has_cards_slices_and_processes() {
    let machine = Machine::simulated();
    let [sliced, mut stranger] = mixed_company(&machine);
    assert_snapshot!(tidied(&frame(&machine, "utilization=50"), &[&sliced, &stranger]), @"
    1 card, 2 slices
    NAME USER MEMORY/QUOTA COMPUTE/SHARE THROTTLED WAITED REFUSED
    0 Simulated CUDA card 840MiB/16GiB 50%
      team [USER] 270MiB/4GiB 25% 0s 0s 0
        job [USER] 270MiB/1GiB 25% 0s 0s 0
          [PID0] tenant [USER] 270MiB 25%
      outside slices 570MiB 25%
        [PID1] tenant [USER] 570MiB 25%
    ");
    stranger.must("drop");
    assert!(tidied(&frame(&machine, ""), &[&stranger]).ends_with("[PID0] tenant [USER] 70MiB ?"));
    drop(stranger);
    assert!(!frame(&machine, "").contains("outside"), "a killed process leaves nothing behind");
}

#[test]
fn what_the_driver_hides_is_unknown_and_the_rest_still_shows() {
    let machine = Machine::simulated();
    let [sliced, stranger] = mixed_company(&machine);
    let faults = ["nvmlDeviceGetComputeRunningProcesses_v3=3", "nvmlDeviceGetName=15", "nvmlInit_v2=9"];
    let frames = faults.map(|fault| tidied(&frame(&machine, fault), &[&sliced, &stranger]));
    assert_snapshot!(frames.join("\n\n"), @"
    1 card, 2 slices
    NAME USER MEMORY/QUOTA COMPUTE/SHARE THROTTLED WAITED REFUSED
    0 Simulated CUDA card 840MiB/16GiB ?
      team [USER] 270MiB/4GiB ? 0s 0s 0
        job [USER] 270MiB/1GiB ? 0s 0s 0
          [PID0] tenant [USER] ? ?
      outside slices 570MiB ?

    gpuslice: no figures for card 0: nvmlDeviceGetName failed with status 15
    1 card, 2 slices
    NAME USER MEMORY/QUOTA COMPUTE/SHARE THROTTLED WAITED REFUSED
    GPU-51000000 ? ?
      team [USER] 270MiB/4GiB ? 0s 0s 0
        job [USER] 270MiB/1GiB ? 0s 0s 0
          [PID0] tenant [USER] ? ?

    gpuslice: no figures for the cards: the NVIDIA driver is not loaded
    1 card, 2 slices
    NAME USER MEMORY/QUOTA COMPUTE/SHARE THROTTLED WAITED REFUSED
    GPU-51000000 ? ?
      team [USER] 270MiB/4GiB ? 0s 0s 0
        job [USER] 270MiB/1GiB ? 0s 0s 0
          [PID0] tenant [USER] ? ?
    ");

    let foreign = tidied(&frame(&machine, "host-pids=5000000"), &[&sliced]);
    let unnamed = format!("{} ? 570MiB", 5_000_000 + stranger.pid());
    for part in ["outside slices 570MiB", "[PID0] tenant", &unnamed] {
        assert!(foreign.contains(part), "{foreign}");
    }
}

#[test]
fn a_process_in_a_container_is_put_in_its_slice_unless_in_doubt() {
    let namespace = ["--pid", "--fork", "--kill-child"];
    if !Command::new("unshare").args(namespace).arg("true").output().is_ok_and(|it| it.status.success()) {
        return eprintln!("skipped: this test needs the right to make namespaces");
    }
    let machine = Machine::simulated();
    let mut container = machine.preloaded("unshare", &[("GPUSLICE_MEMORY", "1GiB"), ("GPUSLICE_NAME", "box")]);
    let launcher = Tenant::open(container.env("GPUSLICE_SIM_CARDS", "1").args(namespace).arg(build::tenant()));
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", launcher.pid())).unwrap();
    let pid: u32 = children.trim().parse().unwrap();
    // The simulator has it as PID 1, where a real driver has the host's PID.
    let look = || tidied(&frame(&machine, &format!("host-pids={}", pid - 1)), &[]);
    let row = format!("\n    {pid} tenant [USER] 70MiB ?");
    assert!(look().ends_with(&format!("box [USER] 70MiB/1GiB ? 0s 0s 0{row}")), "{}", look());

    let mut second = machine.bare("unshare");
    second.args(namespace).arg(build::gpuslice()).args(["run", "--device", "0", "--"]).arg(build::tenant());
    let _also_pid_one = Tenant::idle(&mut second);
    assert!(look().ends_with(&format!("outside slices 0B ?{row}")), "{}", look());
}

#[test]
fn a_refusal_is_counted_and_names_stay_text() {
    let machine = Machine::simulated();
    let program = machine.path().join("\x1b[2J\n\"\\\u{202e}");
    symlink(build::tenant(), &program).unwrap();
    let mut tenant = Tenant::open(&mut machine.run("--device 0 --memory 1GiB --name 模型\"\\", program));
    assert_eq!(tenant.status("take plain 2048"), OUT_OF_MEMORY);
    let frame = tidied(&frame(&machine, ""), &[&tenant]);
    assert!(!frame.contains(['\x1b', '\u{202e}']), "{frame:?}");
    let (before_age, _) = frame.rsplit_once(&format!(" ({}), ", tenant.pid())).unwrap();
    assert_snapshot!(before_age, @r#"
    1 card, 1 slice
    NAME USER MEMORY/QUOTA COMPUTE/SHARE THROTTLED WAITED REFUSED
    0 Simulated CUDA card 70MiB/16GiB ?
      模型"\\ [USER] 70MiB/1GiB ? 0s 0s 1
        [PID0] \u{1b}[2J\n"\\\u{202e} [USER] 70MiB ?
        refused 2GiB to \u{1b}[2J\n"\\\u{202e}
    "#);
}

#[test]
fn an_interval_that_cannot_be_used() {
    let machine = Machine::simulated();
    for interval in ["0", "-1", "NaN", "1e99", "soon"] {
        assert_eq!(
            machine.refusal(machine.gpuslice("top --interval").arg(interval)),
            format!("2 gpuslice: the interval {interval:?} is not a number of seconds from 0.1 to 3600")
        );
    }
}

/// `top` under a tmux server of its own. Afterwards, the shell tells its status and whether the terminal is as before.
struct Terminal<'a>(&'a Machine);

impl<'a> Terminal<'a> {
    fn open(machine: &'a Machine, width: u32, height: u32) -> Self {
        let script = r#"trap '' HUP; before=$(stty -g)
            sh -c 'echo $$ >$GPUSLICE_DIR/pid; exec "$0" top --interval 0.1' "$0"
            status=$?; [ "$before" = "$(stty -g)" ] && echo "status $status, restored"; read _"#;
        let terminal = Self(machine);
        let mut command = terminal.tmux(&format!("-u -f /dev/null new-session -d -x {width} -y {height} sh -c"));
        stdout(command.arg(script).arg(build::gpuslice()));
        terminal.wait_for("q quit");
        terminal
    }

    fn tmux(&self, words: &str) -> Command {
        let mut command = self.0.bare("tmux");
        command.env("LC_ALL", "C.UTF-8").arg("-S").arg(self.0.path().join("tmux")).args(words.split(' '));
        command
    }

    fn pid(&self) -> i32 {
        fs::read_to_string(self.0.path().join("pid")).unwrap().trim().parse().unwrap()
    }

    fn order(&self, words: &str) -> String {
        stdout(&mut self.tmux(words))
    }

    #[track_caller]
    fn wait_until(&self, holds: impl Fn(&str) -> bool) -> String {
        awaited(|| {
            let screen = self.order("capture-pane -p");
            if holds(&screen) { Ok(screen) } else { Err(screen) }
        })
    }

    #[track_caller]
    fn wait_for(&self, text: &str) -> String {
        self.wait_until(|screen| screen.contains(text))
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.tmux("kill-server").output();
    }
}

#[test]
fn every_way_out_restores_the_terminal() {
    for (way, status) in [("q", 0), ("Escape", 0), ("C-c", 0), ("", 143)].into_iter().filter(|_| has_tool("tmux")) {
        let machine = Machine::simulated();
        let terminal = Terminal::open(&machine, 80, 24);
        if way.is_empty() {
            kill_process(Pid::from_raw(terminal.pid()).unwrap(), Signal::TERM).unwrap();
        } else {
            terminal.order(&format!("send-keys {way}"));
        }
        terminal.wait_for(&format!("status {status}, restored"));
        assert_eq!(terminal.order("display-message -p #{alternate_on},#{cursor_flag}"), "0,1\n");
    }
}

#[test]
fn it_ends_with_its_terminal_even_if_no_signal_tells_it() {
    if !has_tool("tmux") {
        return;
    }
    let machine = Machine::simulated();
    let terminal = Terminal::open(&machine, 80, 24);
    let status = format!("/proc/{}/status", terminal.pid());
    drop(terminal);
    awaited(|| fs::read_to_string(&status).map_or(Ok(()), Err));
}

#[test]
fn the_view_follows_use_and_the_size_of_the_terminal() {
    if !has_tool("tmux") {
        return;
    }
    let machine = Machine::simulated();
    let terminal = Terminal::open(&machine, 170, 24);
    let mut tenant = machine.tenant("--memory 1GiB --name 模型模型模型模型模型模型模型模型-7");
    terminal.wait_for("70MiB/1GiB");
    tenant.must("take plain 900");
    terminal.wait_until(|screen| screen.contains("970MiB/1GiB  ■■■■■■■■■·") && screen.contains("▁▇"));

    terminal.order("resize-window -x 1 -y 1");
    terminal.wait_until(|screen| screen.chars().count() < 4);
    terminal.order("resize-window -x 48 -y 24");
    terminal.wait_until(|screen| {
        // Where the memory column ends, in cells.
        let edge = |text| {
            let line = screen.lines().find(|line| line.contains(text))?;
            Some(line.split_inclusive(text).next()?.width())
        };
        let is_narrow = screen.contains("COMPUTE/SHARE\n") && screen.contains("…") && screen.contains("型-7");
        is_narrow && edge("970MiB/1GiB") == edge("MEMORY/QUOTA")
    });
}

#[test]
fn a_full_card_can_be_scrolled() {
    if !has_tool("tmux") {
        return;
    }
    let machine = Machine::simulated();
    let _alone = crate::support::processor();
    let start = |at| Tenant::idle(&mut machine.run(&format!("--device 0 --name job-{at:03}"), build::tenant()));
    let mut tenants: Vec<_> = (0..256).map(start).collect();
    // More than NVML is first given room for.
    tenants[..140].iter_mut().for_each(|tenant| assert_eq!(tenant.status("open 0"), 0));
    assert_eq!(tidied(&frame(&machine, ""), &[]).matches("tenant [USER] 70MiB").count(), 140);
    let terminal = Terminal::open(&machine, 80, 12);
    let steps = [
        ("Up", "rows 1-10 of 515", "job-000"),
        ("p", "rows 1-10 of 259", "job-008"),
        ("NPage Down", "rows 12-21 of 259", "job-019"),
        ("End Down", "rows 250-259 of 259", "job-255"),
        ("PPage Up", "rows 239-248 of 259", "job-237"),
        ("Home", "rows 1-10 of 259", "job-000"),
    ];
    for (keys, position, slice) in steps {
        terminal.order(&format!("send-keys {keys}"));
        terminal.wait_until(|screen| screen.contains(position) && screen.contains(slice));
    }
}
