use super::*;

#[test]
fn any_card_runs_overlap_up_to_the_depth_unless_they_conflict() {
    on_each(Cards::all(), || {
        let (runner, shared) = (Runner::new(card(), 3).unwrap(), Region::at(0x1000, 8));
        let start = |argument| {
            let mut graph = Graph::new(card());
            let (begun, open) = gate(&mut graph, &[argument]);
            (submit(&runner, &Arc::new(graph), &[], &Settings::default()).unwrap(), begun, open)
        };
        let [first, second, third] = [shared.read(), shared.read(), Region::at(0x1007, 1).write()].map(start);
        [&first, &second].into_iter().for_each(|run| run.1.recv_timeout(PATIENCE).unwrap());
        assert!(!runner.wait_for_room(Duration::from_millis(30)));
        std::thread::scope(|scope| {
            let fourth = scope.spawn(|| submit(&runner, &Arc::new(Graph::new(card())), &[], &Settings::default()));
            std::thread::sleep(Duration::from_millis(30));
            let has_waited = !fourth.is_finished();
            second.2.send(()).unwrap();
            assert!(fourth.join().unwrap().is_ok() && has_waited);
        });
        assert!(runner.wait_for_room(PATIENCE) && third.1.recv_timeout(Duration::from_millis(30)).is_err());
        [&first, &third].into_iter().for_each(|run| run.2.send(()).unwrap());
        let (first, third) = (first.0.wait().unwrap(), third.0.wait().unwrap());
        assert!(third.prepare.end < first.launch.end && first.launch.start < third.launch.start);
    });
}

#[test]
fn any_card_two_threads_run_one_graph_and_a_drop_drains() {
    Cards::any().run(|| {
        let (mut graph, counter, runner) = (Graph::new(card()), words(&[0]), Runner::new(card(), 4).unwrap());
        let word = [Region::from(&counter).write()];
        spin(&mut graph, &kernel("spin"), "", 2, &word);
        graph.add(Task::new(Work::Kernel(&kernel("increment"), Shape::new(1, 1)), &word)).unwrap();
        let mut graph = Arc::new(graph);
        let submit_many = || (0..20).for_each(|_| drop(submit(&runner, &graph, &[], &Settings::default()).unwrap()));
        std::thread::scope(|scope| drop([scope.spawn(submit_many), scope.spawn(submit_many)]));
        drop(runner);
        assert_eq!(words_of(&counter), [40]);

        Graph::unshared(&mut graph).unwrap().fill(Region::from(&counter), 0).unwrap();
        run(graph, &Settings::default()).unwrap();
        assert_eq!(words_of(&counter), [0]);
    });
}

#[test]
fn a_runner_that_another_runners_host_task_drops_waits_for_its_runs() {
    Cards::of("cuda").run(|| {
        let mut outer = Graph::new(card());
        host(&mut outer, "outer", &[], || {
            let (mut inner, runner) = (Graph::new(card()), Runner::new(card(), 1)?);
            host(&mut inner, "inner", &[], || nap(100));
            let run = submit(&runner, &Arc::new(inner), &[], &Settings::default())?;
            drop(runner);
            assert!(run.is_done_within(Duration::ZERO));
            Ok(())
        });
        run(outer, &Settings::default()).unwrap();
    });
}

#[test]
fn a_runner_that_its_own_host_task_drops_lets_the_run_end() {
    Cards::of("cuda").run(|| {
        let (mut graph, runner) = (Graph::new(card()), Runner::new(card(), 2).unwrap());
        let (hand_over, handed) = channel::<Runner>();
        let handed = Mutex::new(handed);
        host(&mut graph, "last owner", &[], move || handed.lock().unwrap().recv().map(drop).or(Err(Error::Cancelled)));
        let run = submit(&runner, &Arc::new(graph), &[], &Settings::default()).unwrap();
        hand_over.send(runner).unwrap();
        assert!(run.is_done_within(PATIENCE) && run.wait().is_ok());
    });
}
