//! A pool's memory as pages that it maps itself.
//!
//! Each page has one lasting address, in the first half of a reservation. Where free pages are scattered, they are
//! stitched: mapped side by side at a second address, in the other half. A stitch is kept after its block is freed, since
//! a program that repeats its steps will need the same one again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use gpuslice_driver::device::{Device, Page};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use super::allowance::Allowance;
use super::heap::{Heap, size_of_range};
use super::ranges::{self, Listing};
use crate::{Address, Card, Event, Result};

/// Addresses cost nothing, and a slice's quota may be raised.
const USUAL_HALF: u64 = 512 << 30;
const MAX_STITCHES: usize = 1024;

pub type Pieces = Vec<Range<Address>>;

pub struct Pages {
    card: Card,
    pub size: u64,
    pub reservation: Range<Address>,
    listing: Option<Listing>,
    /// Whether work may still be using it, so that it must outlast the pool.
    pub is_abandoned: bool,
    /// The cards that may use the memory. Written while all that is mapped is granted to a new one.
    users: RwLock<Vec<u32>>,
    state: Mutex<State>,
}

struct State {
    mapped: BTreeMap<Address, Page>,
    /// The addresses that are not in use, of each half.
    holes: [Heap; 2],
    stitches: FxHashMap<Address, Stitch>,
    idle: FxHashMap<Pieces, Address>,
    uses: u64,
    /// In pages mapped a second time.
    stitching: Allowance,
}

struct Stitch {
    pieces: Pieces,
    used_at: u64,
    /// Comes after the last use, unless that is known to be over.
    fence: Option<Event>,
}

fn total(pieces: &Pieces) -> u64 {
    pieces.iter().map(size_of_range).sum()
}

fn claim(holes: &mut Heap, bytes: u64) -> Option<Range<Address>> {
    // The lowest, so that what is mapped stays together.
    let (id, hole) = holes.free_from(bytes).min_by_key(|(_, hole)| hole.start)?;
    Some(holes.extract(id, hole.start..hole.start + bytes).range)
}

impl Pages {
    pub fn new(card: Card) -> Result<Self> {
        let device = card.device()?;
        let size = ranges::UNIT.next_multiple_of(device.page_size()? as u64);
        let modest = (2 * card.memory()?.total).next_multiple_of(size);
        let reserve = |half: u64| device.reserve_addresses((2 * half + size) as usize).map(|start| (start, half));
        let (start, half) = reserve(modest.max(USUAL_HALF.next_multiple_of(size))).or_else(|_| reserve(modest))?;
        let first = start.next_multiple_of(size);
        let holes = [first, first + half].map(|start| {
            let mut holes = Heap::default();
            holes.give((start..start + half).into());
            holes
        });
        // Mapping a page and unmapping it costs about 50 µs.
        let stitching = Allowance::new(4096, Duration::from_millis(10));
        let (mapped, stitches, idle) = Default::default();
        Ok(Self {
            card,
            size,
            reservation: start..start + 2 * half + size,
            listing: Listing::new(&(first..first + 2 * half), card),
            is_abandoned: false,
            users: vec![card.ordinal()].into(),
            state: Mutex::new(State { mapped, holes, stitches, idle, uses: 0, stitching }),
        })
    }

    fn each_page(&self, range: &Range<Address>) -> impl Iterator<Item = Address> + use<> {
        range.clone().step_by(self.size as usize)
    }

    /// Sets addresses aside for [`Self::grow`].
    pub fn claim(&self, bytes: u64) -> Option<Range<Address>> {
        claim(&mut self.state.lock().holes[0], bytes)
    }

    pub fn unclaim(&self, range: Range<Address>) {
        if !range.is_empty() {
            self.state.lock().holes[0].give(range.into());
        }
    }

    /// Maps `pages` from `start` on, for all users, or none of them. `keep` runs before a new user can be added.
    fn map(
        &self,
        device: &dyn Device,
        start: Address,
        pages: &[Page],
        keep: impl FnOnce(),
    ) -> Result<(), gpuslice_driver::Error> {
        let (users, size, mut mapped) = (self.users.read(), self.size as usize, 0);
        // SAFETY: the addresses are claimed, and the pages are this card's.
        unsafe {
            let outcome = pages
                .iter()
                .try_for_each(|&page| device.map(start + mapped as u64, size, page).map(|()| mapped += size));
            let outcome = outcome.and_then(|()| device.grant(start, mapped, &users)).map(|()| keep());
            outcome.inspect_err(|_| drop((mapped > 0).then(|| device.unmap(start, mapped, size))))
        }
    }

    /// Backs claimed addresses with new pages. No lock is held meanwhile.
    pub fn grow(&self, device: &dyn Device, range: &Range<Address>) -> Result<(), gpuslice_driver::Error> {
        let mut pages = Vec::new();
        let made =
            self.each_page(range).try_for_each(|_| device.new_page(self.size as usize).map(|page| pages.push(page)));
        let keep = || {
            let mut state = self.state.lock();
            state.mapped.extend(self.each_page(range).zip(pages.iter().copied()));
            // A growing program stitches most.
            state.stitching.earn(pages.len() as u64);
        };
        made.and_then(|()| self.map(device, range.start, &pages, keep)).inspect_err(|_| {
            // SAFETY: the pages are new, and mapped nowhere.
            pages.iter().for_each(|&page| drop(unsafe { device.release_page(page) }));
        })
    }

