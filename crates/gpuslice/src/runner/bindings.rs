//! A run's arguments, and the word that each operand is then.

use super::Value;
use super::footprint::{Footprint, Space, Touched};
use super::graph::{Graph, Source, Takes, check_reach};
use crate::file::File;
use crate::{Address, Error, Result};

/// What a run gives for a parameter.
#[derive(Clone, Debug)]
pub enum Binding {
    Memory(Address, usize),
    File(File),
    Value(Value),
}

impl From<&crate::memory::Buffer<'_>> for Binding {
    fn from(buffer: &crate::memory::Buffer<'_>) -> Self {
        Self::Memory(buffer.address(), buffer.len())
    }
}

pub(super) struct Bound {
    /// By operand. Those of a temporary are offsets, until it is allocated.
    pub words: Vec<u64>,
    /// By slot.
    pub files: Vec<Option<File>>,
    pub footprint: Footprint,
}

impl Bound {
    pub fn new(graph: &Graph, bindings: &[(&str, Binding)]) -> Result<Self> {
        let own_file = |source: &Source| if let Source::File(file) = source { Some(file.clone()) } else { None };
        let mut files: Vec<_> = graph.slots.iter().map(|slot| own_file(&slot.source)).collect();
        let mut words: Vec<_> = graph.operands.iter().map(|operand| operand.start).collect();
        // By slot, the name, the space and the base of each parameter.
        let mut places = vec![None; graph.slots.len()];
        for &(name, ref binding) in bindings {
            let refuse = |problem: String| Error::Invalid(format!("the parameter {name:?} {problem}"));
            let at = *graph.parameters.get(name).ok_or_else(|| refuse("is not one of the graph's".into()))? as usize;
            let slot = &graph.slots[at];
            let operands = slot.operands.iter().map(|&it| (it as usize, graph.operands[it as usize]));
            let (space, base) = match (binding, slot.takes()) {
                (&Binding::Memory(address, len), Some(Takes::Memory)) => {
                    if (len as u64) < slot.len || address.checked_add(slot.len).is_none() {
                        return Err(refuse(format!("has {} bytes, and was given {len} at {address:#x}", slot.len)));
                    }
                    let reach = slot.first_kernel.map(|_| check_reach(address, slot.len, graph.card));
                    reach.transpose().map_err(|why| refuse(format!("cannot be used: {why}")))?;
                    operands.for_each(|(at, _)| words[at] = words[at].wrapping_add(address));
                    (Space::Memory, address)
                }
                (Binding::File(file), Some(Takes::File)) => (Space::File(files[at].insert(file.clone()).identity()), 0),
                (&Binding::Value(value), Some(Takes::Number)) => {
                    for (at, operand) in operands {
                        words[at] = operand.number.map_or(Ok(0), |it| it.bits_of(value)).map_err(refuse)?;
                    }
                    (Space::Memory, 0)
                }
                (_, Some(Takes::File)) => return Err(refuse("takes a file".into())),
                (_, Some(Takes::Number)) => return Err(refuse("takes a number".into())),
                _ => return Err(refuse("takes memory".into())),
            };
            if places[at].replace((name, space, base)).is_some() {
                return Err(refuse("is given twice".into()));
            }
        }
        if let Some((name, _)) = graph.parameters.iter().find(|&(_, &slot)| places[slot as usize].is_none()) {
            return Err(Error::Invalid(format!("the parameter {name:?} is not given")));
        }
        let placed = |it: &Touched| match if let Space::Slot(_, slot) = it.space { places[slot as usize] } else { None }
        {
            Some((name, space, base)) => {
                (Touched { space, range: base + it.range.start..base + it.range.end, ..*it }, name)
            }
            None => (it.clone(), "the graph's own"),
        };
        let (touched, names): (Vec<_>, Vec<_>) =
            graph.footprint.get_or_init(|| Footprint::of(graph)).0.iter().map(placed).unzip();
        // The order was inferred with each parameter apart from all else.
        if let Some((one, other)) =
            (!bindings.is_empty()).then(|| Footprint::clash(touched.iter().zip(names))).flatten()
        {
            return Err(Error::Invalid(format!(
                "what is given for {one:?} and {other:?} overlaps, and a task writes it"
            )));
        }
        Ok(Self { words, files, footprint: Footprint(touched) })
    }
}
