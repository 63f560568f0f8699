//! What holds in a container that has exactly what the CDI specs give it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use serde_json::{Value, json};

use super::support::node::Node;
use crate::support::{CONTEXT, GIB, MIB, OUT_OF_MEMORY, Tenant, awaited, build, processor, stdout};

#[test]
fn a_container_is_held_to_its_slice_on_any_vendor() {
    for vendor in ["cuda", "hip", "cann"] {
        let Some(node) = Node::for_containers(vendor) else { return };
        let (_agent, _kubelet, mut plugin) = node.start_plugin(&format!("--slices 4 --simulate {vendor}"));
        let ids = plugin.healthy_ids();
        let container = node.container(&plugin.allocate(&ids[7..]).unwrap());
        let mut tenant = Tenant::open(&mut container.command(build::portable(vendor)));
        assert_eq!((tenant.must("cards")[0], tenant.must("info")[1]), (1, 4 * GIB), "{vendor}");
        tenant.must("take plain 3000");
        assert_eq!(tenant.status("take plain 1200"), OUT_OF_MEMORY, "{vendor}");
        let card = &node.machine.list()[0]["cards"][0];
        assert!(ids[7].starts_with(&card["uuid"].as_str().unwrap().to_lowercase()), "{card}");
        assert_eq!(card["compute_limit"], 25.0);
    }
}

#[test]
fn containers_are_held_to_their_shares_and_take_turns() {
    let Some(node) = Node::for_containers("cuda") else { return };
    let (_agent, _kubelet, mut plugin) = node.start_plugin("--slices 4 --simulate cuda");
    let ids = plugin.healthy_ids();
    let mut tenants = [&ids[..1], &ids[1..3]]
        .map(|ids| Tenant::open(&mut node.container(&plugin.allocate(ids).unwrap()).command(build::portable("cuda"))));
    let _alone = processor();
    tenants.iter_mut().for_each(|tenant| tenant.send("work plain 2000 2000"));
    let [quarter, half] = tenants.each_mut().map(|tenant| tenant.reply().1[0]);
    assert!(0 < quarter && quarter < 36 && quarter < half && half < 62, "{quarter}% and {half}%");
    assert!(node.machine.list().iter().any(|slice| slice["waited_seconds"].as_f64() > Some(0.0)));
}

#[test]
fn a_process_with_an_empty_environment_shares_the_quota() {
    let Some(node) = Node::for_containers("cuda") else { return };
    let (_agent, _kubelet, mut plugin) = node.start_plugin("--slices 8 --simulate cuda");
    let ids = plugin.healthy_ids();
    let mut container = node.container(&plugin.allocate(&ids[..1]).unwrap());
    let mut first = container.tenant();
    first.must("take plain 1024");
    // What is left stands for the hardware.
    container.env.retain(|it| it.starts_with("GPUSLICE_SIM") || it.starts_with("LD_LIBRARY_PATH="));
    container.user = 1234;
    let mut login = container.tenant();
    assert_eq!(login.must("info")[..2], [GIB - 2 * CONTEXT, 2 * GIB]);
    assert_eq!(login.status("take plain 1024"), OUT_OF_MEMORY);
}

#[test]
fn a_container_cannot_edit_its_limits() {
    let Some(node) = Node::for_containers("cuda") else { return };
    let (_agent, _kubelet, mut plugin) = node.start_plugin("--slices 8 --simulate cuda");
    let ids = plugin.healthy_ids();
    let mut container = node.container(&plugin.allocate(&ids[..1]).unwrap());
    let _running = container.tenant();
    let raise = format!("GPUSLICE_DIR=. {} set \"$(basename *.grant .grant)\"", build::public_gpuslice().display());
    let edits = ["touch *.grant", "touch *.so", "touch /etc/ld.so.preload", "rm *.grant", "rm *.gpuslice"];
    for edit in edits.into_iter().chain([&*format!("{raise} --memory 8GiB")]) {
        assert!(!container.succeeds(&format!("cd /run/gpuslice && {edit}")), "{edit}");
    }
    assert!(container.succeeds(&format!("cd /run/gpuslice && {raise} --compute 5% && cp *.grant a-second.grant")));
    container.env.extend(["GPUSLICE_MEMORY=8GiB".into(), "GPUSLICE_DIR=/elsewhere".into()]);
    let mut tenant = container.tenant();
    assert_eq!(tenant.must("info")[..2], [2 * GIB - 2 * CONTEXT, 2 * GIB]);
    assert_eq!(tenant.status("take plain 2048"), OUT_OF_MEMORY);
}

