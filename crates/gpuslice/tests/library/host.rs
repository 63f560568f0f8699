//! The resources that take their memory from the kernel.

use std::sync::Arc;

use gpuslice::memory::{Buffer, HugePinned, Kind, System};
use gpuslice::{Error, StreamRef, residency};

use crate::native::{PREFERRED, card, place_of};
use crate::support::{Cards, MIB, on_each};

const STREAM: StreamRef = StreamRef::DEFAULT;

/// The kernel's flags for the mapping that starts here.
fn flags_of(start: u64) -> Option<String> {
    let all = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let mut lines = all.lines().skip_while(|line| !line.starts_with(&format!("{start:x}-")));
    lines.find_map(|line| line.strip_prefix("VmFlags:")).map(str::to_owned)
}

#[test]
fn any_card_huge_pinned_memory_is_advised_registered_and_given_back() {
    on_each(Cards::all(), || {
        let buffer = Buffer::new(Arc::new(HugePinned::new(card())), 5 * MIB, STREAM).unwrap();
        let (start, last) = (buffer.address(), residency(buffer.address() + (6 << 20) - 1).unwrap());
        assert!(start.is_multiple_of(2 << 20) && last.kind == Kind::Pinned && last.on_device, "{last:?}");
        if std::fs::exists("/sys/kernel/mm/transparent_hugepage/enabled").unwrap() && !crate::support::is_real() {
            assert!(flags_of(start).unwrap().contains(" hg"));
        }
        drop(buffer);
        assert_eq!((residency(start).unwrap().kind, flags_of(start)), (Kind::Pageable, None));
    });
}

/// The simulator pins without touching, so only the library's threads can have brought the pages in.
#[test]
fn a_large_pinned_block_is_cleared_by_several_threads() {
    Cards::of("cuda").run(|| {
        let buffer = Buffer::new(Arc::new(HugePinned::new(card())), 70 * MIB, STREAM).unwrap();
        let mut resident = vec![0u8; 70 * MIB / 4096];
        // SAFETY: the range is mapped, and no page is smaller than 4096 bytes.
        let page = unsafe {
            assert_eq!(libc::mincore(buffer.address() as *mut _, 70 * MIB, resident.as_mut_ptr()), 0);
            libc::sysconf(libc::_SC_PAGESIZE) as usize
        };
        let has_cores = std::thread::available_parallelism().unwrap().get() > 1;
        assert_eq!(resident.iter().filter(|&&it| it & 1 == 1).count() * page, if has_cores { 70 * MIB } else { 0 });
    });
}

#[test]
fn pages_that_cannot_be_pinned_are_given_back() {
    Cards::of("cuda").faults("cuMemHostRegister_v2=2").run(|| {
        let refusal = Buffer::new(Arc::new(HugePinned::new(card())), 64 * MIB, STREAM).unwrap_err().to_string();
        assert_eq!(refusal, "out of memory: 64MiB was asked for, but the driver cannot pin that much host memory");
        assert!(!std::fs::read_to_string("/proc/self/smaps").unwrap().contains(" hg"));
    });
}

#[test]
fn system_memory_is_refused_where_the_card_cannot_address_it() {
    on_each(["cuda", "hip", "cann"].map(Cards::of), || {
        for made in [System::new(card()), System::with_headroom(card(), MIB)] {
            let refusal = made.err().filter(|error| matches!(error, Error::Unsupported { .. })).unwrap().to_string();
            assert!(refusal.contains("neither HMM nor ATS; use managed memory"), "{refusal}");
        }
    });
}

#[test]
fn system_memory_is_advised_onto_the_card_up_to_the_headroom() {
    let machines = [Cards::of("cuda").faults("hmm"), Cards::of("cuda").faults("ats"), Cards::of("hip").faults("hmm")];
    on_each(machines.map(|cards| cards.options("--memory 1GiB")), || {
        let free = card().memory().unwrap().free as usize;
        let take = |system: System| Buffer::from_host(Arc::new(system), &vec![7; 8 * MIB], STREAM).unwrap();
        let with = |headroom| take(System::with_headroom(card(), headroom).unwrap());
        let buffers = [take(System::new(card()).unwrap()), with(0), with(free - 3 * MIB), with(2 * free)];
        let places = buffers.each_ref().map(|it| {
            [place_of(PREFERRED, it.address(), 3 * MIB), place_of(PREFERRED, it.address() + (3 << 20), 5 * MIB)]
        });
        assert_eq!(places, [[-2, -2], [0, 0], [0, -1], [-1, -1]]);
        // SAFETY: the buffer is host memory, and has been written.
        assert_eq!(unsafe { *(buffers[2].address() as *const u8).add(8 * MIB - 1) }, 7);
    });
}
