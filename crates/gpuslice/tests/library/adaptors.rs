//! What each adaptor adds, and what the callback resource checks.

use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use gpuslice::memory::*;
use gpuslice::{Card, Error, StreamRef};
use parking_lot::Mutex;

use crate::contract::free;
use crate::support::{Cards, GIB, MIB, gpuslice, on_each};

const STREAM: StreamRef = StreamRef::DEFAULT;

fn pool() -> Arc<Pool> {
    Pool::new(Card::new(0).unwrap(), PoolSizes { initial: 0, maximum: Some(8 * MIB) }).unwrap()
}

fn buffer(resource: &Arc<impl Resource>, bytes: usize) -> Buffer<'static> {
    Buffer::new(resource.clone(), bytes, STREAM).unwrap()
}

#[test]
fn any_card_a_limit_is_exact_and_only_live_blocks_count() {
    Cards::any().run(|| {
        let limited = Arc::new(Limiting::new(pool(), 1024));
        let held = [1, 768].map(|bytes| buffer(&limited, bytes));
        let refusal = limited.allocate(1, ALIGNMENT, STREAM).unwrap_err().to_string();
        assert_eq!(refusal, "out of memory: 1B was asked for, but 1KiB of a limit of 1KiB is in use");
        drop(held);
        assert_eq!(limited.used(), 0);

        let generous = Limiting::new(pool(), GIB);
        assert!(generous.allocate(9 * MIB, ALIGNMENT, STREAM).is_err());
        assert_eq!(generous.used(), 0);
    });
}

#[test]
fn any_card_statistics_nest() {
    Cards::any().run(|| {
        let counted = Arc::new(Statistics::new(pool()));
        let figures = |all: Counters| [all.bytes, all.blocks].map(|it| [it.current, it.peak, it.total]);
        let early = buffer(&counted, 100);
        assert_eq!(figures(counted.push()), [[100, 100, 100], [1, 1, 1]]);
        drop([20, 30].map(|bytes| buffer(&counted, bytes)));
        let _late = buffer(&counted, 7);
        drop(early);
        assert!(counted.allocate(GIB, ALIGNMENT, STREAM).is_err() && free(&*counted, 256, 1).is_err());
        assert_eq!(figures(counted.pop().unwrap()), [[-93, 50, 57], [0, 2, 3]]);
        assert_eq!(figures(counted.counters()), [[7, 150, 157], [1, 3, 4]]);
        assert!(matches!(counted.pop(), Err(Error::Invalid(_))));
    });
}

#[test]
fn any_card_tracking_names_what_is_outstanding_and_where_it_was_made() {
    Cards::any().run(|| {
        let tracked = Arc::new(Tracking::with_stacks(pool()));
        let [_, kept] = [10, 20].map(|bytes| buffer(&tracked, bytes));
        let report = tracked.report();
        assert_eq!((tracked.outstanding().len(), tracked.outstanding_bytes()), (1, 20));
        assert!(report.starts_with(&format!("{:#x}: 20 bytes, allocated at\n", kept.address())), "{report}");
        // A release build is stripped of names.
        let frame = if cfg!(debug_assertions) { "any_card_tracking_names" } else { " 1: " };
        assert!(report.contains(frame), "{report}");
    });
}

#[test]
fn any_card_the_log_is_in_rmms_format() {
    Cards::any().run(|| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let logged = Arc::new(Logging::to_file(pool(), file.path()).unwrap());
        let stream = gpuslice::Stream::new(logged.card()).unwrap();
        let at = Buffer::new(logged.clone(), 1000, stream.view()).unwrap().address();
        assert!(logged.allocate(GIB, ALIGNMENT, STREAM).is_err() && free(&*logged, at, 1000).is_err());

        let (text, on) = (std::fs::read_to_string(file.path()).unwrap(), stream.view().raw().0);
        let (header, lines) = text.split_once('\n').unwrap();
        assert_eq!(header, "Thread,Time,Action,Pointer,Size,Stream");
        let own_thread = std::fs::read_link("/proc/thread-self").unwrap();
        let events = lines.lines().map(|line| {
            let [thread, time, event] = line.splitn(3, ',').collect::<Vec<_>>()[..] else { panic!("{line}") };
            assert!(own_thread.ends_with(thread), "{line}");
            assert_eq!(time.replace(|c: char| c.is_ascii_digit(), "0"), "00:00:00.000000");
            event
        });
        let [allocated, freed] = ["allocate", "free"].map(|action| format!("{action},{at:#x},1000,{on:#x}"));
        assert_eq!(events.collect::<Vec<_>>(), [&allocated, &freed, "allocate failure,(nil),1073741824,0"]);
    });
}

