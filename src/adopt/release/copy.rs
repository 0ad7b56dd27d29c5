//! Copies a group's objects from the server to etcd, through the [etcd version](crate::adopt::etcd_version).
//!
//! The etcd version has no status subresource and no schema, so an object arrives whole, even if today's rules refuse it.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};

use super::owners::NewUids;
use crate::{
    adopt::{crd::Crd, etcd_version, exemption, progress::Progress, store::RELEASE_READER},
    cluster::untyped::{
        Cluster, Failure, Pages, ResourcePath, Result, escape, json, several_at_once, unless,
    },
    protect::dependents::TemporaryOwner,
};

/// For every kube-apiserver to serve the etcd versions.
const VERSIONS_SERVED: Duration = Duration::from_secs(1);

/// The fields of metadata that a create cannot set.
const KUBERNETES_SETS: [&str; 6] = [
    "uid",
    "resourceVersion",
    "managedFields",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];
/// The annotations that keep two of them.
const KEPT: [(&str, &str); 2] = [
    ("uid", "delegate.example.com/uid-before-release"),
    (
        "creationTimestamp",
        "delegate.example.com/creation-timestamp-before-release",
    ),
];

/// What is sent to create an object in etcd.
pub(super) fn for_etcd(mut object: Value) -> Value {
    for (field, annotation) in KEPT {
        if let Value::String(old) = object["metadata"][field].take() {
            object["metadata"]["annotations"][annotation] = old.into();
        }
    }
    for field in KUBERNETES_SETS {
        json::remove(&mut object, "/metadata", field);
    }
    object
}

/// The path and query that list a CRD's objects in the store, if it serves any version.
pub(super) fn in_store(crd: &Crd) -> Option<String> {
    let collection = crd.resource(crd.served().first()?).all();
    Some(format!(
        "{collection}?labelSelector={}",
        escape(&format!("!{RELEASE_READER}"))
    ))
}

/// Leaves the etcd versions open, and the [exemption] granted.
pub(super) async fn to_etcd(
    cluster: &Cluster,
    group: &str,
    crds: &[Arc<Crd>],
    temporary: &TemporaryOwner,
) -> Result<NewUids> {
    for crd in crds {
        etcd_version::keep_open(cluster, crd).await?;
    }
    tokio::time::sleep(VERSIONS_SERVED).await;

    let mut new_uids = NewUids::default();
    let mut first_reading = DefaultHasher::new();
    for crd in crds {
        let resource = crd.resource(etcd_version::NAME);
        let api_version = crd.api_version(etcd_version::NAME);
        let mut pages = read(cluster, crd)?;
        let mut progress = Progress::new(crd.name(), "copied to etcd", None);
        while let Some(objects) = next(&mut pages, &mut first_reading).await? {
            exemption::grant(cluster, group).await?;
            let writes = objects
                .into_iter()
                .map(|object| create(cluster, &resource, &api_version, object))
                .collect();
            let uids = several_at_once(writes).await?;
            progress.advance(uids.len());
            new_uids.0.extend(uids);
        }
        progress.finish();
    }

    // An object's owner may come after it, so references can be set only now.
    let mut second_reading = DefaultHasher::new();
    for crd in crds {
        let resource = crd.resource(etcd_version::NAME);
        let mut pages = read(cluster, crd)?;
        let mut progress = Progress::new(crd.name(), "given their owners and managers", None);
        while let Some(objects) = next(&mut pages, &mut second_reading).await? {
            exemption::grant(cluster, group).await?;
            let complete = |object| complete(cluster, &resource, &new_uids, temporary, object);
            let writes = objects.into_iter().map(complete).collect();
            progress.advance(several_at_once(writes).await?.len());
        }
        progress.finish();
    }
    if first_reading.finish() != second_reading.finish() {
        return Err(Failure::new(
            "a replica of the server is still taking writes",
        ));
    }
    Ok(new_uids)
}

fn read(cluster: &Cluster, crd: &Crd) -> Result<Pages> {
    let collection =
        in_store(crd).ok_or_else(|| Failure::new(format!("{} serves no version", crd.name())))?;
    Ok(cluster.pages(collection))
}

/// The next page that has objects. `reading` comes to stand for every object's state.
async fn next(pages: &mut Pages, reading: &mut DefaultHasher) -> Result<Option<Vec<Value>>> {
    while let Some(page) = pages.next().await? {
        if !page.objects.is_empty() {
            page.objects
                .iter()
                .for_each(|object| json::revision(object).hash(reading));
            return Ok(Some(page.objects));
        }
    }
    Ok(None)
}

/// Gives the old uid and the new.
async fn create(
    cluster: &Cluster,
    resource: &ResourcePath,
    api_version: &str,
    object: Value,
) -> Result<(Box<str>, Box<str>)> {
    let old_uid = json::uid(&object).into();
    let mut object = for_etcd(object);
    object["apiVersion"] = api_version.into();
    if let Some(created) = unless(
        409,
        cluster
            .create(&resource.collection_of(&object), &object)
            .await,
    )? {
        return Ok((old_uid, json::uid(&created).into()));
    }
    // An earlier run made it, and dependents may have its uid already.
    let path = resource.path_of(&object);
    let earlier = cluster.get(&path).await?;
    for field in KUBERNETES_SETS {
        object["metadata"][field] = earlier["metadata"][field].clone();
    }
    cluster.replace(&path, &object).await?;
    Ok((old_uid, json::uid(&earlier).into()))
}

/// Restores what a create cannot set.
async fn complete(
    cluster: &Cluster,
    resource: &ResourcePath,
    new_uids: &NewUids,
    temporary: &TemporaryOwner,
    mut object: Value,
) -> Result<()> {
    let path = resource.path_of(&object);
    let managed_fields = new_uids.managed_fields(&object);
    if new_uids.replace(&mut object) {
        temporary.attach(&mut object);
        cluster
            .merge(
                &path,
                &json!({"metadata": {"ownerReferences": object["metadata"]["ownerReferences"]}}),
            )
            .await?;
    }
    // A write of its own, since whoever changes a field comes to own it.
    cluster
        .merge(
            &path,
            &json!({"metadata": {"managedFields": managed_fields}}),
        )
        .await?;
    if json::is_deleting(&object) {
        // Its finalizers keep it, as they did in the store.
        cluster.delete(&path, None).await?;
    }
    Ok(())
}
