//! What a thread does with a job's parcels, and by which route.
//!
//! All unsafe blocks rest on the promise that the job was started with: its memory may be used so until it is done.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;

use gpuslice_driver::device::Device;

use super::copies::{self, CELL};
use super::disk::{Stretch, explain, truncated};
use super::job::Job;
use super::lane::{Lane, Lease};
use super::parcels::{Parcel, Piece};
use super::ring::Ring;
use super::traffic::Route;
use super::{BLOCK, Direction};
use crate::{Address, Card, Result, runtime};

/// Returns once no parcel is left to take, and those that this thread took are settled.
pub fn work_on(job: &Job) {
    let mut next = job.take();
    while let Some(parcel) = next {
        let Some(card) = parcel.way.copier else {
            through_cache(job, parcel, parcel.pieces.iter().map(|piece| piece.address));
            job.settle(parcel, Ok(()));
            next = job.take();
            continue;
        };
        let worked = runtime::in_background(|| {
            card.beside_captures(|device| Ok(Mover { job, device, lane: Lane::lease(card)? }.run(card, parcel)))
        });
        next = worked.flatten().unwrap_or_else(|error| {
            job.settle(parcel, Err(&error));
            job.take()
        });
    }
}

/// Moves each piece to or from its place in host memory. Tells whether all were.
fn through_cache(job: &Job, parcel: Parcel<'_>, places: impl Iterator<Item = Address> + Clone) -> bool {
    let (file, direction, mut is_whole) = (job.file(parcel), parcel.way.direction, true);
    // SAFETY: the memory is the request's own, or a slot.
    let transfer = |stretch: Stretch| unsafe { stretch.transfer(direction, file.cached(), stretch.len) };
    let mut rest = parcel.pieces.iter().zip(places).map(|(it, memory)| (it, it.at(memory))).peekable();
    while let Some((first, mut joined)) = rest.next() {
        let again = rest.clone();
        let others = std::iter::from_fn(|| rest.next_if(|(_, next)| joined.join(*next))).count();
        if transfer(joined).is_ok() {
            continue;
        }
        // One by one, so that only the requests at fault fail.
        for (piece, alone) in [(first, first.at(joined.memory))].into_iter().chain(again.take(others)) {
            if let Err(cause) = transfer(alone) {
                job.fail(piece.request, &explain(direction, file, cause));
                is_whole = false;
            }
        }
    }
    Route::PageCache.count(parcel.bytes());
    is_whole
}

struct Mover<'a> {
    job: &'a Job,
    device: &'a dyn Device,
    lane: Lease,
}

/// A parcel whose copies are queued on a slot's stream.
struct Underway<'a> {
    parcel: Parcel<'a>,
    slot: usize,
    /// Where each piece is in the slot. None are, if the runtime has moved them.
    places: Vec<Address>,
    queued: Result,
}

impl Piece {
    fn at(&self, memory: Address) -> Stretch {
        Stretch { offset: self.offset, memory, len: self.len }
    }

    fn window_around(&self, place: Address) -> Stretch {
        let lead = self.lead() as u64;
        Stretch { offset: self.offset - lead, memory: place - lead, len: self.window() }
    }
}

/// Side by side, so that one copy serves pieces that are so in their buffer. For direct IO, each has whole blocks.
fn lay_out(parcel: Parcel<'_>, slot: Address, in_blocks: bool) -> Vec<Address> {
    // Linux copies fastest between places that are aligned alike, and our kernel needs that in the lowest bits.
    let first = parcel.pieces[0];
    let mut next = slot + if in_blocks { 0 } else { first.lead() as u64 / CELL * CELL + first.address % CELL };
    let place = |piece: &Piece| {
        let (lead, room) = if in_blocks { (piece.lead(), piece.window()) } else { (0, piece.len) };
        next += room as u64;
        next - (room - lead) as u64
    };
    parcel.pieces.iter().map(place).collect()
}

