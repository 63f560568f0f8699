//! Host functions in a stream. As on a real card they run one at a time, on a thread that may make no call.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, LazyLock, OnceLock};

thread_local!(pub static IS_IN_HOST_CALL: Cell<bool> = const { Cell::new(false) });

#[derive(Clone)]
pub struct HostCall {
    function: extern "C" fn(*mut c_void),
    data: usize,
    /// Whether it has started, and whether it has returned.
    marks: Arc<[OnceLock<()>; 2]>,
}

static DUE: LazyLock<Sender<HostCall>> = LazyLock::new(|| {
    let (sender, due) = channel::<HostCall>();
    std::thread::spawn(move || {
        IS_IN_HOST_CALL.set(true);
        for call in due {
            (call.function)(call.data as *mut c_void);
            let _ = call.marks[1].set(());
        }
    });
    sender
});

impl HostCall {
    pub fn new(function: extern "C" fn(*mut c_void), data: usize) -> Self {
        Self { function, data, marks: Arc::default() }
    }

    /// The first question starts it.
    pub fn has_returned(&self) -> bool {
        self.marks[0].get_or_init(|| drop(DUE.send(self.clone())));
        self.marks[1].get().is_some()
    }
}
