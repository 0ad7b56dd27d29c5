//! What would break if a group left etcd now. It is looked for before anything is moved.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::{Group, crd::Crd, exemption::ADMISSION};
use crate::{
    base::error::chain,
    cluster::{
        cluster_version, encrypted_resources, plugins_with_files, reach_webhook,
        untyped::{
            Cluster, Failure, Result,
            json::{self, items, text},
            unless,
        },
    },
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
/// For `--adopt-despite`.
const ADMISSION_FILES: &str = "admission-files";

const POLICIES: [&str; 3] = [
    "v1/validatingadmissionpolicies",
    "v1/mutatingadmissionpolicies",
    "v1beta1/mutatingadmissionpolicies",
];

pub(super) async fn check(group: &Group, crds: &[&Crd]) -> Result<()> {
    let (cluster, options) = (&group.cluster, &group.options);
    check_policies(cluster, &group.name, &group.destination.service.namespace).await?;
    if !options.is_despite(ADMISSION_FILES) {
        check_admission_from_files(cluster).await?;
    }
    let mut reached = BTreeSet::new();
    for (name, config) in webhooks(cluster, &group.webhook_configurations, crds).await? {
        if !options.is_despite(&name) && reached.insert(config.to_string()) {
            check_webhook(cluster, &name, &config).await?;
        }
    }
    let in_the_clear = crds
        .iter()
        .filter(|crd| !group.storage.has_encryption_entry_for(crd.name()));
    check_encryption(cluster, &Vec::from_iter(in_the_clear.copied())).await
}

/// The name and the `clientConfig` of each webhook that the server would call. A conversion webhook has its CRD's name.
pub(super) async fn webhooks(
    cluster: &Cluster,
    configurations: &[&str],
    crds: &[&Crd],
) -> Result<Vec<(String, Value)>> {
    let mut webhooks = Vec::new();
    for resource in configurations {
        for configuration in cluster.list(&format!("{ADMISSION}/v1/{resource}")).await? {
            let is_for_one = |rule| crds.iter().any(|crd| is_for_crd(rule, crd));
            let matching = items(&configuration["webhooks"])
                .iter()
                .filter(|it| items(&it["rules"]).iter().any(is_for_one));
            webhooks
                .extend(matching.map(|it| (text(&it["name"]).into(), it["clientConfig"].clone())));
        }
    }
    let converted = crds
        .iter()
        .filter(|crd| crd.has_conversion_webhook() && items(&crd.spec()["versions"]).len() > 1);
    webhooks.extend(converted.map(|crd| {
        (
            crd.name().into(),
            crd.spec()["conversion"]["webhook"]["clientConfig"].clone(),
        )
    }));
    Ok(webhooks)
}

/// A webhook that the server cannot reach would fail every write, or else be skipped without a word.
async fn check_webhook(cluster: &Cluster, name: &str, config: &Value) -> Result<()> {
    reach_webhook(config, &cluster.client).await.map_err(|error| {
        Failure::new(format!(
            "it stays in etcd, since the webhook {name} cannot be reached from this server ({}); let the \
             server's pods reach it, as in its NetworkPolicy, or pass --adopt-despite={name}",
            chain(&*error)
        ))
    })
}

/// Fails if kube-apiserver encrypts one of `crds`, which would be stored in the clear.
pub(super) async fn check_encryption(cluster: &Cluster, crds: &[&Crd]) -> Result<()> {
    if crds.is_empty() {
        return Ok(());
    }
    // The metric shows a resource only once an object of it has been read. What cannot be read stops the copy anyway.
    for crd in crds {
        if let Some(version) = crd.served().first() {
            let _ = cluster
                .metadata_pages(crd.resource(version).all())
                .next()
                .await;
        }
    }
    let why = match encrypted_resources(&cluster.client).await {
        Ok(encrypted) => match crds
            .iter()
            .find(|crd| encrypted.iter().any(|it| it == crd.name()))
        {
            Some(crd) => format!("kube-apiserver encrypts {}", crd.name()),
            None => return Ok(()),
        },
        Err(error) => format!(
            "only /metrics tells whether kube-apiserver encrypts it ({})",
            chain(&*error)
        ),
    };
    Err(Failure::new(format!(
        "it stays in etcd, since {why}, and this server would store it in the clear; name it in \
         --encryption-provider-config, with the provider aesgcm, or with identity to accept that"
    )))
}

fn is_for_crd(rule: &Value, crd: &Crd) -> bool {
    let spec = crd.spec();
    let is_in_scope = rule["scope"]
        .as_str()
        .is_none_or(|scope| scope == "*" || spec["scope"] == scope);
    let paths =
        ["", "/status", "/scale"].map(|part| format!("{}{part}", text(&spec["names"]["plural"])));
    is_in_scope
        && paths.iter().any(|path| {
            matches(
                rule,
                text(&spec["group"]),
                path,
                &["CREATE", "UPDATE", "DELETE"],
            )
        })
}

/// The server cannot read those files, so their webhooks and policies would stop applying to the group.
pub(super) async fn check_admission_from_files(cluster: &Cluster) -> Result<()> {
    let client = &cluster.client;
    if !cluster_version(client)
        .await
        .map_err(Failure::new)?
        .has_static_admission_manifests()
    {
        return Ok(());
    }
    let why = match plugins_with_files(client).await {
        Ok(plugins) if plugins.is_empty() => return Ok(()),
        Ok(plugins) => format!(
            "kube-apiserver loads the configuration of {} from files",
            plugins.join(" and ")
        ),
        Err(error) => {
            format!(
                "only /metrics tells whether kube-apiserver loads admission from files ({})",
                chain(&*error)
            )
        }
    };
    Err(Failure::new(format!(
        "it stays in etcd, since {why}, which this server cannot read; create a copy in the API of each webhook and \
         policy there that is for the group, and pass --adopt-despite={ADMISSION_FILES}"
    )))
}

/// A kube-apiserver that starts while a policy's `paramKind` is unavailable refuses all that the policy matches.
/// If that includes the server's own pod, the kind never becomes available again.
pub(super) async fn check_policies(cluster: &Cluster, group: &str, namespace: &str) -> Result<()> {
    // A survey asks about one that is yet to be made.
    let labels = match cluster
        .find(&format!("/api/v1/namespaces/{namespace}"))
        .await?
    {
        Some(mut found) => found["metadata"]["labels"].take(),
        None => serde_json::json!({"kubernetes.io/metadata.name": namespace}),
    };
    let labels = BTreeMap::deserialize(labels).unwrap_or_default();
    // RBAC answers before kube-apiserver looks whether it has the resource.
    let list =
        async |resource: &str| unless(403, cluster.list(&format!("{ADMISSION}/{resource}")).await);
    for resource in POLICIES {
        let mut policies = list(resource).await?.unwrap_or_default();
        policies.retain(|it| {
            json::group_of(&it["spec"]["paramKind"]) == group
                && it["spec"]["failurePolicy"] != "Ignore"
        });
        for policy in policies {
            let bindings = list(&resource.replace("policies", "policybindings"))
                .await?
                .unwrap_or_default();
            let is_bound = bindings
                .iter()
                .any(|it| it["spec"]["policyName"] == json::name(&policy));
            // The params are looked for before any binding's own constraints are.
            if is_bound && would_stop_the_server(&policy["spec"]["matchConstraints"], &labels) {
                return Err(Failure::new(format!(
                    "it stays in etcd, since the admission policy {} takes its params from it and applies to what \
                     this server needs to start; give the policy's matchConstraints a namespaceSelector that leaves \
                     out {namespace}",
                    json::name(&policy)
                )));
            }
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

/// Whether a rule is for one of `operations` on `resource` or `resource/subresource`, in any version.
///
/// <https://kubernetes.io/docs/reference/access-authn-authz/extensible-admission-controllers/#matching-requests-rules>
fn matches(rule: &Value, group: &str, path: &str, operations: &[&str]) -> bool {
    fn split(path: &str) -> (&str, &str) {
        path.split_once('/').unwrap_or((path, ""))
    }
    let fits = |pattern: &str, value: &str| pattern == "*" || pattern == value;
    let patterns = |field: &str| items(&rule[field]).iter().map(text);
    let (resource, subresource) = split(path);
    patterns("apiGroups").any(|pattern| fits(pattern, group))
        && patterns("operations")
            .any(|pattern| operations.iter().any(|operation| fits(pattern, operation)))
        && patterns("resources")
            .map(split)
            .any(|(first, second)| fits(first, resource) && fits(second, subresource))
}
