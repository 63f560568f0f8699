//! Temporaries, each allocated for its first step and freed after its last, in the order of a lane.

use super::Job;
use super::lanes::{LANES, Lanes, Point};
use crate::memory::{ALIGNMENT, Shared, current};
use crate::runner::NONE;
use crate::runner::graph::Source;
use crate::{Address, Result};

#[derive(Clone, Copy, Default)]
struct Temporary {
    /// The steps that have yet to be done with it.
    users: u32,
    /// While it is allocated, with where that was.
    block: Option<(Address, Point)>,
    /// Its last use on each lane.
    positions: [u32; LANES],
}

pub struct Temporaries<'a> {
    job: Job<'a>,
    resource: Option<Shared>,
    /// By slot.
    all: Vec<Temporary>,
    /// By scope, with those within it: the bytes now, and the most.
    pub held: Vec<(u64, u64)>,
}

impl<'a> Temporaries<'a> {
    pub fn new(job: Job<'a>) -> Self {
        let mut all =
            vec![Temporary::default(); if job.plan.temporaries.all().is_empty() { 0 } else { job.graph.slots.len() }];
        job.plan.temporaries.all().iter().for_each(|&slot| all[slot as usize].users += 1);
        Self { job, resource: None, all, held: vec![(0, 0); job.graph.scopes.len()] }
    }

    fn count(&mut self, slot: u32, change: fn(u64, u64) -> u64) {
        let slot = &self.job.graph.slots[slot as usize];
        let Source::Temporary { scope, .. } = slot.source else { return };
        for scope in self.job.graph.ancestry(scope) {
            let (now, most) = &mut self.held[scope];
            *now = change(*now, slot.len);
            *most = (*most).max(*now);
        }
    }

    /// Allocates it on `lane`, and enters it in `words`.
    pub fn provide(&mut self, slot: u32, lane: u32, lanes: &mut Lanes, words: &mut [u64]) -> Result {
        let (graph, described) = (self.job.graph, &self.job.graph.slots[slot as usize]);
        let resource = self.resource.take().map_or_else(|| current(graph.card), Ok)?;
        let address = self.resource.insert(resource).allocate(described.len as usize, ALIGNMENT, lanes.stream(lane))?;
        described.operands.iter().for_each(|&operand| words[operand as usize] += address);
        self.count(slot, u64::saturating_add);
        self.all[slot as usize].block = Some((address, lanes.advance(lane, NONE)));
        Ok(())
    }

    /// The point from which it may be used, while it exists.
    pub fn ready_at(&self, slot: u32) -> Option<Point> {
        self.all[slot as usize].block.map(|(_, ready)| ready)
    }

    /// The step is done with its temporaries at `point`, or already if there is none.
    #[inline]
    pub fn release(&mut self, step: u32, point: Option<Point>, lanes: &mut Lanes) -> Result {
        for &slot in self.job.plan.temporaries.of(step) {
            let temporary = &mut self.all[slot as usize];
            point.into_iter().for_each(|point| temporary.positions[point.lane as usize] = point.position);
            temporary.users -= 1;
            let is_over = temporary.users == 0;
            if let (Some((address, home)), Some(resource)) = (temporary.block.take_if(|_| is_over), &self.resource) {
                (0..)
                    .zip(temporary.positions)
                    .try_for_each(|(lane, position)| lanes.wait(home.lane, Point { lane, position }))?;
                let bytes = self.job.graph.slots[slot as usize].len as usize;
                // SAFETY: the block is as it was asked for, and its lane waits for all its uses.
                unsafe { resource.deallocate(address, bytes, ALIGNMENT, lanes.stream(home.lane)) }?;
                self.count(slot, u64::saturating_sub);
            }
        }
        Ok(())
    }
}
