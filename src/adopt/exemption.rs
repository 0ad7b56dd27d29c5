//! Keeps webhooks and admission policies from seeing what a move does in etcd.
//!
//! To them it would look like objects being deleted or created, which they might refuse, or act on. Each one that
//! matches gets a `matchCondition` for the length of the step. It skips only our own user, and only at the [etcd version](crate::adopt::etcd_version).
//!
//! <https://kubernetes.io/docs/reference/access-authn-authz/extensible-admission-controllers/#matching-requests-matchconditions>

use std::time::Duration;

use serde_json::{Value, json};

use super::etcd_version;
use crate::{
    cluster::untyped::{
        Cluster, Failure, Result, escape,
        json::{self, items, text},
        unless,
    },
    install::seal_policy_name,
};

pub(super) const ADMISSION: &str = "/apis/admissionregistration.k8s.io";
/// A cluster need not serve them all.
const CONFIGURATIONS: [&str; 5] = [
    "v1/mutatingwebhookconfigurations",
    "v1/validatingwebhookconfigurations",
    "v1/validatingadmissionpolicies",
    "v1/mutatingadmissionpolicies",
    "v1beta1/mutatingadmissionpolicies",
];

/// For every kube-apiserver to load a changed configuration.
const TAKES_EFFECT: Duration = Duration::from_secs(3);

/// Exempts us from all that matches the group. Call it again now and then, since their owners may undo it.
pub(super) async fn grant(cluster: &Cluster, group: &str) -> Result<()> {
    let condition =
        json!({"name": condition_name(group), "expression": expression(cluster, group).await?});
    let exempt = |configuration: &mut Value| {
        if json::name(configuration) == seal_policy_name(group) {
            return Ok(());
        }
        for hook in hooks(configuration) {
            if is_for(hook, &[group, "*"]) && !items(&hook["matchConditions"]).contains(&condition)
            {
                json::retain(hook, "matchConditions", |other| {
                    other["name"] != condition["name"]
                });
                json::push(&mut hook["matchConditions"], condition.clone());
            }
        }
        Ok(())
    };
    let mut changed = Vec::new();
    for (path, mut configuration) in to_change(cluster, &exempt).await? {
        let names_the_group = hooks(&mut configuration)
            .into_iter()
            .any(|hook| is_for(hook, &[group]));
        match unless(404, cluster.edit(&path, &exempt).await) {
            Ok(_) => changed.push(path),
            // A managed cluster protects its own webhooks, which match everything and know nothing of the group.
            Err(failure) if !names_the_group && matches!(failure.code(), Some(400 | 403 | 422)) => {
                tracing::debug!("{failure}");
            }
            Err(failure) => {
                return Err(Failure::new(format!(
                    "cannot keep a webhook or policy from seeing the move: {failure}; \
                     `manifests --adopt` prints the rights that this needs"
                )));
            }
        }
    }
    if changed.is_empty() {
        return Ok(());
    }
    tokio::time::sleep(TAKES_EFFECT).await;
    match to_change(cluster, &exempt)
        .await?
        .into_iter()
        .find(|(path, _)| changed.contains(path))
    {
        Some((path, _)) => Err(Failure::new(format!(
            "something undoes our change to {path}, which would then see the move; pause whatever manages it"
        ))),
        None => Ok(()),
    }
}

/// Each configuration that [`grant`] would edit, as `resource/name`.
pub(super) async fn concerned(cluster: &Cluster, group: &str) -> Result<Vec<String>> {
    let mark = |configuration: &mut Value| {
        let is_ours = json::name(configuration) == seal_policy_name(group);
        let concerned = hooks(configuration)
            .into_iter()
            .filter(|hook| !is_ours && is_for(hook, &[group, "*"]));
        concerned.for_each(|hook| json::push(&mut hook["matchConditions"], json!({})));
        Ok(())
    };
    let name = |(path, found): (String, Value)| {
        format!(
            "{}/{}",
            path.rsplit('/').nth(1).unwrap_or_default(),
            json::name(&found)
        )
    };
    Ok(to_change(cluster, &mark)
        .await?
        .into_iter()
        .map(name)
        .collect())
}

/// Leaves every configuration as it was.
pub(super) async fn revoke(cluster: &Cluster, group: &str) -> Result<()> {
    let name = condition_name(group);
    let restore = |configuration: &mut Value| {
        for hook in hooks(configuration) {
            json::retain(hook, "matchConditions", |condition| {
                condition["name"] != name
            });
        }
        Ok(())
    };
    for (path, _) in to_change(cluster, &restore).await? {
        unless(404, cluster.edit(&path, &restore).await)?;
    }
    Ok(())
}

/// The path of each configuration that `change` would change, and the configuration.
async fn to_change(
    cluster: &Cluster,
    change: &(impl Fn(&mut Value) -> Result<()> + Sync),
) -> Result<Vec<(String, Value)>> {
    let mut found = Vec::new();
    for resource in CONFIGURATIONS {
        let list = cluster
            .find(&format!("{ADMISSION}/{resource}"))
            .await?
            .unwrap_or_default();
        for configuration in items(&list["items"]) {
            let mut changed = configuration.clone();
            change(&mut changed)?;
            if changed != *configuration {
                found.push((
                    format!(
                        "{ADMISSION}/{resource}/{}",
                        escape(json::name(configuration))
                    ),
                    changed,
                ));
            }
        }
    }
    Ok(found)
}

/// What can have `matchConditions`: a configuration's webhooks, or a policy's spec.
fn hooks(configuration: &mut Value) -> Vec<&mut Value> {
    if configuration.get("spec").is_some() {
        return vec![&mut configuration["spec"]];
    }
    configuration
        .get_mut("webhooks")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .collect()
}

/// Whether a rule names one of `groups`. Its versions do not count, since an equivalent one matches too.
fn is_for(hook: &Value, groups: &[&str]) -> bool {
    let mut rules = items(&hook["rules"])
        .iter()
        .chain(items(&hook["matchConstraints"]["resourceRules"]));
    rules.any(|rule| {
        items(&rule["apiGroups"])
            .iter()
            .any(|group| groups.contains(&text(group)))
    })
}

/// A group's name may be too long for a condition's.
fn condition_name(group: &str) -> String {
    format!(
        "delegate.example.com/move-{}",
        uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_DNS, group.as_bytes())
    )
}

async fn expression(cluster: &Cluster, group: &str) -> Result<String> {
    // A JSON string is a CEL string.
    let user = json!(cluster.username().await?);
    Ok(format!(
        "!(request.userInfo.username == {user} && request.requestResource.group == {} \
         && request.requestResource.version == '{}')",
        json!(group),
        etcd_version::NAME
    ))
}
