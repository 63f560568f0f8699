//! Follows kubelet's list of its pods, since it tells a plugin neither whose a device is nor when it is given back.

use std::collections::BTreeMap;

use super::messages::{LIST_PODS, Pods};
use super::{Plugin, RESOURCE, slices};
use crate::node::{Holder, Lease, Origin, Store};
use crate::{Result, grpc};

/// The list leaves out init containers, so a lease that was never in it may be that of one.
const UNLISTED_SECONDS: u64 = 24 * 3600;

/// Whether a container has it, as far as is known.
pub fn is_held(store: &Store, lease: &Lease) -> bool {
    lease.slots.iter().any(|slot| !slot.holders.is_empty()) || store.is_running(lease)
}

impl Plugin {
    pub(super) async fn follow_pods(&self) -> Result {
        let before: Vec<_> = self.node.store().leases().cloned().collect();
        let socket = self.node.settings.kubelet.join("pod-resources/kubelet.sock");
        let Pods { pods } = grpc::ask(&socket, LIST_PODS, ()).await?;
        let mut listed = BTreeMap::<_, (Vec<String>, Vec<Holder>)>::new();
        for (pod, container) in pods.iter().flat_map(|pod| pod.containers.iter().map(move |it| (pod, it))) {
            let ours = container.holdings.iter().filter(|holding| holding.resource == RESOURCE);
            let ids: Vec<_> = ours.flat_map(|holding| holding.ids.clone()).collect();
            let (namespace, pod, container) = (pod.namespace.clone(), pod.name.clone(), container.name.clone());
            if !ids.is_empty() {
                let entry = listed.entry(slices::lease_id(&ids)).or_insert((ids, Vec::new()));
                entry.1.push(Holder { namespace, pod, container });
            }
        }

        let (cards, mut store) = (self.node.cards.borrow().clone(), self.node.store());
        for lease in before.iter().filter(|lease| !listed.contains_key(&lease.id)) {
            let was_listed = lease.slots.iter().any(|slot| !slot.holders.is_empty());
            let is_due = match lease.origin {
                Origin::Plugin { since, .. } => was_listed || slices::now() > since.saturating_add(UNLISTED_SECONDS),
                Origin::Claim { .. } => true,
            };
            // One that has changed was allocated again while kubelet was being asked.
            if is_due && store.get(&lease.id) == Some(lease) && !store.is_running(lease) {
                store.remove(&lease.id)?;
            }
        }
        for (id, (ids, holders)) in listed {
            // A kubelet that has just started lists no pods, so a lease may have been removed too early.
            let Some(mut lease) = store.get(&id).cloned().or_else(|| slices::lease(&ids, &cards).ok()) else {
                continue;
            };
            lease.slots.iter_mut().for_each(|slot| slot.holders.clone_from(&holders));
            store.put(lease)?;
        }
        Ok(())
    }
}
