use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use serde_json::{Value as Json, json};

use super::*;

const ODD_NAME: &str = "=a \"b\",\\n\n<c>&amp;";
type Switch = fn(&mut Settings);
type Check = fn(&dyn Fn(&str) -> Vec<u8>);

/// Tasks 0 to 4: a gate, a long and a short spin, a marked mix of three words, and a fill of a temporary.
fn sample(data: &Buffer<'_>) -> (Arc<Graph>, Receiver<()>, Sender<()>) {
    let (mut graph, spinner) = (Graph::new(card()), kernel("spin"));
    let [out, input] = [0, 12].map(|at| Region::from(data).part(at, 12).unwrap());
    let (begun, open) = gate(&mut graph, &[out.write(), input.write()]);
    graph.enter_scope("outer").unwrap();
    spin(&mut graph, &spinner, "long", 60, &[out.write()]);
    spin(&mut graph, &spinner, "short", 1, &[input.write()]);
    graph.enter_scope("inner").unwrap();
    let (mix, arguments) = (kernel("mix"), [out.write(), input.read(), input.read(), 1.into()]);
    graph.add(Task { name: ODD_NAME, is_marked: true, ..Task::new(mixing(&mix, 3), &arguments) }).unwrap();
    let temporary = graph.temporary(1000);
    graph.fill(temporary, 0).unwrap();
    (Arc::new(graph), begun, open)
}

fn data() -> Buffer<'static> {
    words(&[1, 2, 3, 1, 1, 1])
}

fn parsed(bytes: Vec<u8>) -> Json {
    serde_json::from_slice(&bytes).unwrap()
}

fn column(list: &Json, field: &str) -> Json {
    list.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

fn slices(read: &dyn Fn(&str) -> Vec<u8>, kind: &str) -> Json {
    parsed(read("timeline.json"))["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["cat"] == kind)
        .cloned()
        .collect()
}

fn timeline(read: &dyn Fn(&str) -> Vec<u8>, stages: Json, launches: usize) {
    let tasks = slices(read, "task");
    assert_eq!(column(&tasks, "name"), json!(["gate", "long", "short", ODD_NAME, "fill"]));
    let time = |task: usize, field: &str| tasks[task][field].as_f64().unwrap();
    assert!(time(1, "dur") > 30_000.0 && time(3, "ts") + 0.01 >= time(1, "ts") + time(1, "dur"), "{tasks}");
    assert!(tasks[1]["tid"] != tasks[2]["tid"] && tasks[0]["tid"] != tasks[1]["tid"]);
    assert_eq!(
        (column(&slices(read, "stage"), "name"), slices(read, "launch").as_array().unwrap().len()),
        (stages, launches)
    );
}

fn dump(read: &dyn Fn(&str) -> Vec<u8>, tasks: Json) {
    assert_eq!(column(&parsed(read("dump/manifest.json")), "task"), tasks);
    for (when, expected) in [("before", [1u32, 2, 3]), ("after", [16, 19, 22])] {
        let file = read(&format!("dump/3-0-{when}.npy"));
        assert!(
            file.starts_with(b"\x93NUMPY") && file.len() % 64 == 12 && file.ends_with(bytemuck::cast_slice(&expected))
        );
    }
}

fn counters(read: &dyn Fn(&str) -> Vec<u8>, first_metric: &str) -> Vec<csv::StringRecord> {
    let text = read("counters.csv");
    let mut table = csv::Reader::from_reader(&text[..]);
    assert_eq!(&table.headers().unwrap()[3], first_metric);
    let rows: Vec<_> = table.records().map(Result::unwrap).collect();
    assert_eq!(rows.iter().map(|row| &row[1]).collect::<Vec<_>>(), ["fill", "long", "short", &format!("'{ODD_NAME}")]);
    rows
}

/// Each with the files that it gives, and the check of their contents. The last two need CUDA.
const DIAGNOSTICS: [(Switch, &str, Check); 8] = [
    (|it| it.timeline = Timeline::Tasks, "timeline.json", |read| timeline(read, json!([]), 0)),
    (
        |it| it.timeline = Timeline::Phases,
        "timeline.json",
        |read| timeline(read, json!(["prepare", "wait", "launch", "drain"]), 4),
    ),
    (|it| it.dump = Dump::Marked, "dump", |read| dump(read, json!([3, 3, 3, 3, 3, 3]))),
    (|it| it.dump = Dump::All, "dump", |read| dump(read, json!([3, 3, 3, 3, 3, 3, 4, 4]))),
    (
        |it| it.dependencies = true,
        "graph.dot graph.json graph.scopes.dot",
        |read| {
            let tasks = &parsed(read("graph.json"))["tasks"];
            assert_eq!(column(tasks, "after"), json!([[], [0], [0], [1, 2], []]));
            assert_eq!(
                (column(tasks, "critical"), &tasks[3]["name"]),
                (json!([true, true, false, true, false]), &json!(ODD_NAME))
            );
            let [whole, folded] = ["graph.dot", "graph.scopes.dot"].map(|name| String::from_utf8(read(name)).unwrap());
            assert!(
                whole.contains("1->3 [color=red")
                    && whole.contains("2->3\n")
                    && folded.contains("1->2 [label=2 color=red")
            );
        },
    ),
    (
        |it| it.scopes = true,
        "scopes.json",
        |read| {
            let scopes = parsed(read("scopes.json"));
            let found = ["name", "parent", "tasks", "peak_bytes"].map(|field| column(&scopes, field));
            assert_eq!(json!(found), json!([["", "outer", "inner"], [null, 0, 1], [5, 4, 2], [1000, 1000, 1000]]));
            assert!(scopes[1]["busy_us"].as_f64().unwrap() - scopes[2]["busy_us"].as_f64().unwrap() > 30_000.0);
        },
    ),
    (
        |it| it.counters = Some("Compute ".into()),
        "counters.csv",
        |read| {
            let rows = counters(read, "sm__ctas_launched.sum");
            assert_eq!([1, 2, 3].map(|at| &rows[at][3]), ["1", "1", "3"]);
        },
    ),
    (|it| it.counters = Some("memory".into()), "counters.csv", |read| drop(counters(read, "dram__bytes_read.sum"))),
];

fn available() -> &'static [(Switch, &'static str, Check)] {
    &DIAGNOSTICS[..if card().vendor().unwrap() == "cuda" { 8 } else { 6 }]
}

