//! One server for all the tests, and a namespace for each.

use std::sync::LazyLock;

use parking_lot::{RwLock, RwLockReadGuard};
use serde_json::{Value, json};

use crate::{
    installed::{PLANE, install, replica},
    support::{Kubectl, Output, Registered, Server},
};

pub(super) struct Shared {
    pub server: Server,
    kubectl: Kubectl,
    _registered: Registered,
}

/// The test that restarts the server has it to itself.
pub(super) static SHARED: LazyLock<RwLock<Shared>> = LazyLock::new(|| {
    PLANE.install_crd(
        &serde_saphyr::from_str(include_str!("../../../examples/tasks/taskjobs.yaml")).unwrap(),
    );
    PLANE.wait_for_api("jobs.example.com/v1");
    install("tasks");
    let server = replica("tasks", &[]);
    let _registered = PLANE.register(&server);
    PLANE.wait_for_openapi("tasks.example.com/v1");
    RwLock::new(Shared {
        server,
        kubectl: PLANE.kubectl("admin"),
        _registered,
    })
});

/// A namespace with a job called `build`.
pub(super) struct Site {
    pub namespace: String,
    shared: RwLockReadGuard<'static, Shared>,
}

impl Site {
    pub(super) fn new() -> Self {
        let site = Self {
            shared: SHARED.read(),
            namespace: PLANE.namespace(),
        };
        site.job("build", plain_job());
        site
    }

    pub(super) fn kubectl(&self, args: &[&str]) -> Output {
        self.shared
            .kubectl
            .run(&[&["-n", &self.namespace], args].concat())
    }

    pub(super) fn job(&self, name: &str, spec: Value) -> Value {
        let job = json!({"apiVersion": "jobs.example.com/v1", "kind": "TaskJob", "metadata": {"name": name}, "spec": spec});
        PLANE
            .admin
            .post(
                &format!(
                    "/apis/jobs.example.com/v1/namespaces/{}/taskjobs",
                    self.namespace
                ),
                &job,
            )
            .ok()
    }

    pub(super) fn create(&self, spec: Value, flags: &[&str]) -> Output {
        let task = json!({"apiVersion": "tasks.example.com/v1", "kind": "Task", "spec": spec});
        self.shared.kubectl.run_with(
            &[&["create", "-f-", "-ojson", "-n", &self.namespace], flags].concat(),
            task,
        )
    }

    /// Creates a task, and gives its name.
    pub(super) fn start(&self, job: &str, index: u32) -> String {
        let task = self
            .create(json!({"job": job, "index": {"num": index}}), &[])
            .json();
        task["metadata"]["name"].as_str().unwrap().into()
    }

    pub(super) fn names(&self, flags: &[&str]) -> String {
        self.kubectl(
            &[
                &["get", "tasks", "-ojsonpath={.items[*].metadata.name}"],
                flags,
            ]
            .concat(),
        )
        .ok()
    }

    pub(super) fn tasks(&self) -> String {
        format!(
            "/apis/tasks.example.com/v1/namespaces/{}/tasks",
            self.namespace
        )
    }

    pub(super) fn pods(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.namespace)
    }

    /// Writes a Pod's status as a kubelet would, and gives its task's.
    pub(super) fn report(&self, name: &str, status: Value) -> Value {
        PLANE
            .admin
            .patch(
                &format!("{}/{name}/status", self.pods()),
                &json!({"status": status}),
            )
            .ok();
        self.kubectl(&["get", "task", name, "-ojson"]).json()["status"].take()
    }
}

pub(super) fn plain_job() -> Value {
    json!({"template": {"spec": {"activeDeadlineSeconds": 60, "containers": [{"name": "main", "image": "example"}]}}})
}

/// The status of the container `main`.
pub(super) fn main_container(state: Value, last_state: Value) -> Value {
    json!([{
        "name": "main", "image": "example", "imageID": "", "ready": false, "restartCount": 0,
        "state": state, "lastState": last_state,
    }])
}
