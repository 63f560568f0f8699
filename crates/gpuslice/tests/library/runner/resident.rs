//! Device functions need NVRTC and a real card.

use std::time::Instant;

use super::*;

const SOURCE: &str = r#"
__device__ void mix(unsigned* out, const unsigned* __restrict__ a, const unsigned* __restrict__ b, unsigned salt, int words) {
  for (int at = threadIdx.x; at < words; at += blockDim.x) out[at] = 3 * out[at] + 5 * a[at] + 7 * b[at] + salt;
}
__device__ void count(unsigned* word, unsigned long long nanoseconds) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < nanoseconds);
  if (threadIdx.x == 0) ++*word;
}
template <class T> __global__ void kinds(T* out, float a, double b, short c, bool d) { *out = a + b + c + d; }
"#;

fn module(threads: u32) -> Module {
    let entries = Entries { kernels: &["kinds<int>"], functions: &["count", "mix"], threads, options: &[] };
    Module::compile(card(), SOURCE, &entries).unwrap()
}

/// `width` chains that wait for their neighbours, each of which counts its steps.
fn counting(counters: &Buffer<'_>, width: u64, steps: u32, nanoseconds: u64) -> Graph {
    let (mut graph, count) = (Graph::new(card()), module(32).kernel("count").unwrap());
    let tokens: Vec<_> = (0..2 * width).map(|_| graph.token()).collect();
    for (step, at) in (0..u64::from(steps)).flat_map(|step| (0..width).map(move |at| (step, at))) {
        let token = |step: u64, at: u64| tokens[(step % 2 * width + at % width) as usize];
        let arguments = [Region::from(counters).part(4 * at, 4).unwrap().write(), nanoseconds.into()];
        let after = [token(step + 1, at + 1).read(), token(step, at).write()];
        graph.add(Task { after: &after, ..Task::new(Work::Function(&count), &arguments) }).unwrap();
    }
    graph
}

#[test]
#[ignore = "needs a real card"]
fn any_card_random_graphs_of_device_functions_equal_their_tasks_one_by_one() {
    Cards::any().run(|| {
        let functions = [8, 256].map(|threads| module(threads).kernel("mix").unwrap());
        for seed in 0..24 {
            let engine = if seed < 2 { Engine::Streams } else { Engine::Resident };
            let settings =
                Settings { engine, workers: [None, Some(1), Some(7), Some(u32::MAX)][seed % 4], ..Settings::default() };
            let (is_pure, sources) = (seed % 3 == 0, [&functions[..1], &functions[1..], &functions][seed / 3 % 3]);
            random::check(seed as u64, if is_pure { 10_000 } else { 400 }, is_pure, sources, &settings);
        }
    });
}

#[test]
#[ignore = "needs a real card"]
fn any_card_arguments_follow_the_sources_types() {
    Cards::any().run(|| {
        let (mut graph, out, kinds) = (Graph::new(card()), words(&[0]), module(1).kernel("kinds<int>").unwrap());
        let mut add = |a: Argument, c: Argument| {
            graph.add(Task::new(
                Work::Kernel(&kinds, Shape::new(1, 1)),
                &[Region::from(&out).write(), a, 20.5f32.into(), c, true.into()],
            ))
        };
        fails(add(1.into(), 40_000.into()), "does not fit 2 bytes");
        fails(add(1.into(), 1.5.into()), "no float or double");
        fails(add(Region::from(&out).read(), 1.into()), "a number");
        add(300.into(), (-4).into()).unwrap();
        run(graph, &Settings::default()).unwrap();
        assert_eq!(words_of(&out), [317]);
        fails(
            Module::compile(
                card(),
                "\n__device__ void f() { oops; }",
                &Entries { functions: &["f"], ..Entries::default() },
            ),
            "source(2)",
        );
    });
}

