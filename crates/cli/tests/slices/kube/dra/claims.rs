//! Claims, from the scheduler to the container.

use serde_json::{Value, json};

use crate::kube::support::cluster::{Cluster, items, request};
use crate::kube::support::container::text;
use crate::support::{CONTEXT, GIB, MIB, OUT_OF_MEMORY, awaited, build};

fn result(claim: &Value) -> &Value {
    &claim["status"]["allocation"]["devices"]["results"][0]
}

#[test]
fn the_scheduler_and_the_container_agree_on_the_very_amount() {
    let Some(cluster) = Cluster::join("amount") else { return };
    let (_agent, mut driver) = cluster.start();
    let cases = [
        (json!({ "compute": "30" }), json!({ "memory": "16Gi", "compute": "30" }), 16 * GIB, json!(30.0)),
        (json!({ "memory": "10000Mi" }), json!({ "memory": "10000Mi", "compute": "0" }), 10000 * MIB, json!(null)),
        (json!({ "memory": "1G", "compute": 7 }), json!({ "memory": "954Mi", "compute": "7" }), 954 * MIB, json!(7.0)),
    ];
    for (at, (asked, consumed, bytes, share)) in cases.into_iter().enumerate() {
        let claim = cluster.run(&format!("pod-{at}"), asked);
        assert_eq!(result(&claim)["consumedCapacity"], consumed);
        let mut tenant = cluster.node.container(&driver.prepare(&claim).unwrap().devices("")).tenant();
        assert_eq!(tenant.must("info")[..2], [bytes - CONTEXT, bytes]);
        assert_eq!(tenant.status(&format!("take plain {}", bytes / MIB)), OUT_OF_MEMORY);
        let card = &cluster.node.machine.list()[0]["cards"][0];
        assert_eq!(
            (text(&card["uuid"]).to_lowercase(), &card["compute_limit"]),
            (text(&result(&claim)["device"]).into(), &share)
        );
    }
}

#[test]
fn of_three_pods_of_10gib_the_third_waits_for_a_card() {
    let Some(cluster) = Cluster::join("three") else { return };
    let (_agent, mut driver) = cluster.start();
    let [first, second] = ["first", "second"].map(|pod| cluster.run(pod, json!({ "memory": "10Gi" })));
    assert_ne!(result(&first)["device"], result(&second)["device"]);
    let _both = [&first, &second].map(|claim| driver.prepare(claim).unwrap());
    cluster.submit(&[("third", json!([request("gpu", json!({ "memory": "10Gi" }))]))]);
    awaited(|| {
        let status = cluster.get("pod third")["status"].to_string();
        if status.contains("cannot allocate all claims") { Ok(()) } else { Err(status) }
    });

    assert_eq!(driver.unprepare(&first), "");
    assert_eq!(cluster.node.leftovers(), [1; 3]);
    cluster.delete(&["first"]);
    let third = cluster.scheduled("third");
    assert_eq!(result(&third)["device"], result(&first)["device"]);
    driver.prepare(&third).unwrap();
}

#[test]
fn two_containers_of_a_pod_have_their_own_limits_and_metrics() {
    let Some(cluster) = Cluster::join("pair") else { return };
    let (agent, mut driver) = cluster.start();
    cluster.create_example("two-containers.yaml");
    let prepared = driver.prepare(&cluster.scheduled("serve")).unwrap();
    let mut running = Vec::new();
    for (request, container, limit, taken) in [("large", "model", 6144, 2000), ("small", "embeddings", 1536, 100)] {
        let mut tenant = cluster.node.container(&prepared.devices(request)).tenant();
        tenant.must(&format!("take plain {taken}"));
        assert_eq!(tenant.must("info")[..2], [(limit - taken) * MIB - CONTEXT, limit * MIB]);
        let used = awaited(|| agent.sample("memory_used_bytes", [&cluster.name, "serve", container]));
        assert_eq!(used, (taken * MIB + CONTEXT) as f64);
        running.push(tenant);
    }

    // A third with both requests would spend them twice, unless it has them to itself, as an init container does.
    let both = cluster.node.container(&prepared.devices(""));
    let refusal = cluster.node.machine.refusal(both.command(build::tenant()).arg("open 0"));
    assert!(refusal.starts_with("78 ") && refusal.contains("in use in a container with other requests"), "{refusal}");
    running.clear();
    assert_eq!(both.tenant().must("info")[1], (6144 + 1536) * MIB);
}

#[test]
fn pods_that_share_a_claim_share_its_quota() {
    let Some(cluster) = Cluster::join("shared") else { return };
    let (agent, mut driver) = cluster.start();
    let claim = cluster.run("first", json!({ "memory": "2Gi" }));
    let devices = driver.prepare(&claim).unwrap().devices("");
    let mut spec = cluster.get("pod first")["spec"].clone();
    spec["nodeName"] = Value::Null;
    let second = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "second" }, "spec": spec });
    cluster.kubectl("create -f -", &second.to_string());
    let [mut one, mut other] = [(); 2].map(|()| cluster.node.container(&devices).tenant());
    one.must("take plain 1024");
    assert_eq!(other.status("take plain 1024"), OUT_OF_MEMORY);
    let used = awaited(|| agent.sample("memory_used_bytes", [&cluster.name, "first,second", "main"]));
    assert_eq!(used, (GIB + 2 * CONTEXT) as f64);
}

