use std::process::Command;
use std::time::{Duration, Instant};

use gpuslice::Error;

use super::*;
use crate::support::{Cards, GIB, MIB, gpuslice, on_each};

#[test]
fn any_card_a_pool_gives_all_of_its_maximum_however_it_began() {
    on_each(Cards::all(), || {
        let sizes = PoolSizes { initial: 256, maximum: Some(1024) };
        let pool = Pool::new(card(), sizes).unwrap();
        take(&pool, 1024, DEFAULT);
        assert_eq!(pool.usage().reserved, 1024);
        assert!(matches!(pool.allocate(1, ALIGNMENT, DEFAULT), Err(Error::OutOfMemory { bytes: 1, .. })));
        let refusal = Pool::new(card(), PoolSizes { initial: 2048, ..sizes }).err().unwrap().to_string();
        assert_eq!(refusal, "a pool's initial size, 2048, is above its maximum, 1024");
    });
}

#[test]
fn any_card_growth_never_fails_for_asking_more_than_is_needed() {
    Cards::any().options("--memory 4GiB").run(|| {
        for pool in [mapped(None), Pool::over(Arc::new(Direct::device(card())), PoolSizes::default()).unwrap()] {
            let free = card().memory().unwrap().free as usize;
            // The last is less than a step of growth.
            [GIB, GIB, free - 2 * GIB - 24 * MIB, 16 * MIB]
                .into_iter()
                .for_each(|bytes| _ = take(&pool, bytes, DEFAULT));
            assert_eq!(pool.usage().live, free - 8 * MIB);
        }
    });
}

#[test]
fn any_card_scattered_free_pages_serve_a_large_block_and_serve_it_again_for_nothing() {
    on_each(Cards::all(), || {
        let pool = mapped(Some(64 * MIB));
        let blocks: Vec<_> = (0..16).map(|_| take(&pool, 4 * MIB, DEFAULT)).collect();
        blocks.iter().zip(0..).for_each(|(&block, tag)| write(block, tag, DEFAULT));
        blocks.iter().step_by(2).for_each(|&block| give(&pool, block, DEFAULT));
        let large = take(&pool, 31 * MIB, DEFAULT);
        let spots = || (0..31).map(|at| (large + at * MIB as u64, 100 + at as u8));
        spots().for_each(|(spot, tag)| write(spot, tag, DEFAULT));
        assert!(spots().all(|(spot, tag)| read(spot, DEFAULT) == tag));
        assert!((1..16).step_by(2).all(|at| read(blocks[at], DEFAULT) == at as u8));
        give(&pool, large, DEFAULT);
        assert_eq!((take(&pool, 31 * MIB, DEFAULT), pool.usage().peak_reserved), (large, 64 * MIB));
    });
}

#[test]
fn any_card_a_pool_with_room_to_grow_still_uses_its_scattered_pages() {
    Cards::any().run(|| {
        let pool = mapped(None);
        let blocks: Vec<_> = (0..16).map(|_| take(&pool, 4 * MIB, DEFAULT)).collect();
        blocks.iter().step_by(2).for_each(|&block| give(&pool, block, DEFAULT));
        take(&pool, 40 * MIB, DEFAULT);
        assert_eq!(pool.usage().reserved, 72 * MIB);
    });
}

#[test]
fn any_card_trimming_gives_the_driver_all_that_is_free() {
    Cards::any().options("--memory 2GiB").run(|| {
        for pool in [mapped(None), Pool::over(Arc::new(Direct::device(card())), PoolSizes::default()).unwrap()] {
            write(take(&pool, 1, DEFAULT), 0, DEFAULT);
            let before = card().memory().unwrap().free;
            let mut blocks: Vec<_> = (0..8).map(|_| take(&pool, 20 * MIB, DEFAULT)).collect();
            [0, 1, 2].into_iter().for_each(|at| give(&pool, blocks.remove(at), DEFAULT));
            blocks.push(take(&pool, 50 * MIB, DEFAULT));
            assert!(card().memory().unwrap().free <= before - 150 * MIB as u64);
            blocks.into_iter().for_each(|block| give(&pool, block, DEFAULT));
            assert!(pool.trim().unwrap() >= 150 * MIB);
            assert_eq!((card().memory().unwrap().free, pool.usage().reserved), (before, 2 * MIB));
            // The same addresses have new pages, which an old stitch must not hide.
            let again = take(&pool, 160 * MIB, DEFAULT);
            write(again + 100 * MIB as u64, 7, DEFAULT);
            assert_eq!(read(again + 100 * MIB as u64, DEFAULT), 7);
        }
    });
}

