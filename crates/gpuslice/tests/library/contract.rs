//! What every resource, and every stack of adaptors, must do.

use std::sync::Arc;
use std::time::Duration;

use gpuslice::memory::*;
use gpuslice::{Card, Error, Event, Result, Stream, StreamRef};

use crate::support::{Cards, GIB, MIB, on_each};

const STREAM: StreamRef = StreamRef::DEFAULT;
type Adaptor = fn(Shared) -> Shared;
const ADAPTORS: [(&str, Adaptor); 7] = [
    ("prefetching", |under| Arc::new(Prefetching::new(under))),
    ("limiting", |under| Arc::new(Limiting::new(under, 64 * MIB))),
    ("statistics", |under| Arc::new(Statistics::new(under))),
    ("tracking", |under| Arc::new(Tracking::new(under))),
    ("logging", |under| Arc::new(Logging::new(under, std::io::sink()).unwrap())),
    ("aligned", |under| Arc::new(Aligned::new(under, 1 << 16, 1000).unwrap())),
    ("on failure", |under| Arc::new(OnFailure::new(under, |_| Ok(false)))),
];

pub fn callback_over(under: Shared) -> Callback {
    let (card, kind, giver) = (under.card(), under.kind(), under.clone());
    // SAFETY: the blocks are those of a resource of this card and kind, and go back to it as they came.
    unsafe {
        Callback::new(
            card,
            kind,
            move |bytes, stream| giver.allocate(bytes, ALIGNMENT, stream),
            move |address, bytes, stream| under.deallocate(address, bytes, ALIGNMENT, stream),
        )
    }
}

/// For a block that nothing uses, or one that is not live.
pub fn free(resource: &dyn Resource, address: u64, bytes: usize) -> Result {
    // SAFETY: the tests queue no work on these blocks.
    unsafe { resource.deallocate(address, bytes, ALIGNMENT, STREAM) }
}

/// Keeps the stream busy, and then fills a block. Gives the end of that.
pub fn fill_slowly(buffer: &Buffer, value: u8, stream: &Stream) -> Event {
    let (device, raw, done) =
        (buffer.card().device().unwrap(), stream.view().raw(), Event::new(stream.card()).unwrap());
    // SAFETY: the stream exists, and the test is that the block lasts until the fill is done.
    unsafe {
        device.spin(Duration::from_millis(30), raw).unwrap();
        device.fill(buffer.address(), value, buffer.len(), raw).unwrap();
    }
    done.record(stream.view()).unwrap();
    done
}

fn bases(card: Card) -> Vec<(String, Shared)> {
    fn shared(made: Result<impl Resource>) -> Result<Shared> {
        Ok(Arc::new(made?))
    }
    let driver_pool = |options| shared(Async::new(card, options));
    let (plain, sizes) = (|| Arc::new(Direct::device(card)) as Shared, PoolSizes::default());
    let lender = Async::new(card, AsyncOptions::default()).map(|pool| Box::leak(Box::new(pool)).handle());
    let all = [
        ("plain", Ok(plain())),
        ("managed", shared(Ok(Direct::managed(card)))),
        ("pinned", shared(Ok(Direct::pinned(card)))),
        ("async", driver_pool(AsyncOptions { initial: MIB, release_threshold: Some(MIB), ..Default::default() })),
        ("async exportable", driver_pool(AsyncOptions { exportable: true, ..Default::default() })),
        ("async managed", driver_pool(AsyncOptions { managed: true, ..Default::default() })),
        // SAFETY: the pool is of this card, and is never dropped.
        ("async view", shared(lender.and_then(|handle| unsafe { Async::view(card, handle, Kind::Device) }))),
        ("huge pinned", shared(Ok(HugePinned::new(card)))),
        ("system", shared(System::new(card))),
        ("callback", shared(Ok(callback_over(plain())))),
        ("pool", Pool::new(card, sizes).map(|pool| pool as Shared)),
        ("pool over plain", Pool::over(plain(), sizes).map(|pool| pool as Shared)),
        ("pinned pool", pinned_pool(card, sizes).map(|pool| pool as Shared)),
    ];
    let may_be_missing = |name: &str| {
        let is_cuda = card.vendor().unwrap() == "cuda";
        ["system", "async managed"].contains(&name) || !is_cuda && (name.contains("async") || name == "managed")
    };
    let offered = all.into_iter().filter_map(|(name, made)| {
        match made.and_then(|resource| Buffer::new(resource.clone(), 1, STREAM).map(|_| resource)) {
            Ok(resource) => Some((name.to_owned(), resource)),
            Err(Error::Unsupported { .. }) if may_be_missing(name) => None,
            Err(error) => panic!("{name}: {error}"),
        }
    });
    offered.collect()
}

/// Each adaptor alone, and all of them in both orders.
fn stacks(base: &str, make: impl Fn() -> Shared) -> Vec<(String, Shared)> {
    let orders =
        ADAPTORS.map(|one| vec![one]).into_iter().chain([ADAPTORS.into(), ADAPTORS.into_iter().rev().collect()]);
    let stack = |order: Vec<(&str, Adaptor)>| {
        let cover = |(name, under), (outer, adapt): (&str, Adaptor)| (format!("{outer} over {name}"), adapt(under));
        order.into_iter().fold((base.to_owned(), make()), cover)
    };
    orders.map(stack).collect()
}

fn pool(card: Card) -> Shared {
    Pool::new(card, PoolSizes::default()).unwrap()
}

