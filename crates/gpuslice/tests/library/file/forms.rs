use std::sync::mpsc::channel;
use std::time::Duration;

use gpuslice::Stream;
use gpuslice::file::{Memory, Timing, enqueue, perform_all, submit};

use super::*;

fn resources() -> Vec<Shared> {
    let driver_pool = Async::new(card(), AsyncOptions::default()).unwrap();
    let direct = [Direct::device, Direct::managed, Direct::pinned].map(|make| Arc::new(make(card())) as Shared);
    [default_pool(card()).unwrap(), Arc::new(driver_pool) as Shared].into_iter().chain(direct).collect()
}

#[test]
fn any_card_each_kind_of_memory_moves_at_any_alignment_and_keeps_its_neighbours() {
    on_each(Cards::all(), || {
        let (mut random, size) = (fastrand::Rng::with_seed(1), 3 * MIB);
        for resource in resources() {
            let (mut in_file, mut in_memory) = (noise(size, 1), noise(size, 2));
            let ((plain, file), buffer) =
                (file_of(&in_file), Buffer::from_host(resource, &in_memory, DEFAULT).unwrap());
            for round in 0..16 {
                let len = random.usize(..size >> (round / 2 * 3));
                let (at, to) = (random.usize(..=size - len), random.usize(..=size - len));
                let direction = [Direction::Read, Direction::Write][round % 2];
                let part = Part { size: len, file_offset: at as u64, buffer_offset: to };
                assert_eq!(raw(direction, &file, buffer.address(), part).unwrap(), len);
                match direction {
                    Direction::Read => in_memory[to..][..len].copy_from_slice(&in_file[at..][..len]),
                    Direction::Write => in_file[at..][..len].copy_from_slice(&in_memory[to..][..len]),
                }
            }
            assert!(buffer.to_vec().unwrap() == in_memory && contents_of(&plain) == in_file);
        }
    });
}

#[test]
fn any_card_a_short_file_gives_a_short_count_and_the_rest_stays() {
    Cards::any().run(|| {
        let ((_, file), mut buffer, mut host) = (file_of(b"abcde"), on_card(b"........"), *b"........");
        assert_eq!(file.read(&mut buffer, Part { size: 7, file_offset: 2, buffer_offset: 1 }).unwrap(), 3);
        assert_eq!(file.read(&mut buffer, Part::new(8, 1 << 62)).unwrap(), 0);
        assert_eq!(raw(Direction::Read, &file, host.as_mut_ptr() as Address, Part::new(8, 0)).unwrap(), 5);
        assert_eq!((&buffer.to_vec().unwrap()[..], &host), (&b".cde...."[..], b"abcde..."));
    });
}

#[test]
fn any_card_one_call_moves_more_than_2_gib() {
    Cards::any().run(|| {
        let ((plain, file), size) = (file_of(b""), 2 * GIB + 4099);
        plain.write_all_at(b"end", size as u64 - 3).unwrap();
        let (mut buffer, mut last) = (Buffer::new(Arc::new(Direct::device(card())), size, DEFAULT).unwrap(), [0; 3]);
        assert_eq!(file.read(&mut buffer, Part::new(size, 0)).unwrap(), size);
        buffer.copy_to_host(size - 3, &mut last).unwrap();
        assert_eq!(&last, b"end");
    });
}

#[test]
fn any_card_a_threads_first_call_reads_onto_the_card_that_has_the_buffer() {
    on_each(Cards::all(), || {
        let last = gpuslice::Card::new(gpuslice::Card::count().unwrap() - 1).unwrap();
        let ((_, file), buffer) = (file_of(b"abc"), Buffer::new(default_pool(last).unwrap(), 3, DEFAULT).unwrap());
        let read = || {
            let count = raw(Direction::Read, &file, buffer.address(), Part::new(3, 0)).unwrap();
            (count, Span::at(buffer.address()).card().unwrap())
        };
        assert_eq!(std::thread::scope(|scope| scope.spawn(read).join().unwrap()), (3, Some(last)));
        assert_eq!(buffer.to_vec().unwrap(), b"abc");
    });
}

fn fill_late(buffer: &Buffer<'_>, value: u8) {
    let (device, stream) = (card().device().unwrap(), buffer.stream().raw());
    // SAFETY: the buffer outlives the test's waits.
    unsafe {
        device.spin(Duration::from_millis(100), stream).unwrap();
        device.fill(buffer.address(), value, buffer.len(), stream).unwrap();
    }
}

