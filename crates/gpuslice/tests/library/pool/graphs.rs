use std::ffi::CStr;

use gpuslice::{Event, Stream};

use super::*;
use crate::native;
use crate::support::{Cards, MIB};

/// Makes a call of CUDA's that the library has no need of.
#[track_caller]
fn cuda(name: &CStr, words: [usize; 3]) {
    assert_eq!(native::call(name, &words), 0, "{name:?}");
}

fn executable(stream: &Stream, work: impl FnOnce()) -> usize {
    let (graph, mut ready) = (native::capture(stream, work).unwrap(), 0usize);
    cuda(c"cuGraphInstantiateWithFlags", [&raw mut ready as usize, graph, 0]);
    cuda(c"cuGraphDestroy", [graph, 0, 0]);
    ready
}

#[test]
fn any_card_what_a_capture_touches_is_the_graphs_until_the_graph_is_gone() {
    Cards::any().run(|| {
        for pool in both(16 * MIB) {
            let _current = card().make_current().unwrap();
            let ([main, fork], event) = ([(); 2].map(|()| Stream::new(card()).unwrap()), Event::new(card()).unwrap());
            let order = |later: &Stream, earlier: &Stream| {
                event.record(earlier.view()).and_then(|()| later.view().wait_for(&event)).unwrap()
            };
            let earlier = take(&pool, 4 * MIB, main.view());
            let graph = executable(&main, || {
                write(earlier, 1, main.view());
                give(&pool, earlier, main.view());
                order(&fork, &main);
                for stream in [&main, &fork, &main] {
                    let block = take(&pool, 4 * MIB, stream.view());
                    write(block, 1, stream.view());
                    give(&pool, block, stream.view());
                }
                order(&main, &fork);
            });
            pool.trim().unwrap();
            let later = take(&pool, 4 * MIB, main.view());
            assert!(pool.allocate(4 * MIB, ALIGNMENT, main.view()).is_err());
            write(later, 2, main.view());
            cuda(c"cuGraphLaunch", [graph, main.view().raw().0, 0]);
            assert_eq!(read(later, main.view()), 2);
            give(&pool, later, main.view());

            cuda(c"cuGraphExecDestroy", [graph, 0, 0]);
            // The driver tells of the end from a thread of its own.
            let has_all = |_| {
                (std::thread::sleep(Duration::from_millis(10)), pool.allocate(16 * MIB, ALIGNMENT, DEFAULT)).1.is_ok()
            };
            assert!((0..500).any(has_all));
        }
    });
}

#[test]
fn any_card_another_thread_can_use_the_pool_during_a_capture() {
    Cards::any().run(|| {
        let _current = card().make_current().unwrap();
        let (pool, [main, first, second]) = (mapped(None), [(); 3].map(|()| Stream::new(card()).unwrap()));
        let target = take(&pool, 1, main.view());
        let churn =
            || [&first, &second, &first].map(|stream| give(&pool, take(&pool, 6 * MIB, stream.view()), stream.view()));
        let graph = executable(&main, || {
            write(target, 5, main.view());
            std::thread::scope(|threads| threads.spawn(churn).join().unwrap());
        });
        cuda(c"cuGraphLaunch", [graph, main.view().raw().0, 0]);
        assert_eq!(read(target, main.view()), 5);
    });
}

#[test]
fn any_card_a_capture_in_a_full_pool_takes_scattered_pages_and_no_more_than_it_needs() {
    Cards::any().run(|| {
        let (_current, pool, main) =
            (card().make_current().unwrap(), mapped(Some(64 * MIB)), Stream::new(card()).unwrap());
        // SAFETY: the stream outlives the pool's last call.
        let lasting = unsafe { StreamRef::lasting(main.view().raw().0) };
        let blocks: Vec<_> = (0..16).map(|_| take(&pool, 4 * MIB, lasting)).collect();
        blocks.iter().step_by(2).for_each(|&block| give(&pool, block, lasting));
        main.synchronize().unwrap();
        executable(&main, || {
            assert!(pool.allocate(40 * MIB, ALIGNMENT, lasting).is_err());
            write(take(&pool, 12 * MIB, lasting), 1, lasting);
        });
        take(&pool, 20 * MIB, DEFAULT);
    });
}

#[test]
fn any_card_a_free_on_the_default_stream_leaves_the_capture_of_a_blocking_stream_alone() {
    Cards::any().run(|| {
        let (_current, pool, other) =
            (card().make_current().unwrap(), mapped(Some(4 * MIB)), Stream::new(card()).unwrap());
        let (block, mut blocking, mut graph) = (take(&pool, 4 * MIB, other.view()), 0usize, 0usize);
        cuda(c"cuStreamCreate", [&raw mut blocking as usize, 0, 0]);
        cuda(c"cuStreamBeginCapture_v2", [blocking, 0, 0]);
        give(&pool, block, DEFAULT);
        cuda(c"cuStreamEndCapture", [blocking, &raw mut graph as usize, 0]);
        assert_eq!(take(&pool, 4 * MIB, other.view()), block);
    });
}
