//! Finding the objects, of whatever kind, that others own, and keeping them from the garbage collector.
//!
//! The collector deletes nothing that has one owner left. So while a dependent's owner is in question, the dependent
//! gets a second owner, the [`TemporaryOwner`]. Taking the first away would not do, since an operator that has not listed
//! again yet would put it back.
//!
//! <https://github.com/kubernetes/kubernetes/blob/master/pkg/controller/garbagecollector/garbagecollector.go>

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster::untyped::{
    Cluster, Failure, ResourcePath, Result,
    json::{self, items, text},
    several_at_once, unless,
};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const COMMITTED: &str = "delegate.example.com/committed";
/// An operator may add dependents as fast as they are found, so the search has to stop somewhere.
const MAX_ROUNDS: usize = 3;
const MAX_CONFLICTS: usize = 20;
/// The longest that client-go waits before it lists again.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// A resource that the cluster serves, in one version.
pub(crate) struct Resource {
    pub group: String,
    pub kind: String,
    pub path: ResourcePath,
    pub is_namespaced: bool,
    /// Whether the garbage collector looks after its objects.
    pub is_collected: bool,
}

/// An object that has ownerReferences, with no more of its metadata than it takes to edit those.
pub(crate) struct Dependent<'a> {
    pub resource: &'a Resource,
    pub object: Value,
}

/// Edits the ownerReferences of an object.
pub(crate) type Change<'a> = &'a (dyn Fn(&mut Value) + Sync);

/// A ClusterRole with no rules, since that is something which can own an object in any namespace.
pub(crate) struct TemporaryOwner {
    name: String,
    uid: String,
    /// Whether [`commit`](Self::commit) has been called, by this process or an earlier one.
    pub is_committed: bool,
}

/// Every resource in the cluster, except in the groups that are to be skipped.
pub(crate) async fn discover(
    cluster: &Cluster,
    skips: impl Fn(&str) -> bool,
) -> Result<Vec<Resource>> {
    let groups = cluster.get("/apis").await?;
    let mut versions = vec![("", "/api/v1".to_owned())];
    for group in items(&groups["groups"])
        .iter()
        .filter(|group| !skips(text(&group["name"])))
    {
        for version in items(&group["versions"]) {
            versions.push((
                text(&group["name"]),
                format!("/apis/{}", text(&version["groupVersion"])),
            ));
        }
    }
    let mut seen = BTreeSet::new();
    let mut found = Vec::new();
    for (group, prefix) in versions {
        let discovery = cluster.find(&prefix).await.map_err(|failure| {
            Failure::new(format!(
                "{failure}; an API that is unavailable may hold dependents, so repair it first"
            ))
        })?;
        for resource in items(&discovery.unwrap_or_default()["resources"]) {
            let plural = text(&resource["name"]).to_owned();
            let has = |verb: &str| items(&resource["verbs"]).iter().any(|other| other == verb);
            if !plural.contains('/') && seen.insert((group, plural.clone())) {
                found.push(Resource {
                    group: group.into(),
                    kind: text(&resource["kind"]).into(),
                    path: ResourcePath {
                        prefix: prefix.clone(),
                        plural,
                    },
                    is_namespaced: resource["namespaced"] == true,
                    is_collected: ["list", "watch", "delete", "patch"].into_iter().all(has),
                });
            }
        }
    }
    Ok(found)
}

/// Shows `select` the metadata of every object that the garbage collector looks after, and gives those that it wants.
pub(crate) async fn search<'a>(
    cluster: &Cluster,
    resources: &'a [Resource],
    mut select: impl FnMut(&Resource, &Value) -> bool,
) -> Result<Vec<Dependent<'a>>> {
    let mut found = Vec::new();
    for resource in resources.iter().filter(|resource| resource.is_collected) {
        let mut pages = cluster.metadata_pages(resource.path.all());
        // A resource may go at any time.
        while let Some(Some(page)) = unless(404, pages.next().await)? {
            for object in page
                .objects
                .iter()
                .filter(|object| select(resource, object))
            {
                let kept = ["name", "namespace", "resourceVersion", "ownerReferences"];
                let metadata: Value = kept
                    .into_iter()
                    .map(|field| (field, object["metadata"][field].clone()))
                    .collect();
                found.push(Dependent {
                    resource,
                    object: json!({"metadata": metadata}),
                });
            }
        }
    }
    Ok(found)
}

