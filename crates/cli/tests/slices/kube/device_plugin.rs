//! `gpuslice kube device-plugin`, through restarts, failures and pods that come and go.

use std::fs;

use serde_json::Value;

use super::support::grpc::Message;
use super::support::kubelet::Kubelet;
use super::support::node::Node;
use crate::support::{CONTEXT, GIB, MIB, OUT_OF_MEMORY, awaited};

#[test]
fn a_container_is_kept_on_one_card_the_emptiest() {
    let node = Node::of("cuda");
    let (_agent, _kubelet, mut plugin) = node.start_plugin("--slices 4 --simulate cuda");
    let ids = plugin.healthy_ids();
    let mut prefer = |available: &[String], required: &[String], count| {
        let choice = Message::default().with_all(1, available).with_all(2, required).number(3, count);
        let reply =
            plugin.calls.call("/v1beta1.DevicePlugin/GetPreferredAllocation", &Message::default().with(1, choice));
        reply.unwrap().one(1).texts(1)
    };
    assert_eq!(prefer(&ids[2..], &[], 3), ids[4..7]);
    assert_eq!(prefer(&ids[2..], &ids[2..3], 2), ids[2..4]);
    assert_eq!(prefer(&ids[2..], &[], 5), [&ids[4..], &ids[2..3]].concat());
}

#[test]
fn a_pod_outlives_the_agent_and_kubelet_and_is_cleaned_up_after() {
    let Some(node) = Node::for_containers("cuda") else { return };
    let (agent, kubelet, mut plugin) = node.start_plugin("--simulate cuda");
    let ids = plugin.healthy_ids();
    let (devices, pod) = (plugin.allocate(&ids[..2]).unwrap(), [("train", "main", &ids[..2])]);
    let mut tenant = node.container(&devices).tenant();
    tenant.must("take plain 5000");
    kubelet.set_pods(&pod);

    drop(agent);
    assert_eq!(tenant.status("take plain 5000"), OUT_OF_MEMORY);
    fs::remove_dir_all(node.path("cdi")).unwrap();
    let agent = node.start(&mut node.command("device-plugin --simulate cuda"));
    assert_eq!(kubelet.plugin().healthy_ids(), ids);
    assert_eq!(node.container(&devices).tenant().status("take plain 5000"), OUT_OF_MEMORY);

    // A kubelet that has just started lists no pods.
    drop(kubelet);
    let kubelet = Kubelet::start(&node);
    assert_eq!(kubelet.plugin().healthy_ids(), ids);
    kubelet.set_pods(&[]);
    assert_eq!(agent.sample("memory_used_bytes", ["team", "train", "main"]), Ok((5000 * MIB + CONTEXT) as f64));

    drop(tenant);
    kubelet.set_pods(&[]);
    assert_eq!(node.leftovers(), [0; 3]);
    kubelet.set_pods(&pod);
    assert_eq!(node.container(&devices).tenant().must("info")[1], 8 * GIB);
    assert_eq!(agent.terminate(), Some(0));
    assert!(!node.path("kubelet/device-plugins/gpuslice.sock").exists());
}

#[test]
fn an_init_container_which_kubelet_does_not_list_keeps_its_slice() {
    let node = Node::of("cuda");
    let (_agent, kubelet, mut plugin) = node.start_plugin("--simulate cuda");
    let ids = plugin.healthy_ids();
    plugin.allocate(&ids[..1]).unwrap();
    kubelet.set_pods(&[]);
    assert_eq!(node.leftovers(), [1; 3]);
}

