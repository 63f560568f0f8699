//! A graph, as flat tables. Each distinct region or number is one operand, and a task's arguments are their numbers.

mod adding;
mod order;
mod slots;
mod task;

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

pub(super) use adding::check_reach;
use order::Order;
use rustc_hash::FxHashMap;
pub(super) use slots::{Scope, Slot, Source, Takes};
pub use task::{Argument, HostFunction, Region, Scalar, Task, Work};

use super::code::Type;
use super::footprint::Footprint;
use super::plan::Plan;
use super::{Kernel, NONE, Shape};
use crate::{Card, Error, Result};

/// Tasks, and the order among them. It runs as if they ran one by one, in the order in which they were added.
pub struct Graph {
    pub(super) card: Card,
    pub(super) serial: u32,
    pub(super) nodes: Vec<Node>,
    pub(super) operations: Vec<Operation>,
    pub(super) operands: Vec<Operand>,
    pub(super) slots: Vec<Slot>,
    pub(super) scopes: Vec<Scope>,
    pub(super) parameters: FxHashMap<String, u32>,
    pub(super) order: Order,
    /// What runs make of it, kept until it changes. The plans are without and with marked tasks set apart, and for
    /// streams alone.
    pub(super) plans: [OnceLock<Plan>; 3],
    pub(super) footprint: OnceLock<Footprint>,
    uses: Vec<Use>,
    predecessors: Vec<u32>,
    names: String,
    known_operands: FxHashMap<Key, u32>,
    known_operations: FxHashMap<(usize, Sizes), u32>,
    files: FxHashMap<(u64, u64), u32>,
    scope_names: FxHashMap<(u32, String), u32>,
    /// Each with the slots of its temporaries.
    open_scopes: Vec<(u32, Vec<u32>)>,
}

/// A slot, and a start and a length in it. A number is `NONE` and its bits, or its slot and its type.
type Key = (u32, u64, u64);
/// A grid, a block, and shared bytes.
type Sizes = (u32, u32, u32, u32, u32, u32, u32);

pub(super) enum Operation {
    /// For a device function too.
    Kernel(Kernel, Shape),
    Copy,
    ReadFile,
    WriteFile,
    Fill(u8),
    Host(HostFunction),
}

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub operation: u32,
    pub scope: u32,
    /// One more than that of its deepest predecessor.
    pub level: u32,
    pub successors: u32,
    /// The last task that has it as a predecessor.
    pub last_successor: u32,
    /// Where its parts of the tables end.
    uses_end: u32,
    predecessors_end: u32,
    name_end: u32,
    /// How many of its uses are passed to it.
    passed: u8,
    pub is_marked: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Operand {
    /// `NONE` for a constant.
    pub slot: u32,
    /// Within the slot; or a constant's bits.
    pub start: u64,
    pub len: u64,
    /// For a number.
    pub number: Option<Type>,
    is_on_card: bool,
    segment: u32,
}

/// An operand, and whether the task writes it.
#[derive(Clone, Copy)]
pub(super) struct Use(u32);

impl Use {
    #[inline]
    pub fn operand(self) -> usize {
        (self.0 >> 1) as usize
    }

    #[inline]
    pub fn is_write(self) -> bool {
        self.0 & 1 != 0
    }
}

impl Graph {
    pub fn new(card: Card) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(1);
        let mut graph = Self {
            card,
            serial: MADE.fetch_add(1, Relaxed),
            nodes: Vec::new(),
            operations: Vec::new(),
            operands: Vec::new(),
            slots: Vec::new(),
            scopes: vec![Scope { name: String::new(), parent: NONE }],
            parameters: FxHashMap::default(),
            order: Order::default(),
            plans: Default::default(),
            footprint: OnceLock::new(),
            uses: Vec::new(),
            predecessors: Vec::new(),
            names: String::new(),
            known_operands: FxHashMap::default(),
            known_operations: FxHashMap::default(),
            files: FxHashMap::default(),
            scope_names: FxHashMap::default(),
            open_scopes: Vec::new(),
        };
        graph.add_slot(Source::Addresses, u64::MAX);
        graph
    }

    /// For changing a graph that has been run.
    #[inline]
    pub fn unshared(graph: &mut Arc<Self>) -> Result<&mut Self> {
        Arc::get_mut(graph).ok_or_else(|| Error::Invalid("a graph cannot be changed while a run has it".into()))
    }

    pub fn card(&self) -> Card {
        self.card
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    #[inline]
    fn span(&self, task: u32, end: impl Fn(&Node) -> u32) -> Range<usize> {
        let start = task.checked_sub(1).map_or(0, |before| end(&self.nodes[before as usize]));
        start as usize..end(&self.nodes[task as usize]) as usize
    }

    /// The tasks that this one waits for directly. Tasks are numbered from 0.
    #[inline]
    pub fn predecessors(&self, task: u32) -> &[u32] {
        &self.predecessors[self.span(task, |node| node.predecessors_end)]
    }

    pub fn name(&self, task: u32) -> &str {
        match (&self.names[self.span(task, |node| node.name_end)], self.operation(task)) {
            ("", Operation::Kernel(kernel, _)) => kernel.name(),
            ("", Operation::Copy) => "copy",
            ("", Operation::ReadFile) => "read",
            ("", Operation::WriteFile) => "write",
            ("", Operation::Fill(_)) => "fill",
            ("", Operation::Host(_)) => "host",
            (name, _) => name,
        }
    }

    #[inline]
    pub(super) fn operation(&self, task: u32) -> &Operation {
        &self.operations[self.nodes[task as usize].operation as usize]
    }

    #[inline]
    pub(super) fn uses(&self, task: u32) -> &[Use] {
        &self.uses[self.span(task, |node| node.uses_end)]
    }

    #[inline]
    pub(super) fn arguments(&self, task: u32) -> &[Use] {
        &self.uses(task)[..self.nodes[task as usize].passed.into()]
    }

    /// The slots of the temporaries that the task uses, perhaps twice.
    pub(super) fn temporaries(&self, task: u32) -> impl Iterator<Item = u32> {
        let is_temporary =
            |&slot: &u32| matches!(self.slots.get(slot as usize), Some(Slot { source: Source::Temporary { .. }, .. }));
        self.uses(task).iter().map(|it| self.operands[it.operand()].slot).filter(is_temporary)
    }

    pub(super) fn has_temporaries(&self) -> bool {
        self.slots.iter().any(|slot| matches!(slot.source, Source::Temporary { .. }))
    }
}