#[test]
fn each_card_of_a_container_has_its_own_limits() {
    let Some(node) = Node::for_containers("cuda") else { return };
    let (_agent, _kubelet, mut plugin) = node.start_plugin("--slices 4 --simulate cuda");
    let ids = plugin.healthy_ids();
    let mut tenant = node.container(&plugin.allocate(&ids[1..5]).unwrap()).tenant();
    assert_eq!(tenant.must("info")[1], 12 * GIB);
    tenant.must("open 1");
    assert_eq!(tenant.must("info")[1], 4 * GIB);
}

#[test]
fn a_damaged_grant_stops_the_program() {
    let Some(node) = Node::for_containers("cuda") else { return };
    let (_agent, _kubelet, mut plugin) = node.start_plugin("--simulate cuda");
    let ids = plugin.healthy_ids();
    let container = node.container(&plugin.allocate(&ids[..1]).unwrap());
    let (grant, ..) =
        container.mounts.iter().find(|(file, ..)| file.extension().is_some_and(|it| it == "grant")).unwrap();
    fs::write(grant, fs::read_to_string(grant).unwrap().replace("grant 1", "grant 2")).unwrap();
    let refusal = node.machine.refusal(container.command(build::tenant()).arg("open 0"));
    assert!(refusal.starts_with("78 ") && refusal.contains("from another version"), "{refusal}");
}

#[test]
fn a_run_on_the_node_leaves_an_idle_containers_slice_alone() {
    let Some(node) = Node::for_containers("cuda") else { return };
    let (_agent, _kubelet, mut plugin) = node.start_plugin("--simulate cuda");
    let ids = plugin.healthy_ids();
    let container = node.container(&plugin.allocate(&ids[..1]).unwrap());
    stdout(&mut node.machine.run("", "true"));
    assert_eq!(container.tenant().must("info")[..2], [4096 * MIB - CONTEXT, 4 * GIB]);
}

#[test]
fn root_with_no_capabilities_gets_the_group_of_the_device_files() {
    let Some(node) = Node::for_containers("cuda") else { return };
    let (agent, _kubelet, mut plugin) = node.start_plugin("--slices 1 --simulate cuda");
    let (ids, file, spec) = (plugin.healthy_ids(), node.path("device"), node.path("cdi/simulated-cards.json"));
    fs::write(&file, "").unwrap();
    chown(&file, Some(1000), Some(1000)).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
    let mut cards: Value = serde_json::from_slice(&fs::read(&spec).unwrap()).unwrap();
    cards["devices"][0]["containerEdits"]["deviceNodes"] = json!([{ "path": "/dev/card", "hostPath": file }]);
    fs::write(node.path("draft"), cards.to_string()).unwrap();
    fs::rename(node.path("draft"), spec).unwrap();
    assert_eq!(plugin.healthy_ids(), ids[1..]);
    let cause = "has mode 0600 and belongs to 1000:1000, so containers have no permission";
    assert!(plugin.allocate(&ids[..1]).unwrap_err().contains(cause));
    awaited(|| Some(agent.log()).filter(|log| log.contains(cause)).ok_or(agent.log()));

    fs::set_permissions(&file, Permissions::from_mode(0o660)).unwrap();
    assert_eq!(plugin.healthy_ids().len(), 2);
    let mut container = node.container(&plugin.allocate(&ids[..1]).unwrap());
    let open = "/usr/bin/setpriv --bounding-set=-all --inh-caps=-all /bin/sh -c ': <>/dev/card'";
    assert!(container.succeeds(open));
    container.groups.truncate(1);
    assert!(!container.succeeds(open));
}