#[test]
fn a_log_of_threads_that_share_blocks_can_be_replayed() {
    Cards::of("cuda").run(|| {
        let (file, under) = (tempfile::NamedTempFile::new().unwrap(), pool());
        let giver = under.clone();
        // A slow return gives other threads time to take the block that is freed.
        let free_slowly = move |address, bytes, _: StreamRef| {
            free(&*under, address, bytes).inspect(|()| std::thread::sleep(Duration::from_micros(200)))
        };
        // SAFETY: the blocks are those of a pool of this card.
        let slow = unsafe {
            Callback::new(
                giver.card(),
                Kind::Device,
                move |bytes, on| giver.allocate(bytes, ALIGNMENT, on),
                free_slowly,
            )
        };
        let logged = Arc::new(Logging::to_file(Arc::new(slow), file.path()).unwrap());
        let work = || (0..25).for_each(|_| drop(buffer(&logged, 100)));
        std::thread::scope(|threads| (0..4).for_each(|_| drop(threads.spawn(work))));
        let replay = std::process::Command::new(gpuslice()).arg("replay").arg(file.path()).output().unwrap();
        assert!(replay.status.success() && replay.stdout.starts_with(b"operations: 200, never freed: 0"), "{replay:?}");
    });
}

#[test]
fn a_slow_free_holds_up_no_other_user_of_the_log_and_comes_before_the_reuse() {
    Cards::of("cuda").run(|| {
        let (file, under) = (tempfile::NamedTempFile::new().unwrap(), pool());
        let (giver, (tell, freed), (open, opened)) = (under.clone(), channel(), channel());
        let opened = Mutex::new(opened);
        let free_slowly = move |address, bytes, _: StreamRef| {
            free(&*under, address, bytes).map(|()| tell.send(()).unwrap())?;
            opened.lock().recv_timeout(Duration::from_secs(5)).or(Err(Error::Cancelled))
        };
        let (card, allocate) = (giver.card(), move |bytes, on: StreamRef| giver.allocate(bytes, ALIGNMENT, on));
        // SAFETY: the blocks are those of a pool of this card.
        let slow = unsafe { Callback::new(card, Kind::Device, allocate, free_slowly) };
        let logged = Arc::new(Logging::to_file(Arc::new(slow), file.path()).unwrap());
        let first = buffer(&logged, 100);
        let (at, freeing) = (first.address(), std::thread::spawn(move || first.free()));
        freed.recv().unwrap();
        logged.allocate(7, ALIGNMENT, STREAM).unwrap();
        open.send(()).unwrap();
        freeing.join().unwrap().unwrap();

        let text = std::fs::read_to_string(file.path()).unwrap();
        let lines: Vec<Vec<_>> = text.lines().skip(1).map(|line| line.splitn(3, ',').collect()).collect();
        let expected = [("allocate", 100), ("free", 100), ("allocate", 7)];
        let expected = expected.map(|(action, bytes)| format!("{action},{at:#x},{bytes},0"));
        assert_eq!(lines.iter().map(|line| line[2]).collect::<Vec<_>>(), expected);
        assert_ne!(lines[1][0], lines[2][0], "the free names its own thread");
    });
}

