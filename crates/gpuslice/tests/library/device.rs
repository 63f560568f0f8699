//! What the `Device` trait promises, on every vendor.

use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use gpuslice::memory::Kind;
use gpuslice::{Card, Event, Stream, StreamRef};
use gpuslice_driver::device::RawStream;

use crate::native::{by_vendor, call, capture, card, find};
use crate::support::{Cards, GIB, MIB, on_each};

const PAGE: usize = 2 * MIB;
const DEFAULT: RawStream = RawStream::DEFAULT;

#[test]
fn any_card_a_page_has_the_same_contents_at_two_addresses_and_goes_when_unmapped() {
    on_each(Cards::all().into_iter().map(|cards| cards.options("--memory 2GiB")), || {
        let (device, mut seen) = (card().device().unwrap(), 0u8);
        let start = device.reserve_addresses(400 * GIB).unwrap();
        let (before, page) = (device.memory().unwrap().free, device.new_page(PAGE).unwrap());
        // SAFETY: the addresses are reserved, and the work on them is waited for.
        unsafe {
            [start, start + PAGE as u64].into_iter().for_each(|at| device.map(at, PAGE, page).unwrap());
            device.release_page(page).unwrap();
            device.grant(start, 2 * PAGE, &[0]).unwrap();
            device.fill(start + 5, 77, 1, DEFAULT).unwrap();
            device.copy(&raw mut seen as u64, start + PAGE as u64 + 5, 1, DEFAULT).unwrap();
            device.wait_for_stream(DEFAULT).unwrap();
            let held = device.memory().unwrap().free;
            device.unmap(start, 2 * PAGE, PAGE).unwrap();
            assert!(seen == 77 && held < before && device.memory().unwrap().free >= held + PAGE as u64);
            device.release_addresses(start, 400 * GIB).unwrap();
        }
    });
}

#[test]
fn a_page_faults_on_a_card_that_was_not_granted_it() {
    on_each(["cuda", "hip", "cann"].map(Cards::of), || {
        let [owner, peer] = [0, 1].map(|ordinal| Card::new(ordinal).unwrap().device().unwrap());
        let (start, second) = owner.reserve_addresses(2 * PAGE).map(|it| (it, it + PAGE as u64)).unwrap();
        // SAFETY: the pages are mapped, and the cards are simulated.
        unsafe {
            [start, second].into_iter().for_each(|at| owner.map(at, PAGE, owner.new_page(PAGE).unwrap()).unwrap());
            owner.grant(start, 2 * PAGE, &[0]).and(owner.grant(start, PAGE, &[1])).unwrap();
            let use_on_peer = |at| peer.fill(at, 1, 1, DEFAULT).and_then(|()| peer.wait_for_stream(DEFAULT));
            assert_eq!([start, second].map(|at| use_on_peer(at).is_ok()), [true, false]);
        }
    });
}

#[test]
fn an_ipc_handle_opens_the_allocation_that_it_was_made_of() {
    #[repr(C)]
    struct Handle([u8; 64]);
    on_each(["cuda"].map(Cards::of), || {
        let (device, _current) = (card().device().unwrap(), card().make_current().unwrap());
        let (block, mut opened, mut seen) = (device.allocate(Kind::Device, PAGE).unwrap(), 0, 0u8);
        // SAFETY: the call has this signature, the block is never freed, and the work on it is waited for.
        unsafe {
            let open: extern "C" fn(&mut u64, Handle, u32) -> i32 = std::mem::transmute(find(c"cuIpcOpenMemHandle_v2"));
            assert_eq!(open(&mut opened, Handle(device.ipc_handle(block).unwrap()), 1), 0);
            device.fill(block + 5, 77, 1, DEFAULT).unwrap();
            device.copy(&raw mut seen as u64, opened + 5, 1, DEFAULT).unwrap();
            device.wait_for_stream(DEFAULT).unwrap();
        }
        assert!(seen == 77 && opened != block);
    });
}

