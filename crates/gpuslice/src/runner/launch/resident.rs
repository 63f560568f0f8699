//! Runs a group's program, in stays on the card that are short enough for a slice's cap and for its neighbours.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{cast_slice, cast_slice_mut};
use gpuslice_driver::device::Shape;

use crate::memory::{Buffer, Direct, default_pool};
use crate::residency::DeviceView;
use crate::runner::plan::Group;
use crate::runner::program::Program;
use crate::{Card, Result, StreamRef};

const STAY: Duration = Duration::from_millis(2);
/// These two and a record are as resident.cuh has them.
const FLAG_BYTES: usize = 32;
const CONTROL_BYTES: usize = 256;
/// A task's start and end on the card's clock, and its block.
pub type Record = [u64; 3];

/// The word in pinned memory in which a launch tells how many jobs are left.
pub struct Report(Buffer<'static>, DeviceView);

impl Report {
    pub fn new(card: Card) -> Result<Self> {
        let word = Buffer::new(Arc::new(Direct::pinned(card)), size_of::<u32>(), StreamRef::DEFAULT)?;
        DeviceView::new(word.address(), word.len(), card).map(|view| Self(word, view))
    }
}

pub struct Stays<'a> {
    pub card: Card,
    pub stream: StreamRef<'a>,
    pub report: &'a Report,
    pub workers: Option<u32>,
    pub is_timed: bool,
}

impl Stays<'_> {
    /// Runs the group, or `instead` a part of it, to its end. Gives when it was launched, and each task's record if it
    /// is timed.
    pub fn run(&self, group: &Group, instead: Option<&Program>, words: &[u64]) -> Result<(Instant, Vec<Record>)> {
        let (device, stream, pool) = (self.card.device()?, self.stream, default_pool(self.card)?);
        let program = instead.unwrap_or(&group.program);
        let words = &*program.values(words);
        let upload = |to: u64, bytes: &[u8]| {
            // SAFETY: the target has room, and pageable memory is read before the call returns.
            unsafe { device.copy(to, bytes.as_ptr() as u64, bytes.len(), stream.raw()) }
        };
        let mut own_code = None;
        let code = match group.uploaded.get().filter(|_| instead.is_none()) {
            Some(code) => code.address(),
            None => {
                let code =
                    own_code.insert(Buffer::new(pool.clone(), size_of_val(&program.code[..]), stream)?).address();
                upload(code, cast_slice(&program.code)).map(|()| code)?
            }
        };
        let cleared = CONTROL_BYTES + program.jobs as usize * FLAG_BYTES;
        let mut records = vec![Record::default(); if self.is_timed { group.tasks.len() } else { 0 }];
        let state = Buffer::new(pool, cleared + size_of_val(words) + size_of_val(&records[..]), stream)?;
        let (control, records_at) = (state.address(), cleared + size_of_val(words));
        let (flags, values) = (control + CONTROL_BYTES as u64, control + cleared as u64);
        // SAFETY: that much of the state is the control and the flags.
        unsafe { device.fill(control, 0, cleared, stream.raw()) }?;
        upload(values, cast_slice(words))?;

        // With more blocks than the graph is wide, the next jobs are fetched while the present ones run.
        let blocks = self.workers.unwrap_or(3 * program.width + 1).min(group.scheduler.room).min(program.jobs).max(1);
        let (shape, mut left, launched) = (Shape::new(blocks, group.scheduler.threads), program.jobs, Instant::now());
        let (on_card, report) = (if self.is_timed { control + records_at as u64 } else { 0 }, self.report.1.address());
        while left > 0 {
            let (first, jobs, stay) = ((program.jobs - left).into(), program.jobs.into(), STAY.as_nanos() as u64);
            let arguments = [code, code, values, flags, control, on_card, report, first, jobs, stay];
            // SAFETY: these are the scheduler's parameters, and it has written the word once the stream is done.
            unsafe {
                device.launch(
                    group.scheduler.kernel,
                    &shape,
                    &arguments.each_ref().map(std::ptr::from_ref),
                    stream.raw(),
                )?;
                stream.synchronize(self.card)?;
                left = (self.report.0.address() as *const u32).read_volatile();
            }
        }
        if self.is_timed {
            state.copy_to_host(records_at, cast_slice_mut(&mut records))?;
        }
        if let Some(code) = own_code.filter(|_| instead.is_none()) {
            // SAFETY: the stream has been waited for.
            let _ = group.uploaded.set(unsafe { code.into_idle() });
        }
        Ok((launched, records))
    }
}
