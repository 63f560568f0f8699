//! What an agent finds when it starts, and what it refuses.

use std::fs;

use insta::assert_snapshot;

use super::support::node::Node;
use crate::support::build;

#[test]
fn a_number_of_slices_that_cannot_work_is_refused() {
    let node = Node::of("cuda");
    let refusal =
        |slices| node.machine.refusal(&mut node.command(&format!("device-plugin --simulate cuda --slices {slices}")));
    assert_snapshot!(refusal("143360"), @r#"2 gpuslice: --slices "143360" is not a number from 1 to 256, which also keeps the list of slices under kubelet's limit of 4MiB; for finer parts, use `gpuslice kube dra`"#);
    assert!(["0", "-1", "2.5"].into_iter().all(|slices| refusal(slices).starts_with("2 ")));
    assert_snapshot!(refusal("256"), @"78 gpuslice: 256 slices of a Simulated CUDA card would have 64MiB each, too little for a context; give fewer --slices");
}

#[test]
fn a_missing_driver_is_told_with_the_places_tried() {
    let node = Node::of("cann");
    let mut command = node.command("device-plugin");
    command.env("LD_LIBRARY_PATH", node.path("lib")).env("ASCEND_DRIVER_HOME", node.path("driver"));
    assert_snapshot!(node.machine.refusal(&mut command), @r#"78 gpuslice: no GPU was found (libdcmi.so cannot be loaded); its libraries were looked for in LD_LIBRARY_PATH "[DIR]/lib" and the loader's folders, and Ascend's in "[DIR]/driver/lib64/driver" and "/usr/local/dcmi" too"#);
}

#[test]
fn a_missing_vendor_spec_is_told_with_the_places_tried() {
    let node = Node::of("cann");
    fs::write(node.path("cdi/broken.json"), "{").unwrap();
    assert_snapshot!(node.machine.refusal(&mut node.command("device-plugin")), @r#"78 gpuslice: NPU-1000003 is not offered: no CDI spec in ["[DIR]/cdi"] has a device named NPU-1000003 or with "/dev/davinci1000003"; "[DIR]/cdi/broken.json" cannot be read: EOF while parsing an object at line 1 column 1; make one with the vendor's container toolkit, or give --cdi-dir"#);
}

#[test]
fn a_card_is_found_in_its_vendors_spec_by_its_name_or_its_device_file() {
    const SECOND: &str = "GPU-51010000-0000-4000-8000-000000000001";
    let cases = [
        ("cuda", "nvidia.com/gpu", SECOND, "/dev/nvidia1"),
        ("hip", "amd.com/gpu", "0", "/dev/dri/renderD129"),
        ("cann", "huawei.com/npu", "0", "/dev/davinci1000007"),
    ];
    for (vendor, kind, name, file) in cases {
        let node = Node::of(vendor);
        let device =
            |name| format!("  - name: \"{name}\"\n    containerEdits:\n      deviceNodes:\n        - path: {file}\n");
        let spec = |kind| {
            format!(
                "---\ncdiVersion: 0.5.0\nkind: {kind}\ndevices:\n{}{}containerEdits:\n  hooks: []\n",
                device("all"),
                device(name)
            )
        };
        fs::write(node.path("cdi/a-plugin.yaml"), spec(format!("plugin.{kind}"))).unwrap();
        fs::write(node.path("cdi/vendor.yaml"), spec(kind.into())).unwrap();
        let (_agent, _kubelet, mut plugin) = node.start_plugin("--slices 1");
        let ids = plugin.healthy_ids();
        assert_eq!(ids.len(), 1, "{vendor}");
        assert_eq!(plugin.allocate(&ids).unwrap()[0], format!("{kind}={name}"));
    }
}

#[test]
fn a_card_with_unified_memory_is_not_offered() {
    let node = Node::of("cuda");
    let mut command = node.command("device-plugin --simulate cuda");
    assert!(node.machine.refusal(command.env("GPUSLICE_SIM_FAULTS", "unified-memory")).contains("has unified memory"));
}

#[test]
fn a_state_folder_that_no_library_loads_from_is_refused() {
    let Some(node) = Node::for_containers("cuda") else { return };
    let script = "mount -t tmpfs -o noexec none $GPUSLICE_DIR && \
        exec $0 kube device-plugin --cdi-dir $GPUSLICE_DIR --kubelet-dir $GPUSLICE_DIR --listen 127.0.0.1:0";
    let mut command = node.machine.bare("unshare");
    command.args(["--mount", "sh", "-c", script]).arg(build::gpuslice());
    assert_snapshot!(node.machine.refusal(&mut command), @r#"78 gpuslice: no library can be loaded from "[DIR]": it is mounted noexec; set GPUSLICE_DIR elsewhere"#);
}

#[test]
fn a_second_agent_on_a_node_is_refused() {
    let node = Node::of("cuda");
    let _first = node.start_plugin("--simulate cuda");
    assert_snapshot!(node.machine.refusal(&mut node.command("dra --node any")), @r#"78 gpuslice: another agent is using "[DIR]"; run one on a node"#);
}

#[test]
fn the_driver_says_what_it_lacks_outside_a_pod() {
    let node = Node::of("cuda");
    let mut command = node.command("dra --node any --simulate cuda");
    assert_snapshot!(node.machine.refusal(command.env_remove("KUBERNETES_SERVICE_HOST")), @"78 gpuslice: KUBERNETES_SERVICE_HOST is not set; run the driver in a pod, as the chart does");
}

#[test]
fn a_lease_of_another_version_is_left_as_it_is() {
    let node = Node::of("cuda");
    let (agent, kubelet, mut plugin) = node.start_plugin("--simulate cuda");
    let ids = plugin.healthy_ids();
    plugin.allocate(&ids[..1]).unwrap();
    drop(agent);
    let record = fs::read_dir(node.leases()).unwrap().next().unwrap().unwrap().path().join("lease.json");
    let later = fs::read_to_string(&record).unwrap().replace("\"version\":1", "\"version\":2");
    fs::write(&record, &later).unwrap();
    let agent = node.start(&mut node.command("device-plugin --simulate cuda"));
    assert_eq!(kubelet.plugin().healthy_ids(), ids);
    assert!(agent.log().contains("from another version"), "{}", agent.log());
    assert_eq!((fs::read_to_string(record).unwrap(), node.leftovers()), (later, [1; 3]));
}
