//! What would break if a group left etcd now. It is looked for before anything is moved.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::{Group, crd::Crd, exemption::ADMISSION};
use crate::{
    base::error::chain,
    cluster::{
        cluster_version, plugins_with_files, reach_webhook,
        untyped::{
            Failure, Result,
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
const POLICIES: [&str; 3] = [
    "v1/validatingadmissionpolicies",
    "v1/mutatingadmissionpolicies",
    "v1beta1/mutatingadmissionpolicies",
];

pub(super) async fn check(group: &Group, crds: &[&Crd]) -> Result<()> {
    check_policies(group).await?;
    check_admission_from_files(group).await?;
    check_webhooks(group, crds).await
}

/// A webhook that the server cannot reach would fail every write, or else be skipped without a word.
async fn check_webhooks(group: &Group, crds: &[&Crd]) -> Result<()> {
    // Each address once, with the name of a webhook that has it.
    let mut webhooks = BTreeMap::new();
    let mut add = |name: &str, config: &Value| {
        if !group.options.is_despite(name) {
            webhooks.insert(config.to_string(), (name.to_owned(), config.clone()));
        }
    };
    for resource in &group.webhook_configurations {
        for configuration in group
            .cluster
            .list(&format!("{ADMISSION}/v1/{resource}"))
            .await?
        {
            for webhook in items(&configuration["webhooks"]) {
                if items(&webhook["rules"])
                    .iter()
                    .any(|rule| crds.iter().any(|crd| is_for_crd(rule, crd)))
                {
                    add(text(&webhook["name"]), &webhook["clientConfig"]);
                }
            }
        }
    }
    for crd in crds
        .iter()
        .filter(|crd| crd.has_conversion_webhook() && items(&crd.spec()["versions"]).len() > 1)
    {
        add(
            crd.name(),
            &crd.spec()["conversion"]["webhook"]["clientConfig"],
        );
    }
    for (name, config) in webhooks.values() {
        reach_webhook(config, &group.cluster.client).await.map_err(|error| {
            Failure::new(format!(
                "it stays in etcd, since the webhook {name} cannot be reached from this server ({}); let the \
                 server's pods reach it, as in its NetworkPolicy, or pass --adopt-despite={name}",
                chain(&*error)
            ))
        })?;
    }
    Ok(())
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
async fn check_admission_from_files(group: &Group) -> Result<()> {
    const NAME: &str = "admission-files";
    let client = &group.cluster.client;
    if group.options.is_despite(NAME)
        || !cluster_version(client)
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
         policy there that is for the group, and pass --adopt-despite={NAME}"
    )))
}

/// A kube-apiserver that starts while a policy's `paramKind` is unavailable refuses all that the policy matches.
/// If that includes the server's own pod, the kind never becomes available again.
async fn check_policies(group: &Group) -> Result<()> {
    let namespace = &group.destination.service.namespace;
    let labels = group
        .cluster
        .get(&format!("/api/v1/namespaces/{namespace}"))
        .await?["metadata"]["labels"]
        .take();
    let labels = BTreeMap::deserialize(labels).unwrap_or_default();
    // RBAC answers before kube-apiserver looks whether it has the resource.
    let list = async |resource: &str| {
        unless(
            403,
            group.cluster.list(&format!("{ADMISSION}/{resource}")).await,
        )
    };
    for resource in POLICIES {
        let mut policies = list(resource).await?.unwrap_or_default();
        policies.retain(|it| {
            json::group_of(&it["spec"]["paramKind"]) == group.name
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
