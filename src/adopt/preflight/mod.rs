//! What would break if a group left etcd now. It is looked for before anything is moved.

mod policies;

use std::collections::BTreeSet;

use serde_json::Value;

pub(super) use self::policies::{Params, check_policies, params};
use super::{Group, crd::Crd, exemption::ADMISSION};
use crate::{
    base::error::chain,
    cluster::{
        cluster_version, encrypted_resources, plugins_with_files, reach_webhook,
        untyped::{
            Cluster, Failure, Result,
            json::{items, text},
        },
    },
};

/// For `--adopt-despite`.
const ADMISSION_FILES: &str = "admission-files";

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
    for params in params(cluster, crds).await? {
        if !options.is_despite(&params.policy) {
            params.check_rights(cluster).await?;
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
    // The metric shows a resource only once a request has had an object of it read from etcd. A list may be served
    // from the watch cache, but not such a get. What cannot be read stops the copy anyway.
    for crd in crds {
        if let Some(resource) = crd.served().first().map(|version| crd.resource(version))
            && let Ok(page) = cluster.get(&format!("{}?limit=1", resource.all())).await
            && let Some(object) = items(&page["items"]).first()
        {
            let _ = cluster.get(&resource.path_of(object)).await;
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
