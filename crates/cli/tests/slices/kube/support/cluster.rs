//! The control plane of `.ci/cluster` with the chart installed, and in it a node and a namespace for one test.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Once;

use serde_json::{Value, json};

use super::container::{each, text};
use super::grpc::{Connection, Message};
use super::node::{Agent, Node};
use crate::support::{awaited, stdout};

const SERVICE: &str = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin";

pub struct Cluster {
    pub node: Node,
    /// Of the node, and of the namespace.
    pub name: String,
    /// The chart's pod on the node.
    pub agent_pod: Value,
    /// How a pod finds the API server.
    pub variables: [(&'static str, String); 2],
}

/// Kubelet's connection to the driver.
pub struct Driver(Connection);

/// The CDI devices of each request of a claim.
#[derive(Debug, PartialEq)]
pub struct Prepared(Vec<(String, Vec<String>)>);

pub fn contrib(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../contrib/kubernetes").join(name)
}

/// `words` are split at spaces. The error is what it has said.
pub fn kubectl(words: &str, input: &str) -> Result<String, String> {
    let mut command = Command::new("kubectl");
    command.args(words.split_whitespace()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.spawn().unwrap();
    child.stdin.as_ref().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(out) } else { Err(error) }
}

pub fn items(words: &str) -> Vec<Value> {
    let list: Value = serde_json::from_str(&kubectl(&format!("get -o json {words}"), "").unwrap()).unwrap();
    each(&list["items"]).cloned().collect()
}

/// A request for these capacities of one card.
pub fn request(name: &str, capacities: Value) -> Value {
    json!({ "name": name, "exactly": { "deviceClassName": "gpuslice", "capacity": { "requests": capacities } } })
}

impl Cluster {
    pub fn join(test: &str) -> Option<Self> {
        static INSTALLED: Once = Once::new();
        let Some(folder) = std::env::var_os("GPUSLICE_TEST_CLUSTER").map(PathBuf::from) else {
            eprintln!("skipped: this test needs .ci/cluster");
            return None;
        };
        INSTALLED.call_once(|| {
            let options = "--namespace agents --create-namespace --set image=gpuslice,simulate=true";
            stdout(
                Command::new("helm")
                    .args(["upgrade", "--install", "gpuslice"])
                    .arg(contrib("chart"))
                    .args(options.split(' ')),
            );
        });
        let (node, name) = (Node::for_containers("cuda")?, format!("{test}-{}", std::process::id()));
        let room = json!({ "cpu": "64", "memory": "64Gi", "pods": "1000" });
        let objects = json!({ "apiVersion": "v1", "kind": "List", "items": [
            { "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } },
            { "apiVersion": "v1", "kind": "Node", "status": { "capacity": room, "allocatable": room },
              "metadata": { "name": name, "labels": { "gpuslice": "on", "test": name } } },
        ]});
        kubectl("create -f -", &objects.to_string()).unwrap();
        let agent_pod =
            awaited(|| items(&format!("pods -n agents --field-selector spec.nodeName={name}")).pop().ok_or("".into()));
        awaited(|| kubectl(&format!("get serviceaccount default -n {name}"), ""));

        let bound = format!("--bound-object-kind Pod --bound-object-name {}", text(&agent_pod["metadata"]["name"]));
        let token =
            kubectl(&format!("create token {} -n agents {bound}", text(&agent_pod["spec"]["serviceAccountName"])), "");
        fs::create_dir(node.path("account")).unwrap();
        fs::write(node.path("account/token"), token.unwrap()).unwrap();
        fs::copy(folder.join("ca.crt"), node.path("account/ca.crt")).unwrap();
        let server = kubectl("config view -o jsonpath={.clusters[0].cluster.server}", "").unwrap();
        let (host, port) = server.trim_start_matches("https://").split_once(':').unwrap();
        let variables = [("KUBERNETES_SERVICE_HOST", host.into()), ("KUBERNETES_SERVICE_PORT", port.into())];
        Some(Self { node, name, agent_pod, variables })
    }

    pub fn command(&self) -> Command {
        let mut command = self.node.command(&format!("dra --simulate cuda --node {} --account-dir account", self.name));
        command.envs(self.variables.clone());
        command
    }

    pub fn start(&self) -> (Agent, Driver) {
        (self.node.start(&mut self.command()), self.driver())
    }

    pub fn driver(&self) -> Driver {
        Driver::find(&self.node.path("kubelet/plugins_registry"))
    }

    /// Waits until the node has so many.
    pub fn resource_slices(&self, count: usize) -> Vec<Value> {
        awaited(|| {
            let slices = items(&format!("resourceslices --field-selector spec.nodeName={}", self.name));
            if slices.len() == count { Ok(slices) } else { Err(format!("{slices:?}")) }
        })
    }

    pub fn kubectl(&self, words: &str, input: &str) -> String {
        kubectl(&format!("-n {} {words}", self.name), input).unwrap()
    }

    pub fn get(&self, kind_and_name: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {kind_and_name} -o json"), "")).unwrap()
    }

    /// Makes each pod, with one container, `main`, and a claim of the same name that has these requests.
    pub fn submit(&self, pods: &[(&str, Value)]) {
        let objects = |(name, requests): &(&str, Value)| {
            let (metadata, devices) =
                (json!({ "name": name, "labels": { "pod": name } }), json!({ "devices": { "requests": requests } }));
            let spec = json!({
                "nodeSelector": { "test": self.name },
                "resourceClaims": [{ "name": "gpu", "resourceClaimName": name }],
                "containers": [{ "name": "main", "image": "any", "resources": { "claims": [{ "name": "gpu" }] } }],
            });
            [
                json!({ "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": metadata, "spec": devices }),
                json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }),
            ]
        };
        let items: Vec<_> = pods.iter().flat_map(objects).collect();
        self.kubectl(
            "create --validate=false -f -",
            &json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string(),
        );
    }

    /// As it is, but for the node that its pod must go to.
    pub fn create_example(&self, name: &str) {
        let placed = format!("  nodeSelector: {{test: {}}}\n  restartPolicy:", self.name);
        let example = fs::read_to_string(contrib("examples").join(name)).unwrap();
        self.kubectl("create -f -", &example.replace("  restartPolicy:", &placed));
    }

    /// Waits for the pod to be on the node, and gives its claim.
    pub fn scheduled(&self, pod: &str) -> Value {
        let pod = awaited(|| match self.get(&format!("pod {pod}")) {
            pod if pod["spec"]["nodeName"] == *self.name => Ok(pod),
            pod => Err(pod["status"].to_string()),
        });
        let entries = each(&pod["spec"]["resourceClaims"]).chain(each(&pod["status"]["resourceClaimStatuses"]));
        self.get(&format!(
            "resourceclaim {}",
            entries.filter_map(|it| it["resourceClaimName"].as_str()).next().unwrap()
        ))
    }

    /// Submits a pod with one request, and gives its claim.
    pub fn run(&self, pod: &str, capacities: Value) -> Value {
        self.submit(&[(pod, json!([request("gpu", capacities)]))]);
        self.scheduled(pod)
    }

    /// Pods that were submitted, with their claims, and without waiting for kubelet. One by one would be slow.
    pub fn delete(&self, pods: &[&str]) {
        let query = format!("gracePeriodSeconds=0&labelSelector=pod+in+({})", pods.join(","));
        for (group, kind) in [("api/v1", "pods"), ("apis/resource.k8s.io/v1", "resourceclaims")] {
            kubectl(&format!("delete --raw /{group}/namespaces/{}/{kind}?{query}", self.name), "").unwrap();
        }
    }
}

/// So that the next test's pods do not come to it.
impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = kubectl(&format!("delete node {}", self.name), "");
    }
}

