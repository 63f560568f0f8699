//! IO in a stream's order.
//!
//! On CUDA all of it is queued in the stream itself: host functions that move bytes between the file and pinned memory,
//! and a kernel that copies what they tell it to. Copies on another stream could be stuck behind the waiting one, since
//! streams share hardware queues. Where no kernel can be shipped, a host function waits for the crew.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use gpuslice_driver::device::CopyOrder;
use parking_lot::Mutex;

use super::job::Job;
use super::span::Located;
use super::{BLOCK, Direction, File, Part, Request, Span, lane, perform};
use crate::memory::Buffer;
use crate::residency::DeviceView;
use crate::{Address, Card, Error, Event, Result, StreamRef};

/// A slab has a block for its [`CopyOrder`] and the alignment, and then a chunk.
const SLAB: usize = 16 << 20;
const CHUNK: usize = SLAB - BLOCK;
const MOST_SLABS: usize = 4;

/// When the part is known.
pub enum Timing {
    Now(Part),
    /// Once the stream gets there. Its size may not be above `most`.
    Later {
        most: usize,
        part: Box<dyn FnOnce() -> Result<Part> + Send>,
    },
}

type Report = Box<dyn FnOnce(Result<usize>) + Send>;

/// One request, as its host functions see it.
struct Errand {
    direction: Direction,
    file: File,
    located: Located,
    timing: Option<Timing>,
    /// Cut to what the file has.
    part: Result<Part>,
    report: Option<Report>,
}

struct Slab {
    memory: Buffer<'static>,
    /// Comes after its last use.
    freed: Event,
}

/// From the one that was taken longest ago, each with its card and the stream that took it.
type Slabs = Vec<(Card, usize, Arc<Mutex<Slab>>)>;

