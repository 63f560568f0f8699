//! The vendors' calls that the library has no need of.

use std::ffi::CStr;

use gpuslice::{Card, Stream};

pub fn card() -> Card {
    Card::new(0).unwrap()
}

/// CUDA's, HIP's or CANN's.
pub fn by_vendor<T: Copy>([cuda, hip, cann]: [T; 3]) -> T {
    match card().vendor().unwrap() {
        "cuda" => cuda,
        "hip" => hip,
        _ => cann,
    }
}

/// Each simulated library has CUDA's calls too.
pub fn find(name: &CStr) -> *mut libc::c_void {
    let library = by_vendor([c"libcuda.so.1", c"libamdhip64.so", c"libruntime.so"]);
    // SAFETY: both are C strings, and the library is loaded already.
    let found = unsafe { libc::dlsym(libc::dlopen(library.as_ptr(), libc::RTLD_NOW), name.as_ptr()) };
    assert!(!found.is_null(), "{name:?}");
    found
}

/// Gives the status.
pub fn call(name: &CStr, words: &[usize]) -> i32 {
    let [a, b, c, d, e] = std::array::from_fn(|at| words.get(at).copied().unwrap_or(0));
    // SAFETY: each call here takes five words at most, which the test vouches for.
    unsafe {
        std::mem::transmute::<*mut libc::c_void, extern "C" fn(usize, usize, usize, usize, usize) -> i32>(find(name))(
            a, b, c, d, e,
        )
    }
}

/// Captures in the strictest mode. Gives the graph, or the status of the capture's end.
pub fn capture(stream: &Stream, work: impl FnOnce()) -> Result<usize, i32> {
    let (_current, handle, mut graph) = (stream.card().make_current().unwrap(), stream.view().raw().0, 0usize);
    assert_eq!(
        call(by_vendor([c"cuStreamBeginCapture_v2", c"hipStreamBeginCapture", c"rtStreamBeginCapture"]), &[handle]),
        0
    );
    work();
    let end = by_vendor([c"cuStreamEndCapture", c"hipStreamEndCapture", c"rtStreamEndCapture"]);
    match call(end, &[handle, &raw mut graph as usize]) {
        0 => Ok(graph),
        status => Err(status),
    }
}

pub const PREFERRED: usize = 2;
pub const LAST_PREFETCHED: usize = 4;

/// A card's ordinal, -1 for the host, or -2 if the range has no one such place.
pub fn place_of(which: usize, start: u64, bytes: usize) -> i32 {
    let (_current, mut place) = (card().make_current().unwrap(), 0i32);
    assert_eq!(call(c"cuMemRangeGetAttribute", &[&raw mut place as usize, 4, which, start as usize, bytes]), 0);
    place
}
