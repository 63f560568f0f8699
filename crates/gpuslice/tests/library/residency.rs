use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::Duration;

use gpuslice::memory::{Buffer, Direct, HugePinned, Kind, Pool, PoolSizes, Shared, Statistics};
use gpuslice::residency::{DeviceView, Joint, Staging, copy, joint, stage, zero};
use gpuslice::{Address, Card, Residency, Stream, StreamRef, residency};

use crate::native::{call, capture, card};
use crate::support::{Cards, MIB, on_each};

const STREAM: StreamRef = StreamRef::DEFAULT;
const HOST_ONLY: Residency = Residency { kind: Kind::Pageable, card: None, on_host: true, on_device: false };

fn buffer(resource: impl gpuslice::memory::Resource, contents: &[u8]) -> Buffer<'static> {
    Buffer::from_host(Arc::new(resource), contents, STREAM).unwrap()
}

fn address_of(bytes: &[u8]) -> Address {
    bytes.as_ptr() as Address
}

fn read(address: Address, bytes: usize) -> Vec<u8> {
    let mut contents = vec![0xEE; bytes];
    // SAFETY: the tests read live blocks, and the copy is waited for.
    unsafe { copy(contents.as_mut_ptr() as Address, address, bytes, STREAM) }.unwrap();
    STREAM.synchronize(card()).map(|()| contents).unwrap()
}

fn with_hmm() -> Vec<Cards> {
    Cards::all().into_iter().chain(["cuda", "hip"].map(|vendor| Cards::of(vendor).faults("hmm"))).collect()
}

#[test]
fn any_card_each_kind_is_told_on_a_thread_that_has_never_used_a_card() {
    on_each(Cards::all(), || {
        let last = Card::new(Card::count().unwrap() - 1).unwrap();
        let pooled = Buffer::new(Pool::new(last, PoolSizes::default()).unwrap(), 8, STREAM).unwrap();
        let [plain, managed, pinned] =
            [Direct::device, Direct::managed, Direct::pinned].map(|it| buffer(it(last), &[0; 8]));
        let registered = buffer(HugePinned::new(last), &[0; 8]);
        let inside = [&pooled, &plain, &managed, &pinned, &registered].map(|it| it.address() + 7);
        let found = std::thread::spawn(move || inside.map(|address| residency(address).unwrap())).join().unwrap();
        let of = |kind, on_host| Residency { kind, card: Some(last), on_host, on_device: true };
        let pinned = match last.vendor().unwrap() {
            "cann" => Residency { kind: Kind::Pinned, ..HOST_ONLY },
            _ => of(Kind::Pinned, true),
        };
        assert_eq!(found, [of(Kind::Device, false), of(Kind::Device, false), of(Kind::Managed, true), pinned, pinned]);
        assert_eq!([0, address_of(&[1]), u64::MAX].map(|address| residency(address).unwrap()), [HOST_ONLY; 3]);
    });
}

#[test]
fn asking_makes_no_context() {
    Cards::of("cuda").faults("ats").run(|| {
        let (mut flags, mut is_active) = (0u32, 1i32);
        assert!(residency(address_of(&[1])).unwrap().on_device);
        call(c"cuDevicePrimaryCtxGetState", &[0, &raw mut flags as usize, &raw mut is_active as usize]);
        assert_eq!(is_active, 0);
    });
}

#[test]
fn a_pools_pointer_is_told_without_the_driver() {
    Cards::of("cuda").faults("cuPointerGetAttributes=999").run(|| {
        let pooled = Buffer::new(Pool::new(card(), PoolSizes::default()).unwrap(), 8, STREAM).unwrap();
        assert_eq!(residency(pooled.address()).unwrap().kind, Kind::Device);
        assert_eq!(residency(1).unwrap_err().to_string(), "cuPointerGetAttributes failed with status 999");
    });
}

