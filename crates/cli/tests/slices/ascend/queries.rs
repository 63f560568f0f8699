//! Memory queries keep the runtime's meaning. Each case is a process of its own, on a runtime that records its calls.

use std::fs;

use crate::support::{MIB, Machine, Tenant, build};

/// What an output holds before the query.
const UNTOUCHED: u64 = 12345;
const NULL_OUTPUT: i64 = 101;

/// In the order of `enum entry` in `recorded_runtime.h`.
#[derive(Clone, Copy, PartialEq)]
enum Entry {
    Ex,
    Rts,
    Untyped,
}

/// A status, and the free and total bytes.
type Answer = (i64, u64, u64);

const fn mib(free: u64, total: u64) -> Answer {
    (0, free * MIB, total * MIB)
}

#[derive(Clone, Copy)]
struct Case {
    /// In MiB. With `None`, no variable is set.
    quota: Option<u64>,
    policy: &'static str,
    /// In MiB, on each logical card.
    used: [u64; 2],
    /// The status and the output of `rtGetDevice`.
    device: (i64, i64),
    memory_type: u64,
    /// Whether there is a pointer for each output.
    outputs: [bool; 2],
    native: Answer,
    expected: Answer,
    device_questions: u64,
}

const CLAMPED: Case = Case {
    quota: Some(4096),
    policy: "dynamic",
    used: [1024, 2048],
    device: (0, 0),
    memory_type: 1,
    outputs: [true; 2],
    native: mib(6144, 8192),
    expected: mib(2944, 4096),
    device_questions: 1,
};
const NATIVE: Case = Case { expected: CLAMPED.native, ..CLAMPED };

const fn unchanged(memory_type: u64, native: Answer) -> Case {
    Case { memory_type, native, expected: native, device_questions: (native.0 == 0) as u64, ..CLAMPED }
}

const fn with_null(outputs: [bool; 2]) -> Case {
    Case { outputs, expected: (NULL_OUTPUT, UNTOUCHED, UNTOUCHED), device_questions: 0, ..CLAMPED }
}

/// The case of the blank file has a test of its own.
const CASES: &[(&str, Case)] = &[
    ("a card larger than the quota", CLAMPED),
    ("another type, above both caps", Case { memory_type: 2, native: mib(16384, 32768), ..CLAMPED }),
    ("a pool below the quota", unchanged(0, mib(1024, 2048))),
    ("a pool of 512 MiB", unchanged(4, mib(256, 512))),
    ("a full pool", unchanged(5, mib(0, 256))),
    ("an empty pool", unchanged(8, mib(0, 0))),
    ("a pool below the reserve", unchanged(12, mib(32, 64))),
    ("a type that is rejected", unchanged(99, (107_001, 333, 444))),
    ("a type that is not supported", unchanged(10, (207_000, 333, 444))),
    ("a failure with large outputs", unchanged(10, (207_000, 6144 * MIB, 8192 * MIB))),
    ("no pointer for free", with_null([false, true])),
    ("no pointer for total", with_null([true, false])),
    ("the second card", Case { device: (0, 1), expected: mib(1920, 4096), ..CLAMPED }),
    ("the quota is used up", Case { used: [4096, 2048], expected: mib(0, 4096), ..CLAMPED }),
    ("a quota below the reserve", Case { quota: Some(64), used: [0; 2], expected: mib(0, 64), ..CLAMPED }),
    ("a quota of 0", Case { quota: Some(0), ..NATIVE }),
    ("no variables", Case { quota: None, device_questions: 0, ..NATIVE }),
    ("no current device", Case { device: (107_002, 0), ..NATIVE }),
    ("a negative device", Case { device: (0, -1), ..NATIVE }),
    ("the spatial policy", Case { policy: "spatial", ..CLAMPED }),
];

#[derive(Debug, PartialEq)]
struct Seen {
    answer: Answer,
    /// For each `Entry`.
    native_calls: [u64; 3],
    memory_type: u64,
    callers_pointers: bool,
    device_questions: u64,
    selections: u64,
    core_limit_calls: u64,
}

