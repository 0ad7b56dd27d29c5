//! The resources.

use std::collections::BTreeMap;

use kube::{CustomResource, ResourceExt};
use kube_delegate::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "actors.example.com", version = "v1", kind = "Atespace")]
#[kube(doc = "An Atespace allows actors in the namespace of the same name.")]
pub(crate) struct AtespaceSpec {}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "actors.example.com",
    version = "v1",
    kind = "Actor",
    namespaced,
    status = "ActorStatus"
)]
#[kube(
    doc = "An Actor is a workload that can be suspended to a snapshot, and resumed on any worker."
)]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "Worker", type_ = "string", json_path = ".status.worker"))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[serde(rename_all = "camelCase")]
pub(crate) struct ActorSpec {
    /// The labels that its worker must have. A change counts from the next resume.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub worker_selector: BTreeMap<String, String>,
    /// The SnapshotTag that it is a clone of. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_tag: Option<Reference>,
    /// The StorageClass of its volume. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^[a-z0-9][-.a-z0-9]*$"), length(max = 253))]
    pub storage_class: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub(crate) struct ActorStatus {
    pub state: State,
    /// The Worker that it is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// The ActorSnapshot that it resumes from; while Suspending, the one being made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<Volume>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum State {
    #[default]
    Suspended,
    Resuming,
    Running,
    Suspending,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct Reference {
    /// The default is the actor's own.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub atespace: String,
    pub name: String,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub(crate) struct Volume {
    pub driver: String,
    /// Where it is, once the driver has made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

/// The body of a resume or a suspend: what the actor must still be for it to go ahead.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Preconditions {
    pub uid: Option<String>,
    pub resource_version: Option<String>,
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "actors.example.com",
    version = "v1",
    kind = "ActorSnapshot",
    namespaced
)]
#[kube(doc = "An ActorSnapshot is the state of an actor when it was suspended. It never changes.")]
#[kube(printcolumn(name = "Actor", type_ = "string", json_path = ".spec.actor"))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
pub(crate) struct ActorSnapshotSpec {
    pub actor: String,
    /// Where the worker put it.
    pub location: String,
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "actors.example.com",
    version = "v1",
    kind = "SnapshotTag",
    namespaced
)]
#[kube(doc = "A SnapshotTag names a snapshot, so that actors can be cloned from it.")]
#[kube(printcolumn(name = "Snapshot", type_ = "string", json_path = ".spec.snapshot"))]
#[kube(printcolumn(name = "Scope", type_ = "string", json_path = ".spec.scope"))]
pub(crate) struct SnapshotTagSpec {
    /// An ActorSnapshot in the same atespace. Immutable.
    pub snapshot: String,
    /// Who may clone it: this Atespace, or every one if it is Published.
    #[serde(default)]
    pub scope: Scope,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Scope {
    #[default]
    Atespace,
    Published,
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "actors.example.com", version = "v1", kind = "Worker")]
#[kube(doc = "A Worker is a Pod of the pool. It runs one actor at a time.")]
#[kube(printcolumn(name = "Address", type_ = "string", json_path = ".spec.address"))]
#[kube(printcolumn(
    name = "Atespace",
    type_ = "string",
    json_path = ".spec.actor.atespace"
))]
#[kube(printcolumn(name = "Actor", type_ = "string", json_path = ".spec.actor.name"))]
pub(crate) struct WorkerSpec {
    /// The Pod's IP and its first container port.
    pub address: String,
    /// The actor that has claimed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<Reference>,
}

impl Actor {
    pub(crate) fn id(&self) -> String {
        self.uid().unwrap_or_default()
    }

    pub(crate) fn atespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub(crate) fn status(&self) -> ActorStatus {
        self.status.clone().unwrap_or_default()
    }

    /// 409 unless it is in one of `states`.
    pub(crate) fn require(&self, states: &[State]) -> Result<()> {
        match self.status().state {
            state if states.contains(&state) => Ok(()),
            state => Err(Error::conflict(format!(
                "it is {state:?}, and must be {:?}",
                states[0]
            ))),
        }
    }
}

impl Preconditions {
    pub(crate) fn check(&self, actor: &Actor) -> Result<()> {
        let pairs = [
            ("uid", &self.uid, actor.uid()),
            (
                "resourceVersion",
                &self.resource_version,
                actor.resource_version(),
            ),
        ];
        match pairs
            .into_iter()
            .find(|(_, wanted, actual)| wanted.is_some() && *wanted != actual)
        {
            Some((field, ..)) => Err(Error::conflict(format!(
                "its {field} is no longer the one given"
            ))),
            None => Ok(()),
        }
    }
}
