//! One server for all the tests, each of which has an atespace and workers of its own.

use std::{process::Command, sync::LazyLock};

use serde_json::{Value, json};

use crate::{
    installed::{PLANE, ask, install, replica},
    support::{
        Kubectl, Output, Postgres, Process, Registered, Scratch, Server, eventually, example,
        free_port, scratch, unique,
    },
};

pub(super) const API: &str = "/apis/actors.example.com/v1";
pub(super) const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/actors/leases";

struct Shared {
    store: String,
    snapshots: Scratch,
    kubectl: Kubectl,
    _running: (Server, Registered),
}

static SHARED: LazyLock<Shared> = LazyLock::new(|| {
    install("actors");
    let store = format!("--store={}", Postgres::shared().new_database());
    let server = replica("actors", &[&store]);
    let registered = PLANE.register(&server);
    PLANE.wait_for_openapi("actors.example.com/v1");
    Shared {
        store,
        snapshots: scratch(),
        kubectl: PLANE.kubectl("admin"),
        _running: (server, registered),
    }
});

pub(super) fn store_flag() -> &'static str {
    &SHARED.store
}

/// Another replica on the same database, which kube-apiserver does not route to.
pub(super) fn second_replica(flag: &str) -> Server {
    replica("actors", &[&SHARED.store, flag])
}

/// A worker or a volume driver.
pub(super) struct StandIn {
    pub name: String,
    pub port: u16,
    pub process: Process,
}

impl StandIn {
    fn start(name: &str, dir: &Scratch, flags: &[&str]) -> Self {
        let (port, mut command) = (free_port(), Command::new(example("actors-stand-in")));
        let process = Process::spawn(
            command
                .arg(format!("--port={port}"))
                .arg("--dir")
                .arg(dir.path())
                .args(flags),
        );
        eventually("the stand-in listens", || {
            process.log().contains("listening")
        });
        Self {
            name: name.into(),
            port,
            process,
        }
    }

    pub(super) fn driver(name: &str) -> Self {
        Self::start(name, &scratch(), &["--driver", name])
    }

    /// A worker with the label `pool`, and its Pod.
    pub(super) fn worker(pool: &str) -> Self {
        let worker = Self::start(&unique("worker"), &SHARED.snapshots, &[]);
        let pod = json!({
            "metadata": {"name": worker.name, "labels": {"actors.example.com/worker": "", "pool": pool}},
            "spec": {"containers": [{"name": "worker", "image": "none", "ports": [{"containerPort": worker.port}]}]},
        });
        let pods = "/api/v1/namespaces/actors/pods";
        PLANE.admin.post(pods, &pod).ok();
        PLANE
            .admin
            .patch(
                &format!("{pods}/{}/status", worker.name),
                &json!({"status": {"podIP": "127.0.0.1"}}),
            )
            .ok();
        worker
    }

    pub(super) fn increment(&self) -> Value {
        ask(([127, 0, 0, 1], self.port).into(), "increment")
    }
}

/// A namespace. Unless they say otherwise, its actors run in the pool of the same name.
pub(super) struct Space {
    pub name: String,
}

impl Space {
    pub(super) fn new() -> Self {
        let space = Self::without_atespace();
        space.create("Atespace", &space.name, json!({})).ok();
        space
    }

    pub(super) fn without_atespace() -> Self {
        Self {
            name: PLANE.namespace(),
        }
    }

    pub(super) fn kubectl(&self, args: &[&str]) -> Output {
        self.kubectl_with(args, "")
    }

    pub(super) fn kubectl_with(&self, args: &[&str], input: impl ToString) -> Output {
        SHARED
            .kubectl
            .run_with(&[&["-n", &self.name], args].concat(), input)
    }

    pub(super) fn create(&self, kind: &str, name: &str, spec: Value) -> Output {
        let object = json!({"apiVersion": "actors.example.com/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        self.kubectl_with(&["create", "-f-", "-ojson"], object)
    }

    pub(super) fn create_actor(&self, name: &str, mut spec: Value) -> Output {
        spec["workerSelector"] = json!({"pool": self.name});
        self.create("Actor", name, spec)
    }

    pub(super) fn patch(&self, object: &str, spec: Value) -> Output {
        self.kubectl(&[
            "patch",
            object,
            "--type=merge",
            "-p",
            &json!({"spec": spec}).to_string(),
        ])
    }

    /// `rest` is a name, or a name and an action.
    pub(super) fn path(&self, rest: &str) -> String {
        format!("{API}/namespaces/{}/actors/{rest}", self.name)
    }

    /// `action` is `NAME/resume` or `NAME/suspend`.
    pub(super) fn act(&self, action: &str) -> Output {
        self.kubectl(&["create", "--raw", &self.path(action), "-f-"])
    }

    pub(super) fn actor(&self, name: &str) -> Value {
        PLANE.admin.get(&self.path(name)).ok()
    }

    /// The actors that hold a worker of this pool, once for each worker.
    pub(super) fn holders(&self) -> Vec<String> {
        let selector = format!("-lpool={}", self.name);
        let names = self
            .kubectl(&[
                "get",
                "workers",
                &selector,
                "-ojsonpath={.items[*].spec.actor.name}",
            ])
            .ok();
        names.split_whitespace().map(String::from).collect()
    }
}