#[test]
fn under_hmm_a_heap_buffer_stays_host_memory_and_is_zeroed_by_the_cpu() {
    on_each(["cuda", "hip"].map(|vendor| Cards::of(vendor).faults("hmm")), || {
        let (_current, mut heap) = (card().make_current().unwrap(), vec![9u8; 100]);
        let address = heap.as_mut_ptr() as Address;
        assert_eq!(residency(address).unwrap(), HOST_ONLY);
        drop(buffer(Direct::device(card()), &heap));
        assert_eq!(residency(address).unwrap(), HOST_ONLY);
        // SAFETY: the buffer has that many bytes.
        unsafe { zero(address, 99, STREAM) }.unwrap();
        assert_eq!(heap, [[0; 99].as_slice(), &[9]].concat());
        let refusal = DeviceView::new(address, 100, card()).unwrap_err().to_string();
        assert!(refusal.contains("can hang under HMM") && refusal.ends_with("or `stage`"), "{refusal}");
    });
}

#[test]
fn under_simulated_hmm_a_device_fill_of_a_heap_buffer_ends_the_process() {
    Cards::of("cuda").faults("hmm").run(|| {
        if std::env::var_os("FILL").is_some() {
            let (device, mut heap) = (card().device().unwrap(), [1u8]);
            // SAFETY: the card is simulated, and the fill is waited for.
            return unsafe { device.fill(heap.as_mut_ptr() as Address, 0, 1, STREAM.raw()) }
                .and(device.synchronize())
                .unwrap();
        }
        let mut again = std::process::Command::new("sh");
        again.args(["-c", "ulimit -c 0; exec \"$@\"", "sh"]).args(std::env::args_os()).env("FILL", "1");
        let output = again.output().unwrap();
        assert_eq!(output.status.signal(), Some(libc::SIGABRT));
        assert!(String::from_utf8_lossy(&output.stderr).contains("pageable memory under HMM"));
    });
}

#[test]
fn under_ats_a_heap_buffer_is_used_in_place() {
    Cards::of("cuda").faults("ats").run(|| {
        let (scratch, mut heap) = (Arc::new(Statistics::new(Arc::new(Direct::device(card())))), vec![1u8; 100]);
        let (_current, address) = (card().make_current().unwrap(), heap.as_mut_ptr() as Address);
        assert_eq!(residency(address).unwrap(), Residency { on_device: true, ..HOST_ONLY });
        let staging = Staging { batch: 10, ..Staging::new(scratch.clone()) };
        // SAFETY: the card addresses the buffer, and the fill is waited for.
        unsafe {
            stage(address, 100, &staging, STREAM, |it| {
                Ok(card().device()?.fill(it.view.address(), 5, it.view.len(), STREAM.raw())?)
            })
        }
        .unwrap();
        STREAM.synchronize(card()).unwrap();
        assert_eq!((heap, scratch.counters().bytes.total), (vec![5; 100], 0));
    });
}

#[test]
fn any_card_all_kinds_are_zeroed_and_copied_to_one_another() {
    on_each(with_hmm(), || {
        let buffers = [Direct::device, Direct::managed, Direct::pinned].map(|it| buffer(it(card()), &[1; 8]));
        let mut heap = vec![1u8; 8];
        let all: Vec<_> = buffers.iter().map(Buffer::address).chain([heap.as_mut_ptr() as Address]).collect();
        for (&to, &from) in all.iter().flat_map(|to| all.iter().map(move |from| (to, from))) {
            // SAFETY: each block has eight bytes, and the last read waits for all this.
            unsafe {
                copy(to + 4, address_of(&[9; 4]), 4, STREAM)
                    .and(copy(from, address_of(&[1, 2, 3, 4]), 4, STREAM))
                    .unwrap();
                zero(from + 1, 2, STREAM).and(copy(to + 4, from, 4, STREAM)).unwrap();
            }
            assert_eq!(read(to + 4, 4), [1, 0, 0, 4], "to {:?} from {:?}", residency(to), residency(from));
        }
    });
}

#[test]
fn any_card_the_host_path_keeps_the_streams_order_and_spoils_no_capture() {
    Cards::any().run(|| {
        let (stream, device) = (Stream::new(card()).unwrap(), card().device().unwrap());
        let [source, pinned] = [Direct::device, Direct::pinned].map(|it| buffer(it(card()), &[7; 4]));
        // SAFETY: the blocks have four bytes, and outlive the work.
        unsafe {
            device.spin(Duration::from_millis(30), stream.view().raw()).unwrap();
            copy(pinned.address(), source.address(), 4, stream.view())
                .and(zero(pinned.address(), 2, stream.view()))
                .unwrap();
            stream.synchronize().unwrap();
            let refused = || zero(pinned.address(), 4, stream.view()).unwrap_err().to_string();
            capture(&stream, || assert!(refused().contains("cannot be captured"))).unwrap();
        }
        assert_eq!(read(pinned.address(), 4), [0, 0, 7, 7]);
    });
}

