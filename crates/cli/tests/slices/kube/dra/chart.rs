//! The Helm chart and the examples.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::kube::support::cluster::{Cluster, contrib, kubectl};
use crate::kube::support::container::{Container, each, text};
use crate::kube::support::kubelet::Kubelet;
use crate::support::{GIB, awaited, build};

fn render(values: &str) -> Result<String, String> {
    let mut helm = Command::new("helm");
    let output = helm.args(["template", "other"]).arg(contrib("chart")).args(["--set", values]).output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(out) } else { Err(error) }
}

/// The agent with the arguments, variables and mounts of `pod`, and no capabilities. The test's folder is the node's root.
fn agent_as_in(pod: &Value, cluster: &Cluster) -> Command {
    let (host, spec) = (cluster.node.machine.path(), &pod["containers"][0]);
    fs::create_dir_all(host.join("var/lib")).unwrap();
    std::os::unix::fs::symlink(host.join("kubelet"), host.join("var/lib/kubelet")).unwrap();
    let mut container = Container::new(host);
    for mount in each(&spec["volumeMounts"]) {
        let volume = each(&pod["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
        let from = host.join(volume["hostPath"]["path"].as_str().map_or("account", |path| &path[1..]));
        if volume["hostPath"]["type"] == "DirectoryOrCreate" {
            fs::create_dir_all(&from).unwrap();
        }
        let options = if mount["readOnly"] == true { "bind,ro" } else { "bind" };
        container.mounts.push((from, text(&mount["mountPath"]).into(), options.into()));
    }
    let fixed = each(&spec["env"]).filter_map(|it| Some((text(&it["name"]), it["value"].as_str()?.into())));
    container.env.extend(fixed.chain(cluster.variables.clone()).map(|(name, value)| format!("{name}={value}")));
    let argument = |it| text(it).replace("$(NODE_NAME)", &cluster.name).replace("0.0.0.0:9477", "127.0.0.1:0");
    let mut command = container.command("/usr/bin/setpriv");
    command.args(["--bounding-set=-all", "--inh-caps=-all"]).arg(build::public_gpuslice());
    command.args(each(&spec["args"]).map(argument));
    command
}

fn quota_with(devices: &[String], host: &Path) -> u64 {
    Container::new(host).with_devices(host, &host.join("var/run/cdi"), devices).tenant().must("info")[1]
}

#[test]
fn the_charts_driver_serves_the_example() {
    let Some(cluster) = Cluster::join("chart") else { return };
    let _agent = cluster.node.start(&mut agent_as_in(&cluster.agent_pod["spec"], &cluster));
    let mut driver = cluster.driver();
    cluster.create_example("slice.yaml");
    let prepared = driver.prepare(&cluster.scheduled("train")).unwrap();
    assert_eq!(quota_with(&prepared.devices(""), cluster.node.machine.path()), 8 * GIB);
}

#[test]
fn the_charts_device_plugin_serves_the_example() {
    let Some(cluster) = Cluster::join("plugin") else { return };
    let rendered = render("image=any,mode=Device-Plugin,slices=8,simulate=true").unwrap();
    let only: Value =
        serde_json::from_str(&kubectl("create --dry-run=server -o json -f -", &rendered).unwrap()).unwrap();
    let kubelet = Kubelet::start(&cluster.node);
    let _agent = cluster.node.start(&mut agent_as_in(&only["spec"]["template"]["spec"], &cluster));
    let mut plugin = kubelet.plugin();
    let ids = plugin.healthy_ids();
    let room = json!({ "status": { "allocatable": { "gpuslice/slice": ids.len().to_string() } } });
    kubectl(&format!("patch node {} --subresource status -p {room}", cluster.name), "").unwrap();
    cluster.create_example("device-plugin.yaml");
    awaited(|| cluster.get("pod notebook")["spec"]["nodeName"].as_str().map(drop).ok_or("pending".into()));
    assert_eq!(quota_with(&plugin.allocate(&ids[..1]).unwrap(), cluster.node.machine.path()), 2 * GIB);
    kubelet.set_pods(&[("notebook", "main", &ids[..1])]);
}

#[test]
fn an_agent_has_no_more_rights_than_it_needs() {
    let Some(cluster) = Cluster::join("rights") else { return };
    let (_agent, _) = cluster.start();
    let token = fs::read_to_string(cluster.node.path("account/token")).unwrap();
    let as_agent = |words: &str, input: &str| kubectl(&format!("--token {token} {words}"), input);
    for denied in ["list pods", "get secrets", "patch nodes", "update resourceclaims", "update resourceslices"] {
        assert!(as_agent(&format!("auth can-i {denied}"), "").is_err(), "{denied}");
    }
    let own = &cluster.resource_slices(2)[0];
    for (field, value) in [("nodeName", "another-node"), ("driver", "another-driver")] {
        let mut slice = json!({ "apiVersion": own["apiVersion"], "kind": own["kind"], "spec": own["spec"] });
        (slice["metadata"], slice["spec"][field]) =
            (json!({ "name": format!("{}-{value}", cluster.name) }), value.into());
        // A new policy takes a moment to come into force.
        let refusal =
            awaited(|| as_agent("create --dry-run=server -f -", &slice.to_string()).err().ok_or(field.into()));
        assert!(refusal.contains("of its own node"), "{refusal}");
        kubectl("create -f -", &slice.to_string()).unwrap();
        assert!(as_agent("delete --wait=false -f -", &slice.to_string()).unwrap_err().contains("of its own node"));
    }
}

#[test]
fn the_chart_is_valid_for_each_vendor_and_refuses_wrong_values() {
    let Some(_cluster) = Cluster::join("values") else { return };
    for (vendor, is_privileged) in [("cuda", false), ("HIP", true), ("cann", true)] {
        let rendered = render(&format!("image=any,mode=device-plugin,vendor={vendor}")).unwrap();
        let stored = kubectl("create --dry-run=server -o json -f -", &rendered).unwrap();
        assert_eq!(stored.contains("\"privileged\": true"), is_privileged, "{stored}");
    }
    assert!(render("mode=dra").unwrap_err().contains("--set image="));
    assert!(render("image=any,mode=both").unwrap_err().contains("neither dra nor device-plugin"));
    assert!(render("image=any,vendor=nvidia").unwrap_err().contains("none of cuda, hip and cann"));
}