/// Queues a request on `stream`, which is of the memory's card, or for host memory of the thread's. `report` gets the
/// outcome before the stream goes on. It and a late part run where no call of the runtime is allowed.
///
/// # Safety
/// The memory may be read or written so, until the stream has done this.
pub unsafe fn enqueue(
    (direction, file, span): (Direction, &File, Span<'_>),
    timing: Timing,
    stream: StreamRef<'_>,
    report: impl FnOnce(Result<usize>) + Send + 'static,
) -> Result {
    let (reach, most) = match timing {
        Timing::Now(part) => (part.reach(), part.size),
        Timing::Later { most, .. } => (usize::MAX, most),
    };
    let located = span.locate(reach)?;
    located.check(if let Timing::Now(part) = timing { part } else { Part::default() })?;
    file.check_rights(direction)?;
    let card = located.copier.map_or_else(Card::current, Ok)?;
    stream.can_be_waited_for(card)?;
    let (file, timing, report) = (file.clone(), Some(timing), Some(Box::new(report) as Report));
    let errand = Arc::new(Mutex::new(Errand { direction, file, located, timing, part: Ok(Part::default()), report }));
    card.beside_captures(|device| {
        let on_host = |step: Box<dyn FnOnce(&mut Errand) + Send>| {
            let errand = errand.clone();
            let contained = move || drop(catch_unwind(AssertUnwindSafe(|| step(&mut errand.lock()))));
            // SAFETY: the stream exists.
            unsafe { device.call_on_host(stream.raw(), Box::new(contained)) }
        };
        if located.copier.is_none() || !device.load_copy_kernels() {
            return Ok(on_host(Box::new(Errand::run_whole))?);
        }
        let chunks = located.at_most(most).div_ceil(CHUNK).max(1);
        (0..chunks).try_for_each(|chunk| {
            let (slab, is_last) = (slab_for(card, stream)?, chunk + 1 == chunks);
            let slab = slab.lock();
            let at = slab.memory.address();
            let on_card = DeviceView::new(at, SLAB, card)?.address();
            let queue = || {
                stream.wait_for(&slab.freed)?;
                let writes = direction == Direction::Write;
                on_host(Box::new(move |errand| errand.order_copy(chunk, at, on_card)))?;
                // SAFETY: the order lies in the slab, and names only the slab and checked memory.
                unsafe { device.copy_as_told(on_card, stream.raw()) }?;
                if writes || is_last {
                    on_host(Box::new(move |errand| {
                        if writes {
                            errand.move_chunk(chunk, at);
                        }
                        errand.report_if(is_last);
                    }))?;
                }
                Ok(())
            };
            queue().and(slab.freed.record(stream))
        })
    })
}

/// One that makes the stream wait for no other, if there is one or may be another.
fn slab_for(card: Card, stream: StreamRef<'_>) -> Result<Arc<Mutex<Slab>>> {
    static SLABS: Mutex<Slabs> = Mutex::new(Vec::new());
    let (mut slabs, handle) = (SLABS.lock(), stream.raw().0);
    let of_card: Vec<usize> = (0..slabs.len()).filter(|&at| slabs[at].0 == card).collect();
    let is_idle = |&at: &usize| slabs[at].2.try_lock().is_some_and(|slab| slab.freed.has_passed().unwrap_or(false));
    let own = of_card.iter().copied().find(|&at| slabs[at].1 == handle);
    let oldest = of_card.first().copied().filter(|_| of_card.len() == MOST_SLABS);
    let slab = match own.or_else(|| of_card.iter().copied().find(is_idle)).or(oldest) {
        Some(at) => slabs.remove(at).2,
        None => Arc::new(Mutex::new(Slab { memory: lane::pinned(card, SLAB)?, freed: Event::new(card)? })),
    };
    slabs.push((card, handle, slab.clone()));
    Ok(slab)
}

impl Errand {
    fn resolve(&mut self) {
        let Some(timing) = self.timing.take() else { return };
        let part = match timing {
            Timing::Now(part) => Ok(part),
            Timing::Later { most, part } => part().and_then(|part| {
                let grown = || format!("the size has grown from {most} to {} since the IO was queued", part.size);
                (part.size <= most).then_some(part).ok_or_else(|| Error::Invalid(grown()))
            }),
        };
        self.part = part.and_then(|part| {
            self.located.check(part)?;
            Ok(if self.direction == Direction::Read {
                Part { size: part.within(self.file.size()?), ..part }
            } else {
                part
            })
        });
    }

    fn report_if(&mut self, is_over: bool) {
        if let Some(report) = self.report.take_if(|_| is_over) {
            report(self.part.as_ref().map(|part| part.size).map_err(Error::again));
        }
    }

    fn run_whole(&mut self) {
        self.resolve();
        if let Ok(part) = self.part {
            let request = Ok((self.direction, &self.file, self.located, part));
            // A host function may not call the runtime, so it helps only with host memory.
            // SAFETY: the promise that was made to `enqueue` is passed on.
            let moved = unsafe { Job::run([request], self.located.copier.is_none()) }.swap_remove(0);
            self.part = moved.map(|size| Part { size, ..part });
        }
        self.report_if(true);
    }

    /// The chunk's part of the request, which may be empty, and its offset in a slab, where it is aligned alike.
    fn chunk(&self, chunk: usize) -> (Part, u64) {
        let whole = self.part.as_ref().copied().unwrap_or_default();
        let before = whole.size.min(chunk * CHUNK);
        let (file_offset, buffer_offset) = (whole.file_offset + before as u64, whole.buffer_offset + before);
        let within_slab = BLOCK as u64 / 2 + (self.located.address + buffer_offset as u64) % 256;
        (Part { size: CHUNK.min(whole.size - before), file_offset, buffer_offset }, within_slab)
    }

    /// Between the file and the slab.
    fn move_chunk(&mut self, chunk: usize, slab: Address) {
        let ((part, within_slab), direction) = (self.chunk(chunk), self.direction);
        let (span, part) = (Span::host(slab + within_slab, CHUNK), Part::new(part.size, part.file_offset));
        // SAFETY: the slab is this stream's until its event.
        let moved = unsafe { perform(Request { direction, file: &self.file, span, part }) };
        if let (Ok(_), Err(error)) = (&self.part, self.file.check_whole(part.size, moved)) {
            self.part = Err(error);
        }
    }

    fn order_copy(&mut self, chunk: usize, slab: Address, slab_on_card: Address) {
        // SAFETY: the slab is this stream's until its event, and begins with room for an order.
        let tell = |order| unsafe { (slab as *mut CopyOrder).write_volatile(order) };
        // Whatever happens below, the kernel does not repeat an earlier order.
        tell(CopyOrder::default());
        self.resolve();
        if self.direction == Direction::Read {
            self.move_chunk(chunk, slab);
        }
        let (part, within_slab) = self.chunk(chunk);
        let (memory, staged) = (self.located.address + part.buffer_offset as u64, slab_on_card + within_slab);
        let (to, from) = if self.direction == Direction::Read { (memory, staged) } else { (staged, memory) };
        tell(CopyOrder { to, from, bytes: part.size as u64 });
    }
}
