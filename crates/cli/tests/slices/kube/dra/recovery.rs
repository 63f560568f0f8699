//! Restarts, and cards that change.

use std::fs;

use serde_json::{Value, json};

use crate::kube::support::cluster::{Cluster, kubectl, request};
use crate::support::{CONTEXT, GIB, OUT_OF_MEMORY, awaited, eventually};

fn uids(slices: &[Value]) -> Vec<&Value> {
    slices.iter().map(|slice| &slice["metadata"]["uid"]).collect()
}

#[test]
fn a_pod_outlives_the_agent_and_one_that_went_meanwhile_is_cleaned_up() {
    let Some(cluster) = Cluster::join("restart") else { return };
    let (agent, mut driver) = cluster.start();
    let [stays, goes] = ["stays", "goes"].map(|pod| cluster.run(pod, json!({ "memory": "2Gi" })));
    let [prepared, _] = [&stays, &goes].map(|claim| driver.prepare(claim).unwrap());
    let mut tenant = cluster.node.container(&prepared.devices("")).tenant();
    tenant.must("take plain 1024");
    let published = cluster.resource_slices(2);

    drop(agent);
    assert_eq!(tenant.status("take plain 1024"), OUT_OF_MEMORY);
    cluster.delete(&["goes"]);
    fs::remove_dir_all(cluster.node.path("cdi")).unwrap();
    let (agent, mut driver) = cluster.start();
    eventually(|| cluster.node.leftovers() == [1; 3]);
    assert_eq!(cluster.node.container(&prepared.devices("")).tenant().status("take plain 1024"), OUT_OF_MEMORY);
    assert_eq!(driver.prepare(&stays).unwrap(), prepared);
    let used = awaited(|| agent.sample("memory_used_bytes", [&cluster.name, "stays", "main"]));
    assert_eq!(used, (GIB + CONTEXT) as f64);
    assert_eq!(uids(&cluster.resource_slices(2)), uids(&published));
    assert_eq!([&stays, &stays, &goes].map(|claim| driver.unprepare(claim)), [""; 3]);
    assert_eq!(cluster.node.leftovers(), [0; 3]);
}

#[test]
fn no_card_is_published_before_kubelet_can_prepare_it() {
    let Some(cluster) = Cluster::join("early") else { return };
    let agent = cluster.node.start(&mut cluster.command());
    eventually(|| agent.log().contains("waiting for kubelet"));
    cluster.submit(&[("pod", json!([request("gpu", json!({}))]))]);
    eventually(|| cluster.get("pod pod")["status"]["conditions"][0]["reason"] == "Unschedulable");
    let mut driver = cluster.driver();
    driver.prepare(&cluster.scheduled("pod")).unwrap();
}

#[test]
fn what_a_starting_kubelet_removes_comes_back() {
    let Some(cluster) = Cluster::join("kubelet") else { return };
    let (_agent, _) = cluster.start();
    let before = cluster.resource_slices(2);
    kubectl(&format!("delete resourceslices --field-selector spec.nodeName={}", cluster.name), "").unwrap();
    fs::remove_file(cluster.node.path("kubelet/plugins_registry/gpuslice.sock")).unwrap();
    assert!(uids(&cluster.resource_slices(2)).iter().all(|uid| !uids(&before).contains(uid)));
    cluster.driver().prepare(&cluster.run("pod", json!({ "memory": "1Gi" }))).unwrap();
}

#[test]
fn a_card_that_fails_is_withdrawn_until_it_is_back() {
    let Some(cluster) = Cluster::join("failure") else { return };
    let (_agent, mut driver) = cluster.start();
    let claims = ["one", "other"].map(|pod| cluster.run(pod, json!({})));
    cluster.node.change_cards(Some(0), 0);
    let left = &cluster.resource_slices(1)[0]["spec"]["devices"][0];
    assert_eq!(left["attributes"]["uuid"]["string"], "GPU-51010000-0000-4000-8000-000000000001");
    let refusals: Vec<_> = claims.iter().filter_map(|claim| driver.prepare(claim).err()).collect();
    assert!(matches!(&refusals[..], [one] if one.contains("has been withdrawn")), "{refusals:?}");
    cluster.node.change_cards(None, 0);
    cluster.resource_slices(2);
    assert!(claims.iter().all(|claim| driver.prepare(claim).is_ok()));
}

#[test]
fn the_capacity_of_eight_large_cards_is_never_stale() {
    let Some(cluster) = Cluster::join("large") else { return };
    let _agent = cluster.node.start(cluster.command().env("GPUSLICE_SIM_CARDS", "8"));
    cluster.driver();
    cluster.resource_slices(8);
    cluster.node.change_cards(None, 140 * 1024);
    let is_current = |slice: &Value| slice["spec"]["devices"][0]["capacity"]["memory"]["value"] == "142848Mi";
    eventually(|| cluster.resource_slices(8).iter().all(is_current));
}

#[test]
fn an_agent_that_finds_no_card_withdraws_those_of_the_last() {
    let Some(cluster) = Cluster::join("none") else { return };
    let (agent, _) = cluster.start();
    cluster.resource_slices(2);
    assert_eq!(agent.terminate(), Some(0));
    let refusal = cluster.node.machine.refusal(cluster.command().env("GPUSLICE_SIM_FAULTS", "unified-memory"));
    assert!(refusal.starts_with("78 "), "{refusal}");
    cluster.resource_slices(0);
}
