use super::*;

#[test]
fn reads_run_together_and_ranges_are_told_apart() {
    Cards::of("cuda").run(|| {
        let mut graph = Graph::new(card());
        let part = |start: u64, len| Region::at(1000 + start, len);
        let steps: [(Argument, &[u32]); 8] = [
            (part(0, 100).write(), &[]),
            (part(0, 60).read(), &[0]),
            (part(40, 60).read(), &[0]),
            (part(0, 40).write(), &[1]),
            (part(100, 10).write(), &[]),
            (part(50, 0).write(), &[]),
            (part(30, 75).write(), &[1, 2, 3, 4]),
            (part(0, 100).read(), &[3, 6]),
        ];
        for (argument, expected) in steps {
            let task = host(&mut graph, "", &[argument], || Ok(()));
            let mut found = graph.predecessors(task).to_vec();
            found.sort();
            assert_eq!(found, expected, "task {task}");
        }
    });
}

#[test]
fn any_card_a_token_orders_tasks_that_share_no_data() {
    on_each(Cards::all(), || {
        let (mut graph, (tell, told)) = (Graph::new(card()), channel());
        let token = [graph.token().write()];
        spin(&mut graph, &kernel("spin"), "", 50, &token);
        for (name, after) in [("first", &token[..]), ("second", &token), ("free", &[])] {
            let tell = tell.clone();
            host(&mut graph, name, after, move || tell.send(name).or(Err(Error::Cancelled)));
        }
        run(graph, &Settings::default()).unwrap();
        assert_eq!(told.try_iter().collect::<Vec<_>>(), ["free", "first", "second"]);
    });
}

#[test]
fn any_card_independent_kernels_run_side_by_side() {
    Cards::any().run(|| {
        let (mut graph, flags, one) = (Graph::new(card()), words(&[0, 0]), Shape::new(1, 1));
        let (waiter, raiser) = (kernel("await_word"), kernel("increment"));
        // Both are declared as read, so nothing orders them. The first sees the flag only if the second runs beside it.
        let flag = Region::from(&flags).read();
        graph.add(Task::new(Work::Kernel(&waiter, one), &[flag, 2_000_000_000u64.into()])).unwrap();
        graph.add(Task::new(Work::Kernel(&raiser, one), &[flag])).unwrap();
        run(graph, &Settings::default()).unwrap();
        assert_eq!(words_of(&flags), [1, 1]);
    });
}

#[test]
fn any_card_every_task_sees_a_new_value_in_a_small_input() {
    Cards::any().run(|| {
        let (mut graph, mut input, outputs, mix) = (Graph::new(card()), words(&[1]), words(&[0; 400]), kernel("mix"));
        for at in 0..400 {
            let (out, input) = (Region::from(&outputs).part(4 * at, 4).unwrap(), Region::from(&input).read());
            graph.add(Task::new(mixing(&mix, 1), &[out.write(), input, input, 0.into()])).unwrap();
        }
        let graph = Arc::new(graph);
        run(graph.clone(), &Settings::default()).unwrap();
        input.copy_from_host(0, &100u32.to_ne_bytes()).unwrap();
        run(graph, &Settings::default()).unwrap();
        assert_eq!(words_of(&outputs), [3 * 12 + 1200; 400]);
    });
}

#[test]
fn any_card_what_a_host_function_queues_on_the_default_stream_is_done_before_its_successors() {
    Cards::any().run(|| {
        let (mut graph, source, target) = (Graph::new(card()), words(&[0]), words(&[0]));
        let address = source.address();
        host(&mut graph, "queues", &[Region::from(&source).write()], move || {
            let (device, stream) = (card().device()?, StreamRef::DEFAULT.raw());
            // SAFETY: the word is this task's.
            Ok(unsafe { device.spin(PATIENCE / 200, stream).and(device.fill(address, 1, 4, stream)) }?)
        });
        graph.copy(Region::from(&target), Region::from(&source)).unwrap();
        run(graph, &Settings::default()).unwrap();
        assert_eq!(words_of(&target), [0x0101_0101]);
    });
}

#[test]
fn any_card_temporaries_are_released_after_their_last_use() {
    Cards::any().run(|| {
        let (mut graph, pool) = (Graph::new(card()), default_pool(card()).unwrap());
        pool.set_maximum(Some(6 * MIB));
        for _ in 0..40 {
            let scope = |graph: &mut Graph| {
                let temporary = graph.temporary(2 * MIB);
                host(graph, "", &[temporary.write()], || nap(2));
                graph.fill(temporary.part(0, 4)?, 0)
            };
            graph.in_scope("step", scope).unwrap();
        }
        run(graph, &Settings::default()).unwrap();
        assert_eq!(pool.usage().live, 0);
    });
}

