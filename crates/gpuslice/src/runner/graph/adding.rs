//! Checks a task, and enters it in the tables.

use std::sync::Arc;

use super::order::Touch;
use super::{Argument, Graph, Key, Node, Operand, Operation, Region, Source, Takes, Task, Use, Work};
use crate::residency::DeviceView;
use crate::runner::code::{MOST_ARGUMENTS, Type};
use crate::runner::program::TASK_BITS;
use crate::runner::{Kernel, NONE, Shape};
use crate::{Error, Result};

const MOST_TASKS: usize = 1 << TASK_BITS;
/// Of each table that tasks add to, so that the numbers of its entries have bits to spare.
const MOST_ENTRIES: usize = 1 << 29;

#[cold]
fn refuse<T>(problem: String) -> Result<T> {
    Err(Error::Invalid(problem))
}

impl Graph {
    /// Gives the task's number. If it is refused, the graph runs as before.
    pub fn add(&mut self, task: Task<'_>) -> Result<u32> {
        let (first_use, first_operand) = (self.uses.len(), self.operands.len());
        let operation = self.admit(&task).map_err(|error| {
            self.withdraw(first_use, first_operand);
            let name = if let (Work::Kernel(it, _) | Work::Function(it), "") = (task.work, task.name) {
                it.name()
            } else {
                task.name
            };
            if let Error::Invalid(why) = error {
                Error::Invalid(format!("task {} {name:?}: {why}", self.len()))
            } else {
                error
            }
        })?;
        let (number, mut level) = (self.nodes.len() as u32, 0);
        for &used in &self.uses[first_use..] {
            let operand = &mut self.operands[used.operand()];
            let Some(slot) = self.slots.get(operand.slot as usize) else { continue };
            let (range, touch) =
                (operand.start..operand.start + operand.len, Touch { task: number, is_write: used.is_write() });
            self.order.touch(slot.space, range, &mut operand.segment, touch, |earlier| {
                if let Some(node) = self.nodes.get_mut(earlier as usize).filter(|node| node.last_successor != number) {
                    (node.last_successor, node.successors, level) =
                        (number, node.successors + 1, level.max(node.level + 1));
                    self.predecessors.push(earlier);
                }
            });
        }
        self.names += task.name;
        self.nodes.push(Node {
            operation,
            scope: self.scope(),
            level,
            successors: 0,
            last_successor: NONE,
            uses_end: self.uses.len() as u32,
            predecessors_end: self.predecessors.len() as u32,
            name_end: self.names.len() as u32,
            passed: task.arguments.len() as u8,
            is_marked: task.is_marked,
        });
        if self.footprint.take().is_some() {
            self.plans = Default::default();
        }
        Ok(number)
    }

    /// Copies memory, or reads or writes a file.
    pub fn copy(&mut self, to: Region, from: Region) -> Result<u32> {
        self.add(Task::new(Work::Copy, &[to.write(), from.read()]))
    }

    pub fn fill(&mut self, to: Region, value: u8) -> Result<u32> {
        self.add(Task::new(Work::Fill(value), &[to.write()]))
    }

    /// Takes back what a refused task has entered, since each run's bindings would have to suit it.
    #[cold]
    fn withdraw(&mut self, first_use: usize, first_operand: usize) {
        let task = self.nodes.len() as u32;
        for used in self.uses.drain(first_use..) {
            let operand = &mut self.operands[used.operand()];
            if let Some(slot) = self.slots.get_mut(operand.slot as usize) {
                slot.first_kernel.take_if(|&mut first| first == task);
                operand.is_on_card &= operand.number.is_some() || slot.first_kernel.is_some();
            }
        }
        for Operand { slot, start, len, .. } in self.operands.drain(first_operand..) {
            self.known_operands.remove(&(slot, start, len));
            self.slots.get_mut(slot as usize).and_then(|slot| slot.operands.pop());
        }
    }

