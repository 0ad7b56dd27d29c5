//! Sealing a CRD, so that kube-apiserver answers 500 for it instead of showing an empty etcd.
//!
//! An APIService alone does not keep requests from etcd. kube-apiserver serves CRDs as it starts, before it has loaded
//! its APIServices, and whenever a version has none. But it serves no CRD that lacks `status.acceptedNames.listKind`:
//! see `getOrCreateServingInfoFor` in
//! <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/apiextensions-apiserver/pkg/apiserver/customresource_handler.go>.
//! Sealing also has it finish the CRD's requests and then end its watches: see `tearDown` there.
//!
//! A policy keeps kube-apiserver's naming controller from putting the name back, and keeps everyone but the one who is
//! moving objects from writing through the [etcd version](crate::adopt::etcd_version).

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::{crd::Crd, etcd_version};
use crate::{
    cluster::untyped::{Cluster, Failure, Result, policy, unless},
    install::seal_policy_name,
};

/// A policy cannot protect another, but one that is deleted goes on working while it has a finalizer.
const FINALIZER: &str = crate::protect::uninstall::ADOPTED_FINALIZER;
/// The policy refuses every dry run by this field manager, which shows that it is in force.
const CHECKER: &str = "kube-delegate-policy-check";

/// Time for the naming controller to put the name back, if it can.
const PAUSE: Duration = Duration::from_millis(250);
const MAX_ATTEMPTS: usize = 40;

/// Makes the policy, or repairs it, with the caller as the one who may write through the etcd version. Gives the caller's name.
pub(super) async fn apply_policy(cluster: &Cluster, group: &str) -> Result<String> {
    let mover = cluster.username().await?;
    let metadata = json!({"name": seal_policy_name(group), "finalizers": [FINALIZER]});
    policy::apply(cluster, &metadata, spec(group, &mover)).await?;
    Ok(mover)
}

/// As [`apply_policy`], and waits until it is in force. `crd` is any of the group's.
pub(super) async fn enforce_policy(cluster: &Cluster, group: &str, crd: &Crd) -> Result<()> {
    let proof = proof(&apply_policy(cluster, group).await?);
    let checker = cluster.with_manager(CHECKER);
    for _ in 0..MAX_ATTEMPTS {
        match checker
            .merge(&format!("{}/status?dryRun=All", crd.path()), &json!({}))
            .await
        {
            Err(failure) if failure.to_string().ends_with(&proof) => return Ok(()),
            Err(failure) if !failure.to_string().contains(&seal_policy_name(group)) => {
                return Err(failure);
            }
            _ => sleep(PAUSE).await,
        }
    }
    Err(Failure::new(format!(
        "the cluster does not enforce the policy {}, which keeps it from serving an empty etcd; \
         turn on kube-apiserver's admission plugin ValidatingAdmissionPolicy",
        seal_policy_name(group)
    )))
}

pub(super) async fn delete_policy(cluster: &Cluster, group: &str) -> Result<()> {
    policy::delete(cluster, &seal_policy_name(group)).await
}

pub(super) fn is_sealed(crd: &Value) -> bool {
    crd["status"]["acceptedNames"]["listKind"]
        .as_str()
        .is_none_or(str::is_empty)
}

/// Seals it unless it is sealed, and sees that this lasts. The caller [enforces the policy](enforce_policy).
pub(super) async fn seal(cluster: &Cluster, crd: &Crd) -> Result<()> {
    for _ in 0..MAX_ATTEMPTS {
        if is_sealed(&cluster.get(&crd.path()).await?) {
            return Ok(());
        }
        accept_names(cluster, crd, "", json!({"listKind": null})).await?;
        sleep(PAUSE).await;
    }
    Err(Failure::new(format!(
        "cannot seal {}: something keeps restoring its status.acceptedNames",
        crd.name()
    )))
}

/// Fails if the cluster would not let it be sealed.
pub(super) async fn try_out(cluster: &Cluster, crd: &Crd) -> Result<()> {
    accept_names(cluster, crd, "?dryRun=All", json!({"listKind": null})).await
}

/// Lets kube-apiserver serve it again, if it is still there.
pub(super) async fn unseal(cluster: &Cluster, crd: &Crd) -> Result<()> {
    let names = json!({"listKind": crd.spec()["names"]["listKind"]});
    unless(404, accept_names(cluster, crd, "", names).await).map(drop)
}

