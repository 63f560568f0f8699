//! The steps of a run: single tasks, and groups of device functions that run in one resident kernel.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::code::Scheduler;
use super::graph::{Graph, Operation};
use super::program::Program;
use super::{Dump, Engine, NONE};
use crate::memory::Buffer;

/// A group has all its temporaries at once, so no more than about this many bytes of them begin between two cuts.
pub const TEMPORARIES_AT_ONCE: u64 = 256 << 20;

pub struct Group {
    pub scheduler: Scheduler,
    pub tasks: Vec<u32>,
    pub program: Program,
    /// The program on the card, from its first run on.
    pub uploaded: OnceLock<Buffer<'static>>,
}

pub enum Step {
    Task(u32),
    Group(Box<Group>),
}

/// Each step comes after those that it waits for.
#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub waits: Lists,
    /// The slots of the temporaries that each step uses.
    pub temporaries: Lists,
    /// By step, how many wait for it.
    pub successors: Vec<u32>,
}

/// A list of numbers for each step, with none twice.
#[derive(Default)]
pub struct Lists {
    entries: Vec<u32>,
    ends: Vec<usize>,
}

impl Lists {
    /// `last_list` has an entry for each number, which is kept from one call to the next.
    fn push(&mut self, numbers: impl Iterator<Item = u32>, last_list: &mut [u32]) {
        let list = self.ends.len() as u32;
        self.entries.extend(numbers.filter(|&it| std::mem::replace(&mut last_list[it as usize], list) != list));
        self.ends.push(self.entries.len());
    }

    #[inline]
    pub fn of(&self, step: u32) -> &[u32] {
        let step = step as usize;
        self.ends.get(step).map_or(&[], |&end| &self.entries[step.checked_sub(1).map_or(0, |it| self.ends[it])..end])
    }

    pub fn all(&self) -> &[u32] {
        &self.entries
    }
}

impl Step {
    pub fn tasks(&self) -> &[u32] {
        match self {
            Self::Task(task) => std::slice::from_ref(task),
            Self::Group(group) => &group.tasks,
        }
    }

    fn group(graph: &Graph, scheduler: Scheduler, tasks: Vec<u32>) -> Self {
        let program = Program::new(graph, &tasks);
        Self::Group(Box::new(Group { scheduler, tasks, program, uploaded: OnceLock::new() }))
    }
}

fn scheduler_of(operation: &Operation) -> Option<Scheduler> {
    if let Operation::Kernel(kernel, _) = operation { kernel.0.resident.map(|(scheduler, _)| scheduler) } else { None }
}

impl Plan {
    /// A task whose arguments are dumped runs apart.
    pub fn of(graph: &Graph, engine: Engine, dump: Dump) -> &Self {
        let has_functions = graph.operations.iter().any(|operation| scheduler_of(operation).is_some());
        match (engine, dump) {
            (Engine::Resident, Dump::Off) if has_functions => {
                graph.plans[0].get_or_init(|| Self::grouped(graph, false))
            }
            (Engine::Resident, Dump::Marked) if has_functions => {
                graph.plans[1].get_or_init(|| Self::grouped(graph, true))
            }
            _ => graph.plans[2].get_or_init(|| Self::linked(graph, (0..graph.len() as u32).map(Step::Task).collect())),
        }
    }

    /// A task's phase is above that of each predecessor of another kind. So the functions of one source in one phase can
    /// run together, with nothing between two of them.
    fn grouped(graph: &Graph, sets_marked_apart: bool) -> Self {
        let (schedulers, all) = (graph.operations.iter().map(scheduler_of).collect::<Vec<_>>(), 0..graph.len() as u32);
        if let Some(only) = schedulers[0].filter(|_| schedulers.iter().all(|other| *other == schedulers[0]))
            && !sets_marked_apart
            && !graph.has_temporaries()
        {
            return Self {
                steps: vec![Step::group(graph, only, all.collect())],
                successors: vec![0],
                ..Self::default()
            };
        }
        let kind = |task: u32| {
            let node = graph.nodes[task as usize];
            schedulers[node.operation as usize].filter(|_| !(sets_marked_apart && node.is_marked))
        };
        let (mut phases, mut floor, mut deepest) = (Vec::<u32>::with_capacity(graph.len()), 0, 0);
        let (mut has_begun, mut begun_bytes) = (vec![false; graph.slots.len()], 0u64);
        let (mut members, mut steps) = (FxHashMap::default(), Vec::new());
        for task in all {
            let fresh = graph.temporaries(task).filter(|&slot| !std::mem::replace(&mut has_begun[slot as usize], true));
            let bytes = fresh.fold(0u64, |sum, slot| sum.saturating_add(graph.slots[slot as usize].len));
            begun_bytes = begun_bytes.saturating_add(bytes);
            if bytes > 0 && begun_bytes > TEMPORARIES_AT_ONCE {
                (floor, begun_bytes) = (deepest + 1, bytes);
            }
            let own = kind(task);
            let after = |&earlier: &u32| phases[earlier as usize] + u32::from(kind(earlier) != own);
            let phase = graph.predecessors(task).iter().map(after).fold(floor, u32::max);
            phases.push(phase);
            deepest = deepest.max(phase);
            match own {
                Some(it) => members.entry((phase, it.kernel.0)).or_insert_with(|| (it, Vec::new())).1.push(task),
                None => steps.push(Step::Task(task)),
            }
        }
        steps.extend(members.into_values().map(|(scheduler, tasks)| Step::group(graph, scheduler, tasks)));
        // A group holds up the thread that launches, so it goes last in its phase.
        steps.sort_by_key(|step| (phases[step.tasks()[0] as usize], matches!(step, Step::Group(_)), step.tasks()[0]));
        Self::linked(graph, steps)
    }

    fn linked(graph: &Graph, steps: Vec<Step>) -> Self {
        let (mut plan, mut step_of) =
            (Self { successors: vec![0; steps.len()], ..Self::default() }, vec![0; graph.len()]);
        let (mut last_waits, mut last_uses) = (vec![NONE; steps.len()], vec![NONE; graph.slots.len()]);
        let has_temporaries = graph.has_temporaries();
        for (number, step) in (0..).zip(&steps) {
            step.tasks().iter().for_each(|&task| step_of[task as usize] = number);
            let earlier =
                step.tasks().iter().flat_map(|&task| graph.predecessors(task)).map(|&it| step_of[it as usize]);
            plan.waits.push(earlier.filter(|&other| other != number), &mut last_waits);
            if has_temporaries {
                plan.temporaries.push(step.tasks().iter().flat_map(|&task| graph.temporaries(task)), &mut last_uses);
            }
        }
        plan.waits.entries.iter().for_each(|&step| plan.successors[step as usize] += 1);
        Self { steps, ..plan }
    }
}
