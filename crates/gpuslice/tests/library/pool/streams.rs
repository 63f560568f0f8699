use std::time::Instant;

use gpuslice::Stream;

use super::*;
use crate::support::{Cards, MIB, on_each};

fn stream() -> Stream {
    Stream::new(card()).unwrap()
}

/// Has `late` write to a block after a while, and `release` let go of it. Then another stream takes all of the pool.
fn late_write_is_not_seen(pool: &Pool, block: Address, late: StreamRef<'_>, release: impl FnOnce()) {
    stall(late, 100);
    write(block, 1, late);
    release();
    let next = stream();
    let again = take(pool, 8 * MIB, next.view());
    write(again, 2, next.view());
    card().synchronize().unwrap();
    assert_eq!(read(again, next.view()), 2);
    give(pool, again, next.view());
}

#[test]
fn any_card_a_block_goes_to_another_stream_only_after_its_last_use() {
    Cards::any().run(|| {
        for pool in both(8 * MIB) {
            let (own, other) = (stream(), stream());
            // SAFETY: the stream is never dropped.
            let lasting = unsafe { StreamRef::lasting(Box::leak(Box::new(stream())).view().raw().0) };
            for (taken_on, used_on, is_recorded) in [
                (own.view(), own.view(), false),
                (DEFAULT, DEFAULT, false),
                (lasting, lasting, false),
                (own.view(), other.view(), false),
                (own.view(), other.view(), true),
            ] {
                let block = take(&pool, 8 * MIB, taken_on);
                // SAFETY: the stream outlives the block.
                is_recorded.then(|| unsafe { pool.record_use(block, used_on) }.unwrap());
                late_write_is_not_seen(&pool, block, used_on, || {
                    give(&pool, block, if is_recorded { taken_on } else { used_on })
                });
            }
        }
    });
}

#[test]
fn any_card_a_recorded_use_holds_the_block_from_its_own_stream_too() {
    Cards::any().run(|| {
        let (pool, own, other) = (mapped(None), stream(), stream());
        let block = take(&pool, 2 * MIB, own.view());
        stall(other.view(), 200);
        // SAFETY: the stream outlives the block.
        unsafe { pool.record_use(block, other.view()) }.unwrap();
        give(&pool, block, own.view());
        assert_ne!(take(&pool, 2 * MIB, own.view()), block);
        other.synchronize().unwrap();
        assert_eq!(take(&pool, 2 * MIB, own.view()), block);
    });
}

#[test]
fn any_card_a_full_pool_has_the_stream_wait_and_not_the_thread() {
    Cards::any().run(|| {
        let (pool, busy, next) = (mapped(Some(8 * MIB)), stream(), stream());
        let block = take(&pool, 8 * MIB, busy.view());
        stall(busy.view(), 1500);
        give(&pool, block, busy.view());
        let start = Instant::now();
        take(&pool, 8 * MIB, next.view());
        assert!(start.elapsed() < Duration::from_secs(1));
        next.synchronize().unwrap();
        assert!(start.elapsed() > Duration::from_secs(1));
    });
}

#[test]
fn any_card_two_threads_per_thread_streams_are_told_apart() {
    Cards::any().run(|| {
        for pool in both(8 * MIB) {
            let own = StreamRef::PER_THREAD;
            let block = take(&pool, 8 * MIB, own);
            stall(own, 100);
            write(block, 1, own);
            give(&pool, block, own);
            let other = || {
                let again = take(&pool, 8 * MIB, own);
                write(again, 2, own);
                card().synchronize().unwrap();
                read(again, own)
            };
            assert_eq!(std::thread::scope(|threads| threads.spawn(other).join().unwrap()), 2);
        }
    });
}

#[test]
fn any_card_a_flood_of_frees_is_still_waited_for() {
    Cards::any().run(|| {
        let (pool, own) = (mapped(Some(8 * MIB)), stream());
        (0..20_000).for_each(|_| give(&pool, take(&pool, 256, own.view()), own.view()));
        let block = take(&pool, 8 * MIB, own.view());
        late_write_is_not_seen(&pool, block, own.view(), || {
            give(&pool, block, own.view());
            (0..20_000).for_each(|_| give(&pool, take(&pool, 256, own.view()), own.view()));
        });
    });
}

#[test]
fn any_card_an_idle_streams_blocks_are_joined_and_reused() {
    on_each(Cards::all(), || {
        for pool in both(32 * MIB) {
            let streams = [stream(), stream()];
            let blocks: Vec<_> =
                (0..32).map(|at| (take(&pool, MIB, streams[at % 2].view()), &streams[at % 2])).collect();
            blocks.into_iter().for_each(|(block, stream)| give(&pool, block, stream.view()));
            take(&pool, 32 * MIB, streams[0].view());
        }
    });
}

#[test]
fn any_card_the_memory_of_streams_that_have_ended_is_reused_without_growth() {
    on_each(Cards::all(), || {
        let pool = mapped(None);
        for _ in 0..200 {
            let brief = stream();
            let block = take(&pool, 3 * MIB, brief.view());
            write(block, 1, brief.view());
            give(&pool, block, brief.view());
            brief.synchronize().unwrap();
        }
        let reserved = pool.usage().reserved;
        assert!(reserved <= 8 * MIB, "{reserved}");
        take(&pool, reserved, DEFAULT);
        assert_eq!(pool.usage().reserved, reserved);
    });
}

#[test]
fn any_card_busy_threads_each_settle_on_memory_of_their_own() {
    Cards::any().run(|| {
        let pool = mapped(None);
        let work = |tag: u8| {
            let own = stream();
            let mut addresses = std::collections::BTreeSet::new();
            for round in 0..60 {
                let block = take(&pool, MIB, own.view());
                write(block, tag, own.view());
                // SAFETY: the stream exists.
                unsafe { card().device().unwrap().spin(Duration::from_micros(40), own.view().raw()) }.unwrap();
                assert!(round % 10 != 0 || read(block, own.view()) == tag);
                give(&pool, block, own.view());
                addresses.insert(block);
            }
            addresses.len()
        };
        let moves: usize = std::thread::scope(|threads| {
            let all: Vec<_> = (0..32).map(|tag| threads.spawn(move || work(tag))).collect();
            all.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        assert!(moves < 32 * 8 && pool.usage().reserved <= 64 * MIB, "{moves} {:?}", pool.usage());
    });
}

#[test]
fn any_card_unhurried_frees_are_all_fenced() {
    Cards::any().run(|| {
        let (pool, own) = (mapped(None), stream());
        for _ in 0..1030 {
            give(&pool, take(&pool, 8 * MIB, own.view()), own.view());
            std::thread::sleep(Duration::from_micros(20));
        }
        own.synchronize().unwrap();
        take(&pool, 8 * MIB, DEFAULT);
        assert_eq!(pool.usage().reserved, 8 * MIB);
    });
}
