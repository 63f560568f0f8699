//! This process's objects in the kernel driver. They form a tree, and freeing one frees all below it.

use std::collections::BTreeSet;
use std::sync::Arc;

use gpuslice_ledger::Uuid;
use rustc_hash::FxHashMap;

use crate::charge::{Allocation, Charge};
use crate::managed::Presence;

/// A client, and a handle within it. A client's own handle is itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(pub u32, pub u32);

/// Dropping a role refunds what it holds.
pub enum Role {
    Device {
        instance: u32,
        card: Option<Uuid>,
    },
    /// Duplicates share one allocation.
    Memory(Arc<Allocation>),
    Context {
        _overhead: Charge,
        _managed: Presence,
    },
    Other,
}

pub struct Object {
    parent: u32,
    role: Role,
}

/// An object with its descendants.
pub type Family = Vec<(Id, Object)>;

#[derive(Default)]
pub struct Objects {
    by_id: FxHashMap<Id, Object>,
    /// Each parent with the handle of a child.
    children: BTreeSet<(Id, u32)>,
}

impl Objects {
    /// Gives what had the same handle, and so must have been freed unseen.
    pub fn insert(&mut self, id: Id, parent: u32, role: Role) -> Family {
        let stale = if self.by_id.contains_key(&id) { self.detach(id) } else { Family::new() };
        self.restore([(id, Object { parent, role })]);
        stale
    }

    pub fn restore(&mut self, family: impl IntoIterator<Item = (Id, Object)>) {
        for (id, object) in family {
            self.children.insert((Id(id.0, object.parent), id.1));
            self.by_id.insert(id, object);
        }
    }

    pub fn detach(&mut self, id: Id) -> Family {
        let (mut pending, mut family) = (vec![id], Family::new());
        while let Some(id) = pending.pop() {
            let children = self.children.extract_if((id, 0)..=(id, u32::MAX), |_| true);
            pending.extend(children.map(|(_, child)| Id(id.0, child)));
            if let Some(object) = self.by_id.remove(&id) {
                self.children.remove(&(Id(id.0, object.parent), id.1));
                family.push((id, object));
            }
        }
        family
    }

    pub fn role(&self, id: Id) -> Option<&Role> {
        Some(&self.by_id.get(&id)?.role)
    }

    pub fn allocation(&self, id: Id) -> Option<Arc<Allocation>> {
        match self.role(id)? {
            Role::Memory(allocation) => Some(allocation.clone()),
            _ => None,
        }
    }

    /// The instance and the card of the device that `id` is, or hangs from.
    pub fn device_of(&mut self, id: Id) -> Option<(u32, &mut Option<Uuid>)> {
        /// Far deeper than the driver's tree.
        const MAX_DEPTH: usize = 16;
        let ancestors = std::iter::successors(Some(id), |&id| Some(Id(id.0, self.by_id.get(&id)?.parent)));
        let device = ancestors.take(MAX_DEPTH).find(|&id| matches!(self.role(id), Some(Role::Device { .. })))?;
        match &mut self.by_id.get_mut(&device)?.role {
            Role::Device { instance, card } => Some((*instance, card)),
            _ => None,
        }
    }
}