#[test]
fn a_wrong_task_or_binding_is_refused_with_its_cause() {
    Cards::of("cuda").run(|| {
        let (mut graph, buffer, mix, heap) = (Graph::new(card()), words(&[5; 4]), kernel("mix"), [0u8; 16]);
        let (own, token, foreign) = (Region::from(&buffer), graph.token(), Graph::new(card()).temporary(4));
        let mut refuse = |out: Argument, salt: Argument, words| {
            fails(graph.add(Task::new(mixing(&mix, 1), &[out, own.read(), own.read(), salt])), words);
        };
        refuse(Region::at(heap.as_ptr() as u64, 4).write(), 0.into(), "task 0 \"mix\": 4 bytes");
        refuse(token.write(), 0.into(), "can only order");
        refuse(foreign.write(), 0.into(), "not of this graph");
        refuse(own.write(), Value::Int(1 << 64).into(), "does not fit 8 bytes");
        fails(graph.add(Task::new(mixing(&mix, 1), &[own.write()])), "takes 4 arguments, and was given 1");
        fails(
            graph.add(Task::new(Work::Function(&mix), &[own.write(), own.read(), own.read(), 0.into()])),
            "needs a grid",
        );
        fails(graph.copy(own, own.part(0, 4).unwrap()), "has 16 bytes, and its source 4");
        fails(own.part(13, 4), "do not fit");
        fails(graph.leave_scope(), "no scope");
        fails((0..300).try_for_each(|_| graph.enter_scope("a")), "more than 256 deep");

        let given = graph.parameter("x", 8).unwrap();
        fails(graph.parameter("x", 8), "already");
        graph.add(Task::new(mixing(&mix, 1), &[given.write(), own.read(), own.read(), 0.into()])).unwrap();
        let (graph, runner) = (Arc::new(graph), Runner::new(card(), 1).unwrap());
        let refuse =
            |name, binding, words| fails(submit(&runner, &graph, &[(name, binding)], &Settings::default()), words);
        refuse("y", (&buffer).into(), "not one of the graph's");
        refuse("x", Binding::Value(1.into()), "takes memory");
        refuse("x", Binding::Memory(buffer.address(), 7), "has 8 bytes");
        refuse("x", Binding::Memory(heap.as_ptr() as u64, 8), "pageable");
        refuse("x", Binding::Memory(buffer.address() + 8, 8), "overlaps, and a task writes it");
        assert_eq!((graph.len(), words_of(&buffer)), (1, vec![5; 4]));
    });
}

#[test]
fn a_refused_task_asks_nothing_of_later_bindings() {
    Cards::of("cuda").run(|| {
        let (mut graph, mix, runner) = (Graph::new(card()), kernel("mix"), Runner::new(card(), 1).unwrap());
        let (memory, salt) = (graph.parameter("memory", 4).unwrap(), graph.scalar_parameter("salt").unwrap());
        graph.fill(memory, 7).unwrap();
        let arguments = [memory.write(), memory.read(), memory.read(), Argument::Scalar(salt)];
        let (task, foreign) = (Task::new(mixing(&mix, 1), &arguments), [Graph::new(card()).token().read()]);
        fails(graph.add(Task { after: &foreign, ..task }), "not of this graph");

        // The kernel could take neither of these.
        let (mut graph, mut heap) = (Arc::new(graph), [0u8; 4]);
        let (pageable, huge) = (Binding::Memory(heap.as_mut_ptr() as u64, 4), Binding::Value(Value::Int(1 << 64)));
        let start = |graph: &Arc<Graph>, bindings: &[_]| submit(&runner, graph, bindings, &Settings::default());
        let bindings = [("memory", pageable), ("salt", huge)];
        start(&graph, &bindings).unwrap().wait().unwrap();
        assert_eq!(heap, [7; 4]);

        Graph::unshared(&mut graph).unwrap().add(task).unwrap();
        fails(Graph::unshared(&mut graph).unwrap().add(Task { after: &foreign, ..task }), "not of this graph");
        fails(start(&graph, &bindings[..1]), "pageable");
        fails(start(&graph, &bindings[1..]), "does not fit 8 bytes");
    });
}
