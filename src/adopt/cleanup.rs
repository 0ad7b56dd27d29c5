//! Removes a CRD's copies from etcd, through the [door].

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};

use super::{
    cluster::{Cluster, ResourcePath, several_at_once},
    crd::Crd,
    door, exemption,
    failure::{Failure, Result, unless},
    json,
    progress::Progress,
};

/// On a copy whose finalizers we took off, so that this write is never taken for a client's.
const DISCARDED: &str = "delegate.example.com/discarded";
/// One round removes them and the next finds nothing, unless something is putting them back.
const MAX_ROUNDS: usize = 5;

/// Which copies may go.
pub(super) struct Cleanup<'a> {
    pub group: &'a str,
    pub crd: &'a Crd,
    /// A copy written after this revision holds something that the store has not seen.
    pub until: u64,
    pub except: &'a BTreeSet<String>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Cleaned {
    All,
    /// It stopped at a copy that is later than `until`.
    UntilLateWrite,
}

pub(super) fn is_discarded(object: &Value) -> bool {
    json::annotation(object, DISCARDED).is_some()
}

/// Whatever etcd has of the CRDs whose objects are in the store. The caller finishes as after [`Cleanup::run`].
pub(super) async fn remove_all(cluster: &Cluster, group: &str, crds: &[Arc<Crd>]) -> Result<()> {
    for crd in crds.iter().filter(|crd| crd.is_adopted()) {
        Cleanup { group, crd, until: u64::MAX, except: &BTreeSet::new() }.run(cluster).await?;
    }
    Ok(())
}

impl Cleanup<'_> {
    /// The caller closes the door, and revokes the [exemption].
    pub(super) async fn run(&self, cluster: &Cluster) -> Result<Cleaned> {
        let resource = self.crd.resource(door::VERSION);
        let mut progress = Progress::new(self.crd.name(), "removed from etcd");
        for _ in 0..MAX_ROUNDS {
            door::keep_open(cluster, self.crd).await?;
            let mut pages = cluster.metadata_pages(resource.all());
            let mut found_any = false;
            while let Some(page) = pages.next().await? {
                let mut copies = page.objects;
                if copies.iter().any(|copy| json::revision(copy) > self.until && !is_discarded(copy)) {
                    return Ok(Cleaned::UntilLateWrite);
                }
                copies.retain(|copy| !self.except.contains(&json::key(copy)));
                if copies.is_empty() {
                    continue;
                }
                found_any = true;
                exemption::grant(cluster, self.group).await?;
                let removals = copies.iter().map(|copy| remove(cluster, &resource, copy)).collect();
                progress.advance(several_at_once(removals).await?.len());
            }
            if !found_any {
                progress.finish();
                return Ok(Cleaned::All);
            }
        }
        Err(Failure::new(format!("the copies of {} in etcd keep coming back", self.crd.name())))
    }
}

/// A copy that has changed since it was listed stays, for the next round to look at.
async fn remove(cluster: &Cluster, resource: &ResourcePath, copy: &Value) -> Result<()> {
    let path = resource.path_of(copy);
    let mut version = copy["metadata"]["resourceVersion"].clone();
    if !json::items(&copy["metadata"]["finalizers"]).is_empty() {
        let metadata = json!({"resourceVersion": version, "finalizers": null, "annotations": {DISCARDED: "true"}});
        let patched = unless(404, cluster.merge(&path, &json!({"metadata": metadata})).await);
        let Some(patched) = unless(409, patched)?.flatten() else { return Ok(()) };
        version = patched["metadata"]["resourceVersion"].clone();
    }
    let options = json!({"propagationPolicy": "Background", "preconditions": {"resourceVersion": version}});
    unless(409, cluster.delete(&path, Some(&options)).await).map(drop)
}