fn settings_of(prefix: &Path, switch: Switch) -> Settings {
    let mut settings = Settings { prefix: Some(prefix.into()), ..Settings::default() };
    switch(&mut settings);
    settings
}

fn check(prefix: &Path, check: Check) {
    check(&|name| std::fs::read(format!("{}.{name}", prefix.display())).unwrap());
}

fn listing(prefix: &Path) -> String {
    let (start, entries) = (format!("{}.", prefix.display()), prefix.parent().unwrap().read_dir().unwrap());
    let mut names: Vec<_> =
        entries.filter_map(|it| Some(it.unwrap().path().to_str()?.strip_prefix(&start)?.to_owned())).collect();
    names.sort();
    names.join(" ")
}

/// The control: each check fails on the files of every other setting, its own other level too.
#[test]
fn any_card_each_diagnostic_has_its_contents_and_no_other_setting_gives_them() {
    Cards::any().run(|| {
        let folder = tempfile::tempdir().unwrap();
        for (at, &(switch, _, own_check)) in DIAGNOSTICS.iter().enumerate() {
            let (data, prefix) = (data(), folder.path().join(format!("new/{at}")));
            let (graph, _begun, open) = sample(&data);
            open.send(()).unwrap();
            run(graph, &settings_of(&prefix, switch)).unwrap();
            check(&prefix, own_check);
            let usual_hook = (std::panic::take_hook(), std::panic::set_hook(Box::new(|_| ()))).0;
            let passes = DIAGNOSTICS.map(|other| catch_unwind(AssertUnwindSafe(|| check(&prefix, other.2))).is_ok());
            std::panic::set_hook(usual_hook);
            assert_eq!(passes, std::array::from_fn(|other| other == at));
        }
    });
}

#[test]
fn any_card_overlapping_runs_each_give_exactly_their_own_files() {
    on_each(Cards::all(), || {
        let (folder, runner) = (tempfile::tempdir().unwrap(), Runner::new(card(), 3).unwrap());
        let off: (Switch, &str, Check) = (|_| (), "", |_| ());
        // The two with counters are apart, since their launches take turns.
        let order = [0, 99, 2, 6, 1, 3, 99, 7, 4, 5, 0].map(|at| available().get(at).copied().unwrap_or(off));
        let buffers = order.map(|_| data());
        let mut started = Vec::<(Run, Sender<()>)>::new();
        for (at, (switch, ..)) in order.into_iter().enumerate() {
            let (graph, begun, open) = sample(&buffers[at]);
            started.push((
                submit(&runner, &graph, &[], &settings_of(&folder.path().join(at.to_string()), switch)).unwrap(),
                open,
            ));
            // So three are within their launches at once.
            begun.recv_timeout(PATIENCE).unwrap();
            at.checked_sub(2).inspect(|&oldest| started[oldest].1.send(()).unwrap());
        }
        started[order.len() - 2..].iter().for_each(|(_, open)| open.send(()).unwrap());
        let reports: Vec<_> = started.iter().map(|(run, _)| run.wait().unwrap()).collect();
        assert!(reports.windows(3).all(|three| three[2].launch.start < three[0].launch.end));
        for (at, (_, files, own_check)) in order.into_iter().enumerate() {
            assert_eq!(listing(&folder.path().join(at.to_string())), files);
            check(&folder.path().join(at.to_string()), own_check);
        }
    });
}

