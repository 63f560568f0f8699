//! Does one task's work. The unsafe blocks rest on the promise that the run was submitted with.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Job;
use crate::file::{Direction, Part, Span, perform};
use crate::runner::code::MOST_ARGUMENTS;
use crate::runner::graph::Operation;
use crate::{Error, Result, StreamRef, residency};

impl Job<'_> {
    #[inline]
    pub fn is_on_host(self, task: u32) -> bool {
        matches!(self.graph.operation(task), Operation::ReadFile | Operation::WriteFile | Operation::Host(_))
    }

    /// The word of each of the task's arguments.
    pub fn arguments(self, task: u32, words: &[u64]) -> impl Iterator<Item = u64> {
        self.graph.arguments(task).iter().map(|argument| words[argument.operand()])
    }

    fn len(self, task: u32) -> usize {
        self.graph.operands[self.graph.arguments(task)[0].operand()].len as usize
    }

    #[inline]
    pub fn queue(self, task: u32, words: &[u64], stream: StreamRef<'_>) -> Result {
        let mut values = [0; MOST_ARGUMENTS];
        let count = values.iter_mut().zip(self.arguments(task, words)).map(|(value, word)| *value = word).count();
        // SAFETY: the arguments were checked against the parameters, and their memory is the run's.
        unsafe {
            match self.graph.operation(task) {
                Operation::Kernel(kernel, shape) => {
                    // A device function's kernel has one parameter, which is all of the array.
                    let mut pointers = [values.as_ptr(); MOST_ARGUMENTS];
                    (0..count).for_each(|at| pointers[at] = values.as_ptr().add(at));
                    Ok(self.graph.card.device()?.launch(kernel.0.raw, shape, &pointers, stream.raw())?)
                }
                Operation::Fill(value) => residency::fill(values[0], *value, self.len(task), stream),
                _ => residency::copy(values[0], values[1], self.len(task), stream),
            }
        }
    }

    pub fn run_on_host(self, task: u32, arguments: &[u64]) -> Result {
        let (direction, of_file) = match self.graph.operation(task) {
            Operation::Host(function) => {
                let panicked = |_| Err(std::io::Error::other("it panicked").into());
                let outcome = catch_unwind(AssertUnwindSafe(|| function(arguments))).unwrap_or_else(panicked);
                // What a framework does in it is only queued, and there.
                if StreamRef::DEFAULT.can_be_waited_for(self.graph.card)? {
                    StreamRef::DEFAULT.synchronize(self.graph.card)?;
                }
                return outcome;
            }
            Operation::ReadFile => (Direction::Read, 1),
            _ => (Direction::Write, 0),
        };
        let slot = self.graph.operands[self.graph.arguments(task)[of_file].operand()].slot;
        let file = self.files[slot as usize].as_ref().expect("each file is bound");
        let (len, offset) = (self.len(task), arguments[of_file]);
        let span = Span::sized(arguments[1 - of_file], len).after(None);
        // SAFETY: the memory is the task's.
        match unsafe { perform(file.request(direction, span, Part::new(len, offset))) }? {
            count if count == len => Ok(()),
            count => {
                Err(Error::Invalid(format!("{:?} has only {count} of the {len} bytes at offset {offset}", file.name())))
            }
        }
    }
}
