//! Turns claims into leases, and ends the leases whose claims have gone.

use std::collections::BTreeMap;

use gpuslice_driver::label;
use gpuslice_ledger::grant::Grant;
use gpuslice_ledger::{Bytes, Share};

use super::Driver;
use super::api::{RESOURCES, escaped, text};
use super::claim::{Claim, request_of};
use super::messages::{ClaimName, Device};
use crate::node::{Cards, Lease, Origin, Store};
use crate::{Error, Result, log};

fn check_uid(uid: &str) -> Result {
    Lease::is_id(uid).then_some(()).ok_or_else(|| Error::Refused(format!("{uid:?} is not the UID of a claim")))
}

/// Schedulers have allocated the same capacity twice, and a pod that was deleted by force may still be running.
fn check_room(store: &Store, cards: &Cards, new: &Lease) -> Result {
    let others = store.leases().filter(|other| other.id != new.id);
    let (leased, wanted): (Grant, _) = (others.flat_map(|other| other.total().0).collect(), new.total());
    for (offer, wanted) in cards.offers.iter().filter_map(|offer| Some((offer, wanted.0.get(&offer.card)?))) {
        let leased = leased.0.get(&offer.card).copied().unwrap_or_default();
        let (sum, whole) = (leased.plus(*wanted), Share::WHOLE.of(1_000_000));
        let lack = if sum.bytes > offer.bytes {
            format!(
                "{} of its memory left, not {}",
                Bytes(offer.bytes.saturating_sub(leased.bytes)),
                Bytes(wanted.bytes)
            )
        } else if u64::from(sum.millionths) > whole {
            let left = whole.saturating_sub(leased.millionths.into());
            format!("{}% of its time left, not {}%", left / 10_000, wanted.millionths / 10_000)
        } else {
            continue;
        };
        let card = label(offer.card);
        return Err(Error::Refused(format!("{card} has {lack}; the pod starts once earlier ones have ended")));
    }
    Ok(())
}

impl Driver {
    /// `None` if it has gone, or has no card of ours any more.
    async fn claim(&self, namespace: &str, name: &str, uid: &str) -> Result<Option<Claim>> {
        let path = format!("{RESOURCES}/namespaces/{}/resourceclaims/{}", escaped(namespace), escaped(name));
        let is_here = |result: &serde_json::Value| result["pool"] == self.pool(text(&result["device"]));
        let claim = self.api.get(&path).await?.filter(|claim| claim["metadata"]["uid"] == uid).map(Claim);
        Ok(claim.filter(|claim| claim.results().next().is_some() && claim.results().all(is_here)))
    }

    pub(super) async fn prepare(&self, ClaimName { namespace, uid, name }: &ClaimName) -> Result<Vec<Device>> {
        check_uid(uid)?;
        let claim = self.claim(namespace, name, uid).await?;
        let claim = claim.ok_or_else(|| Error::Refused("the claim has gone, or has no card of this node".into()))?;
        let cards = self.node.cards.borrow().clone();
        let lease = claim.lease(&cards)?;
        if self.admit(&lease, &cards).is_err() {
            let wanted = lease.total();
            self.review(|other| other.id != *uid && other.total().0.keys().any(|it| wanted.0.contains_key(it))).await?;
            self.admit(&lease, &cards)?;
        }
        let device = |result: &serde_json::Value| {
            let slot = lease.slots.iter().position(|slot| slot.request == request_of(result))?;
            Some(Device {
                requests: vec![request_of(result).into()],
                pool: text(&result["pool"]).into(),
                name: text(&result["device"]).into(),
                cdi_devices: lease.cdi_devices(slot),
                share: result["shareID"].as_str().map(String::from),
            })
        };
        let devices = claim.results().filter_map(device).collect();
        // A pod does not have to wait for the labels of its metrics.
        let _ = self.unlabelled.send((lease, claim));
        Ok(devices)
    }

    /// The check and the entry are one step, so that claims which are prepared at once see each other.
    fn admit(&self, lease: &Lease, cards: &Cards) -> Result {
        let mut store = self.node.store();
        match store.get(&lease.id) {
            Some(old) if old.grants_the_same(lease) => return store.put(lease.clone()),
            Some(old) if store.is_running(old) => {
                return Err(Error::Refused("an earlier allocation of the claim is still in use".into()));
            }
            _ => {}
        }
        check_room(&store, cards, lease)?;
        store.remove(&lease.id)?;
        store.put(lease.clone())
    }

    pub(super) fn unprepare(&self, claim: &ClaimName) -> Result {
        check_uid(&claim.uid)?;
        self.node.store().remove(&claim.uid)
    }

    /// Compares leases with their claims. Kubelet misses a pod that ends while it is down and loses its own records.
    pub(super) async fn review(&self, concerns: impl Fn(&Lease) -> bool) -> Result {
        let leases: Vec<_> = self.node.store().leases().filter(|lease| concerns(lease)).cloned().collect();
        for lease in leases {
            let claim = match &lease.origin {
                Origin::Claim { namespace, name } => self.claim(namespace, name, &lease.id).await?,
                Origin::Plugin { .. } => None,
            };
            if let Some(claim) = claim {
                self.label(&lease, &claim).await?;
                continue;
            }
            let mut store = self.node.store();
            // It may have been prepared anew in the meantime.
            if store.get(&lease.id) == Some(&lease) && !store.is_running(&lease) {
                store.remove(&lease.id)?;
                log(format_args!("removed the lease {}, whose claim has gone", lease.id));
            }
        }
        Ok(())
    }

    /// Notes which containers have each slot.
    pub(super) async fn label(&self, lease: &Lease, claim: &Claim) -> Result {
        let Origin::Claim { namespace, .. } = &lease.origin else { return Ok(()) };
        let mut holders = BTreeMap::<_, Vec<_>>::new();
        for name in claim.pods() {
            let path = format!("/api/v1/namespaces/{}/pods/{}", escaped(namespace), escaped(name));
            let Some(pod) = self.api.get(&path).await? else { continue };
            for slot in &lease.slots {
                holders.entry(&slot.request).or_default().extend(claim.holders(&pod, &slot.request));
            }
        }
        let mut store = self.node.store();
        let Some(mut lease) = store.get(&lease.id).cloned() else { return Ok(()) };
        lease.slots.iter_mut().for_each(|slot| slot.holders = holders.remove(&slot.request).unwrap_or_default());
        store.put(lease)
    }
}
