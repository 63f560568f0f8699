//! The device plugin: each card is a number of equal slices, which kubelet hands out as one resource.

mod messages;
mod pods;
mod slices;

use std::sync::Arc;
use std::time::Duration;

use messages::*;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::grpc::{self, Answer, Call, Server};
use crate::node::{Lease, Node, Offer, Origin, Store};
use crate::{Faults, Result, log};

const RESOURCE: &str = "gpuslice/slice";
const SOCKET: &str = "gpuslice.sock";
const OPTIONS: Options = Options { has_preferences: true };
/// Kubelet fails the pods that it finds at its start whose plugin has not registered.
const RECONNECT: Duration = Duration::from_millis(200);

struct Plugin {
    node: Arc<Node>,
    /// Of each card.
    slices: u32,
    devices: watch::Sender<Devices>,
}

/// Serves until the agent is told to stop.
pub fn serve(node: Arc<Node>, slices: u32) -> Result {
    node.check_useful()?;
    node.cards.borrow().offers.iter().try_for_each(|offer| slices::portion(offer, slices).map(drop))?;
    let plugin = Arc::new(Plugin { node, slices, devices: watch::Sender::default() });
    plugin.update_devices();
    crate::until_stopped(async {
        tokio::select! {
            outcome = plugin.node.log_cards() => outcome,
            outcome = plugin.keep_registered() => outcome,
            outcome = plugin.keep_updating() => outcome,
            outcome = plugin.keep_following() => outcome,
        }
    })
}

impl Plugin {
    /// A kubelet that starts removes the plugins' sockets, makes its own anew, and waits to be told of them again.
    async fn keep_registered(self: &Arc<Self>) -> Result {
        let folder = self.node.settings.kubelet.join("device-plugins");
        let (kubelet, mut faults) = (folder.join("kubelet.sock"), Faults::default());
        loop {
            let plugin = self.clone();
            let server = Server::start(&folder.join(SOCKET), move |call| plugin.clone().answer(call))?;
            let mut registered_with = None;
            while server.is_reachable() {
                let present = grpc::identity(&kubelet);
                if registered_with != Some(present) {
                    let (version, socket, resource) = (VERSION.into(), SOCKET.into(), RESOURCE.into());
                    let registration = Registration { version, socket, resource, options: Some(OPTIONS) };
                    let outcome = grpc::ask::<_, ()>(&kubelet, REGISTER, registration).await;
                    registered_with = outcome.is_ok().then_some(present).inspect(|_| log("registered with kubelet"));
                    faults.now(outcome.err());
                }
                sleep(RECONNECT).await;
            }
        }
    }

    async fn keep_following(&self) -> Result {
        let mut faults = Faults::default();
        loop {
            faults.now(self.follow_pods().await.err());
            sleep(self.node.settings.interval).await;
        }
    }

    async fn keep_updating(&self) -> Result {
        let mut faults = Faults::default();
        loop {
            faults.now(self.update_devices());
            sleep(self.node.settings.interval).await;
        }
    }

    /// Kubelet counts only the slices that are offered now, so a card that is still leased in other parts has to wait.
    fn objection(&self, store: &Store, offer: &Offer) -> Option<String> {
        let is_cut_otherwise = |lease: &Lease| match &lease.origin {
            Origin::Plugin { ids, .. } => ids
                .iter()
                .filter_map(|id| slices::parse(id))
                .any(|(card, of)| card == offer.name() && of != self.slices),
            Origin::Claim { .. } => lease.total().0.contains_key(&offer.card),
        };
        match store.leases().any(|lease| is_cut_otherwise(lease) && pods::is_held(store, lease)) {
            true => Some(format!("{} is withheld until its pods with slices of another size have ended", offer.name())),
            false => slices::portion(offer, self.slices).err().map(|why| why.to_string()),
        }
    }

    /// The slices of a card that has failed stay in the list, as unhealthy. Gives the objections.
    fn update_devices(&self) -> Vec<String> {
        let (cards, store, mut objections) = (self.node.cards.borrow().clone(), self.node.store(), Vec::new());
        let mut now = self.devices.borrow().clone();
        now.devices.iter_mut().for_each(|device| device.health = "Unhealthy".into());
        for offer in &cards.offers {
            let (name, objection) = (offer.name(), self.objection(&store, offer));
            let health = if objection.is_none() { "Healthy" } else { "Unhealthy" };
            now.devices.retain(|device| slices::parse(&device.id).is_some_and(|(card, _)| card != name));
            now.devices.extend(slices::ids(offer, self.slices).map(|id| Device { id, health: health.into() }));
            objections.extend(objection);
        }
        self.devices.send_if_modified(|devices| std::mem::replace(devices, now.clone()) != now);
        objections
    }

    async fn answer(self: Arc<Self>, call: Call) -> Answer {
        let prefer = |Choices { containers }| {
            Ok(Picks { containers: containers.into_iter().map(|it| Pick { ids: slices::prefer(it) }).collect() })
        };
        let allocate = |Picks { containers }| {
            let containers = containers.iter().map(|pick| self.allocate(&pick.ids)).collect::<Result<_>>();
            Ok(Allocations { containers: containers.inspect_err(|why| log(format_args!("cannot allocate: {why}")))? })
        };
        let each_list = || {
            let mut lists = self.devices.subscribe();
            lists.mark_changed();
            futures_util::stream::unfold(lists, async |mut lists| {
                lists.changed().await.ok()?;
                let list = lists.borrow_and_update().clone();
                Some((Ok(list), lists))
            })
        };
        match call.uri().path() {
            GET_OPTIONS => grpc::unary(call, |()| Ok(OPTIONS)).await,
            LIST_AND_WATCH => grpc::streaming(call, each_list).await,
            PREFER => grpc::unary(call, prefer).await,
            ALLOCATE => grpc::unary(call, allocate).await,
            _ => grpc::unknown(&call),
        }
    }

    fn allocate(&self, ids: &[String]) -> Result<Allocation> {
        let lease = slices::lease(ids, &self.node.cards.borrow())?;
        let cdi_devices = lease.cdi_devices(0).into_iter().map(|name| CdiDevice { name }).collect();
        self.node.store().put(lease)?;
        Ok(Allocation { cdi_devices })
    }
}