    /// Lists the task's uses, and gives its operation.
    #[inline]
    fn admit(&mut self, task: &Task<'_>) -> Result<u32> {
        let largest_table = self.uses.len().max(self.predecessors.len()).max(self.names.len()).max(self.order.reads());
        if self.nodes.len() == MOST_TASKS || largest_table + task.after.len() + task.name.len() > MOST_ENTRIES {
            return refuse(format!("a graph has at most {MOST_TASKS} tasks, and {MOST_ENTRIES} arguments or edges"));
        }
        let (count, kernel) = match task.work {
            Work::Kernel(kernel, _) | Work::Function(kernel) => {
                (kernel.0.parameters.as_ref().map(Vec::len), Some(kernel))
            }
            Work::Copy => (Some(2), None),
            Work::Fill(_) => (Some(1), None),
            Work::Host(_) => (None, None),
        };
        if task.arguments.len() != count.unwrap_or(task.arguments.len().min(MOST_ARGUMENTS)) {
            let wanted = count.map_or(format!("at most {MOST_ARGUMENTS}"), |count| count.to_string());
            return refuse(format!("it takes {wanted} arguments, and was given {}", task.arguments.len()));
        }
        let types = kernel.and_then(|kernel| kernel.0.parameters.as_deref()).unwrap_or_default();
        for (at, argument) in task.arguments.iter().enumerate() {
            let used = self.use_of(argument, types.get(at).copied().unwrap_or(Type::Unknown))?;
            match task.work {
                Work::Kernel(..) | Work::Function(_) if !self.operands[used.operand()].is_on_card => {
                    self.check_on_card(used)?
                }
                Work::Host(_) if self.kind_of(used) == Some(Takes::File) => {
                    return refuse("a file is no argument".into());
                }
                _ => {}
            }
            self.uses.push(used);
        }
        for argument in task.after {
            let used = self.use_of(argument, Type::Unknown)?;
            self.uses.push(used);
        }
        self.operation_of(task, self.uses.len() - task.arguments.len() - task.after.len())
    }

    #[inline(always)]
    fn use_of(&mut self, argument: &Argument, parameter: Type) -> Result<Use> {
        let (operand, is_write) = match *argument {
            Argument::Read(region) | Argument::Write(region) if parameter.takes_pointer() => {
                self.check(region)?;
                (self.operand((region.slot, region.start, region.len), None), matches!(argument, Argument::Write(_)))
            }
            Argument::Read(_) | Argument::Write(_) => {
                return refuse("memory is given for a parameter that is a number".into());
            }
            Argument::Value(value) => {
                let bits = parameter.bits_of(value).or_else(|why| refuse(format!("an argument {why}")))?;
                (self.operand((NONE, bits, 0), Some(parameter)), false)
            }
            Argument::Scalar(scalar) => {
                if scalar.0.graph != self.serial
                    || self.slots.get(scalar.0.slot as usize).and_then(|it| it.takes()) != Some(Takes::Number)
                {
                    return refuse("a scalar is not of this graph".into());
                }
                let slot = &self.slots[scalar.0.slot as usize];
                let variant = slot.operands.iter().position(|&it| self.operands[it as usize].number == Some(parameter));
                (
                    self.operand((scalar.0.slot, variant.unwrap_or(slot.operands.len()) as u64, 0), Some(parameter)),
                    false,
                )
            }
        };
        Ok(Use(operand << 1 | u32::from(is_write)))
    }

    #[inline]
    fn check(&self, Region { graph, slot, start, len }: Region) -> Result {
        let found = self.slots.get(slot as usize).filter(|_| graph == self.serial || slot == 0);
        match found.filter(|slot| start.checked_add(len).is_some_and(|end| end <= slot.len)).map(|slot| &slot.source) {
            None | Some(Source::Parameter(Takes::Number)) => refuse("a region is not of this graph".into()),
            Some(Source::Temporary { is_open: false, scope }) => refuse(format!(
                "a temporary is used after the end of its scope {:?}",
                self.scopes[*scope as usize].name
            )),
            Some(_) => Ok(()),
        }
    }

    #[inline(always)]
    fn operand(&mut self, key: Key, number: Option<Type>) -> u32 {
        self.known_operands.get(&key).copied().unwrap_or_else(|| self.add_operand(key.0, key.1, key.2, number))
    }

    #[cold]
    fn add_operand(&mut self, slot: u32, start: u64, len: u64, number: Option<Type>) -> u32 {
        let fresh = self.operands.len() as u32;
        self.operands.push(Operand { slot, start, len, number, is_on_card: number.is_some(), segment: NONE });
        self.slots.get_mut(slot as usize).filter(|_| slot > 0).into_iter().for_each(|slot| slot.operands.push(fresh));
        self.known_operands.insert((slot, start, len), fresh);
        fresh
    }

    fn kind_of(&self, used: Use) -> Option<Takes> {
        self.slots.get(self.operands[used.operand()].slot as usize).map_or(Some(Takes::Number), |slot| slot.takes())
    }