#[test]
fn a_container_gets_the_alternative_that_was_chosen() {
    let Some(cluster) = Cluster::join("alternative") else { return };
    let (_agent, mut driver) = cluster.start();
    let alternative = |name, memory| json!({ "name": name, "deviceClassName": "gpuslice", "capacity": { "requests": { "memory": memory } } });
    let alternatives = [alternative("large", "40Gi"), alternative("small", "3Gi")];
    cluster.submit(&[("pod", json!([{ "name": "gpu", "firstAvailable": alternatives }]))]);
    let prepared = driver.prepare(&cluster.scheduled("pod")).unwrap();
    assert_eq!(cluster.node.container(&prepared.devices("gpu")).tenant().must("info")[1], 3 * GIB);
}

#[test]
fn amounts_that_were_meant_otherwise_are_refused() {
    let Some(cluster) = Cluster::join("units") else { return };
    let (_agent, mut driver) = cluster.start();
    let mut refusal = |pod, asked| driver.prepare(&cluster.run(pod, asked)).unwrap_err();
    assert_eq!(
        refusal("bare", json!({ "memory": 8000 })),
        r#"the request "gpu" has 1MiB of memory, too little for a context; write it like 8Gi or 512Mi"#
    );
    assert_eq!(
        refusal("fraction", json!({ "memory": "1Gi", "compute": "0.3" })),
        r#"the request "gpu" has a compute of 300m; give a whole number of percent, like 30"#
    );
    let mut other = cluster.run("other", json!({ "memory": "1Gi" }));
    other["metadata"]["uid"] = "an-earlier-claim".into();
    assert!(driver.prepare(&other).unwrap_err().contains("has gone"));
    other["metadata"]["uid"] = "..".into();
    assert_eq!(driver.unprepare(&other), r#"".." is not the UID of a claim"#);
    assert_eq!(cluster.node.leftovers(), [0; 3]);
}

#[test]
fn admin_access_is_refused() {
    let Some(cluster) = Cluster::join("admin") else { return };
    let (_agent, mut driver) = cluster.start();
    cluster.kubectl(&format!("label namespace {} resource.kubernetes.io/admin-access=true", cluster.name), "");
    let mut asked = request("gpu", json!({ "memory": "1Gi" }));
    asked["exactly"]["adminAccess"] = true.into();
    cluster.submit(&[("pod", json!([asked]))]);
    assert_eq!(
        driver.prepare(&cluster.scheduled("pod")).unwrap_err(),
        r#"the request "gpu" is for admin access, which has no limits to enforce; ask for memory instead"#
    );
    assert_eq!(cluster.node.leftovers(), [0; 3]);
}

#[test]
fn a_card_that_was_allocated_twice_is_prepared_once() {
    let Some(cluster) = Cluster::join("twice") else { return };
    let (_agent, mut driver) = cluster.start();
    let first = cluster.run("first", json!({ "memory": "10Gi", "compute": 60 }));
    let tenant = cluster.node.container(&driver.prepare(&first).unwrap().devices("")).tenant();
    let allocate_beside = |name: &str, consumed| {
        let mut claim = json!({ "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "spec": first["spec"] });
        claim["metadata"] = json!({ "name": name });
        cluster.kubectl("create -f -", &claim.to_string());
        let mut claim = cluster.get(&format!("resourceclaim {name}"));
        claim["status"]["allocation"] = first["status"]["allocation"].clone();
        claim["status"]["allocation"]["devices"]["results"][0]["consumedCapacity"] = consumed;
        cluster.kubectl("replace --subresource status -f -", &claim.to_string());
        claim
    };
    let large = allocate_beside("large", json!({ "memory": "7Gi", "compute": "0" }));
    let busy = allocate_beside("busy", json!({ "memory": "1Gi", "compute": "41" }));
    assert!(driver.prepare(&large).unwrap_err().contains("has 6GiB of its memory left, not 7GiB"));
    assert!(driver.prepare(&busy).unwrap_err().contains("has 40% of its time left, not 41%"));

    // Deleted by force, and kubelet never tells the driver.
    cluster.delete(&["first"]);
    let is_left = |claim: &Value| claim["metadata"]["name"] == "first";
    awaited(|| {
        (!items(&format!("resourceclaims -n {}", cluster.name)).iter().any(is_left)).then_some(()).ok_or("".into())
    });
    assert!(driver.prepare(&large).is_err());
    drop(tenant);
    driver.prepare(&large).unwrap();
    assert_eq!(cluster.node.leftovers(), [1; 3]);
}
