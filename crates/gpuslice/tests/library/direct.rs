use gpuslice::memory::{ALIGNMENT, Async, AsyncOptions, Direct, Resource};
use gpuslice::{Card, Error, StreamRef};

use crate::support::{Cards, GIB, MIB, is_real, on_each};

#[test]
fn any_card_plain_memory_is_refused_with_its_sizes_and_freed_once() {
    Cards::any().options("--memory 2GiB").run(|| {
        let (plain, stream) = (Direct::device(Card::new(0).unwrap()), StreamRef::DEFAULT);
        let refusal = plain.allocate(3 * GIB, ALIGNMENT, stream).unwrap_err().to_string();
        assert!(refusal.starts_with("out of memory: 3GiB was asked for") && refusal.ends_with("of 2GiB"), "{refusal}");
        let block = plain.allocate(MIB, ALIGNMENT, stream).unwrap();
        // SAFETY: nothing uses the block.
        let outcomes = [(); 2].map(|()| unsafe { plain.deallocate(block, MIB, ALIGNMENT, stream) });
        assert!(matches!(outcomes, [Ok(()), Err(Error::UnknownPointer { .. })]), "{outcomes:?}");
    });
}

#[test]
fn any_card_fabric_and_decompression_pools_serve_or_say_that_the_card_lacks_them() {
    let newer = (!is_real()).then(|| Cards::of("cuda").faults("blackwell"));
    on_each(Cards::all().into_iter().chain(newer), || {
        let has_them = std::env::var("GPUSLICE_SIM_FAULTS").unwrap() == "blackwell";
        for (fabric, decompression) in [(true, false), (false, true)] {
            let options = AsyncOptions { initial: MIB, fabric, decompression, ..Default::default() };
            match Async::new(Card::new(0).unwrap(), options) {
                Ok(_) => assert!(has_them || is_real()),
                Err(error) => assert!(!has_them && matches!(error, Error::Unsupported { .. }), "{error}"),
            }
        }
    });
}
