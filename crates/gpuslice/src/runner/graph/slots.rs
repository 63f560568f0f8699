//! What a graph's regions lie in, and its scopes.

use super::{Graph, Region, Scalar};
use crate::file::File;
use crate::runner::NONE;
use crate::{Error, Result};

const DEEPEST: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takes {
    Memory,
    File,
    Number,
}

pub enum Source {
    Addresses,
    Token,
    File(File),
    Temporary { scope: u32, is_open: bool },
    Parameter(Takes),
}

pub struct Slot {
    pub source: Source,
    pub len: u64,
    /// The slot in whose terms it is ordered. Two handles of one file have the same.
    pub space: u32,
    /// Its operands, unless it is the addresses.
    pub operands: Vec<u32>,
    /// The first task that passes it to a kernel.
    pub first_kernel: Option<u32>,
}

pub struct Scope {
    pub name: String,
    pub parent: u32,
}

impl Slot {
    pub fn takes(&self) -> Option<Takes> {
        match self.source {
            Source::Addresses | Source::Temporary { .. } => Some(Takes::Memory),
            Source::File(_) => Some(Takes::File),
            Source::Parameter(takes) => Some(takes),
            Source::Token => None,
        }
    }
}

impl Graph {
    pub(super) fn add_slot(&mut self, source: Source, len: u64) -> Region {
        let slot = self.slots.len() as u32;
        let space =
            if let Source::File(file) = &source { *self.files.entry(file.identity()).or_insert(slot) } else { slot };
        self.slots.push(Slot { source, len, space, operands: Vec::new(), first_kernel: None });
        Region { graph: self.serial, slot, start: 0, len }
    }

    /// It holds no data, and only orders tasks, also those of this graph's other runs.
    pub fn token(&mut self) -> Region {
        self.add_slot(Source::Token, 1)
    }

    /// All of the file, to take parts of.
    pub fn file(&mut self, file: &File) -> Region {
        self.add_slot(Source::File(file.clone()), i64::MAX as u64)
    }

    /// Uninitialised memory from the card's current resource, from its first task to its last. Only tasks of the present
    /// scope, and of those within it, may use it.
    pub fn temporary(&mut self, len: usize) -> Region {
        let region = self.add_slot(Source::Temporary { scope: self.scope(), is_open: true }, len as u64);
        self.open_scopes.last_mut().into_iter().for_each(|(_, owned)| owned.push(region.slot));
        region
    }

    /// Memory of at least this size, which each run gives under this name.
    pub fn parameter(&mut self, name: &str, len: usize) -> Result<Region> {
        self.add_parameter(name, Takes::Memory, len as u64)
    }

    pub fn file_parameter(&mut self, name: &str) -> Result<Region> {
        self.add_parameter(name, Takes::File, i64::MAX as u64)
    }

    pub fn scalar_parameter(&mut self, name: &str) -> Result<Scalar> {
        self.add_parameter(name, Takes::Number, 0).map(Scalar)
    }

    /// Its region, and whether a task writes it.
    pub fn parameter_named(&self, name: &str) -> Option<(Region, bool)> {
        let slot = *self.parameters.get(name)?;
        Some((
            Region { graph: self.serial, slot, start: 0, len: self.slots[slot as usize].len },
            self.order.is_written(slot),
        ))
    }

    fn add_parameter(&mut self, name: &str, takes: Takes, len: u64) -> Result<Region> {
        if self.parameters.contains_key(name) {
            return Err(Error::Invalid(format!("the graph has a parameter {name:?} already")));
        }
        self.parameters.insert(name.into(), self.slots.len() as u32);
        Ok(self.add_slot(Source::Parameter(takes), len))
    }

    #[inline]
    pub(super) fn scope(&self) -> u32 {
        self.open_scopes.last().map_or(0, |(scope, _)| *scope)
    }

    /// Scopes with the same name in the same parent count as one in the diagnostics.
    pub fn enter_scope(&mut self, name: &str) -> Result {
        if self.open_scopes.len() == DEEPEST {
            return Err(Error::Invalid(format!("the scope {name:?} would be nested more than {DEEPEST} deep")));
        }
        let (parent, fresh) = (self.scope(), self.scopes.len() as u32);
        let scope = *self.scope_names.entry((parent, name.into())).or_insert(fresh);
        self.scopes.extend((scope == fresh).then(|| Scope { name: name.into(), parent }));
        self.open_scopes.push((scope, Vec::new()));
        Ok(())
    }

    pub fn leave_scope(&mut self) -> Result {
        let (scope, owned) = self.open_scopes.pop().ok_or_else(|| Error::Invalid("no scope is open".into()))?;
        owned
            .into_iter()
            .for_each(|slot| self.slots[slot as usize].source = Source::Temporary { scope, is_open: false });
        Ok(())
    }

    pub fn in_scope<T>(&mut self, name: &str, build: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.enter_scope(name)?;
        let built = build(self);
        self.leave_scope().and(built)
    }

    /// The scope, and then each around it.
    pub(in crate::runner) fn ancestry(&self, scope: u32) -> impl Iterator<Item = usize> {
        let parent = |&scope: &u32| Some(self.scopes[scope as usize].parent).filter(|&parent| parent != NONE);
        std::iter::successors(Some(scope), parent).map(|scope| scope as usize)
    }
}