    /// Gives back pages that nothing uses. Then neither does anything use a stitch that has one of them.
    pub fn shrink(&self, device: &dyn Device, range: Range<Address>) -> Result {
        let _no_new_user = self.users.read();
        let (stitches, pages) = {
            let state = &mut *self.state.lock();
            let overlaps = |pieces: &Pieces| pieces.iter().any(|it| it.start < range.end && range.start < it.end);
            let stitches: Vec<_> = state.idle.extract_if(|pieces, _| overlaps(pieces)).map(|(_, at)| at).collect();
            (stitches, state.mapped.extract_if(range.clone(), |_, _| true).collect::<Vec<_>>())
        };
        stitches.into_iter().try_for_each(|address| self.unpick(device, address))?;
        // SAFETY: the range is mapped to these pages, which nothing uses.
        unsafe {
            device.unmap(range.start, size_of_range(&range) as usize, self.size as usize)?;
            pages.into_iter().try_for_each(|(_, page)| device.release_page(page))?;
        }
        self.unclaim(range);
        Ok(())
    }

    /// Ends a stitch that is neither in use nor listed as idle.
    fn unpick(&self, device: &dyn Device, address: Address) -> Result {
        let Some(stitch) = self.state.lock().stitches.remove(&address) else { return Ok(()) };
        let bytes = total(&stitch.pieces);
        // SAFETY: the stitch is mapped there, and its last use is over.
        unsafe { device.unmap(address, bytes as usize, self.size as usize) }?;
        self.state.lock().holes[1].give((address..address + bytes).into());
        Ok(())
    }

    pub fn can_afford_stitch(&self, bytes: u64) -> bool {
        self.state.lock().stitching.update().has(bytes / self.size)
    }

    /// Maps `pieces` side by side. Unless it `must`, it does so only if that is cheap.
    pub fn stitch(&self, device: &dyn Device, pieces: Pieces, must: bool) -> Result<Option<Address>> {
        let bytes = total(&pieces);
        let pages: Vec<Page> = {
            let state = &mut *self.state.lock();
            if let Some(address) = state.idle.remove(&pieces) {
                return Ok(Some(address));
            }
            if !state.stitching.update().spend(bytes / self.size) && !must {
                return Ok(None);
            }
            pieces.iter().flat_map(|piece| state.mapped.range(piece.clone())).map(|(_, &page)| page).collect()
        };
        let range = loop {
            let mut state = self.state.lock();
            let is_full = state.idle.len() >= MAX_STITCHES;
            let range = (!is_full).then(|| claim(&mut state.holes[1], bytes)).flatten();
            match (range, is_full) {
                (Some(range), _) => break range,
                _ if self.forget_oldest(device, state)? => {}
                _ => return Ok(None),
            }
        };
        let keep = || drop(self.state.lock().stitches.insert(range.start, Stitch { pieces, used_at: 0, fence: None }));
        self.map(device, range.start, &pages, keep)
            .inspect_err(|_| self.state.lock().holes[1].give(range.clone().into()))?;
        Ok(Some(range.start))
    }

    fn forget_oldest(&self, device: &dyn Device, mut state: parking_lot::MutexGuard<'_, State>) -> Result<bool> {
        let oldest = state.idle.values().copied().min_by_key(|address| state.stitches[address].used_at);
        let Some(address) = oldest else { return Ok(false) };
        let State { stitches, idle, .. } = &mut *state;
        if !stitches[&address].fence.as_ref().map_or(Ok(true), Event::has_passed)? {
            return Ok(false);
        }
        idle.remove(&stitches[&address].pieces);
        // The pages could be given back meanwhile. They would last until this is over.
        drop(state);
        let _no_new_user = self.users.read();
        self.unpick(device, address).map(|()| true)
    }

    /// To be called before the pieces of a stitch are free again. `fence` comes after its last use.
    pub fn rest(&self, address: Address, fence: Option<Event>) {
        let State { stitches, idle, uses, .. } = &mut *self.state.lock();
        if let Some(stitch) = stitches.get_mut(&address) {
            *uses += 1;
            (stitch.used_at, stitch.fence) = (*uses, fence.or(stitch.fence.take()));
            idle.insert(stitch.pieces.clone(), address);
        }
    }

    /// Each run of addresses that is mapped.
    fn runs(&self) -> Vec<Range<Address>> {
        let state = self.state.lock();
        let mut runs: Vec<Range<Address>> = Vec::new();
        for &at in state.mapped.keys() {
            match runs.last_mut().filter(|run| run.end == at) {
                Some(run) => run.end += self.size,
                None => runs.push(at..at + self.size),
            }
        }
        runs.extend(state.stitches.iter().map(|(&at, stitch)| at..at + total(&stitch.pieces)));
        runs
    }

    pub fn share_with(&self, peer: Card) -> Result {
        let (device, mut users) = (self.card.device()?, self.users.write());
        if !users.contains(&peer.ordinal()) {
            // SAFETY: each run is mapped, and stays so under this lock.
            let grant = |run: &Range<Address>| unsafe {
                device.grant(run.start, size_of_range(run) as usize, &[peer.ordinal()])
            };
            self.runs().iter().try_for_each(grant)?;
            users.push(peer.ordinal());
        }
        Ok(())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.listing = None;
        let Some(device) = self.card.device().ok().filter(|_| !self.is_abandoned) else { return };
        // SAFETY: the pool has waited for all work, and all of this is ours.
        unsafe {
            for run in self.runs() {
                let _ = device.unmap(run.start, size_of_range(&run) as usize, self.size as usize);
            }
            self.state.get_mut().mapped.values().for_each(|&page| drop(device.release_page(page)));
            let _ = device.release_addresses(self.reservation.start, size_of_range(&self.reservation) as usize);
        }
    }
}
