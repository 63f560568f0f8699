use gpuslice::memory::{ALIGNMENT, Direct, Resource};
use gpuslice::{Card, Error, StreamRef};

use crate::support::{Cards, GIB, MIB};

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