#[test]
fn any_card_io_waits_for_the_buffers_stream_and_a_future_does_not_hold_the_caller() {
    Cards::any().run(|| {
        let ((plain, file), stream) = (file_of(b""), Box::leak(Box::new(Stream::new(card()).unwrap())));
        let buffer = Buffer::new(default_pool(card()).unwrap(), 4, stream.view()).unwrap();
        fill_late(&buffer, b'a');
        file.write(&buffer, Part::new(4, 0)).unwrap();
        fill_late(&buffer, b'b');
        let future = file.write_later(buffer, Part::new(4, 4));
        assert!(!future.is_done());
        let (buffer, count) = future.wait();
        assert_eq!((count.unwrap(), &contents_of(&plain)[..]), (4, &b"aaaabbbb"[..]));

        fill_late(&buffer, b'c');
        // SAFETY: the buffer outlives the batch.
        let batch = unsafe {
            submit([0, MIB as u64].map(|at| file.request(Direction::Write, buffer.span(), Part::new(4, at))))
        };
        assert_eq!(batch.wait_for(1, Some(Duration::from_millis(5))), 0);
        batch.cancel();
        assert!(matches!(batch.wait()[..], [Err(Error::Cancelled), Err(Error::Cancelled)]));
        assert_eq!(contents_of(&plain), b"aaaabbbb");
    });
}

#[test]
fn any_card_a_request_waits_for_its_stream_though_the_one_before_it_has_none() {
    Cards::any().run(|| {
        let ((plain, file), stream) = (file_of(b""), Stream::new(card()).unwrap());
        let buffer = Buffer::from_host(Arc::new(Direct::pinned(card())), b"....", stream.view()).unwrap();
        fill_late(&buffer, b'a');
        let both = [(Span::host(buffer.address(), 4), 0), (buffer.span(), 4)];
        // SAFETY: the first moves nothing, and the second waits for the fill.
        unsafe { perform_all(both.map(|(span, size)| file.request(Direction::Write, span, Part::new(size, 0)))) };
        assert_eq!(contents_of(&plain), b"aaaa");
    });
}

#[test]
fn any_card_io_waits_for_the_stream_of_the_thread_that_had_the_buffer() {
    Cards::any().run(|| {
        let (plain, file) = file_of(b"");
        let buffer = Buffer::from_host(default_pool(card()).unwrap(), b"....", StreamRef::PER_THREAD).unwrap();
        fill_late(&buffer, b'a');
        std::thread::scope(|scope| drop(scope.spawn(|| file.write(&buffer, Part::new(4, 0)).unwrap())));
        assert_eq!(contents_of(&plain), b"aaaa");
    });
}

#[test]
fn io_is_refused_if_the_thread_that_had_the_buffer_cannot_be_waited_for() {
    Cards::of("cuda").faults("cuCtxSynchronize=900").run(|| {
        let (plain, file) = file_of(b"");
        let buffer = Buffer::from_host(default_pool(card()).unwrap(), b"....", StreamRef::PER_THREAD).unwrap();
        std::thread::scope(|scope| {
            drop(scope.spawn(|| refused(file.write(&buffer, Part::new(4, 0)), "another thread")))
        });
        assert_eq!(contents_of(&plain), b"");
    });
}

#[test]
fn any_card_futures_behind_a_streams_own_write_hold_no_thread_and_see_what_it_wrote() {
    on_each(Cards::all(), || {
        let ((_, file), stream) = (file_of(b""), Box::leak(Box::new(Stream::new(card()).unwrap())));
        let (source, (open, opened)) = (on_card(b"late"), channel());
        let targets = [(); 40].map(|()| Buffer::new(default_pool(card()).unwrap(), 4, stream.view()).unwrap());
        let part =
            move || opened.recv_timeout(Duration::from_secs(20)).map(|()| Part::new(4, 0)).or(Err(Error::Cancelled));
        let timing = Timing::Later { most: 4, part: Box::new(part) };
        // SAFETY: the source outlives the futures, which come after the write.
        unsafe { enqueue((Direction::Write, &file, source.span()), timing, stream.view(), drop) }.unwrap();
        let futures = targets.map(|target| file.read_later(target, Part::new(4, 0)));
        open.send(()).unwrap();
        for (target, count) in futures.map(|future| future.wait()) {
            assert_eq!((count.unwrap(), &target.to_vec().unwrap()[..]), (4, &b"late"[..]));
        }
    });
}

#[test]
fn any_card_a_batch_gives_each_request_its_own_outcome() {
    on_each(Cards::all(), || {
        let (contents, mut random, count) = (noise(4 * MIB, 3), fastrand::Rng::with_seed(3), 700);
        let ((_, file), mut expected) = (file_of(&contents), vec![0; count * 5000]);
        let mut buffer = on_card(&expected);
        let part = |at| Part { size: 4096, file_offset: random.u64(..4_000_000), buffer_offset: at * 5000 };
        let mut parts: Vec<_> = (0..count).map(part).collect();
        parts[7].buffer_offset = count * 5000;
        for (at, (outcome, part)) in file.read_many(&mut buffer, &parts).into_iter().zip(&parts).enumerate() {
            match at {
                7 => refused(outcome, "do not fit"),
                _ => expected[part.buffer_offset..][..outcome.unwrap()]
                    .copy_from_slice(&contents[part.file_offset as usize..][..4096]),
            }
        }
        assert!(buffer.to_vec().unwrap() == expected);
    });
}