#[test]
fn any_card_runs_with_counters_take_turns_only_to_launch() {
    Cards::any().run(|| {
        let (folder, runner, buffers) =
            (tempfile::tempdir().unwrap(), Runner::new(card(), 2).unwrap(), [data(), data()]);
        let [first, second] = [0, 1].map(|at| {
            let (graph, begun, open) = sample(&buffers[at]);
            let run =
                submit(&runner, &graph, &[], &settings_of(&folder.path().join(at.to_string()), DIAGNOSTICS[6 + at].0));
            assert_eq!(begun.recv_timeout([PATIENCE, Duration::from_secs(1)][at]).is_ok(), at == 0);
            (run.unwrap(), begun, open)
        });
        [&first, &second].into_iter().for_each(|it| it.2.send(()).unwrap());
        assert!(second.0.wait().unwrap().prepare.end < first.0.wait().unwrap().launch.end);
        (0..2).for_each(|at| check(&folder.path().join(at.to_string()), DIAGNOSTICS[6 + at].2));
    });
}

#[test]
fn a_diagnostic_that_cannot_start_fails_its_run_alone_before_any_task() {
    let faults = ["cuptiRangeProfilerEnable=35", "cuptiProfilerInitialize=39"].map(|it| Cards::of("cuda").faults(it));
    on_each(faults.into_iter().chain(["hip", "cann"].map(Cards::of)), || {
        let (folder, runner, buffers) =
            (tempfile::tempdir().unwrap(), Runner::new(card(), 2).unwrap(), [data(), data()]);
        let [(held, _begun, open), (graph, begun, open_other)] = [0, 1].map(|at| sample(&buffers[at]));
        let in_flight = submit(&runner, &held, &[], &settings_of(&folder.path().join("a"), DIAGNOSTICS[5].0)).unwrap();
        let attempt = |prefix: &str, switch| {
            submit(&runner, &graph, &[], &settings_of(&folder.path().join(prefix), switch))?.wait()
        };
        let cause = match &*std::env::var("GPUSLICE_SIM_FAULTS").unwrap() {
            "" => "is not supported on",
            fault if fault.ends_with("35") => "this user may not read them",
            _ => "another profiler has them",
        };
        fails(attempt("b", DIAGNOSTICS[6].0), cause);
        fails(attempt("b", |it| it.counters = Some("speed".into())), "are not [\"compute\"");
        fails(attempt("c/../a", DIAGNOSTICS[0].0), "in flight has the prefix");
        fails(attempt("/proc/b", DIAGNOSTICS[0].0), "cannot write diagnostics under \"/proc/b\"");
        fails(attempt("b", |it| (it.scopes, it.prefix) = (true, None)), "needs a prefix");
        assert!(begun.try_recv().is_err() && listing(&folder.path().join("b")).is_empty());
        [open, open_other].into_iter().for_each(|open| open.send(()).unwrap());
        attempt("b", |_| ()).and(in_flight.wait()).unwrap();
        check(&folder.path().join("a"), DIAGNOSTICS[5].2);
    });
}

#[test]
fn any_card_long_runs_lose_no_record_and_keep_memory_flat() {
    Cards::any().run(|| {
        let (tasks, rounds) = if crate::support::is_real() { (100_000, 4) } else { (2500, 4) };
        let (folder, counter, increment, runner) = (tempfile::tempdir().unwrap(), words(&[0]), kernel("increment"), Runner::new(card(), 1).unwrap());
        let graph_of = |tasks| {
            let (mut graph, word) = (Graph::new(card()), [Region::from(&counter).write()]);
            (0..tasks).for_each(|_| drop(graph.add(Task::new(Work::Kernel(&increment, Shape::new(1, 1)), &word))));
            Arc::new(graph)
        };
        let (graph, mut held) = (graph_of(tasks), Vec::new());
        for round in 0..rounds {
            let prefix = folder.path().join(round.to_string());
            submit(&runner, &graph, &[], &settings_of(&prefix, [|_: &mut _| (), DIAGNOSTICS[0].0][round % 2])).unwrap().wait().unwrap();
            held.push(default_pool(card()).unwrap().usage());
            if round % 2 == 1 {
                let times = column(&slices(&|name| std::fs::read(prefix.with_extension(name)).unwrap(), "task"), "ts");
                let times: Vec<_> = times.as_array().unwrap().iter().map(|time| time.as_f64().unwrap()).collect();
                assert!(times.len() == tasks && times.is_sorted() && times[tasks - 1] > times[tasks - 100]);
            }
        }
        assert_eq!((words_of(&counter), &held[1..]), (vec![(tasks * rounds) as u32], &held[..rounds - 1]));

        let prefix = folder.path().join("counted");
        submit(&runner, &graph_of(600), &[], &settings_of(&prefix, DIAGNOSTICS[6].0)).unwrap().wait().unwrap();
        assert_eq!(std::fs::read_to_string(prefix.with_extension("counters.csv")).unwrap().matches(",increment,1,1,").count(), 600);
        let many = |it: &mut Settings| it.counters = Some("dram__bytes.sum, lts__t_bytes.sum, l1tex__t_bytes.sum, sm__throughput.avg.pct_of_peak_sustained_elapsed, sm__inst_executed.sum".into());
        fails(submit(&runner, &graph, &[], &settings_of(&prefix, many)).unwrap().wait(), "passes");
    });
}