#[test]
fn any_card_bad_ranges_are_refused_with_their_cause() {
    Cards::any().run(|| {
        let pinned = buffer(HugePinned::new(card()), &[3; 8]);
        let (start, staging) = (pinned.address(), Staging { batch: 4, ..Staging::new(pinned.resource().clone()) });
        // SAFETY: each is refused before any memory is touched, or is empty.
        let refusals = unsafe {
            let in_rows = |row| stage(start, 8, &Staging { row, ..staging.clone() }, STREAM, |_| Ok(()));
            zero(0, 0, STREAM).and(copy(0, 0, 0, STREAM)).and(stage(0, 0, &staging, STREAM, |_| panic!())).unwrap();
            [
                (zero(0, 1, STREAM), "null pointer"),
                (zero(start, usize::MAX, STREAM), "end of the address space"),
                (copy(start + 3, start, 4, STREAM), "overlaps"),
                (DeviceView::new(start, 2 * MIB + 1, card()).map(drop), "end of their allocation"),
                (in_rows(0), "a row has 0 bytes"),
                (in_rows(5), "a row has 5 bytes"),
                (in_rows(3), "no whole number of rows"),
            ]
        };
        for (outcome, cause) in refusals {
            assert!(outcome.is_err_and(|error| error.to_string().contains(cause)), "{cause}");
        }
        assert_eq!(read(start, 8), [3; 8]);
    });
}

#[test]
fn several_pointers_are_as_reachable_as_the_least() {
    Cards::of("cuda").run(|| {
        let second = Card::new(1).unwrap();
        let all = [Direct::device(card()), Direct::device(second), Direct::managed(card()), Direct::pinned(card())];
        let all = all.map(|resource| buffer(resource, &[0]));
        let ([device, other, managed, pinned], heap) = (all.each_ref().map(Buffer::address), address_of(&[0]));
        let of = |kind, card, on_host, on_device| Joint { kind, card, on_host, on_device };
        for (addresses, expected) in [
            (&[device, 0, device][..], of(Some(Kind::Device), Some(card()), false, true)),
            (&[managed, other], of(None, Some(second), false, true)),
            (&[managed, pinned], of(None, Some(card()), true, true)),
            (&[managed, heap], of(None, None, true, false)),
            (&[device, heap], of(None, Some(card()), false, false)),
            (&[device, other], of(Some(Kind::Device), None, false, false)),
            (&[], of(None, None, true, true)),
        ] {
            assert_eq!(joint(addresses).unwrap(), expected);
        }
        assert!(DeviceView::new(other, 1, card()).unwrap_err().to_string().contains("on card 1, not on card 0"));
    });
}

#[test]
fn any_card_an_input_is_staged_in_bounded_batches_only_where_it_must_be() {
    on_each(with_hmm(), || {
        let (stream, input) = (Stream::new(card()).unwrap(), (0..=250).cycle().take(1000).collect::<Vec<u8>>());
        let on_card = buffer(Direct::device(card()), &input);
        for (address, lengths) in [(address_of(&input), vec![300, 300, 300, 100]), (on_card.address(), vec![1000])] {
            let scratch = Arc::new(Statistics::new(Pool::new(card(), PoolSizes::default()).unwrap() as Shared));
            let (staging, output) =
                (Staging { scratch: scratch.clone(), batch: 333, row: 50 }, buffer(Direct::device(card()), &[0; 1000]));
            let mut seen = Vec::new();
            // SAFETY: the input and the output have 1000 bytes, and the work is waited for.
            unsafe {
                stage(address, 1000, &staging, stream.view(), |batch| {
                    assert_eq!(residency(batch.view.address())?.kind, Kind::Device);
                    seen.push(batch.view.len());
                    copy(output.address() + batch.offset as u64, batch.view.address(), batch.view.len(), stream.view())
                })
            }
            .and(stream.synchronize())
            .unwrap();
            let used = scratch.counters().bytes;
            assert_eq!((used.current, used.total), (0, if lengths.len() > 1 { 300 } else { 0 }));
            assert_eq!((seen, read(output.address(), 1000)), (lengths, input.clone()));
        }
    });
}
