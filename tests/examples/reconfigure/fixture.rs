//! One server, one stand-in node and the real workload controllers for all the tests.

use std::{net::SocketAddr, process::Command, sync::LazyLock};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    installed::{PLANE, ask, install, replica},
    support::{
        Kubectl, Output, Process, Registered, Server, eventually, eventually_some, example,
        free_port,
    },
};

pub(super) const VERSION: &str = "reconfigure.example.com/version";
const API_VERSION: &str = "reconfigure.example.com/v1";

struct Shared {
    server: Mutex<Server>,
    kubectl: Kubectl,
    node: Process,
    sidecar_port: u16,
    _running: (Process, Registered),
}

static SHARED: LazyLock<Shared> = LazyLock::new(|| {
    install("reconfigure");
    let controllers = PLANE.controllers("statefulset,deployment,replicaset");
    let sidecar_port = free_port();
    let port = format!("--sidecar-port={sidecar_port}");
    let mut node = Command::new(example("reconfigure-stand-in"));
    let node = Process::spawn(
        node.args(["node", &port, "--kubeconfig"])
            .arg(PLANE.kubeconfig("admin")),
    );
    let lease = "--leader-elect-resource-namespace=reconfigure";
    let server = replica(
        "reconfigure",
        &[&port, lease, "--step-period=200ms", "--settle-time=1s"],
    );
    let registered = PLANE.register(&server);
    PLANE.wait_for_openapi(API_VERSION);
    let kubectl = PLANE.kubectl("admin");
    Shared {
        server: Mutex::new(server),
        kubectl,
        node,
        sidecar_port,
        _running: (controllers, registered),
    }
});

/// Held for writing by the test that kills the server.
pub(super) static SERVER_IS_UP: parking_lot::RwLock<()> = parking_lot::RwLock::new(());

/// Kills the server, runs `meanwhile`, and starts it again.
pub(super) fn crash(meanwhile: impl FnOnce()) {
    let mut server = SHARED.server.lock();
    server.process.kill();
    meanwhile();
    server.restart();
    // Spares the wait for the dead leader's term to run out.
    let lease = "/apis/coordination.k8s.io/v1/namespaces/reconfigure/leases/reconfigure";
    PLANE
        .admin
        .patch(lease, &json!({"spec": {"leaseDurationSeconds": 1}}))
        .ok();
    PLANE.wait_for_api(API_VERSION);
}

/// A workload called `db` in a namespace of its own. Its ConfigMap `settings` starts with `size: small`.
pub(super) struct Workload {
    pub namespace: String,
    kind: &'static str,
}

impl Workload {
    pub(super) fn new(kind: &'static str, replicas: usize) -> Self {
        let (workload, labels) = (
            Self {
                namespace: PLANE.namespace(),
                kind,
            },
            json!({"app": "db"}),
        );
        let pod = json!({
            "schedulerName": "stand-in",
            "containers": [{"name": "db", "image": "none"}],
            "volumes": [{"name": "settings", "configMap": {"name": "settings"}}],
        });
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        let mut spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
        if kind == "StatefulSet" {
            spec["podManagementPolicy"] = "Parallel".into();
        }
        let items = json!([
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"size": "small", "mode": "safe"}},
            {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "db"}, "spec": spec},
        ]);
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        workload
            .kubectl_with(&["create", "--validate=false", "-f-"], list)
            .ok();
        eventually("the Pods are Ready", || {
            workload.pods().iter().filter(|pod| is_ready(pod)).count() == replicas
        });
        workload
    }

    pub(super) fn kubectl(&self, args: &[&str]) -> Output {
        self.kubectl_with(args, "")
    }

    fn kubectl_with(&self, args: &[&str], input: impl ToString) -> Output {
        SHARED
            .kubectl
            .run_with(&[&["-n", &self.namespace], args].concat(), input)
    }

    /// An operation that sets `size: large`, with the fields of `spec` in place of the usual ones.
    pub(super) fn operation(&self, name: &str, spec: Value) -> Value {
        let mut usual = json!({
            "target": {"kind": self.kind, "name": "db"},
            "workloadType": if self.kind == "Deployment" { "Stateless" } else { "Stateful" },
            "configMap": "settings", "parameters": {"size": "large"}, "policy": "Rolling",
        });
        json_patch::merge(&mut usual, &spec);
        let metadata = json!({"name": name, "namespace": self.namespace});
        json!({"apiVersion": API_VERSION, "kind": "Reconfiguration", "metadata": metadata, "spec": usual})
    }

    pub(super) fn start(&self, name: &str, spec: Value) -> Output {
        self.kubectl_with(&["create", "-f-"], self.operation(name, spec))
    }

    /// Waits until the operation's status has all of `fields`, and gives it.
    #[track_caller]
    pub(super) fn reaches(&self, name: &str, fields: Value) -> Value {
        let path = format!(
            "/apis/{API_VERSION}/namespaces/{}/reconfigurations/{name}",
            self.namespace
        );
        let mut last = Value::Null;
        eventually_some(&format!("{name} has {fields}"), || {
            let status = PLANE.admin.get(&path).ok()["status"].take();
            if std::mem::replace(&mut last, status.clone()) != status {
                println!("{name}: {status}");
            }
            fields
                .as_object()
                .unwrap()
                .iter()
                .all(|(key, value)| status[key] == *value)
                .then_some(status)
        })
    }

    /// Gives a Pod one of the stand-in's faults, or `none`.
    pub(super) fn inject(&self, pod: &str, fault: &str) {
        let path = format!("/api/v1/namespaces/{}/pods/{pod}", self.namespace);
        PLANE
            .admin
            .patch(
                &path,
                &json!({"metadata": {"annotations": {"stand-in/fault": fault}}}),
            )
            .ok();
        if fault == "unready" {
            eventually("the Pod is unready", || {
                !is_ready(&PLANE.admin.get(&path).ok())
            });
        }
    }

    pub(super) fn pods(&self) -> Vec<Value> {
        let mut list = PLANE
            .admin
            .get(&format!("/api/v1/namespaces/{}/pods", self.namespace))
            .ok();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    /// The Pods that have a version label.
    pub(super) fn labelled(&self) -> Vec<String> {
        let pods = self
            .pods()
            .into_iter()
            .filter(|pod| pod["metadata"]["labels"][VERSION].is_string());
        pods.map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned())
            .collect()
    }

    /// The Pods whose sidecars have been told to stop, in that order.
    pub(super) fn stopped(&self) -> Vec<String> {
        let prefix = format!("/stop {}/", self.namespace);
        SHARED
            .node
            .log()
            .lines()
            .filter_map(|line| line.strip_prefix(&prefix))
            .map(String::from)
            .collect()
    }

    /// What each Pod's child process says at `pointer`, such as `/pid`.
    pub(super) fn reports(&self, pointer: &str) -> Vec<Value> {
        let address = |pod: &Value| {
            SocketAddr::new(
                pod["status"]["podIP"].as_str().unwrap().parse().unwrap(),
                SHARED.sidecar_port,
            )
        };
        self.pods()
            .iter()
            .map(|pod| {
                ask(address(pod), "report")
                    .pointer(pointer)
                    .unwrap()
                    .clone()
            })
            .collect()
    }
}

fn is_ready(pod: &Value) -> bool {
    pod["status"]["conditions"][0]["status"] == "True"
}