impl Case {
    fn start(&self, machine: &Machine) -> Tenant {
        build::compile("recorded/libruntime.so", "-shared -fPIC recorded_runtime.c");
        let mut command = machine.bare(build::compile("recorded/asker", "asker.c -Lrecorded -lruntime"));
        command.env_clear().env("GPUSLICE_DIR", machine.path());
        command.env("LD_PRELOAD", build::libraries().join("libgpuslice_preload.so"));
        if let Some(quota) = self.quota {
            command
                .env("NPU_GLOBAL_SHM_PATH", machine.path().join("global"))
                .env("NPU_LOCAL_SHM_PATH", machine.path().join("local"))
                .env("NPU_MEMORY_LIMIT_MB", quota.to_string())
                .env("NPU_SCHED_POLICY", self.policy);
        }
        Tenant::start(&mut command)
    }

    fn take_memory(&self, holder: &mut Tenant) {
        for (card, size) in self.used.into_iter().enumerate().filter(|&(_, size)| size > 0) {
            holder.must(&format!("take {card} {}", size * MIB));
        }
    }

    fn ask(&self, asker: &mut Tenant, entry: Entry) -> Seen {
        let ((status, free, total), [give_free, give_total]) = (self.native, self.outputs.map(u8::from));
        asker.must(&format!("native {status} {free} {total}"));
        asker.must(&format!("device {} {}", self.device.0, self.device.1));
        asker.send(&format!("query {} {} {give_free} {give_total}", entry as u8, self.memory_type));
        let (status, numbers) = asker.reply();
        let [free, total, ex, rts, untyped, memory_type, same, device_questions, selections, core_limit_calls] =
            numbers.try_into().unwrap();
        let (answer, native_calls, callers_pointers) = ((status, free, total), [ex, rts, untyped], same == 1);
        Seen { answer, native_calls, memory_type, callers_pointers, device_questions, selections, core_limit_calls }
    }

    fn run(&self, entry: Entry) -> Seen {
        let machine = Machine::simulated();
        let mut asker = self.start(&machine);
        // Taking memory applies core limits, so it would hide a query that applies them on first use.
        let mut other = (self.policy == "spatial").then(|| self.start(&machine));
        self.take_memory(other.as_mut().unwrap_or(&mut asker));
        self.ask(&mut asker, entry)
    }

    fn wanted(&self, entry: Entry) -> Seen {
        Seen {
            answer: self.expected,
            native_calls: match entry {
                Entry::Ex => [1, 0, 0],
                Entry::Rts => [1, 1, 0],
                Entry::Untyped => [0, 0, 1],
            },
            memory_type: if entry == Entry::Untyped { 0 } else { self.memory_type },
            callers_pointers: true,
            device_questions: self.device_questions,
            selections: 0,
            core_limit_calls: 0,
        }
    }
}

fn check_all(entry: Entry) {
    let wrong = CASES.iter().filter_map(|(name, case)| {
        let (seen, wanted) = (case.run(entry), case.wanted(entry));
        (seen != wanted).then(|| format!("{name}:\n  wanted {wanted:?}\n     saw {seen:?}\n"))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "\n{wrong}");
}

#[test]
fn the_query_by_type_calls_the_runtime_once_and_clamps_its_answer() {
    check_all(Entry::Ex);
}

#[test]
fn a_query_that_the_runtime_forwards_to_its_own_export_is_handled_once() {
    check_all(Entry::Rts);
}

#[test]
fn the_query_with_no_type_follows_the_same_rule() {
    check_all(Entry::Untyped);
}

#[test]
fn a_first_query_with_no_quota_sets_up_a_blank_file_for_the_exporter() {
    const FILE_BYTES: usize = 6512;
    const LIMIT_AT: usize = 0;
    const MANAGER_AT: usize = 6200;
    const INITIALIZED_AT: usize = 6220;
    let case = Case { quota: Some(0), ..NATIVE };
    for entry in [Entry::Ex, Entry::Rts, Entry::Untyped] {
        let machine = Machine::simulated();
        let path = machine.path().join("local.device-7");
        fs::write(&path, [0; FILE_BYTES]).unwrap();
        let mut asker = case.start(&machine);
        assert_eq!(case.ask(&mut asker, entry), case.wanted(entry));
        let file = fs::read(path).unwrap();
        assert_eq!(file[INITIALIZED_AT..][..4], 1u32.to_ne_bytes());
        assert_eq!(file[MANAGER_AT..][..4], asker.pid().to_ne_bytes());
        assert_eq!(file[LIMIT_AT..][..8], 0u64.to_ne_bytes());
    }
}