fn for_each_resource(check: impl Fn(&str, Shared)) {
    let machines = Cards::all().into_iter().chain([Cards::of("cuda").faults("hmm")]);
    on_each(machines.map(|cards| cards.options("--memory 2GiB")), || {
        let card = Card::new(0).unwrap();
        let stacked = [stacks("pool", || pool(card)), stacks("plain", || Arc::new(Direct::device(card)))];
        for (name, resource) in bases(card).into_iter().chain(stacked.into_iter().flatten()) {
            check(&name, resource);
        }
    });
}

#[test]
fn any_card_blocks_are_aligned_and_keep_their_own_contents() {
    for_each_resource(|name, resource| {
        let stream = Stream::new(resource.card()).unwrap();
        let contents = [1, 255, 256, 257, 5000, 70_000].map(|bytes| vec![(bytes % 251) as u8; bytes]);
        let buffers = contents.each_ref().map(|it| Buffer::from_host(resource.clone(), it, stream.view()).unwrap());
        for (buffer, written) in buffers.into_iter().zip(contents) {
            assert!(buffer.address() != 0 && buffer.address().is_multiple_of(ALIGNMENT as u64), "{name}: {buffer:?}");
            assert!(buffer.to_vec().unwrap() == written, "{name}: {buffer:?}");
            buffer.free().unwrap();
        }
        assert_eq!(resource.allocate(0, ALIGNMENT, STREAM).unwrap(), 0, "{name}");
        free(&*resource, 0, 0).unwrap();
    });
}

#[test]
fn any_card_a_bad_free_is_refused_with_its_size_and_loses_nothing() {
    for_each_resource(|name, resource| {
        let block = resource.allocate(5000, ALIGNMENT, STREAM).unwrap();
        let refused = |address: u64, bytes: usize| {
            let refusal = free(&*resource, address, bytes).expect_err(name).to_string();
            let names_both = refusal.contains(&format!("{address:#x}")) && refusal.contains(&format!(" {bytes}"));
            assert!(names_both, "{name}: {refusal}");
        };
        [0, 10, 4999, 5001, usize::MAX].into_iter().for_each(|wrong| refused(block, wrong));
        [block + 256, &raw const block as u64].into_iter().for_each(|foreign| refused(foreign, 5000));
        free(&*resource, block, 5000).expect(name);
        refused(block, 5000);
        Buffer::new(resource, 5000, STREAM).and_then(Buffer::free).expect(name);
    });
}

#[test]
fn any_card_an_impossible_request_is_refused_and_the_next_is_served() {
    for_each_resource(|name, resource| {
        let beyond_quota = (resource.kind() == Kind::Device).then_some(3 * GIB);
        for bytes in [usize::MAX, usize::MAX - 255, 1 << 63].into_iter().chain(beyond_quota) {
            let refusal = resource.allocate(bytes, ALIGNMENT, STREAM);
            assert!(
                matches!(refusal, Err(Error::OutOfMemory { bytes: told, .. }) if told >= bytes),
                "{name}: {refusal:?}"
            );
        }
        for alignment in [0, 3, 1 << 63] {
            assert!(resource.allocate(8, alignment, STREAM).is_err(), "{name}: an alignment of {alignment}");
        }
        Buffer::new(resource, MIB, STREAM).and_then(Buffer::free).expect(name);
    });
}

#[test]
fn any_card_threads_never_hold_the_same_block() {
    for_each_resource(|name, resource| {
        let held = parking_lot::Mutex::new(std::collections::HashSet::new());
        let work = || {
            let stream = Stream::new(resource.card()).unwrap();
            for round in 1..8 {
                let buffer = Buffer::new(resource.clone(), round * 300, stream.view()).expect(name);
                assert!(held.lock().insert(buffer.address()), "{name}");
                std::thread::yield_now();
                held.lock().remove(&buffer.address());
                buffer.free().expect(name);
            }
        };
        std::thread::scope(|threads| (0..3).for_each(|_| drop(threads.spawn(work))));
    });
}

#[test]
fn any_card_a_declared_use_reaches_the_pool_through_any_stack() {
    Cards::any().run(|| {
        let card = Card::new(0).unwrap();
        let [own, other] = [(); 2].map(|()| Stream::new(card).unwrap());
        for (name, resource) in stacks("pool", || pool(card)) {
            // The first block keeps the next from being aligned by chance.
            let [_first, buffer] = [1, 4096].map(|bytes| Buffer::new(resource.clone(), bytes, own.view()).unwrap());
            // SAFETY: the stream outlives the buffer.
            unsafe { resource.record_use(buffer.address(), other.view()) }.expect(&name);
            let filled = fill_slowly(&buffer, 1, &other);
            drop(buffer);
            let next = Buffer::from_host(resource, &[2; 4096], own.view()).unwrap();
            filled.synchronize().unwrap();
            assert!(next.to_vec().unwrap() == [2; 4096], "{name}");
        }
    });
}

#[test]
fn any_card_a_buffer_holds_its_block_for_a_use_that_its_resource_cannot_track() {
    Cards::any().run(|| {
        let card = Card::new(0).unwrap();
        let [own, other] = [(); 2].map(|()| Stream::new(card).unwrap());
        let resource: Shared = Arc::new(Statistics::new(Arc::new(callback_over(pool(card)))));
        let mut buffer = Buffer::new(resource.clone(), 4096, own.view()).unwrap();
        buffer.record_use(other.view()).unwrap();
        let (address, filled) = (buffer.address(), fill_slowly(&buffer, 1, &other));
        drop(buffer);
        let next = Buffer::from_host(resource, &[2; 4096], own.view()).unwrap();
        filled.synchronize().unwrap();
        assert!(next.address() == address && next.to_vec().unwrap() == [2; 4096]);
    });
}
