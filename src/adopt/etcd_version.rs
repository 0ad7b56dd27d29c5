//! The etcd version, `v0etcd`: an extra version that a CRD has during a move. Once the APIServices of the CRD's real
//! versions lead here, this one is the only way to reach the objects in etcd.
//!
//! A conversion webhook would not know that version, so conversion is off while the etcd version is open. An object then
//! passes through it as it is stored, with only another apiVersion.
//!
//! Nothing can keep others from reading through it, and kubectl does if the real versions are unavailable. So it is
//! there only while it is in use. The CRD is [sealed](seal) at all other times.

use std::{sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use serde_json::{Value, json};

use super::{crd::Crd, seal};
use crate::cluster::untyped::{
    Cluster, Failure, Result,
    json::{self, items},
};

/// It sorts after every usual version, so that no client prefers it.
pub(super) const NAME: &str = "v0etcd";

/// Holds the CRD's own `conversion` and `managedFields` while the etcd version is open.
const SAVED: &str = "delegate.example.com/before-move";
/// Among a CRD's managers only between the two writes that a change takes.
const MANAGER: &str = "kube-delegate-move";

pub(super) const SEAL_HAS_NO_EFFECT: &str = "this version of Kubernetes serves a sealed CRD, and so may show the garbage collector an empty etcd";

/// For a kube-apiserver to notice a change of the CRD.
const RETRIES: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_millis(100))
    .with_max_times(100);

/// Opens it unless it is open, and waits until it can be used. Helm or a GitOps tool may close it at any time.
///
/// The caller [enforces the policy](seal::enforce_policy).
pub(super) async fn keep_open(cluster: &Cluster, crd: &Crd) -> Result<()> {
    let installed = cluster.get(&crd.path()).await?;
    if !has_version(&installed)
        || installed["spec"]["conversion"]["strategy"] == "Webhook"
        || seal::is_sealed(&installed)
    {
        if !is_kept_shut_by_seal(cluster, crd).await? {
            return Err(Failure::new(format!(
                "etcd is left as it is, since {SEAL_HAS_NO_EFFECT}"
            )));
        }
        seal::unseal(cluster, crd).await?;
    }
    let first = first_object(crd);
    (|| cluster.get(&first)).retry(RETRIES).await.map(drop)
}

/// Seals the CRD and adds the etcd version, which is the one version that shows whether a seal works.
pub(super) async fn is_kept_shut_by_seal(cluster: &Cluster, crd: &Crd) -> Result<bool> {
    seal::seal(cluster, crd).await?;
    let editor = cluster.with_manager(MANAGER);
    editor.edit(&crd.path(), add).await?;
    editor.edit(&crd.path(), restore_managers).await?;
    let first = first_object(crd);
    // A kube-apiserver that has not seen the etcd version answers 404. One that has, has seen the seal.
    let ask = || async {
        match cluster.get(&first).await {
            Err(failure) if failure.code() == Some(500) => Ok(true),
            answer => answer.map(|_| false),
        }
    };
    ask.retry(RETRIES).await
}

fn first_object(crd: &Crd) -> String {
    format!("{}?limit=1", crd.resource(NAME).all())
}

/// Fails if the cluster would not let it be opened.
pub(super) async fn try_out(cluster: &Cluster, crd: &Crd) -> Result<()> {
    let mut installed = cluster.get(&crd.path()).await?;
    add(&mut installed)?;
    cluster
        .replace(&format!("{}?dryRun=All", crd.path()), &installed)
        .await
        .map(drop)
}

pub(super) async fn close_all(cluster: &Cluster, crds: &[Arc<Crd>]) -> Result<()> {
    for crd in crds.iter().filter(|crd| crd.has_etcd_version) {
        close(cluster, crd).await?;
    }
    Ok(())
}

/// Leaves the CRD sealed, and otherwise as it was.
pub(super) async fn close(cluster: &Cluster, crd: &Crd) -> Result<()> {
    seal::seal(cluster, crd).await?;
    let cluster = cluster.with_manager(MANAGER);
    let take_away = |crd: &mut Value| {
        if is_present(crd) {
            undo_and_save(crd);
        }
        Ok(())
    };
    let forget = |crd: &mut Value| {
        restore_managers(crd)?;
        json::remove(crd, "/metadata/annotations", SAVED);
        Ok(())
    };
    cluster.edit(&crd.path(), take_away).await?;
    cluster.edit(&crd.path(), forget).await.map(drop)
}

/// Whether there is anything for [`close`] to do.
pub(super) fn is_present(crd: &Value) -> bool {
    has_version(crd) || json::annotation(crd, SAVED).is_some()
}

/// Gives a CRD the spec that it has without the etcd version.
pub(super) fn undo(crd: &mut Value) {
    let conversion = saved(crd)["conversion"].clone();
    json::retain(&mut crd["spec"], "versions", |version| {
        version["name"] != NAME
    });
    // Any other strategy was put there since, by the CRD's owner.
    if conversion.is_object() && crd["spec"]["conversion"]["strategy"] == "None" {
        crd["spec"]["conversion"] = conversion;
    }
}

fn has_version(crd: &Value) -> bool {
    items(&crd["spec"]["versions"])
        .iter()
        .any(|version| version["name"] == NAME)
}

fn saved(crd: &Value) -> Value {
    json::annotation(crd, SAVED)
        .and_then(|saved| serde_json::from_str(saved).ok())
        .unwrap_or_default()
}

fn has_our_manager(crd: &Value) -> bool {
    items(&crd["metadata"]["managedFields"])
        .iter()
        .any(|entry| entry["manager"] == MANAGER)
}

fn undo_and_save(crd: &mut Value) {
    let managers = if has_our_manager(crd) {
        saved(crd)["managedFields"].clone()
    } else {
        crd["metadata"]["managedFields"].clone()
    };
    undo(crd);
    let before = json!({"conversion": crd["spec"]["conversion"], "managedFields": managers});
    crd["metadata"]["annotations"][SAVED] = before.to_string().into();
}

fn add(crd: &mut Value) -> Result<()> {
    if items(&crd["status"]["storedVersions"])
        .iter()
        .any(|version| version == NAME)
    {
        return Err(Failure::new(format!(
            "{} has a version {NAME} of its own, which a move needs",
            json::name(crd)
        )));
    }
    undo_and_save(crd);
    let version = json!({
        "name": NAME,
        "served": true,
        "storage": false,
        "deprecated": true,
        "deprecationWarning": "these are copies that kube-delegate is moving, and may be out of date; use another version",
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
    });
    json::push(&mut crd["spec"]["versions"], version);
    crd["spec"]["conversion"] = json!({"strategy": "None"});
    Ok(())
}

/// Whoever changes a field comes to own it, and the next `helm upgrade` would conflict with us.
fn restore_managers(crd: &mut Value) -> Result<()> {
    if has_our_manager(crd) {
        crd["metadata"]["managedFields"] = json::managed_fields(&saved(crd)["managedFields"]);
    }
    Ok(())
}