#[test]
fn any_card_hundreds_of_writes_and_reads_queue_on_a_stream() {
    on_each(Cards::all(), || {
        // The other vendors' simulated copies are slow, and their requests are not cut into chunks.
        let (small, large) = if card().vendor().unwrap() == "cuda" { (256, 64 * MIB) } else { (8, 4 * MIB) };
        let ((_, file), stream, (told, outcomes)) = (file_of(b""), Stream::new(card()).unwrap(), channel());
        let contents = noise(large + 300, 4);
        let (source, mut expected) = (on_card(&contents), vec![0; contents.len()]);
        let target = on_card(&expected);
        let sizes: Vec<_> = (0..small).map(|at| (MIB, at)).chain([(large, 3), (large, 200)]).collect();
        for &(size, offset) in &sizes {
            for (direction, buffer, buffer_offset) in
                [(Direction::Write, &source, offset), (Direction::Read, &target, offset + 1)]
            {
                let (timing, told) = (Timing::Now(Part { size, file_offset: 5, buffer_offset }), told.clone());
                let report = move |count: gpuslice::Result<usize>| told.send((count.unwrap(), size)).unwrap();
                // SAFETY: the buffers outlive the wait below.
                unsafe { enqueue((direction, &file, buffer.span()), timing, stream.view(), report) }.unwrap();
            }
            expected[offset + 1..][..size].copy_from_slice(&contents[offset..][..size]);
        }
        stream.synchronize().unwrap();
        assert_eq!(outcomes.try_iter().filter(|(count, size)| count == size).count(), 2 * sizes.len());
        assert!(target.to_vec().unwrap() == expected);
    });
}

#[test]
fn any_card_a_late_part_is_checked_and_a_capture_is_refused() {
    on_each(Cards::all(), || {
        let ((_, file), buffer, stream) = (file_of(b"abcde"), on_card(b"........"), Stream::new(card()).unwrap());
        let queue = |most, part| {
            let ((told, outcome), timing) = (channel(), Timing::Later { most, part: Box::new(move || Ok(part)) });
            // SAFETY: the buffer outlives the waits.
            unsafe {
                enqueue((Direction::Read, &file, buffer.span()), timing, stream.view(), move |it| {
                    told.send(it).unwrap()
                })
            }?;
            stream.synchronize().and_then(|()| outcome.recv().unwrap())
        };
        refused(queue(2, Part::new(3, 0)), "has grown");
        refused(queue(usize::MAX, Part::new(9, 0)), "do not fit");
        assert_eq!(queue(7, Part { size: 6, file_offset: 3, buffer_offset: 2 }).unwrap(), 2);
        crate::native::capture(&stream, || refused(queue(1, Part::new(1, 0)), "captured")).unwrap();
        assert_eq!(buffer.to_vec().unwrap(), b"..de....");
    });
}

#[test]
fn any_card_large_batches_fill_buffers_that_touch_and_keep_the_gaps_between_others() {
    const SMALL: usize = 64 << 10;
    Cards::any().run(|| {
        let contents = noise(24 * MIB, 9);
        let (_plain, file) = file_of(&contents);
        // The later rounds come after the copy kernel is loaded.
        for round in 0..25 {
            let blocks: Vec<_> = (0..12).map(|_| on_card(&vec![round; 2 * MIB])).collect();
            let is_gap = |at: usize| at % 37 == 5;
            let requests = (0..contents.len() / SMALL).filter(|&at| !is_gap(at)).map(|at| {
                let address = blocks[at * SMALL / (2 * MIB)].address() + (at * SMALL % (2 * MIB)) as u64;
                file.request(Direction::Read, Span::sized(address, SMALL), Part::new(SMALL, (at * SMALL) as u64))
            });
            // SAFETY: the blocks outlive the wait.
            let outcomes = unsafe { gpuslice::file::submit_with(requests, gpuslice::file::Cores::Half) }.wait();
            outcomes.into_iter().for_each(|count| assert_eq!(count.unwrap(), SMALL));
            let found = blocks.iter().map(|block| block.to_vec().unwrap()).collect::<Vec<_>>().concat();
            for (at, (found, read)) in found.chunks(SMALL).zip(contents.chunks(SMALL)).enumerate() {
                assert!(if is_gap(at) { found == [round; SMALL] } else { found == read }, "{round}, {at}");
            }
        }
    });
}
