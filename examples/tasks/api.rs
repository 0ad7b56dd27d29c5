//! The two resources: `TaskJob`, a plain CRD, and `Task`, which this server makes out of Pods.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Defined in `taskjobs.yaml`, in another group: a CRD and an APIService cannot share one.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(
    group = "jobs.example.com",
    version = "v1",
    kind = "TaskJob",
    namespaced,
    schema = "disabled"
)]
pub(crate) struct TaskJobSpec {
    pub template: Option<Value>,
    #[serde(default)]
    pub substitutions: BTreeMap<String, String>,
}

/// One attempt at one index of a job.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "tasks.example.com",
    version = "v1",
    kind = "Task",
    namespaced,
    status = "TaskStatus"
)]
#[kube(
    doc = "One attempt at one index of a TaskJob. It is a view of a Pod.",
    selectable = ".spec.job"
)]
#[kube(printcolumn(name = "Job", type_ = "string", json_path = ".spec.job"))]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "Result", type_ = "string", json_path = ".status.result"))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
pub(crate) struct TaskSpec {
    /// The name of a TaskJob in the same namespace.
    #[schemars(length(max = 200), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub job: String,
    /// Which attempt this is, from 0.
    #[serde(default)]
    pub retry: u16,
    /// Which of the job's parallel parts this is.
    pub index: Index,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Index {
    Num(u32),
    Key(String),
    Matrix(BTreeMap<String, String>),
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TaskStatus {
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<Container>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
pub(crate) enum State {
    Starting,
    Running,
    Killing,
    Terminated,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Outcome {
    Succeeded,
    Failed,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Container {
    pub name: String,
    pub restarts: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl TaskSpec {
    /// The same attempt always gets the same name, so it cannot be started twice.
    pub(crate) fn name(&self) -> String {
        format!("{}-{}-{}", self.job, self.index.hash(), self.retry)
    }
}

impl Index {
    /// JSON with no spaces, and a matrix's keys in order.
    pub(crate) fn canonical(&self) -> String {
        json!(self).to_string()
    }

    pub(crate) fn hash(&self) -> String {
        digest(&SHA256, self.canonical().as_bytes()).as_ref()[..5]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect()
    }
}