impl Driver {
    /// Registers the plugin whose socket is in the folder.
    fn find(registry: &Path) -> Self {
        let mut connection = awaited(|| {
            let socket = fs::read_dir(registry).unwrap().next().ok_or("no socket")?.unwrap().path();
            Connection::to(&socket).map_err(|why| why.to_string())
        });
        let info = connection.call("/pluginregistration.Registration/GetInfo", &Message::default()).unwrap();
        assert_eq!([1, 2, 3, 4].map(|field| info.text(field)), ["DRAPlugin", "gpuslice", "", "v1.DRAPlugin"]);
        let registered = Message::default().number(1, 1);
        connection.call("/pluginregistration.Registration/NotifyRegistrationStatus", &registered).unwrap();
        Self(connection)
    }

    fn about(&mut self, method: &str, claim: &Value) -> Message {
        let [namespace, uid, name] = ["namespace", "uid", "name"].map(|field| text(&claim["metadata"][field]));
        let request = Message::default().with(1, Message::default().with(1, namespace).with(2, uid).with(3, name));
        let entry = self.0.call(&format!("{SERVICE}/{method}"), &request).unwrap().one(1);
        assert_eq!(entry.text(1), uid);
        entry.one(2)
    }

    pub fn prepare(&mut self, claim: &Value) -> Result<Prepared, String> {
        let reply = self.about("NodePrepareResources", claim);
        if let Some(error) = reply.texts(2).pop() {
            return Err(error);
        }
        let allocated = each(&claim["status"]["allocation"]["devices"]["results"]);
        let allocated =
            allocated.map(|result| ["pool", "device", "shareID"].map(|field| text(&result[field]).to_owned()));
        assert!(reply.all(1).iter().map(|device| [2, 3, 5].map(|field| device.text(field))).eq(allocated));
        Ok(Prepared(reply.all(1).iter().map(|device| (device.text(1), device.texts(4))).collect()))
    }

    /// Gives the error, if any.
    pub fn unprepare(&mut self, claim: &Value) -> String {
        self.about("NodeUnprepareResources", claim).text(1)
    }
}

impl Prepared {
    /// Those of a container that names `request`, or with "" the whole claim.
    pub fn devices(&self, request: &str) -> Vec<String> {
        self.0.iter().filter(|(of, _)| ["", of].contains(&request)).flat_map(|(_, devices)| devices.clone()).collect()
    }
}
