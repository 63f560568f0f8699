//! Captures, which streams join and leave through events. A graph replays its operations in the order of their calls.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::thread::ThreadId;

use gpuslice_driver::cuda::abi::*;

use super::Outcome;
use super::engine::Operation;

/// For each stream, how many of its captured operations come before some point.
pub type Clock = BTreeMap<Handle, usize>;

pub struct Capture {
    pub origin: Handle,
    pub mode: i32,
    pub thread: ThreadId,
    pub invalidated: bool,
    /// Where each stream in it stands.
    pub clocks: BTreeMap<Handle, Clock>,
    pub operations: Vec<Operation>,
}

impl Capture {
    pub fn new(origin: Handle, mode: i32) -> Self {
        let (thread, clocks) = (std::thread::current().id(), [(origin, Clock::new())].into());
        Self { origin, mode, thread, invalidated: false, clocks, operations: Vec::new() }
    }

    pub fn spoil<T>(&mut self, status: Status) -> Outcome<T> {
        self.invalidated = true;
        Err(status)
    }

    pub fn check(&self) -> Outcome {
        if self.invalidated { Err(CAPTURE_INVALIDATED) } else { Ok(()) }
    }

    pub fn add(&mut self, stream: Handle, operations: impl IntoIterator<Item = Operation>) -> Outcome {
        for operation in operations {
            *self.clocks.entry(stream).or_default().entry(stream).or_default() += 1;
            self.operations.push(operation);
        }
        self.check()
    }

    pub fn order_after(&mut self, stream: Handle, point: Clock) -> Outcome {
        let clock = self.clocks.entry(stream).or_default();
        for (other, count) in point {
            let known = clock.entry(other).or_default();
            *known = count.max(*known);
        }
        self.check()
    }

    pub fn finish(mut self) -> Outcome<Vec<Operation>> {
        self.check()?;
        let end = &self.clocks[&self.origin];
        if self.clocks.iter().any(|(stream, clock)| clock.get(stream) > end.get(stream)) {
            return Err(CAPTURE_UNJOINED);
        }
        self.operations.sort_by_key(|operation| matches!(operation, Operation::Keep(_)));
        Ok(self.operations)
    }
}

/// Lives while a graph, an executable made from it, or a launch of that has it.
pub struct UserObject {
    pub data: usize,
    pub end: extern "C" fn(*mut c_void),
}

impl Drop for UserObject {
    /// As on a real card, the program is told on a thread of the driver's, in its own time.
    fn drop(&mut self) {
        let Self { data, end } = *self;
        std::thread::spawn(move || end(data as *mut c_void));
    }
}
