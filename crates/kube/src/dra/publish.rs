//! Keeps one ResourceSlice in the cluster for each card that is offered.
//!
//! Each is a pool of its own. The 1.34 scheduler never gets past the first shared device of a ResourceSlice, and a pool
//! of one needs no generations to be kept in step.

use gpuslice_driver::{Vendor, label};
use serde_json::{Value, json};

use super::api::{RESOURCES, each, escaped, text};
use super::{Driver, quantity};
use crate::node::Offer;
use crate::{DRIVER, Error, Faults, Result};

/// The longest text that an attribute can have, and the longest name of a pool.
const MAX_ATTRIBUTE: usize = 64;
const MAX_POOL: usize = 253;

impl Driver {
    pub(super) fn pool(&self, device: &str) -> String {
        let node = &self.name[..self.name.floor_char_boundary(MAX_POOL - 1 - device.len().min(MAX_ATTRIBUTE))];
        format!("{}/{device}", node.trim_end_matches(['.', '-']))
    }

    /// A request that leaves out the memory takes all of it. One that leaves out the compute has no share.
    fn spec(&self, offer: &Offer) -> Value {
        let memory = quantity::of_bytes(offer.bytes);
        let device = json!({
            "name": offer.name(),
            "allowMultipleAllocations": true,
            "attributes": {
                "uuid": { "string": label(offer.card) },
                "model": { "string": offer.model[..offer.model.floor_char_boundary(MAX_ATTRIBUTE)] },
                "vendor": { "string": Vendor::of(offer.card).name },
            },
            "capacity": {
                "memory": {
                    "value": memory,
                    "requestPolicy": { "default": memory, "validRange": { "min": "1Mi", "step": "1Mi" } },
                },
                "compute": {
                    "value": "100",
                    "requestPolicy": { "default": "0", "validRange": { "min": "0", "step": "1" } },
                },
            },
        });
        let pool = json!({ "name": self.pool(&offer.name()), "resourceSliceCount": 1 });
        json!({ "driver": DRIVER, "nodeName": self.name, "pool": pool, "devices": [device] })
    }

    fn query(&self) -> String {
        let selector = format!("spec.driver={DRIVER},spec.nodeName={}", self.name);
        format!("{RESOURCES}/resourceslices?fieldSelector={}", escaped(&selector))
    }

    /// Gives the version of the list that it started from.
    pub(super) async fn publish(&self) -> Result<String> {
        let mut missing: Vec<_> = self.node.cards.borrow().offers.iter().map(|offer| self.spec(offer)).collect();
        let list = self.api.get(&self.query()).await?.ok_or_else(|| unfit("has no resource.k8s.io/v1"))?;
        for present in each(&list["items"]) {
            match missing.iter().position(|spec| is_within(spec, &present["spec"])) {
                Some(at) => drop(missing.remove(at)),
                None => self.withdraw(present).await?,
            }
        }
        if !missing.is_empty() {
            let generations = each(&list["items"]).filter_map(|it| it["spec"]["pool"]["generation"].as_u64());
            self.add(missing, generations.max().unwrap_or(0) + 1).await?;
        }
        Ok(text(&list["metadata"]["resourceVersion"]).into())
    }

    async fn add(&self, specs: Vec<Value>, generation: u64) -> Result {
        let name = &self.name;
        let node = self.api.get(&format!("/api/v1/nodes/{}", escaped(name))).await?;
        let node = node.ok_or_else(|| Error::Peer(format!("the cluster has no node {name:?}; check --node")))?;
        // So that they go when the node does.
        let owner = json!({ "apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"] });
        for mut spec in specs {
            spec["pool"]["generation"] = generation.into();
            let metadata = json!({ "generateName": format!("{DRIVER}-"), "ownerReferences": [owner] });
            let object = json!({ "metadata": metadata, "spec": spec });
            let stored = self.api.create(&format!("{RESOURCES}/resourceslices"), &object).await?.unwrap_or_default();
            if !is_within(&spec, &stored["spec"]) {
                self.withdraw(&stored).await?;
                return Err(unfit("drops what lets claims share a card"));
            }
        }
        Ok(())
    }

    async fn withdraw(&self, slice: &Value) -> Result {
        let Some(name) = slice["metadata"]["name"].as_str() else { return Ok(()) };
        self.api.delete(&format!("{RESOURCES}/resourceslices/{}", escaped(name))).await
    }

    /// Follows the cards, and puts back what others remove, as kubelet does whenever it starts.
    pub(super) async fn keep_published(&self) -> Result {
        // A pod that came to the node sooner would fail, and kubelet would try it again only after a minute.
        self.registered.notified().await;
        let (mut cards, mut faults, query) = (self.node.cards.clone(), Faults::default(), self.query());
        loop {
            cards.mark_unchanged();
            let outcome = match self.publish().await {
                Ok(version) => tokio::select! {
                    outcome = self.api.await_change(&query, &version) => outcome,
                    _ = cards.changed() => Ok(()),
                },
                Err(lasting @ Error::Refused(_)) => return Err(lasting),
                Err(passing) => Err(passing),
            };
            // A tenth keeps a quarrel with another writer slow.
            let pause = self.node.settings.interval / if outcome.is_ok() { 10 } else { 1 };
            faults.now(outcome.err());
            tokio::time::sleep(pause).await;
        }
    }
}

fn unfit(lack: &str) -> Error {
    Error::Refused(format!(
        "the API server {lack}; use Kubernetes 1.34 or later with the feature gate DRAConsumableCapacity, or run \
         `gpuslice kube device-plugin`"
    ))
}

/// Whether `theirs` has all that `ours` has. A later server may add fields.
fn is_within(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        (Value::Object(ours), _) => ours.iter().all(|(key, value)| is_within(value, &theirs[key])),
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(one, other)| is_within(one, other))
        }
        _ => ours == theirs,
    }
}
