//! Gives the objects that a group's objects own, of whatever kind, their owners' new uids.
//!
//! An operator that has not listed again yet may put an old uid back. So each dependent also gets a second owner for
//! a while, the anchor: the garbage collector deletes nothing that has one owner left.
//!
//! <https://github.com/kubernetes/kubernetes/blob/master/pkg/controller/garbagecollector/garbagecollector.go>

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};

use super::copy::NewUids;
use crate::adopt::{
    cluster::{Cluster, ResourcePath, several_at_once},
    failure::{Failure, Result, unless},
    json::{self, items, text},
};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
/// On the anchor once the server has let go.
const COMMITTED: &str = "delegate.example.com/committed";
/// An operator may add dependents as fast as they are found, so the search has to stop somewhere.
const MAX_ROUNDS: usize = 3;

/// A ClusterRole with no rules, since that is something which can own an object in any namespace. It lasts until
/// the release has finished.
pub(super) struct Anchor {
    group: String,
    uid: String,
    /// Whether only the last steps are left, for which the server is not needed.
    pub is_committed: bool,
}

impl Anchor {
    pub(super) async fn find(cluster: &Cluster, group: &str) -> Result<Option<Self>> {
        Ok(cluster.find(&path(group)).await?.map(|found| Self::of(group, &found)))
    }

    pub(super) async fn make(cluster: &Cluster, group: &str) -> Result<Self> {
        let role = json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": name(group)}});
        Ok(Self::of(group, &cluster.apply(&path(group), &role).await?))
    }

    pub(super) async fn commit(self, cluster: &Cluster) -> Result<Self> {
        cluster.merge(&path(&self.group), &json!({"metadata": {"annotations": {COMMITTED: "true"}}})).await?;
        Ok(Self { is_committed: true, ..self })
    }

    fn of(group: &str, role: &Value) -> Self {
        Self {
            group: group.into(),
            uid: json::uid(role).into(),
            is_committed: json::annotation(role, COMMITTED).is_some(),
        }
    }

    /// Gives every dependent outside the group the new uids, and this anchor.
    pub(super) async fn reconnect(&self, cluster: &Cluster, new_uids: &NewUids) -> Result<()> {
        let reconnect = |object: &mut Value| {
            if new_uids.reconnect(object) {
                self.attach(object);
            }
        };
        for _ in 0..MAX_ROUNDS {
            let changed = edit_everything(cluster, Some(&self.group), "", &reconnect).await?;
            if changed == 0 {
                break;
            }
            tracing::info!("{}: {changed} dependents have their owners' new uids", self.group);
        }
        Ok(())
    }

    /// Takes it off the dependents, once their operators have had `backoff` to list again, and deletes it.
    pub(super) async fn lift(self, cluster: &Cluster, backoff: Duration) -> Result<()> {
        tracing::info!("{}: back in etcd; waiting {backoff:.0?} for its operators to list again", self.group);
        tokio::time::sleep(backoff).await;
        edit_everything(cluster, None, "", &|object| self.detach(object)).await?;
        self.delete(cluster).await
    }

    pub(super) async fn delete(self, cluster: &Cluster) -> Result<()> {
        cluster.delete(&path(&self.group), None).await
    }

    pub(super) fn attach(&self, object: &mut Value) {
        self.detach(object);
        let anchor = json!({"apiVersion": RBAC, "kind": "ClusterRole", "name": name(&self.group), "uid": self.uid});
        json::push(&mut object["metadata"]["ownerReferences"], anchor);
    }

    fn detach(&self, object: &mut Value) {
        json::retain(&mut object["metadata"], "ownerReferences", |reference| reference["uid"] != self.uid);
    }
}