#[test]
#[ignore = "needs a real card"]
fn any_card_the_resident_kernel_gets_on_while_another_holds_the_card() {
    Cards::any().run(|| {
        let (counters, stream, spinner) = (words(&[0; 3000]), gpuslice::Stream::new(card()).unwrap(), kernel("spin"));
        let (graph, mut hog) = (counting(&counters, 3000, 20, 100_000), Graph::new(card()));
        hog.add(Task::new(Work::Kernel(&spinner, Shape::new(250, 1024)), &[300_000_000u64.into()])).unwrap();
        let runner = Runner::new(card(), 2).unwrap();
        let all_workers = Settings { workers: Some(u32::MAX), ..Settings::default() };
        let runs = [hog, graph].map(|graph| submit(&runner, &Arc::new(graph), &[], &all_workers).unwrap());
        runs.iter().try_for_each(|run| run.wait().map(drop)).unwrap();
        assert_eq!(words_of(&counters), [20; 3000]);
        // Nothing stays on the card.
        stream.synchronize().and_then(|()| card().synchronize()).unwrap();
    });
}

#[test]
#[ignore = "needs a real card"]
fn any_card_a_cap_holds_the_resident_kernel() {
    Cards::any().options("--compute 25%").run(|| {
        let counters = words(&[0; 4]);
        let (graph, start) = (counting(&counters, 4, 10_000, 100_000), Instant::now());
        run(graph, &Settings::default()).unwrap();
        // It is a second of work, and a lower bound holds on any machine.
        assert!(
            start.elapsed() > Duration::from_millis(3300) && words_of(&counters) == [10_000; 4],
            "{:?}",
            start.elapsed()
        );
    });
}

#[test]
#[ignore = "needs a real card"]
fn any_card_a_failure_cancels_only_its_part_of_a_resident_group() {
    Cards::any().run(|| {
        let (mut graph, counters, count) = (Graph::new(card()), words(&[0; 2]), module(32).kernel("count").unwrap());
        let [spoilt, sound] = [0, 4].map(|at| Region::from(&counters).part(at, 4).unwrap().write());
        host(&mut graph, "fragile", &[spoilt], || Err(Error::Cancelled));
        host(&mut graph, "solid", &[sound], || Ok(()));
        [spoilt, sound, spoilt, sound]
            .into_iter()
            .for_each(|it| drop(graph.add(Task::new(Work::Function(&count), &[it, 0.into()]))));
        fails(run(graph, &Settings::default()), "\"fragile\" failed, which cancelled 2 more");
        assert_eq!(words_of(&counters), [0, 2]);
    });
}

#[test]
#[ignore = "needs a real card"]
fn any_card_millions_of_resident_tasks_are_all_traced() {
    Cards::any().run(|| {
        let (folder, counters, mut free) = (tempfile::tempdir().unwrap(), words(&[0; 100]), Vec::new());
        let (graph, runner) = (Arc::new(counting(&counters, 100, 2000, 0)), Runner::new(card(), 1).unwrap());
        let mut settings = Settings { prefix: Some(folder.path().join("a")), scopes: true, ..Settings::default() };
        for round in 0..11 {
            (settings.timeline, settings.counters) =
                if round == 10 { (Timeline::Tasks, Some("compute".into())) } else { (Timeline::Off, None) };
            submit(&runner, &graph, &[], &settings).unwrap().wait().unwrap();
            assert!(
                std::fs::read_to_string(folder.path().join("a.scopes.json")).unwrap().contains("\"tasks\":200000,")
            );
            free.push(default_pool(card()).unwrap().usage().reserved);
        }
        let text = std::fs::read_to_string(folder.path().join("a.timeline.json")).unwrap();
        let start_of = |line: &str| line.split_once("\"ts\":")?.1.split_once(',')?.0.parse::<f64>().ok();
        let starts: Vec<_> = text.lines().filter_map(start_of).collect();
        assert!(
            starts.len() == 200_000
                && starts.iter().step_by(100).is_sorted_by(|a, b| a < b)
                && text.contains("worker 1")
        );
        assert_eq!((words_of(&counters), free[2]), (vec![22_000; 100], free[10]));
        assert!(std::fs::read_to_string(folder.path().join("a.counters.csv")).unwrap().contains("\n0,count,200000,"));
    });
}
