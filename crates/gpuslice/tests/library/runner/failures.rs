use super::*;

#[test]
fn any_card_a_failed_task_is_named_and_cancels_only_what_depends_on_it() {
    on_each(Cards::all(), || {
        let (mut graph, buffer, runner) = (Graph::new(card()), words(&[0; 3]), Runner::new(card(), 2).unwrap());
        let [first, second, apart] = [0, 4, 8].map(|at| Region::from(&buffer).part(at, 4).unwrap());
        let temporary = graph.temporary(4);
        graph.fill(temporary, 1).unwrap();
        host(&mut graph, "fragile", &[first.write()], || Err(Error::Invalid("it broke".into())));
        // So the last fill is issued only once the failure is known.
        host(&mut graph, "slow", &[apart.write()], || nap(100));
        graph
            .copy(first, temporary)
            .and_then(|_| graph.copy(second, first))
            .and_then(|_| graph.fill(apart, 1))
            .unwrap();
        host(&mut graph, "later", &[], || panic!("this one too"));
        let graph = Arc::new(graph);
        for run in [(); 2].map(|()| submit(&runner, &graph, &[], &Settings::default()).unwrap()) {
            fails(run.wait(), "the task \"fragile\" failed, which cancelled 2 more: it broke");
        }
        drop(runner);
        assert_eq!((words_of(&buffer), default_pool(card()).unwrap().usage().live), (vec![0, 0, 0x0101_0101], 12));
    });
}

#[test]
fn any_card_temporaries_that_cannot_fit_fail_their_task() {
    Cards::any().options("--memory 2GiB").run(|| {
        let mut graph = Graph::new(card());
        let both = [(); 2].map(|()| graph.temporary(GIB + 200 * MIB).write());
        host(&mut graph, "greedy", &both, || Ok(()));
        fails(run(graph, &Settings::default()), "\"greedy\" failed, which cancelled 0 more: out of memory");
        assert_eq!(default_pool(card()).unwrap().usage().live, 0);
    });
}

#[test]
fn any_card_a_later_task_never_takes_the_memory_that_an_earlier_one_needs() {
    Cards::any().options("--memory 2GiB").run(|| {
        let mut graph = Graph::new(card());
        let (token, [first, second]) = (graph.token().write(), [(); 2].map(|()| graph.temporary(GIB + MIB).write()));
        host(&mut graph, "slow", &[token], || nap(100));
        for (name, after) in [("early", &[token, first][..]), ("free", &[second]), ("last", &[token, second])] {
            host(&mut graph, name, after, || Ok(()));
        }
        run(graph, &Settings::default()).unwrap();
        assert_eq!(default_pool(card()).unwrap().usage().live, 0);
    });
}

#[test]
fn a_refused_launch_a_short_file_and_a_fault_name_their_tasks() {
    Cards::of("cuda").run(|| {
        let (buffer, increment, plain) = (words(&[0]), kernel("increment"), tempfile::NamedTempFile::new().unwrap());
        let own = Region::from(&buffer);
        let failure = |build: &dyn Fn(&mut Graph) -> gpuslice::Result<u32>| {
            let mut graph = Graph::new(card());
            build(&mut graph).unwrap();
            run(graph, &Settings::default())
        };
        let launch = |graph: &mut Graph, blocks, word| {
            graph.add(Task::new(Work::Kernel(&increment, Shape::new(blocks, 1)), &[word]))
        };
        fails(
            failure(&|graph| launch(graph, 0, own.write())),
            "\"increment\" failed, which cancelled 0 more: cuLaunchKernel",
        );
        let file = gpuslice::file::File::open(plain.path()).unwrap();
        fails(
            failure(&|graph| graph.file(&file).part(0, 4).and_then(|part| graph.copy(own, part))),
            "has only 0 of the 4 bytes",
        );
        fails(failure(&|graph| launch(graph, 1, Value::Bits(1 << 60).into())), "\"increment\" failed");
    });
}

#[test]
fn a_binary_image_that_is_cut_short_is_refused() {
    Cards::of("cuda").run(|| {
        let elf = std::fs::read("/bin/sh").unwrap();
        let fat_binary = [&0x0010_0001_BA55_ED50u64.to_le_bytes()[..], &100u64.to_le_bytes(), &[0; 100]].concat();
        for image in [elf, fat_binary] {
            // SAFETY: the simulator reads no image.
            let load = |bytes| unsafe { Module::load(card(), &image[..bytes]) }.err().map(|error| error.to_string());
            let is_cut =
                [8, image.len() - 1, image.len()].map(|bytes| load(bytes).is_some_and(|why| why.contains("cut short")));
            assert_eq!(is_cut, [true, true, false]);
        }
    });
}