#[test]
fn any_card_a_mistake_is_an_error_with_its_sizes_and_the_pool_goes_on() {
    on_each(Cards::all(), || {
        for pool in both(8 * MIB) {
            let (block, message) = (take(&pool, 3 * MIB, DEFAULT), |error: Error| error.to_string());
            // SAFETY: nothing uses any of these.
            let free = |address, bytes| unsafe { pool.deallocate(address, bytes, ALIGNMENT, DEFAULT) }.map_err(message);
            let refusal = |bytes| message(pool.allocate(bytes, ALIGNMENT, DEFAULT).unwrap_err());
            let start = "out of memory: 7MiB was asked for, but the pool has 3MiB live of the ";
            assert!(refusal(7 * MIB).starts_with(start) && refusal(7 * MIB).contains("may hold 8MiB"));
            assert!(refusal(usize::MAX).starts_with("out of memory"));
            assert!(free(block, MIB).unwrap_err().contains("has 3145728 bytes, but was freed with 1048576"));
            assert!(free(block + 256, 256).unwrap_err().contains("no live allocation"));
            assert_eq!(free(block, 3 * MIB), Ok(()));
            assert!(free(block, 3 * MIB).unwrap_err().contains("may be freed already"));
            assert_eq!((take(&pool, 0, DEFAULT), pool.usage().live), (0, 0));
            take(&pool, 8 * MIB, DEFAULT);
        }
    });
}

#[test]
fn any_card_a_lowered_quota_takes_the_free_pages_back() {
    Cards::any().options("--memory 3GiB").run(|| {
        let pool = mapped(None);
        let [kept, _] =
            [100 * MIB, GIB].map(|bytes| take(&pool, bytes, DEFAULT)).map(|block| (write(block, 9, DEFAULT), block).1);
        let spare = take(&pool, 600 * MIB, DEFAULT);
        give(&pool, spare, DEFAULT);
        assert!(Command::new(gpuslice()).args(["set", "test", "--memory", "2GiB"]).status().unwrap().success());
        let start = Instant::now();
        while pool.usage().reserved > GIB + 100 * MIB {
            assert!(start.elapsed() < Duration::from_secs(20), "{:?}", pool.usage());
            std::thread::sleep(Duration::from_millis(20));
        }
        assert_eq!(read(kept, DEFAULT), 9);
        assert!(pool.allocate(GIB, ALIGNMENT, DEFAULT).unwrap_err().to_string().ends_with("free of 2GiB"));
    });
}

#[test]
fn the_debug_log_has_growth_and_a_dump_on_failure() {
    Cards::of("cuda").run(|| {
        let log = tempfile::NamedTempFile::new().unwrap();
        // SAFETY: this process runs one test.
        unsafe { std::env::set_var("GPUSLICE_POOL_LOG", log.path()) };
        let pool = Pool::new(card(), PoolSizes { initial: 0, maximum: Some(8 * MIB) }).unwrap();
        let block = take(&pool, 6 * MIB, DEFAULT);
        pool.allocate(4 * MIB, ALIGNMENT, DEFAULT).unwrap_err();
        give(&pool, block, DEFAULT);
        pool.trim().unwrap();
        let text = std::fs::read_to_string(log.path()).unwrap();
        for words in
            ["grew by 6MiB", "4MiB was asked for", "the default stream: 6MiB live in 1 blocks", "gave back 6MiB"]
        {
            assert!(text.contains(words), "{words}\n{text}");
        }
    });
}
