//! The resource.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Names go into the URLs of calls that the server makes with its own rights.
const NAME: &str = "^[a-z0-9][-.a-z0-9]*$";

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "reconfigure.example.com",
    version = "v1",
    kind = "Reconfiguration",
    namespaced,
    status = "Status"
)]
#[kube(
    doc = "A Reconfiguration changes a ConfigMap, and delivers the change to a workload's Pods."
)]
#[kube(printcolumn(name = "Target", type_ = "string", json_path = ".spec.target.name"))]
#[kube(printcolumn(name = "Policy", type_ = "string", json_path = ".spec.policy"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Updated", type_ = "integer", json_path = ".status.updated"))]
#[kube(printcolumn(name = "Expected", type_ = "integer", json_path = ".status.expected"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReconfigurationSpec {
    pub target: Target,
    /// Sets the order in which Pods are visited: Stateful, Consensus, Replication or Stateless.
    pub workload_type: String,
    /// The ConfigMap that the Pods read their settings from.
    #[schemars(regex(pattern = NAME), length(max = 253))]
    pub config_map: String,
    /// Merged into the ConfigMap's data.
    #[schemars(extend("minProperties" = 1))]
    pub parameters: BTreeMap<String, String>,
    /// The containers that Rolling and Parallel restart. The default is all of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<String>,
    pub policy: Policy,
    /// How many Pods Rolling restarts at once: a number or a percentage, rounded down, and at least 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<IntOrString>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
pub(crate) struct Target {
    /// StatefulSet or Deployment.
    pub kind: String,
    #[schemars(regex(pattern = NAME), length(max = 253))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Policy {
    Restart,
    Parallel,
    Online,
    Rolling,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct Status {
    pub phase: Phase,
    /// The hash of the ConfigMap's data, once the parameters are in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// How many Pods are done.
    pub updated: usize,
    pub expected: usize,
    /// What it is waiting for, or what went wrong.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Phase {
    #[default]
    Running,
    Retrying,
    Succeeded,
    Failed,
}

impl Reconfiguration {
    pub(crate) fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub(crate) fn is_unfinished(&self) -> bool {
        !self
            .status
            .as_ref()
            .is_some_and(|status| matches!(status.phase, Phase::Succeeded | Phase::Failed))
    }
}

impl ReconfigurationSpec {
    /// The size of Rolling's window, or `None` if `maxUnavailable` is malformed.
    pub(crate) fn window(&self, replicas: usize) -> Option<usize> {
        let size = match &self.max_unavailable {
            None => 1,
            Some(IntOrString::Int(count)) => usize::try_from(*count).ok()?,
            Some(IntOrString::String(text)) => {
                replicas
                    * text
                        .strip_suffix('%')?
                        .parse()
                        .ok()
                        .filter(|percent: &usize| *percent <= 100)?
                    / 100
            }
        };
        Some(size.max(1))
    }
}