    /// A parameter's memory is checked by each run.
    fn check_on_card(&mut self, used: Use) -> Result {
        let Operand { slot, start, len, .. } = self.operands[used.operand()];
        if self.kind_of(used) != Some(Takes::Memory) {
            return refuse("a file or a token is no argument of a kernel; it can only order one".into());
        }
        if slot == 0 {
            check_reach(start, len, self.card)?;
        }
        self.operands[used.operand()].is_on_card = true;
        self.slots[slot as usize].first_kernel.get_or_insert(self.nodes.len() as u32);
        Ok(())
    }

    #[inline]
    fn operation_of(&mut self, task: &Task<'_>, first_use: usize) -> Result<u32> {
        let of_kernel = |kernel: &Kernel, Shape { grid: [x, y, z], block: [a, b, c], shared_bytes }| {
            (Arc::as_ptr(&kernel.0) as usize, [x, y, z, a, b, c, shared_bytes])
        };
        let (key, shape) = match task.work {
            Work::Function(kernel) => {
                let Some((scheduler, _)) = kernel.0.resident else {
                    return refuse("it is a kernel, and needs a grid".into());
                };
                let shape = Shape::new(1, scheduler.threads);
                (of_kernel(kernel, shape), shape)
            }
            Work::Kernel(kernel, _) if kernel.0.resident.is_some() => {
                return refuse("a device function takes no grid".into());
            }
            Work::Kernel(kernel, shape) => (of_kernel(kernel, shape), shape),
            Work::Host(function) => ((Arc::as_ptr(function).cast::<()>() as usize, [0; 7]), Shape::new(0, 0)),
            Work::Fill(value) => ((self.check_transfer(task, first_use)?, [value.into(); 7]), Shape::new(0, 0)),
            Work::Copy => ((self.check_transfer(task, first_use)?, [0; 7]), Shape::new(0, 0)),
        };
        // As a tuple it is hashed word by word. A wider read of what was just written would stall the processor.
        let key = (key.0, key.1.into());
        if let Some(&known) = self.known_operations.get(&key) {
            return Ok(known);
        }
        self.operations.push(match task.work {
            Work::Kernel(kernel, _) | Work::Function(kernel) if kernel.0.card != self.card => {
                return refuse(format!("its code is on {:?}, and the graph on {:?}", kernel.0.card, self.card));
            }
            Work::Kernel(kernel, _) | Work::Function(kernel) => Operation::Kernel(kernel.clone(), shape),
            Work::Host(function) => Operation::Host(function.clone()),
            Work::Fill(value) => Operation::Fill(value),
            Work::Copy => [Operation::Copy, Operation::ReadFile, Operation::WriteFile]
                .into_iter()
                .nth(key.0)
                .unwrap_or(Operation::Copy),
        });
        Ok(*self.known_operations.entry(key).or_insert(self.operations.len() as u32 - 1))
    }

    /// Gives 0 for a copy, 1 for a read, 2 for a write and 3 for a fill.
    fn check_transfer(&self, task: &Task<'_>, first_use: usize) -> Result<usize> {
        use Takes::{File, Memory};
        let uses = &self.uses[first_use..][..task.arguments.len()];
        let lengths = [0, uses.len() - 1].map(|at| self.operands[uses[at].operand()].len);
        match (self.kind_of(uses[0]), uses.get(1).map(|&from| self.kind_of(from))) {
            _ if !uses[0].is_write() => refuse("its target is not declared as written".into()),
            _ if lengths[0] != lengths[1] => {
                refuse(format!("its target has {} bytes, and its source {}", lengths[0], lengths[1]))
            }
            (Some(Memory), Some(Some(Memory))) => Ok(0),
            (Some(Memory), Some(Some(File))) => Ok(1),
            (Some(File), Some(Some(Memory))) => Ok(2),
            (Some(Memory), None) => Ok(3),
            _ => refuse("a copy or a fill is of memory, or between memory and a file".into()),
        }
    }
}

/// Refuses memory that a kernel cannot use at this address.
pub(in crate::runner) fn check_reach(address: u64, len: u64, card: crate::Card) -> Result {
    match DeviceView::new(address, len as usize, card)? {
        view if view.is_empty() || view.address() == address => Ok(()),
        view => refuse(format!("kernels find the pinned memory at {address:#x} elsewhere, at {:#x}", view.address())),
    }
}