#[test]
fn a_slice_that_kubelet_has_never_listed_is_removed_after_a_day() {
    let node = Node::of("cuda");
    let (mut agent, kubelet, mut plugin) = node.start_plugin("--simulate cuda");
    let ids = plugin.healthy_ids();
    plugin.allocate(&ids[..1]).unwrap();
    let path = fs::read_dir(node.leases()).unwrap().next().unwrap().unwrap().path().join("lease.json");
    for (more_hours, left) in [(23, 1), (2, 0)] {
        drop(agent);
        let mut record: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let since = &mut record["lease"]["origin"]["plugin"]["since"];
        *since = (since.as_u64().unwrap() - more_hours * 3600).into();
        fs::write(&path, record.to_string()).unwrap();
        agent = node.start(&mut node.command("device-plugin --simulate cuda"));
        kubelet.set_pods(&[]);
        assert_eq!(node.leftovers(), [left; 3]);
    }
}

#[test]
fn the_names_of_a_pod_stay_text_in_the_metrics() {
    let Some(node) = Node::for_containers("cuda") else { return };
    let (agent, kubelet, mut plugin) = node.start_plugin("--simulate cuda");
    let (ids, name) = (plugin.healthy_ids(), "a\",b=\"c\n../模型");
    let _tenant = node.container(&plugin.allocate(&ids[..1]).unwrap()).tenant();
    kubelet.set_pods(&[(name, "main", &ids[..1])]);
    assert_eq!(agent.sample("compute_limit_ratio", ["team", name, "main"]), Ok(0.25));
}

#[test]
fn a_card_that_fails_is_unhealthy_until_it_is_back() {
    let node = Node::of("cuda");
    let (agent, _kubelet, mut plugin) = node.start_plugin("--slices 2 --simulate cuda");
    let ids = plugin.healthy_ids();
    node.change_cards(Some(0), 0);
    assert_eq!(plugin.healthy_ids(), ids[2..]);
    assert!(plugin.allocate(&ids[..1]).unwrap_err().contains("has been withdrawn"));
    awaited(|| Some(agent.log()).filter(|log| log.contains("card 0 is not offered")).ok_or(agent.log()));
    node.change_cards(None, 0);
    assert_eq!(plugin.healthy_ids(), ids);
}

#[test]
fn a_card_is_withheld_while_pods_have_slices_of_another_size() {
    let node = Node::of("cuda");
    let (agent, kubelet, mut plugin) = node.start_plugin("--slices 2 --simulate cuda");
    let halves = plugin.healthy_ids();
    plugin.allocate(&halves[..1]).unwrap();
    kubelet.set_pods(&[("old", "main", &halves[..1])]);
    drop(agent);
    let _agent = node.start(&mut node.command("device-plugin --slices 3 --simulate cuda"));
    let mut plugin = kubelet.plugin();
    assert_eq!(plugin.healthy_ids().len(), 3);
    kubelet.set_pods(&[]);
    assert_eq!(plugin.healthy_ids().len(), 6);
}

#[test]
fn eight_large_cards_in_the_finest_slices_fit_in_kubelets_message() {
    let node = Node::of("cuda");
    node.change_cards(None, 140 * 1024);
    let kubelet = Kubelet::start(&node);
    let _agent = node.start(node.command("device-plugin --slices 256 --simulate cuda").env("GPUSLICE_SIM_CARDS", "8"));
    let list = kubelet.plugin().next_list();
    assert!(list.0.len() < 4 << 20);
    assert_eq!(list.all(1).iter().filter(|it| it.text(1).len() <= 63 && it.text(2) == "Healthy").count(), 8 * 256);
}

#[test]
fn a_wrong_call_is_refused_and_leaves_nothing() {
    let node = Node::of("cuda");
    let (_agent, _kubelet, mut plugin) = node.start_plugin("--simulate cuda");
    let ids = plugin.healthy_ids();
    for id in ["../x".into(), ids[0].replace("1of4", "5of4"), ids[0].replace("1of4", "0of0")] {
        assert!(plugin.allocate(&[ids[1].clone(), id]).unwrap_err().ends_with("is not the id of a slice"));
    }
    assert!(plugin.allocate(&[]).unwrap_err().contains("1 to 16 cards"));
    assert!(plugin.calls.call("/v1beta1.DevicePlugin/Other", &Message::default()).is_err());
    assert_eq!(node.leftovers(), [0; 3]);
}