impl<'a> Mover<'a> {
    /// Gives the first parcel that is not for this card.
    fn run(mut self, card: Card, first: Parcel<'a>) -> Option<Parcel<'a>> {
        let mut underway = self.start(first, 0);
        loop {
            // An exiting process waits for this thread.
            runtime::check_open().unwrap_or_else(|error| self.job.abandon(&error));
            match self.job.take() {
                Some(parcel) if parcel.way.copier == Some(card) => {
                    let next = self.start(parcel, 1 - underway.slot);
                    self.finish(std::mem::replace(&mut underway, next));
                }
                other => {
                    self.finish(underway);
                    return other;
                }
            }
        }
    }

    fn start(&mut self, parcel: Parcel<'a>, slot: usize) -> Underway<'a> {
        let (job, file, direction) = (self.job, self.job.file(parcel), parcel.way.direction);
        let goes_direct = match direction {
            Direction::Read => job.is_cold(parcel),
            Direction::Write => writes_directly(job, parcel),
        };
        let direct = goes_direct.then(|| file.direct()).flatten();
        if direct.is_some_and(|direct| self.by_vendor(parcel, direct)) {
            return Underway { parcel, slot, places: Vec::new(), queued: Ok(()) };
        }
        let mut places = lay_out(parcel, self.lane.slot(slot), direct.is_some());
        let is_whole = direction == Direction::Write
            || direct.is_some_and(|direct| self.directly(parcel, &places, direct))
            || through_cache(job, parcel, places.iter().copied());
        // What a failed read has left in the slot belongs to somebody else.
        let sound = parcel.pieces.iter().zip(&places).filter(|(piece, _)| is_whole || !job.has_failed(piece.request));
        let queued = self.queue_copies(direction, sound, slot);
        places.truncate(if queued.is_ok() { places.len() } else { 0 });
        Underway { parcel, slot, places, queued }
    }

    fn finish(&mut self, Underway { parcel, slot, places, queued }: Underway<'_>) {
        let copied = queued.and(self.lane.streams[slot].synchronize());
        if parcel.way.direction == Direction::Write && copied.is_ok() && !places.is_empty() {
            let direct = writes_directly(self.job, parcel).then(|| self.job.file(parcel).direct()).flatten();
            if !direct.is_some_and(|direct| self.directly(parcel, &places, direct)) {
                through_cache(self.job, parcel, places.iter().copied());
            }
        }
        self.job.settle(parcel, copied.as_ref().copied());
    }

    fn queue_copies<'p>(
        &self,
        direction: Direction,
        pieces: impl Iterator<Item = (&'p Piece, &'p Address)> + Clone,
        slot: usize,
    ) -> Result {
        let by_kernel = direction == Direction::Read
            && self.lane.is_mapped
            && copies::has_kernel(self.device, self.job.bytes(), pieces.clone().map(|(piece, _)| piece.len).sum());
        // SAFETY: one side of each copy is in the slot, and the parcel is settled only once the stream is done.
        unsafe { copies::queue(self.device, direction, pieces, by_kernel, self.lane.streams[slot].view()) }
    }

    /// Tells whether the runtime has moved all of the parcel itself. If not, another route does it again.
    fn by_vendor(&self, parcel: Parcel<'_>, direct: &std::fs::File) -> bool {
        let refuses = self.job.file(parcel).refuses_vendor();
        let moves = |piece: &Piece| {
            let memory = piece.address..piece.address + piece.len as u64;
            // SAFETY: the memory is the request's own.
            let moved =
                unsafe { self.device.move_directly(parcel.way.direction, direct.as_fd(), piece.offset, memory) };
            refuses.store(moved.is_none(), Relaxed);
            moved.is_some_and(|count| count.is_ok_and(|count| count == piece.len))
        };
        let is_aligned = |piece: &Piece| piece.is_aligned() && piece.address.is_multiple_of(BLOCK as u64);
        let is_moved =
            !refuses.load(Relaxed) && parcel.pieces.iter().all(is_aligned) && parcel.pieces.iter().all(moves);
        Route::Vendor.count(if is_moved { parcel.bytes() } else { 0 });
        is_moved
    }

    /// Tells whether direct IO has moved all of the parcel. If not, the page cache does it again, and finds the cause.
    fn directly(&mut self, parcel: Parcel<'_>, places: &[Address], direct: &std::fs::File) -> bool {
        let (direction, pieces) = (parcel.way.direction, parcel.pieces);
        let windows: Vec<_> = pieces.iter().zip(places).map(|(piece, &place)| piece.window_around(place)).collect();
        let needed = pieces.iter().map(|piece| piece.lead() + piece.len);
        let ring: &mut Option<Ring> = if direction == Direction::Read { &mut self.lane.ring } else { &mut None };
        // SAFETY: the windows lie in the slot.
        let (route, moved) = unsafe {
            match ring.as_mut().and_then(|it| it.read(direct, &windows).ok()) {
                Some(counts) => {
                    let check = |(count, needed): (io::Result<usize>, _)| {
                        (count? >= needed).then_some(()).ok_or_else(truncated)
                    };
                    (Route::Ring, counts.into_iter().zip(needed).try_for_each(check))
                }
                None => {
                    *ring = None;
                    (
                        Route::Direct,
                        windows.iter().zip(needed).try_for_each(|(it, needed)| it.transfer(direction, direct, needed)),
                    )
                }
            }
        };
        if moved.as_ref().is_err_and(|cause| cause.raw_os_error() == Some(libc::EINVAL)) {
            self.job.file(parcel).give_up_direct();
        }
        route.count(if moved.is_ok() { parcel.bytes() } else { 0 });
        moved.is_ok()
    }
}

/// Only whole blocks are, so no write ever reads its neighbours' bytes to put them back.
fn writes_directly(job: &Job, parcel: Parcel<'_>) -> bool {
    job.file(parcel).wants_direct_writes() && parcel.pieces.iter().all(Piece::is_aligned)
}
