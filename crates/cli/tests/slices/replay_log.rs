//! `gpuslice replay`.

use std::process::Command;

use crate::support::{Machine, stdout};

const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream\n";
/// Its peak is 12 MiB, and a block changes streams.
const EVENTS: &str = "\
7,09:00:00.000001,allocate,0x7f00,8388608,0
8,09:00:00.000002,allocate,0x7e00,4194304,0x55aa
8,09:00:00.000003,allocate failure,(nil),99999999999999,0x55aa
7,09:00:00.000004,allocate,(nil),0,(nil)
8,09:00:00.000005,free,0x7f00,8388608,0x55aa
8,09:00:00.000006,allocate,0x7f00,2097152,0x55aa
7,09:00:00.000007,free,0x7e00,4194304,0x2
";

fn replay(machine: &Machine, log: impl AsRef<[u8]>, options: &str) -> Command {
    let path = machine.path().join("log.csv");
    std::fs::write(&path, log).unwrap();
    machine.gpuslice(&format!("replay {} {options}", path.display()))
}

/// Without the times.
fn rows(command: &mut Command) -> Vec<String> {
    let output = stdout(command);
    assert!(output.starts_with("operations: 5, never freed: 1, logged failures left out: 1\n"), "{output}");
    let row = |line: &str| {
        let [name, time, live, reserved] = line.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{output}") };
        assert!(time.parse::<u64>().unwrap() > 0, "{output}");
        format!("{name} {live} {reserved}")
    };
    output.lines().skip(2).map(row).collect()
}

#[test]
fn a_log_is_replayed_on_each_resource_and_vendor() {
    let log = [HEADER, EVENTS].concat();
    let on_cuda = rows(&mut replay(&Machine::simulated(), &log, "--resource async,cuda -r managed"));
    assert_eq!(on_cuda, ["async 12MiB 12MiB", "plain 12MiB 12MiB", "managed 12MiB unknown"]);
    for machine in ["cuda", "hip", "cann"].map(Machine::of) {
        let pools = rows(&mut replay(&machine, &log, "-r pool,pool-over-plain --initial 32MiB --device 1"));
        assert_eq!(pools, ["pool 12MiB 32MiB", "pool-over-plain 12MiB 32MiB"]);
    }
}

#[test]
fn a_log_may_have_been_through_a_spreadsheet() {
    let log = format!("\u{feff}{HEADER}\n{EVENTS}").replace(',', " , ").replace('\n', "\r\n");
    assert_eq!(rows(&mut replay(&Machine::simulated(), log.trim_end(), "-r plain")), ["plain 12MiB 12MiB"]);
}

#[test]
fn a_bad_log_is_refused_with_its_line() {
    let machine = Machine::simulated();
    let refusal = |log: &[u8], options| {
        machine.refusal(&mut replay(&machine, log, options)).replace("gpuslice: cannot replay \"[DIR]/log.csv\": ", "")
    };
    let lines = [
        "1,t,allocate,0x200",
        "1,t,malloc,0x200,8,0",
        "1,t,allocate,there,8,0",
        "1,t,allocate,0x200,-8,0",
        "1,t,allocate,0x200,18446744073709551616,0",
        "1,t,allocate,0x200,8,default",
        "1,t,allocate,(nil),8,0",
        "1,t,allocate,0x100,8,0",
        "1,t,free,0x200,8,0",
        "1,t,free,0x100,9,0",
        "1,t,allocate,0x200,18446744073709551615,0",
    ];
    let mut refusals = Vec::from(lines.map(|line| {
        let log = format!("{HEADER}1,t,allocate,0x100,8,0\n\n{line}");
        let [plain, with_crlf] = [&log, &log.replace('\n', "\r\n")].map(|log| refusal(log.as_bytes(), "-r plain"));
        assert_eq!(plain, with_crlf);
        plain
    }));
    refusals.extend([b"", HEADER.as_bytes(), EVENTS.as_bytes(), b"\xff\xfe\0"].map(|log| refusal(log, "")));
    let log = [HEADER, EVENTS].concat();
    refusals.extend(["--maximum 8", "--device 2"].map(|options| refusal(log.as_bytes(), options)));
    insta::assert_snapshot!(refusals.join("\n"), @r#"
    2 line 4: there are 4 fields, but the header has 6
    2 line 4: the action "malloc" is not allocate, free or allocate failure
    2 line 4: the pointer "there" is not a hexadecimal number
    2 line 4: the size "-8" is not a number of bytes
    2 line 4: the size "18446744073709551616" is not a number of bytes
    2 line 4: the stream "default" is not a hexadecimal number
    2 line 4: 8 bytes are allocated at a null pointer
    2 line 4: 0x100 is allocated while it is still live from line 2
    2 line 4: 0x200 is freed, but is not allocated; the log must begin before its blocks do
    2 line 4: 0x100 is freed with a size of 9, but line 2 has 8
    75 gpuslice: plain: line 4: out of memory: 16777215.99TiB was asked for, but no address space has room for 18446744073709551615 bytes
    2 it holds no allocation to replay
    2 it holds no allocation to replay
    2 line 1: the header has no column Action; it should be Thread,Time,Action,Pointer,Size,Stream
    2 line 1: the header has no column Action; it should be Thread,Time,Action,Pointer,Size,Stream
    2 gpuslice: --maximum "8" has no unit; write 8GiB or 8MiB
    2 gpuslice: there is no card 2; this process sees 2
    "#);
    let too_small = refusal(log.as_bytes(), "--maximum 10MiB");
    assert!(too_small.starts_with("75 gpuslice: pool: line 3: out of memory: 4MiB was asked for"), "{too_small}");
}
