//! All that differs between workload types. Another type is one more entry.

use std::cmp::Reverse;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{ApiResource, GroupVersionKind},
};
use kube_delegate::{Error, Result};

pub(crate) struct Strategy {
    /// The `workloadType` that selects it.
    pub key: &'static str,
    pub kind: &'static str,
    /// Puts Pods in the order in which they are visited.
    pub sort: fn(&mut [Pod]),
    /// Whether Rolling and Parallel can be used.
    pub restarts_containers: bool,
    /// Whether Rolling waits for surplus Pods to go, as well as for missing ones to come.
    pub needs_exact_count: bool,
}

const STATEFUL: Strategy = Strategy {
    key: "Stateful",
    kind: "StatefulSet",
    sort: |pods| pods.sort_by_key(|pod| Reverse(ordinal(pod))),
    restarts_containers: true,
    needs_exact_count: false,
};

static REGISTRY: [Strategy; 4] = [
    STATEFUL,
    Strategy {
        key: "Consensus",
        sort: |pods| pods.sort_by_key(|pod| (rank(pod), ordinal(pod))),
        needs_exact_count: true,
        ..STATEFUL
    },
    Strategy {
        key: "Replication",
        sort: |pods| pods.sort_by_key(|pod| Reverse(pod.name_any())),
        ..STATEFUL
    },
    Strategy {
        key: "Stateless",
        kind: "Deployment",
        sort: |pods| pods.sort_by_key(ResourceExt::name_any),
        restarts_containers: false,
        needs_exact_count: false,
    },
];

impl Strategy {
    pub(crate) fn of(workload_type: &str) -> Result<&'static Self> {
        REGISTRY
            .iter()
            .find(|strategy| strategy.key == workload_type)
            .ok_or_else(|| {
                let keys = REGISTRY.each_ref().map(|strategy| strategy.key).join(", ");
                Error::invalid("spec.workloadType", format!("must be one of {keys}"))
            })
    }

    pub(crate) fn resource(&self) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", self.kind))
    }
}

fn ordinal(pod: &Pod) -> Option<u32> {
    pod.name_any().rsplit_once('-')?.1.parse().ok()
}

/// `None`, for a Pod with no role, sorts first.
fn rank(pod: &Pod) -> Option<usize> {
    let role = pod.labels().get("role")?;
    ["learner", "follower", "leader"]
        .iter()
        .position(|other| other == role)
}
