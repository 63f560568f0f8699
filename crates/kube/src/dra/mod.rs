//! The DRA driver. The stock scheduler fits claims onto the cards that it publishes, and kubelet has it prepare them.

mod api;
mod claim;
mod messages;
mod prepare;
mod publish;
mod quantity;

use std::path::Path;
use std::sync::Arc;

use api::Api;
use claim::Claim;
use messages::*;
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;

use crate::grpc::{self, Answer, Call, Server};
use crate::node::{Lease, Node};
use crate::{DRIVER, Error, Faults, Result, log};

/// A review asks the API server about each lease, so it comes only once in this many intervals.
const REVIEW_EVERY: u32 = 60;

struct Driver {
    node: Arc<Node>,
    /// The node's.
    name: String,
    api: Api,
    registered: Notify,
    unlabelled: mpsc::UnboundedSender<(Lease, Claim)>,
}

/// Serves until the agent is told to stop. `account` is the folder of the pod's service account.
pub fn serve(node: Arc<Node>, name: &str, account: &Path) -> Result {
    let (unlabelled, to_label) = mpsc::unbounded_channel();
    let (api, registered) = (Api::new(account)?, Notify::new());
    let driver = Arc::new(Driver { node, name: name.into(), api, registered, unlabelled });
    crate::until_stopped(async {
        if let Err(useless) = driver.node.check_useful() {
            // An earlier agent may have published cards.
            driver.publish().await.inspect_err(|why| log(why)).ok();
            return Err(useless);
        }
        tokio::select! {
            outcome = driver.node.log_cards() => outcome,
            outcome = driver.keep_listening() => outcome,
            outcome = driver.keep_published() => outcome,
            outcome = driver.keep_reviewing() => outcome,
            outcome = driver.keep_labelling(to_label) => outcome,
        }
    })
}

impl Driver {
    /// Kubelet finds the socket by itself, also when it starts again.
    async fn keep_listening(self: &Arc<Self>) -> Result {
        let path = self.node.settings.kubelet.join(format!("plugins_registry/{DRIVER}.sock"));
        loop {
            let driver = self.clone();
            let server = Server::start(&path, move |call| driver.clone().answer(call))?;
            log(format_args!("waiting for kubelet on {path:?}"));
            while server.is_reachable() {
                sleep(self.node.settings.interval).await;
            }
        }
    }

    async fn keep_reviewing(&self) -> Result {
        let mut faults = Faults::default();
        loop {
            faults.now(self.review(|_| true).await.err());
            sleep(self.node.settings.interval * REVIEW_EVERY).await;
        }
    }

    async fn keep_labelling(&self, mut prepared: mpsc::UnboundedReceiver<(Lease, Claim)>) -> Result {
        let mut faults = Faults::default();
        while let Some((lease, claim)) = prepared.recv().await {
            faults.now(self.label(&lease, &claim).await.err());
        }
        Ok(())
    }

    async fn answer(self: Arc<Self>, call: Call) -> Answer {
        match call.uri().path() {
            GET_INFO => grpc::unary(call, |()| Ok(introduction())).await,
            NOTIFY => grpc::unary(call, |reception| self.note(reception)).await,
            PREPARE => grpc::awaited(call, |claims| self.prepare_all(claims)).await,
            UNPREPARE => grpc::unary(call, |claims| Ok(self.unprepare_all(claims))).await,
            _ => grpc::unknown(&call),
        }
    }

    fn note(&self, reception: Reception) -> Result {
        if reception.is_registered {
            log("registered with kubelet");
            self.registered.notify_one();
        } else {
            log(format_args!("kubelet has refused the driver: {}", reception.error));
        }
        Ok(())
    }

    async fn prepare_all(&self, Claims { claims }: Claims) -> Result<AllPrepared> {
        let mut all = AllPrepared::default();
        for claim in claims {
            let prepared = match self.prepare(&claim).await {
                Ok(devices) => Prepared { devices, error: String::new() },
                Err(why) => Prepared { devices: Vec::new(), error: complaint("prepare", &claim, why) },
            };
            all.by_uid.insert(claim.uid, prepared);
        }
        Ok(all)
    }

    fn unprepare_all(&self, Claims { claims }: Claims) -> AllUnprepared {
        let unprepare = |claim: ClaimName| {
            let error = self.unprepare(&claim).err().map(|why| complaint("unprepare", &claim, why));
            (claim.uid, Unprepared { error: error.unwrap_or_default() })
        };
        AllUnprepared { by_uid: claims.into_iter().map(unprepare).collect() }
    }
}

fn introduction() -> Introduction {
    Introduction { kind: "DRAPlugin".into(), name: DRIVER.into(), services: vec!["v1.DRAPlugin".into()] }
}

/// Logs it, and gives the text that kubelet shows in the pod's events.
fn complaint(verb: &str, claim: &ClaimName, why: Error) -> String {
    log(format_args!("cannot {verb} the claim {}/{}: {why}", claim.namespace, claim.name));
    why.to_string()
}