/// Fails if a dependent could not be found or edited, which later would leave no way on and no way back.
pub(super) async fn try_out(cluster: &Cluster, group: &str) -> Result<()> {
    let anchor = Anchor { group: group.into(), uid: uuid::Uuid::new_v4().to_string(), is_committed: false };
    let is_in_group = |owner: &Value| text(&owner["apiVersion"]).split_once('/').is_some_and(|(its, _)| its == group);
    let attach = |object: &mut Value| {
        if items(&object["metadata"]["ownerReferences"]).iter().any(is_in_group) {
            anchor.attach(object);
        }
    };
    let tried = edit_everything(cluster, Some(group), "?dryRun=All", &attach).await;
    tried.map(drop).map_err(|failure| Failure::new(format!("its dependents cannot be given new owners: {failure}")))
}

fn name(group: &str) -> String {
    format!("kube-delegate:releasing:{group}")
}

fn path(group: &str) -> String {
    format!("/apis/{RBAC}/clusterroles/{}", name(group))
}

/// Every resource whose objects the garbage collector could delete, each in one version.
async fn resources(cluster: &Cluster, except_group: Option<&str>) -> Result<Vec<ResourcePath>> {
    let groups = cluster.get("/apis").await?;
    let mut versions = vec![("", "/api/v1".to_owned())];
    for other in items(&groups["groups"]).iter().filter(|other| other["name"].as_str() != except_group) {
        for version in items(&other["versions"]) {
            versions.push((text(&other["name"]), format!("/apis/{}", text(&version["groupVersion"]))));
        }
    }
    let mut seen = BTreeSet::new();
    let mut found = Vec::new();
    for (other, prefix) in versions {
        let discovery = cluster.find(&prefix).await.map_err(|failure| {
            Failure::new(format!("{failure}; an API that is unavailable may hold dependents, so repair it first"))
        })?;
        for resource in items(&discovery.unwrap_or_default()["resources"]) {
            let plural = text(&resource["name"]).to_owned();
            let has = |verb: &str| items(&resource["verbs"]).iter().any(|other| other == verb);
            let is_collected = ["list", "watch", "delete", "patch"].into_iter().all(has);
            if is_collected && !plural.contains('/') && seen.insert((other, plural.clone())) {
                found.push(ResourcePath { prefix: prefix.clone(), plural });
            }
        }
    }
    Ok(found)
}

/// Lets `change` edit the ownerReferences of every object in the cluster, and counts those that it changed.
async fn edit_everything(
    cluster: &Cluster,
    except_group: Option<&str>,
    query: &str,
    change: &(dyn Fn(&mut Value) + Sync),
) -> Result<usize> {
    let mut changed = 0;
    for resource in resources(cluster, except_group).await? {
        let mut pages = cluster.metadata_pages(resource.all());
        // A resource may go at any time.
        while let Some(Some(page)) = unless(404, pages.next().await)? {
            let edits =
                page.objects.into_iter().map(|object| edit(cluster, &resource, query, object, change)).collect();
            changed += several_at_once(edits).await?.into_iter().filter(|edited| *edited).count();
        }
    }
    Ok(changed)
}

async fn edit(
    cluster: &Cluster,
    resource: &ResourcePath,
    query: &str,
    mut object: Value,
    change: &(dyn Fn(&mut Value) + Sync),
) -> Result<bool> {
    const MAX_ATTEMPTS: usize = 20;
    let path = resource.path_of(&object);
    for _ in 0..MAX_ATTEMPTS {
        let before = object["metadata"]["ownerReferences"].clone();
        change(&mut object);
        let references = &object["metadata"]["ownerReferences"];
        if *references == before {
            return Ok(false);
        }
        let metadata = json!({"resourceVersion": object["metadata"]["resourceVersion"], "ownerReferences": references});
        let patched = cluster.merge(&format!("{path}{query}"), &json!({"metadata": metadata})).await;
        if unless(409, unless(404, patched))?.is_some() {
            return Ok(true);
        }
        let Some(newer) = cluster.find(&path).await? else { return Ok(false) };
        object = newer;
    }
    Err(Failure::new(format!("something else keeps changing {path}")))
}
