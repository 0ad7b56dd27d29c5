//! Copies a group's objects from the server to etcd, through the [door].
//!
//! The door has no status subresource and no schema, so an object arrives whole, even if today's rules refuse it.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};

use super::dependents::Anchor;
use crate::adopt::{
    cluster::{Cluster, Pages, ResourcePath, escape, several_at_once},
    crd::Crd,
    door, exemption,
    failure::{Failure, Result, unless},
    gate::RELEASE_READER,
    json::{self, text},
    progress::Progress,
};

/// For every kube-apiserver to serve the doors.
const DOORS_OPEN: Duration = Duration::from_secs(1);

/// Each object's uid in etcd, by its uid in the store.
#[derive(Default)]
pub(super) struct NewUids(HashMap<Box<str>, Box<str>>);

impl NewUids {
    /// Points an object's ownerReferences at the new uids. Whether any had an old one.
    pub(super) fn reconnect(&self, object: &mut Value) -> bool {
        let mut changed = false;
        let references = object.pointer_mut("/metadata/ownerReferences").and_then(Value::as_array_mut);
        for reference in references.into_iter().flatten() {
            if let Some(new) = self.0.get(text(&reference["uid"])) {
                reference["uid"] = Value::from(&**new);
                changed = true;
            }
        }
        changed
    }

    /// An object's managedFields, which name its ownerReferences by uid.
    fn managed_fields(&self, object: &Value) -> Value {
        let mut entries = json::managed_fields(&object["metadata"]["managedFields"]).to_string();
        for reference in json::items(&object["metadata"]["ownerReferences"]) {
            if let Some((old, new)) = self.0.get_key_value(text(&reference["uid"])) {
                entries = entries.replace(&**old, new);
            }
        }
        serde_json::from_str(&entries).unwrap_or_default()
    }
}

/// The path and query that list a CRD's objects in the store, if it serves any version.
pub(super) fn in_store(crd: &Crd) -> Option<String> {
    let collection = crd.resource(crd.served().first()?).all();
    Some(format!("{collection}?labelSelector={}", escape(&format!("!{RELEASE_READER}"))))
}

/// Leaves the doors open, and the [exemption] granted.
pub(super) async fn to_etcd(cluster: &Cluster, group: &str, crds: &[Arc<Crd>], anchor: &Anchor) -> Result<NewUids> {
    for crd in crds {
        door::keep_open(cluster, crd).await?;
    }
    tokio::time::sleep(DOORS_OPEN).await;

    let mut new_uids = NewUids::default();
    let mut first_reading = DefaultHasher::new();
    for crd in crds {
        let resource = crd.resource(door::VERSION);
        let api_version = crd.api_version(door::VERSION);
        let mut pages = read(cluster, crd)?;
        let mut progress = Progress::new(crd.name(), "copied to etcd");
        while let Some(objects) = next(&mut pages, &mut first_reading).await? {
            exemption::grant(cluster, group).await?;
            let writes = objects.into_iter().map(|object| create(cluster, &resource, &api_version, object)).collect();
            let uids = several_at_once(writes).await?;
            progress.advance(uids.len());
            new_uids.0.extend(uids);
        }
        progress.finish();
    }

    // An object's owner may come after it, so references can be set only now.
    let mut second_reading = DefaultHasher::new();
    for crd in crds {
        let resource = crd.resource(door::VERSION);
        let mut pages = read(cluster, crd)?;
        let mut progress = Progress::new(crd.name(), "given their owners and managers");
        while let Some(objects) = next(&mut pages, &mut second_reading).await? {
            exemption::grant(cluster, group).await?;
            let complete = |object| complete(cluster, &resource, &new_uids, anchor, object);
            let writes = objects.into_iter().map(complete).collect();
            progress.advance(several_at_once(writes).await?.len());
        }
        progress.finish();
    }
    if first_reading.finish() != second_reading.finish() {
        return Err(Failure::new("a replica of the server is still taking writes"));
    }
    Ok(new_uids)
}

fn read(cluster: &Cluster, crd: &Crd) -> Result<Pages> {
    let collection = in_store(crd).ok_or_else(|| Failure::new(format!("{} serves no version", crd.name())))?;
    Ok(cluster.pages(collection))
}

/// The next page that has objects. `reading` comes to stand for every object's state.
async fn next(pages: &mut Pages, reading: &mut DefaultHasher) -> Result<Option<Vec<Value>>> {
    while let Some(page) = pages.next().await? {
        if !page.objects.is_empty() {
            page.objects.iter().for_each(|object| json::revision(object).hash(reading));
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
    mut object: Value,
) -> Result<(Box<str>, Box<str>)> {
    let old_uid = json::uid(&object).into();
    let kubernetes_sets = [
        "uid",
        "resourceVersion",
        "managedFields",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
    ];
    for field in kubernetes_sets {
        json::remove(&mut object, "/metadata", field);
    }
    object["apiVersion"] = api_version.into();
    if let Some(created) = unless(409, cluster.create(&resource.collection_of(&object), &object).await)? {
        return Ok((old_uid, json::uid(&created).into()));
    }
    // An earlier run made it, and dependents may have its uid already.
    let path = resource.path_of(&object);
    let earlier = cluster.get(&path).await?;
    for field in kubernetes_sets {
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
    anchor: &Anchor,
    mut object: Value,
) -> Result<()> {
    let path = resource.path_of(&object);
    let managed_fields = new_uids.managed_fields(&object);
    if new_uids.reconnect(&mut object) {
        anchor.attach(&mut object);
        cluster.merge(&path, &json!({"metadata": {"ownerReferences": object["metadata"]["ownerReferences"]}})).await?;
    }
    // A write of its own, since whoever changes a field comes to own it.
    cluster.merge(&path, &json!({"metadata": {"managedFields": managed_fields}})).await?;
    if json::is_deleting(&object) {
        // Its finalizers keep it, as they did in the store.
        cluster.delete(&path, None).await?;
    }
    Ok(())
}