#[test]
fn a_log_that_cannot_be_written_is_reported_and_fails_no_allocation() {
    Cards::of("cuda").run(|| {
        let missing = Logging::to_file(pool(), "/no/such/folder/log.csv").err().unwrap().to_string();
        assert!(missing.contains("/no/such/folder/log.csv"), "{missing}");
        let logged = Arc::new(Logging::new(pool(), std::io::Cursor::new([0; 50])).unwrap());
        buffer(&logged, 1).free().unwrap();
        assert!(matches!([(); 2].map(|()| logged.flush()), [Err(Error::Io(_)), Ok(())]));
    });
}

#[test]
fn any_card_alignment_starts_at_the_threshold_or_on_request() {
    Cards::any().run(|| {
        let under = pool();
        assert!(Aligned::new(under.clone(), 3000, 0).is_err());
        let aligned = Arc::new(Aligned::new(under.clone(), 4096, 1000).unwrap());
        let small = [1, 999].map(|bytes| buffer(&aligned, bytes));
        assert_eq!(under.usage().live, 1000);
        let large = [1000, 5000].map(|bytes| buffer(&aligned, bytes));
        assert!(large.iter().all(|it| it.address().is_multiple_of(4096)), "{large:?}");
        assert_eq!(under.usage().live, 1000 + 6000 + 2 * (4096 - 256));
        drop((small, large));
        assert_eq!(under.usage().live, 0);
        let _first = buffer(&aligned, 1);
        assert!(aligned.allocate(8, MIB, STREAM).unwrap().is_multiple_of(MIB as u64));
    });
}

#[test]
fn any_card_a_failure_is_retried_while_the_callback_makes_room() {
    Cards::any().run(|| {
        let under = Arc::new(Limiting::new(pool(), 3 * MIB));
        let cache = Mutex::new(Vec::from([MIB; 3].map(|bytes| buffer(&under, bytes))));
        let asked = Arc::new(Mutex::new(Vec::new()));
        let notes = asked.clone();
        let retrying = Arc::new(OnFailure::new(under, move |bytes| {
            notes.lock().push(bytes / MIB);
            Ok(cache.lock().pop().is_some())
        }));
        let _served = buffer(&retrying, 2 * MIB);
        assert!(matches!(retrying.allocate(1, 3, STREAM), Err(Error::Invalid(_))));
        assert!(matches!(retrying.allocate(3 * MIB, ALIGNMENT, STREAM), Err(Error::OutOfMemory { .. })));
        assert_eq!(*asked.lock(), [2, 2, 3, 3]);
    });
}

#[test]
fn a_null_or_misaligned_block_from_a_callback_is_refused() {
    Cards::of("cuda").run(|| {
        let (returned, taken_back) = channel();
        let take_back = move |address, _, _: StreamRef| Ok(_ = returned.send(address));
        // SAFETY: neither of the addresses is handed out.
        let odd =
            unsafe { Callback::new(Card::new(0).unwrap(), Kind::Device, |bytes, _| Ok(bytes as u64 - 1), take_back) };
        assert!(matches!(odd.allocate(1, ALIGNMENT, STREAM), Err(Error::OutOfMemory { bytes: 1, .. })));
        assert!(odd.allocate(9, ALIGNMENT, STREAM).unwrap_err().to_string().contains("0x8, which is not aligned"));
        assert_eq!(taken_back.try_iter().collect::<Vec<_>>(), [8]);
    });
}

#[test]
fn any_card_many_threads_take_0_bytes_and_nothing_stays_counted() {
    on_each(Cards::all(), || {
        let under = pool();
        let counted = Arc::new(Statistics::new(Arc::new(Aligned::new(under.clone(), 4096, 0).unwrap())));
        let tracked = Tracking::new(counted.clone());
        let work = || {
            for round in 0..1000 {
                assert_eq!(tracked.allocate(0, ALIGNMENT, STREAM).unwrap(), 0);
                if round % 2 == 0 {
                    free(&tracked, 0, 0).unwrap();
                }
            }
        };
        std::thread::scope(|threads| (0..8).for_each(|_| drop(threads.spawn(work))));
        assert_eq!((tracked.report(), counted.counters(), under.usage()), Default::default());
    });
}
