//! Admission policies whose params would be out of reach after a move.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{is_for_crd, matches};
use crate::{
    adopt::{crd::Crd, exemption::ADMISSION},
    cluster::untyped::{
        Cluster, Failure, Result,
        json::{self, items, text},
        unless,
    },
    install::check_rights,
};

/// What has to be written in the server's namespace for it to start, by group and resource.
const NEEDED_TO_START: [(&str, &str); 7] = [
    ("", "pods"),
    ("", "pods/binding"),
    ("", "pods/status"),
    ("", "serviceaccounts/token"),
    ("apps", "replicasets"),
    ("coordination.k8s.io", "leases"),
    ("discovery.k8s.io", "endpointslices"),
];

const POLICIES: [&str; 3] = [
    "v1/validatingadmissionpolicies",
    "v1/mutatingadmissionpolicies",
    "v1beta1/mutatingadmissionpolicies",
];

/// What the server has to read in order to apply a policy.
#[derive(Serialize)]
pub(crate) struct Params {
    pub policy: String,
    pub group: String,
    pub resource: String,
}

impl Params {
    /// As kubectl takes it.
    pub(crate) fn name(&self) -> String {
        format!("{}.{}", self.resource, self.group)
            .trim_end_matches('.')
            .into()
    }

    /// Without them, the policy would refuse every write, or else be skipped.
    pub(super) async fn check_rights(&self, cluster: &Cluster) -> Result<()> {
        let rule = serde_json::json!({"apiGroups": [self.group], "resources": [self.resource], "verbs": ["list", "watch"]});
        let (policy, name) = (&self.policy, self.name());
        check_rights(cluster, "", &[rule]).await.map_err(|_| {
            Failure::new(format!(
                "it stays in etcd, since the admission policy {policy} takes its params from {name}; let this server \
                 get, list and watch those, or pass --adopt-despite={policy}"
            ))
        })
    }
}

/// Those of the policies that apply to `crds`. A kind that does not exist is at fault before a move as after it.
pub(in crate::adopt) async fn params(cluster: &Cluster, crds: &[&Crd]) -> Result<Vec<Params>> {
    let mut found = Vec::new();
    for policy in bound_with_params(cluster).await? {
        let (kind, rules) = (
            &policy["spec"]["paramKind"],
            items(&policy["spec"]["matchConstraints"]["resourceRules"]),
        );
        let group = json::group_of(kind);
        if !rules
            .iter()
            .any(|rule| crds.iter().any(|crd| is_for_crd(rule, crd)))
        {
            continue;
        }
        let root = if group.is_empty() { "api" } else { "apis" };
        let discovery = cluster
            .find(&format!("/{root}/{}", text(&kind["apiVersion"])))
            .await?
            .unwrap_or_default();
        let mut resources = items(&discovery["resources"]).iter();
        let resource =
            resources.find(|it| it["kind"] == kind["kind"] && !text(&it["name"]).contains('/'));
        found.extend(resource.map(|it| Params {
            policy: json::name(&policy).into(),
            group: group.into(),
            resource: text(&it["name"]).into(),
        }));
    }
    Ok(found)
}

async fn bound_with_params(cluster: &Cluster) -> Result<Vec<Value>> {
    let list = async |resource: &str| {
        // RBAC answers before kube-apiserver looks whether it has the resource.
        unless(403, cluster.list(&format!("{ADMISSION}/{resource}")).await)
            .map(Option::unwrap_or_default)
    };
    let mut found = Vec::new();
    for resource in POLICIES {
        let bindings = list(&resource.replace("policies", "policybindings")).await?;
        found.extend(list(resource).await?.into_iter().filter(|policy| {
            policy["spec"]["paramKind"].is_object()
                && bindings
                    .iter()
                    .any(|it| it["spec"]["policyName"] == json::name(policy))
        }));
    }
    Ok(found)
}

/// A kube-apiserver that starts while a policy's `paramKind` is unavailable refuses all that the policy matches.
/// If that includes the server's own pod, the kind never becomes available again.
pub(in crate::adopt) async fn check_policies(
    cluster: &Cluster,
    group: &str,
    namespace: &str,
) -> Result<()> {
    // A survey asks about one that is yet to be made.
    let labels = match cluster
        .find(&format!("/api/v1/namespaces/{namespace}"))
        .await?
    {
        Some(mut found) => found["metadata"]["labels"].take(),
        None => serde_json::json!({"kubernetes.io/metadata.name": namespace}),
    };
    let labels = BTreeMap::deserialize(labels).unwrap_or_default();
    for policy in bound_with_params(cluster).await? {
        let spec = &policy["spec"];
        // The params are looked for before any binding's own constraints are.
        if json::group_of(&spec["paramKind"]) == group
            && spec["failurePolicy"] != "Ignore"
            && would_stop_the_server(&spec["matchConstraints"], &labels)
        {
            return Err(Failure::new(format!(
                "it stays in etcd, since the admission policy {} takes its params from it and applies to what \
                 this server needs to start; give the policy's matchConstraints a namespaceSelector that leaves \
                 out {namespace}",
                json::name(&policy)
            )));
        }
    }
    Ok(())
}

fn would_stop_the_server(constraints: &Value, namespace_labels: &BTreeMap<String, String>) -> bool {
    let selector = LabelSelector::deserialize(&constraints["namespaceSelector"]).ok();
    let selector = selector.and_then(|selector| Selector::try_from(selector).ok());
    let is_needed = |rule| {
        NEEDED_TO_START
            .iter()
            .any(|(group, path)| matches(rule, group, path, &["CREATE", "UPDATE"]))
    };
    selector.is_none_or(|selector| selector.matches(namespace_labels))
        && items(&constraints["resourceRules"]).iter().any(is_needed)
}
