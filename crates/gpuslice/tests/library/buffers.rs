//! Buffers, vectors, scalars and the stream pool.

use std::sync::Arc;
use std::time::Duration;

use gpuslice::memory::*;
use gpuslice::{Card, Error, Event, Stream, StreamRef};

use crate::contract::fill_slowly;
use crate::support::{Cards, on_each};

const STREAM: StreamRef = StreamRef::DEFAULT;

fn tracked(card: u32) -> Arc<Tracking> {
    Arc::new(Tracking::new(default_pool(Card::new(card).unwrap()).unwrap()))
}

#[test]
fn any_card_a_buffer_keeps_its_contents_when_it_moves_or_cannot() {
    on_each(Cards::all(), || {
        let resource = tracked(0);
        let mut buffer = Buffer::new(resource.clone(), 0, STREAM).unwrap();
        assert_eq!((buffer.address(), buffer.to_vec().unwrap()), (0, vec![]));
        buffer.resize(3).and_then(|()| buffer.copy_from_host(0, b"abc")).unwrap();
        buffer.reserve(1000).unwrap();
        let address = buffer.address();
        buffer.resize(5).and_then(|()| buffer.copy_from_host(3, b"de")).unwrap();
        assert!(matches!(buffer.resize(usize::MAX), Err(Error::OutOfMemory { .. })));
        assert_eq!((buffer.address(), buffer.capacity(), resource.outstanding_bytes()), (address, 1000, 1000));

        let refusal = buffer.copy_from_host(4, b"xy").unwrap_err().to_string();
        assert_eq!(refusal, "2 bytes at offset 4 do not fit in a buffer of 5");
        assert!(buffer.copy_to_host(usize::MAX, &mut [0; 2]).is_err());
        buffer.shrink_to_fit().unwrap();
        let copy = buffer.try_clone().unwrap();
        buffer.copy_from_host(0, b"X").unwrap();
        assert_eq!([buffer.to_vec().unwrap(), copy.to_vec().unwrap()], [b"Xbcde", b"abcde"]);
        assert_eq!(resource.outstanding_bytes(), 10);
        drop((buffer, copy));
        assert_eq!(resource.report(), "");
    });
}

#[test]
fn any_card_vectors_and_scalars_count_in_elements() {
    on_each(Cards::all(), || {
        let mut vector = Vector::from_host(tracked(0), &[1u32, 2, 3], STREAM).unwrap();
        vector.resize(5).and_then(|()| vector.copy_from_host(3, &[4, 5])).and_then(|()| vector.set(1, 9)).unwrap();
        assert_eq!((vector.to_vec().unwrap(), vector.get(4).unwrap()), (vec![1, 9, 3, 4, 5], 5));
        assert_eq!(vector.get(5).unwrap_err().to_string(), "there is no element 5 in a vector of 5");
        let refusal = vector.reserve(1 << 62).unwrap_err().to_string();
        assert_eq!(refusal, "the size of 4611686018427387904 elements of 4 bytes overflows");
        let mut scalar = Scalar::new(tracked(0), 1.5f64, STREAM).unwrap();
        scalar.set(scalar.get().unwrap() * 2.0).unwrap();
        assert_eq!(scalar.get().unwrap(), 3.0);
    });
}

#[test]
fn any_card_a_buffers_new_stream_waits_for_the_old() {
    Cards::any().run(|| {
        let [old, new] = [(); 2].map(|()| Stream::new(Card::new(0).unwrap()).unwrap());
        let mut buffer = Buffer::from_host(tracked(0), &[0; 8], old.view()).unwrap();
        fill_slowly(&buffer, 7, &old);
        buffer.set_stream(new.view()).unwrap();
        assert_eq!(buffer.to_vec().unwrap(), [7; 8]);
    });
}

#[test]
fn any_card_a_buffer_on_a_threads_own_stream_can_be_dropped_by_another() {
    Cards::any().run(|| {
        let (card, own) = (Card::new(0).unwrap(), StreamRef::PER_THREAD);
        let (buffer, done) = (Buffer::new(tracked(0), 8, own).unwrap(), Event::new(card).unwrap());
        // SAFETY: the thread's own stream exists.
        unsafe { card.device().unwrap().spin(Duration::from_millis(100), own.raw()) }.unwrap();
        done.record(own).unwrap();
        std::thread::spawn(move || buffer.free().unwrap()).join().unwrap();
        assert!(done.has_passed().unwrap());
    });
}

#[test]
fn buffers_of_two_cards_go_home_and_leave_the_current_card() {
    on_each(["cuda", "hip", "cann"].map(Cards::of), || {
        let resources = [0, 1].map(tracked);
        for card in resources.each_ref().map(|resource| resource.card()) {
            let _current = card.make_current().unwrap();
            let buffers = resources.each_ref().map(|it| Buffer::from_host(it.clone(), &[1; 100], STREAM).unwrap());
            assert_eq!(resources.each_ref().map(|it| it.outstanding_bytes()), [100, 100]);
            let homes = buffers.each_ref().map(|it| gpuslice::residency(it.address()).unwrap().card.map(Card::ordinal));
            assert_eq!(homes, [Some(0), Some(1)]);
            drop(buffers);
            assert_eq!(resources.each_ref().map(|it| default_pool(it.card()).unwrap().usage().live), [0, 0]);
            assert_eq!(Card::current().unwrap(), card);
        }
    });
}

#[test]
fn any_card_a_stream_pool_lends_its_streams_in_turn() {
    Cards::any().run(|| {
        let card = Card::new(0).unwrap();
        assert!([0, usize::MAX].iter().all(|&size| matches!(StreamPool::new(card, size), Err(Error::Invalid(_)))));
        let streams = StreamPool::new(card, 2).unwrap();
        let [first, second, third] = [(); 3].map(|()| streams.next().raw());
        assert!(first != second && third == first && streams.get(3).raw() == second);
    });
}