/// Does the naming controller's work, which the policy keeps it from, when a sealed CRD asks for other names.
///
/// <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/apiextensions-apiserver/pkg/controller/status/naming_controller.go>
pub(super) async fn update_names<'a>(
    cluster: &Cluster,
    crd: &Crd,
    group: impl Iterator<Item = &'a Crd>,
) -> Result<()> {
    let others: Vec<_> = group
        .filter(|other| other.name() != crd.name())
        .map(|other| &other.spec()["names"])
        .collect();
    match changed_names(&crd.spec()["names"], &crd.requested_names, &others) {
        changed if changed.is_empty() => Ok(()),
        changed => accept_names(cluster, crd, "", changed.into()).await,
    }
}

/// The names that differ from the accepted ones, without those that would clash with another CRD's.
fn changed_names(
    accepted: &Value,
    requested: &Value,
    others: &[&Value],
) -> serde_json::Map<String, Value> {
    let each = |names: &Value| {
        names
            .as_array()
            .cloned()
            .unwrap_or_else(|| vec![names.clone()])
    };
    let taken: Vec<_> = others
        .iter()
        .flat_map(|names| ["plural", "singular", "shortNames"].map(|it| each(&names[it])))
        .flatten()
        .collect();
    let is_free = |field: &str| {
        field == "categories"
            || each(&requested[field])
                .iter()
                .all(|name| name.is_null() || !taken.contains(name))
    };
    let changed = ["singular", "shortNames", "categories"]
        .into_iter()
        .filter(|it| requested[it] != accepted[it]);
    changed
        .filter(|field| is_free(field))
        .map(|field| (field.into(), requested[field].clone()))
        .collect()
}

async fn accept_names(cluster: &Cluster, crd: &Crd, query: &str, names: Value) -> Result<()> {
    let patch = json!({"metadata": {"uid": crd.uid()}, "status": {"acceptedNames": names}});
    cluster
        .merge(&format!("{}/status{query}", crd.path()), &patch)
        .await
        .map(drop)
}

fn proof(mover: &str) -> String {
    format!("this policy is in force for {}", json!(mover))
}

fn spec(group: &str, mover: &str) -> Value {
    let crd_status = json!({
        "operations": ["UPDATE"],
        "apiGroups": ["apiextensions.k8s.io"],
        "apiVersions": ["*"],
        "resources": ["customresourcedefinitions/status"],
    });
    let moved_objects = json!({"operations": ["*"], "apiGroups": [group], "apiVersions": [etcd_version::NAME], "resources": ["*"]});
    // The group is a DNS name, and a JSON string is a CEL string.
    let is_moved_object = format!("request.resource.group == '{group}'");
    let is_restoring = "request.userInfo.username == 'system:apiserver' \
        && oldObject.status.conditions.exists(it, it.type == 'Established' && it.status == 'True') \
        && oldObject.status.acceptedNames.?listKind.orValue('') == '' \
        && object.status.acceptedNames.?listKind.orValue('') != ''";
    let is_check =
        format!("request.dryRun && request.options.?fieldManager.orValue('') == '{CHECKER}'");
    let refuse = |condition: String, message: String| json!({"expression": format!("!({condition})"), "message": message, "reason": "Forbidden"});
    json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"matchPolicy": "Exact", "resourceRules": [crd_status, moved_objects]},
        "matchConditions": [{"name": "is-of-the-group", "expression": format!("{is_moved_object} || object.spec.group == '{group}'")}],
        "validations": [
            refuse(
                format!("{is_moved_object} && request.userInfo.username != {}", json!(mover)),
                format!("{} is only for moving objects between etcd and kube-delegate; use another version", etcd_version::NAME),
            ),
            refuse(
                format!("!({is_moved_object}) && has(oldObject.status.conditions) && oldObject.status.conditions != null && {is_restoring}"),
                "its objects are not in etcd, so kube-delegate keeps it sealed".into(),
            ),
            refuse(is_check, proof(mover)),
        ],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_names_are_accepted_unless_they_are_taken() {
        let other = json!({"plural": "memos", "singular": "memo", "shortNames": ["m"]});
        let accepted = json!({"singular": "note", "shortNames": ["n"]});
        for (requested, changed) in [
            (accepted.clone(), json!({})),
            (
                json!({"singular": "note", "categories": ["memo"]}),
                json!({"shortNames": null, "categories": ["memo"]}),
            ),
            (
                json!({"singular": "memos", "shortNames": ["n", "no"]}),
                json!({"shortNames": ["n", "no"]}),
            ),
            (
                json!({"singular": "jotting", "shortNames": ["n", "m"]}),
                json!({"singular": "jotting"}),
            ),
        ] {
            assert_eq!(
                Value::from(changed_names(&accepted, &requested, &[&other])),
                changed,
                "{requested}"
            );
        }
    }
}
