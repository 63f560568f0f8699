//! Random programs on several streams. Each block is marked in its stream, and read back there just before its free, so
//! an overlap or an early reuse shows as another block's mark.

use std::collections::BTreeMap;

use gpuslice::{Error, Event, Stream};

use super::*;
use crate::support::{Cards, MIB};

const LIMIT: usize = 48 * MIB;
const STEPS: usize = 250;

struct Live {
    bytes: usize,
    mark: u8,
    stream: usize,
}

/// Each of its pages has one.
fn spots(address: Address, bytes: usize) -> impl Iterator<Item = Address> {
    (0..bytes).step_by(MIB).chain([bytes - 1]).map(move |offset| address + offset as u64)
}

fn run(pool: &Pool, seed: u64) {
    let (mut random, pinned, event) =
        (fastrand::Rng::with_seed(seed), Direct::pinned(card()), Event::new(card()).unwrap());
    let owned = [(); 3].map(|()| Stream::new(card()).unwrap());
    let streams = [DEFAULT, owned[0].view(), owned[1].view(), owned[2].view()];
    let (seen, mut expected) = (pinned.allocate(MIB, ALIGNMENT, DEFAULT).unwrap(), Vec::new());
    let mut live: BTreeMap<Address, Live> = BTreeMap::new();
    for step in 0.. {
        let (mark, held) = (step as u8, live.values().map(|block| block.bytes).sum::<usize>());
        assert_eq!(pool.usage().live, held);
        if step < STEPS && (live.is_empty() || random.u8(..100) < 55) {
            let (bytes, stream) = (2f64.powf(random.f64().sqrt() * 23.5) as usize, random.usize(..4));
            let address = match pool.allocate(bytes, ALIGNMENT, streams[stream]) {
                Err(Error::OutOfMemory { .. }) => {
                    // A live block can keep a page at each end from being whole.
                    let is_mapped = pool.upstream().is_none();
                    assert!(!is_mapped || held + bytes + (2 * live.len() + 1) * 2 * MIB > LIMIT, "seed {seed}");
                    continue;
                }
                address => address.unwrap(),
            };
            let before = live.range(..address + bytes as u64).next_back();
            assert!(before.is_none_or(|(at, block)| at + block.bytes as u64 <= address), "seed {seed}");
            assert!(address.is_multiple_of(ALIGNMENT as u64) && pool.usage().reserved <= LIMIT);
            spots(address, bytes).for_each(|spot| write(spot, mark, streams[stream]));
            live.insert(address, Live { bytes, mark, stream });
            continue;
        }
        let Some(&address) = live.keys().nth(random.usize(..live.len().max(1))) else { break };
        let block = live.remove(&address).unwrap();
        let (own, user) =
            (streams[block.stream], streams[if random.bool() { block.stream } else { random.usize(..4) }]);
        event.record(own).and_then(|()| user.wait_for(&event)).unwrap();
        stall(user, random.u64(..2));
        for spot in spots(address, block.bytes) {
            // SAFETY: both are in live blocks.
            unsafe { card().device().unwrap().copy(seen + expected.len() as u64, spot, 1, user.raw()) }.unwrap();
            expected.push(block.mark);
        }
        // SAFETY: the streams outlive all blocks.
        let is_recorded = random.bool().then(|| unsafe { pool.record_use(address, user) }.unwrap()).is_some();
        give(pool, address, if is_recorded { own } else { user });
        (random.u8(..60) == 0).then(|| pool.trim().unwrap());
    }
    card().synchronize().unwrap();
    // SAFETY: the pinned block has this many bytes, and all copies to it are over.
    assert!(unsafe { std::slice::from_raw_parts(seen as *const u8, expected.len()) } == expected, "seed {seed}");
    pool.trim().unwrap();
    assert_eq!(pool.usage().reserved, 0, "seed {seed}");
}

#[test]
fn any_card_no_block_overlaps_another_or_is_reused_before_its_stream_has_passed_it() {
    Cards::any().run(|| {
        let seeds = std::env::var("SEEDS").map_or(6, |count| count.parse().unwrap());
        (0..seeds).for_each(|seed| both(LIMIT).iter().for_each(|pool| run(pool, seed)));
    });
}
