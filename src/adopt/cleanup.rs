//! Removes a CRD's copies from etcd, through the [etcd version](crate::adopt::etcd_version).

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};

use super::{crd::Crd, etcd_version, exemption, progress::Progress};
use crate::cluster::untyped::{
    Cluster, Failure, ResourcePath, Result, json, several_at_once, unless,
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
    pub activity: Option<&'a super::activity::Activity>,
}

pub(super) enum Cleaned {
    /// At this revision of etcd, no copy was left that may and can be removed.
    All { revision: u64 },
    /// It stopped at a copy that is later than `until`.
    UntilLateWrite,
}

pub(super) fn is_discarded(object: &Value) -> bool {
    json::annotation(object, DISCARDED).is_some()
}

/// Whatever etcd has of the CRDs whose objects are in the store. The caller finishes as after [`Cleanup::run`].
pub(super) async fn remove_all(cluster: &Cluster, group: &str, crds: &[Arc<Crd>]) -> Result<()> {
    for crd in crds.iter().filter(|crd| crd.is_adopted()) {
        let mut gone = BTreeSet::new();
        Cleanup {
            group,
            crd,
            until: u64::MAX,
            except: &BTreeSet::new(),
            activity: None,
        }
        .sweep(cluster, &mut gone)
        .await?;
        if let Some(namespace) = gone.first() {
            return Err(Failure::new(format!(
                "etcd has old copies of {} in the namespace {namespace}, which is gone; create it, so that they can \
                 be removed",
                crd.name()
            )));
        }
    }
    Ok(())
}

impl Cleanup<'_> {
    /// The caller closes the etcd version, and revokes the [exemption].
    pub(super) async fn run(&self, cluster: &Cluster) -> Result<Cleaned> {
        let mut gone = BTreeSet::new();
        let cleaned = self.sweep(cluster, &mut gone).await?;
        for namespace in gone {
            tracing::warn!(
                "{}: the copies that have finalizers in the namespace {namespace} stay in etcd, where nothing \
                 serves them, since Kubernetes lets nobody edit an object whose namespace is gone",
                self.crd.name()
            );
        }
        Ok(cleaned)
    }

    /// Adds to `gone` the namespaces that are gone, and have copies that cannot be removed without them.
    async fn sweep(&self, cluster: &Cluster, gone: &mut BTreeSet<String>) -> Result<Cleaned> {
        let resource = self.crd.resource(etcd_version::NAME);
        let mut progress = Progress::new(self.crd.name(), "removed from etcd", self.activity);
        for _ in 0..MAX_ROUNDS {
            etcd_version::keep_open(cluster, self.crd).await?;
            let mut pages = cluster.metadata_pages(resource.all());
            let (mut found_any, mut listed_at) = (false, None);
            while let Some(page) = pages.next().await? {
                listed_at = listed_at.or(Some(page.revision));
                progress.expect(&page);
                let mut copies = page.objects;
                if copies
                    .iter()
                    .any(|copy| json::revision(copy) > self.until && !is_discarded(copy))
                {
                    return Ok(Cleaned::UntilLateWrite);
                }
                let is_stuck = |copy: &Value| {
                    has_finalizers(copy)
                        && json::namespace(copy).is_some_and(|it| gone.contains(it))
                };
                copies.retain(|copy| !self.except.contains(&json::key(copy)) && !is_stuck(copy));
                if copies.is_empty() {
                    continue;
                }
                found_any = true;
                exemption::grant(cluster, self.group).await?;
                let removals = copies
                    .iter()
                    .map(|copy| remove(cluster, &resource, copy))
                    .collect();
                let stuck_in: Vec<_> = several_at_once(removals)
                    .await?
                    .into_iter()
                    .flatten()
                    .collect();
                progress.advance(copies.len() - stuck_in.len());
                gone.extend(stuck_in);
            }
            if !found_any {
                progress.finish();
                return Ok(Cleaned::All {
                    revision: listed_at.unwrap_or_default(),
                });
            }
        }
        Err(Failure::new(format!(
            "the copies of {} in etcd keep coming back",
            self.crd.name()
        )))
    }
}

fn has_finalizers(copy: &Value) -> bool {
    !json::items(&copy["metadata"]["finalizers"]).is_empty()
}

/// Gives the copy's namespace, if its absence is why the copy stays. One that has changed since it was listed stays
/// too, for the next round to look at.
async fn remove(
    cluster: &Cluster,
    resource: &ResourcePath,
    copy: &Value,
) -> Result<Option<String>> {
    let path = resource.path_of(copy);
    let mut version = copy["metadata"]["resourceVersion"].clone();
    if has_finalizers(copy) {
        let metadata = json!({"resourceVersion": version, "finalizers": null, "annotations": {DISCARDED: "true"}});
        match cluster.merge(&path, &json!({"metadata": metadata})).await {
            Ok(patched) => version = patched["metadata"]["resourceVersion"].clone(),
            Err(failure) if failure.is_for_missing_namespace() => {
                return Ok(json::namespace(copy).map(str::to_owned));
            }
            Err(failure) if matches!(failure.code(), Some(404 | 409)) => return Ok(None),
            Err(failure) => return Err(failure),
        }
    }
    let options =
        json!({"propagationPolicy": "Background", "preconditions": {"resourceVersion": version}});
    unless(409, cluster.delete(&path, Some(&options)).await).map(|_| None)
}