#[test]
fn thousands_of_simulated_pages_are_made_quickly_and_all_counted() {
    on_each(["cuda", "hip", "cann"].map(Cards::of), || {
        let device = card().device().unwrap();
        let (before, start) = (device.memory().unwrap().free, Instant::now());
        let pages: Vec<_> = (0..2000).map(|_| device.new_page(PAGE).unwrap()).collect();
        assert_eq!(before - device.memory().unwrap().free, 2000 * PAGE as u64);
        // SAFETY: the pages are this card's.
        pages.into_iter().for_each(|page| unsafe { device.release_page(page) }.unwrap());
        assert_eq!(device.memory().unwrap().free, before);
        assert!(start.elapsed() < Duration::from_secs(3), "{:?}", start.elapsed());
    });
}

#[test]
fn any_card_an_event_outlives_its_stream() {
    on_each(Cards::all(), || {
        let (device, event, stream) =
            (card().device().unwrap(), Event::new(card()).unwrap(), Stream::new(card()).unwrap());
        assert!(event.has_passed().unwrap());
        let (block, raw) = (device.allocate(Kind::Device, 128 * MIB).unwrap(), stream.view().raw());
        // SAFETY: the block is large enough, and is never freed. Where there is no kernel, such a copy takes 67 ms.
        unsafe {
            device
                .spin(Duration::from_millis(70), raw)
                .or_else(|_| device.copy(block, block + (64 << 20), 64 * MIB, raw))
        }
        .unwrap();
        event.record(stream.view()).unwrap();
        assert!(!event.has_passed().unwrap());
        event.synchronize().unwrap();
        assert!(event.has_passed().unwrap());
        event.record(stream.view()).unwrap();
        drop(stream);
        assert!(event.synchronize().and_then(|()| event.has_passed()).unwrap());
    });
}

#[test]
fn any_card_joined_streams_share_a_capture_whose_end_is_told() {
    on_each(Cards::all(), || {
        let (device, event) = (card().device().unwrap(), Event::new(card()).unwrap());
        let [main, fork] = [(); 2].map(|()| Stream::new(card()).unwrap());
        let order =
            |later: &Stream, earlier: &Stream| event.record(earlier.view()).and(later.view().wait_for(&event)).unwrap();
        // SAFETY: the streams exist.
        let id_of = |stream: &Stream| unsafe { device.capture(stream.view().raw()) }.unwrap();
        let (block, (notify, notices)) = (device.allocate(Kind::Device, 1).unwrap(), channel());
        let work_on_fork = || {
            assert!(id_of(&main).is_some() && id_of(&fork).is_none());
            order(&fork, &main);
            assert_eq!(id_of(&fork), id_of(&main));
            // SAFETY: the graph is never launched.
            unsafe { device.fill(block, 0, 1, fork.view().raw()) }.unwrap();
        };
        let graph = capture(&main, || {
            work_on_fork();
            for (stream, notify) in [(&main, notify.clone()), (&fork, notify.clone())] {
                // SAFETY: the stream is capturing.
                unsafe { device.on_graph_end(stream.view().raw(), Box::new(move || notify.send(()).unwrap())) }
                    .unwrap();
            }
            order(&main, &fork);
        });
        assert!(id_of(&fork).is_none() && notices.recv_timeout(Duration::from_millis(30)).is_err());
        assert_eq!(call(by_vendor([c"cuGraphDestroy", c"hipGraphDestroy", c"rtModelDestroy"]), &[graph.unwrap()]), 0);
        assert!((0..2).all(|_| notices.recv_timeout(Duration::from_secs(10)).is_ok()));
        assert!(capture(&main, work_on_fork).is_err(), "a fork that is never joined");
    });
}

#[test]
fn work_on_one_card_leaves_the_threads_card_as_it_was() {
    on_each(["cuda", "hip", "cann"].map(Cards::of), || {
        let (second, _first) = (Card::new(1).unwrap(), card().make_current().unwrap());
        let block = second.device().unwrap().allocate(Kind::Device, 1).unwrap();
        StreamRef::PER_THREAD.synchronize(second).unwrap();
        assert_eq!((Card::current().unwrap(), gpuslice::residency(block).unwrap().card), (card(), Some(second)));
        let inner = second.make_current().map(|_guard| Card::current().unwrap());
        assert_eq!((inner.unwrap(), Card::current().unwrap()), (second, card()));
    });
}
