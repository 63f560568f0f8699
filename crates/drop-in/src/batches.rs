//! Batches, which take requests in several submissions and give their outcomes as events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpuslice::Address;
use gpuslice::file::{Batch, Direction, Span, submit};
use parking_lot::{Mutex, RwLock};

use crate::driver::file_of;
use crate::io::part_of;
use crate::parameters::batch_limit;
use crate::statistics::{Counter, note, note_batched};
use crate::status::*;

const BATCH_MODE: i32 = 1;
const CANCELLED: i32 = 8;
const COMPLETE: i32 = 16;
const FAILED: i32 = 64;
/// A wait is on one submission, and looks at the others this often.
const GLANCE: Duration = Duration::from_millis(1);

#[repr(C)]
pub struct Order {
    mode: i32,
    base: Address,
    file_offset: i64,
    buffer_offset: i64,
    size: usize,
    handle: usize,
    operation: i32,
    cookie: usize,
}

#[repr(C)]
pub struct Event {
    cookie: usize,
    status: i32,
    count: isize,
}

/// A request whose event has not been given yet.
struct Open {
    submission: Arc<Batch>,
    request: usize,
    direction: Direction,
    cookie: usize,
}

struct Queue {
    capacity: usize,
    open: Mutex<Vec<Open>>,
}

static QUEUES: RwLock<BTreeMap<usize, Arc<Queue>>> = RwLock::new(BTreeMap::new());

fn queue_of(handle: usize) -> Outcome<Arc<Queue>> {
    QUEUES.read().get(&handle).cloned().ok_or(INVALID_VALUE)
}

fn set_up(out: Option<&mut usize>, capacity: usize) -> Outcome {
    static MADE: AtomicUsize = AtomicUsize::new(1);
    let out = out.filter(|_| (1..=batch_limit()).contains(&capacity)).ok_or(INVALID_VALUE)?;
    *out = MADE.fetch_add(1, Relaxed);
    QUEUES.write().insert(*out, Arc::new(Queue { capacity, open: Mutex::default() }));
    Ok(())
}

impl Queue {
    /// Takes all of the orders, or none.
    unsafe fn submit(&self, orders: &[Order]) -> Outcome {
        let check = |order: &Order| {
            let direction = [Direction::Read, Direction::Write].get(order.operation as usize).copied();
            let direction = direction.filter(|_| order.mode == BATCH_MODE).ok_or(INVALID_VALUE)?;
            let part = part_of(order.base, order.size, order.file_offset, order.buffer_offset)?;
            Span::at(order.base).check(part)?;
            Ok((direction, file_of(order.handle).map_err(|_| UNKNOWN_HANDLE)?, Span::at(order.base), part))
        };
        let (checked, mut open) = (orders.iter().map(check).collect::<Outcome<Vec<_>>>()?, self.open.lock());
        (open.len() + orders.len() <= self.capacity).then_some(()).ok_or(BATCH_FULL)?;
        let requests = checked.iter().map(|(direction, file, span, part)| file.request(*direction, *span, *part));
        // SAFETY: the C caller keeps the memory until the events are given, or the batch is destroyed.
        let submission = Arc::new(unsafe { submit(requests) });
        open.extend(orders.iter().zip(&checked).enumerate().map(|(request, (order, &(direction, ..)))| Open {
            submission: submission.clone(),
            request,
            direction,
            cookie: order.cookie,
        }));
        Ok(())
    }

    fn collect(&self, least: usize, room: usize, deadline: Option<Instant>) -> Vec<Event> {
        let mut events = Vec::new();
        loop {
            let mut open = self.open.lock();
            open.retain(|it| (events.len() < room).then(|| it.event()).flatten().map(|it| events.push(it)).is_none());
            let left =
                deadline.map_or(GLANCE, |deadline| deadline.saturating_duration_since(Instant::now()).min(GLANCE));
            let wanted = open.first().filter(|_| events.len() < least && !left.is_zero());
            let Some(oldest) = wanted.map(|it| it.submission.clone()) else { return events };
            let given = oldest.len() - open.iter().filter(|it| Arc::ptr_eq(&it.submission, &oldest)).count();
            drop(open);
            oldest.wait_for(given + least - events.len(), Some(left));
        }
    }

    fn cancel(&self) {
        self.open.lock().iter().for_each(|it| it.submission.cancel());
    }
}

impl Open {
    fn event(&self) -> Option<Event> {
        let moved = note_batched(self.direction, self.submission.outcome(self.request)?.map_err(Fault::from));
        let (status, count) = match moved {
            Ok(bytes) => (COMPLETE, bytes as isize),
            Err(Fault::Errno(libc::ECANCELED)) => (CANCELLED, 0),
            Err(fault) => (FAILED, -fault.number() as isize),
        };
        Some(Event { cookie: self.cookie, status, count })
    }
}

fn deadline_of(timeout: &libc::timespec) -> Outcome<Option<Instant>> {
    let parts = u64::try_from(timeout.tv_sec).ok().zip(u64::try_from(timeout.tv_nsec).ok());
    let (seconds, nanoseconds) = parts.ok_or(INVALID_VALUE)?;
    Ok(Instant::now().checked_add(Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanoseconds))))
}

exports! {
    cuFileBatchIOSetUp hipFileBatchIOSetUp(out: Option<&mut usize>, capacity: u32) -> Status {
        status(|| note(Counter::SetUpBatch, set_up(out, capacity as usize)))
    }
    cuFileBatchIOSubmit hipFileBatchIOSubmit(handle: usize, len: u32, orders: *const Order, _flags: u32) -> Status {
        status(|| {
            let queue = queue_of(handle).and_then(|it| (len > 0 && !orders.is_null()).then_some(it).ok_or(INVALID_VALUE));
            // SAFETY: the C caller passes this many, and vouches for their memory.
            note(Counter::SubmitBatch, queue.and_then(|it| unsafe { it.submit(std::slice::from_raw_parts(orders, len as usize)) }))
        })
    }
    cuFileBatchIOGetStatus hipFileBatchIOGetStatus(
        handle: usize, least: u32, room: Option<&mut u32>, events: *mut Event, timeout: Option<&libc::timespec>
    ) -> Status {
        status(|| {
            let room = room.filter(|room| **room >= least && !events.is_null()).ok_or(INVALID_VALUE)?;
            let found = queue_of(handle)?.collect(least as usize, *room as usize, timeout.map_or(Ok(None), deadline_of)?);
            *room = found.len() as u32;
            // SAFETY: the C caller has room for that many.
            unsafe { events.copy_from_nonoverlapping(found.as_ptr(), found.len()) };
            Ok(())
        })
    }
    cuFileBatchIOCancel hipFileBatchIOCancel(handle: usize) -> Status {
        status(|| note(Counter::CancelBatch, queue_of(handle).map(|queue| queue.cancel())))
    }
    cuFileBatchIODestroy hipFileBatchIODestroy(handle: usize) -> () {
        // Its drop waits for its requests, so that comes after the lock.
        let queue = QUEUES.write().remove(&handle);
        let _ = note(Counter::DestroyBatch, queue.ok_or(INVALID_VALUE));
    }
}