/// Those that `change` would change.
pub(crate) async fn to_change<'a>(
    cluster: &Cluster,
    resources: &'a [Resource],
    change: Change<'_>,
) -> Result<Vec<Dependent<'a>>> {
    let would_change = |_: &Resource, object: &Value| {
        let mut changed = json!({"metadata": {"ownerReferences": json::owners(object)}});
        change(&mut changed);
        json::owners(&changed) != json::owners(object)
    };
    search(cluster, resources, would_change).await
}

/// Makes the change to every object in the cluster, and then to any that have come meanwhile.
pub(crate) async fn change_everywhere(
    cluster: &Cluster,
    resources: &[Resource],
    change: Change<'_>,
) -> Result<()> {
    for _ in 0..MAX_ROUNDS {
        let found = to_change(cluster, resources, change).await?;
        if found.is_empty() {
            break;
        }
        edit_all(cluster, &found, "", change).await?;
    }
    Ok(())
}

/// `query` is added to each request, as in `?dryRun=All`.
pub(crate) async fn edit_all(
    cluster: &Cluster,
    dependents: &[Dependent<'_>],
    query: &str,
    change: Change<'_>,
) -> Result<()> {
    several_at_once(
        dependents
            .iter()
            .map(|dependent| edit(cluster, dependent, query, change))
            .collect(),
    )
    .await
    .map(drop)
}

async fn edit(
    cluster: &Cluster,
    dependent: &Dependent<'_>,
    query: &str,
    change: Change<'_>,
) -> Result<()> {
    let mut object = dependent.object.clone();
    let path = dependent.resource.path.path_of(&object);
    for _ in 0..MAX_CONFLICTS {
        let before = json::owners(&object).to_vec();
        change(&mut object);
        if json::owners(&object) == before {
            return Ok(());
        }
        let version = &object["metadata"]["resourceVersion"];
        let patch = json!({"metadata": {"resourceVersion": version, "ownerReferences": json::owners(&object)}});
        if unless(
            409,
            unless(404, cluster.merge(&format!("{path}{query}"), &patch).await),
        )?
        .is_some()
        {
            return Ok(());
        }
        let Some(newer) = cluster.find(&path).await? else {
            return Ok(());
        };
        object = newer;
    }
    Err(Failure::new(format!(
        "something else keeps changing {path}"
    )))
}

/// Waits until every operator that has been refused since `refused_since` has listed again.
pub(crate) async fn wait_for_operators(refused_since: Option<Timestamp>) {
    // Clients that were refused for longer wait longer.
    let refused_for =
        refused_since.map(|since| Timestamp::now().duration_since(since).unsigned_abs());
    let backoff = refused_for.map_or(LONGEST_BACKOFF, |time| (2 * time).min(LONGEST_BACKOFF));
    tracing::info!("it is served again; waiting {backoff:.0?} for operators to list again");
    tokio::time::sleep(backoff).await;
}

impl TemporaryOwner {
    pub(crate) async fn find(cluster: &Cluster, name: &str) -> Result<Option<Self>> {
        Ok(cluster
            .find(&anchor_path(name))
            .await?
            .as_ref()
            .map(Self::of))
    }

    /// Gives the one that is there, if there is one.
    pub(crate) async fn make(cluster: &Cluster, name: &str) -> Result<Self> {
        let role = json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": name}});
        Ok(Self::of(&cluster.apply(&anchor_path(name), &role).await?))
    }

    /// One that does not exist, for dry runs.
    pub(crate) fn imagined(name: &str) -> Self {
        Self {
            name: name.into(),
            uid: uuid::Uuid::new_v4().to_string(),
            is_committed: false,
        }
    }

    /// Notes that every dependent has it, so that a later run need only [`lift`](Self::lift) it.
    pub(crate) async fn commit(self, cluster: &Cluster) -> Result<Self> {
        let patch = json!({"metadata": {"annotations": {COMMITTED: "true"}}});
        Ok(Self::of(
            &cluster.merge(&anchor_path(&self.name), &patch).await?,
        ))
    }

    /// The garbage collector deletes whatever has no other owner.
    pub(crate) async fn delete(cluster: &Cluster, name: &str) -> Result<()> {
        cluster.delete(&anchor_path(name), None).await
    }

    pub(crate) fn holds(&self, object: &Value) -> bool {
        json::owners(object)
            .iter()
            .any(|owner| owner["uid"] == self.uid)
    }

    pub(crate) fn attach(&self, object: &mut Value) {
        if !self.holds(object) {
            let owner = json!({"apiVersion": RBAC, "kind": "ClusterRole", "name": self.name, "uid": self.uid});
            json::push(&mut object["metadata"]["ownerReferences"], owner);
        }
    }

    pub(crate) fn detach(&self, object: &mut Value) {
        json::retain(&mut object["metadata"], "ownerReferences", |owner| {
            owner["uid"] != self.uid
        });
    }

    /// Detaches it from every object, along with the references to owners that are gone, and deletes it.
    /// A dependent that has no owner left then stays, as an orphan.
    pub(crate) async fn remove(self, cluster: &Cluster) -> Result<()> {
        let resources = discover(cluster, |_| false).await?;
        let anchored = search(cluster, &resources, |_, object| self.holds(object)).await?;
        let gone = &owners_that_are_gone(cluster, &resources, &anchored).await?;
        let set_free = |object: &mut Value| {
            self.detach(object);
            json::retain(&mut object["metadata"], "ownerReferences", |owner| {
                !gone.contains(text(&owner["uid"]))
            });
        };
        edit_all(cluster, &anchored, "", &set_free).await?;
        Self::delete(cluster, &self.name).await
    }

    fn of(role: &Value) -> Self {
        Self {
            name: json::name(role).into(),
            uid: json::uid(role).into(),
            is_committed: json::annotation(role, COMMITTED).is_some(),
        }
    }
}

/// Their uids. Each owner is looked up as the garbage collector would look it up.
async fn owners_that_are_gone(
    cluster: &Cluster,
    resources: &[Resource],
    dependents: &[Dependent<'_>],
) -> Result<BTreeSet<String>> {
    let mut owners = BTreeSet::new();
    for Dependent { object, .. } in dependents {
        for owner in json::owners(object) {
            let is_its = |it: &&Resource| {
                it.group == json::group_of(owner) && it.kind == text(&owner["kind"])
            };
            let Some(resource) = resources.iter().find(is_its) else {
                continue;
            };
            let namespace = json::namespace(object).filter(|_| resource.is_namespaced);
            let path = resource
                .path
                .path_of(&json!({"metadata": {"namespace": namespace, "name": owner["name"]}}));
            owners.insert((path, text(&owner["uid"])));
        }
    }
    let lookups = owners
        .iter()
        .map(|(path, uid)| unless_found(cluster, path, uid))
        .collect();
    Ok(several_at_once(lookups)
        .await?
        .into_iter()
        .flatten()
        .collect())
}

async fn unless_found(cluster: &Cluster, path: &str, uid: &str) -> Result<Option<String>> {
    let is_there = cluster
        .find(path)
        .await?
        .is_some_and(|found| json::uid(&found) == uid);
    Ok((!is_there).then(|| uid.into()))
}

fn anchor_path(name: &str) -> String {
    format!("/apis/{RBAC}/clusterroles/{name}")
}
