//! An adopted group whose database does not fit the cluster, because one of the two has been restored or replaced.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::BoxFuture;
use serde_json::Value;

use super::{
    Group,
    crd::{self, Crd, FINALIZER},
    objects,
    record::{Entry, GroupState, Lock, Phase, Record},
    routes::{Release, Routes},
};
use crate::{
    cluster::untyped::{
        Result,
        json::{items, text},
    },
    protect::{Contents, HeldResource, Objection},
};

/// The caller reads the cluster before the record: the cluster is marked only after the record has been written.
pub(super) async fn objection(
    group: &Group,
    record: &Record,
    crds: &[Arc<Crd>],
    routes: &Routes,
) -> Result<Option<Objection>> {
    let name = &group.name;
    let missing = |reason: String| Ok(Some(Objection::Missing(reason)));
    if is_released(record, routes) {
        return Ok(None);
    }
    if record.state == GroupState::Released {
        return missing(format!(
            "the cluster is from before {name} was released, and so is the database"
        ));
    }
    let served: Vec<_> = crds.iter().flat_map(|crd| crd.served()).collect();
    routes.check_services(&served, &group.destination, &record.id)?;
    if let Some(crd) = also_in_etcd(group, record, crds, routes).await?.first() {
        let reason = format!(
            "both etcd and the database hold objects of {}, and either may be the newer",
            crd.name()
        );
        return Ok(Some(Objection::AlsoInEtcd(reason)));
    }
    if record.awaits_resume {
        return missing(format!(
            "the database's objects of {name} have taken the place of etcd's"
        ));
    }
    if routes.stores().any(|store| store != record.id) {
        return missing(format!(
            "the objects of {name} were adopted into another database"
        ));
    }
    match crds.iter().find(|crd| is_elsewhere(record, crd)) {
        Some(crd) => missing(format!(
            "the objects of {} were adopted into another database, or into a later state of this one (if the CRD was \
             only copied from another cluster, remove its finalizer {FINALIZER})",
            crd.name()
        )),
        None => Ok(None),
    }
}

/// Whether etcd, or some other database, is where the cluster and the record agree that the group now is.
fn is_released(record: &Record, routes: &Routes) -> bool {
    routes.release() == Some(Release::Done)
        || (record.state == GroupState::Released && routes.stores().all(|store| store != record.id))
}

/// Whether the CRD says that its objects have left etcd, and the record does not.
fn is_elsewhere(record: &Record, crd: &Crd) -> bool {
    let is_in_store = record
        .resources
        .get(crd.name())
        .is_some_and(|entry| entry.phase > Phase::Copying);
    crd.is_adopted() && !is_in_store && !record.deleted.contains(crd.name())
}

/// The CRDs that etcd is serving with objects, although the database has been serving them too.
async fn also_in_etcd<'a>(
    group: &Group,
    record: &Record,
    crds: &'a [Arc<Crd>],
    routes: &Routes,
) -> Result<Vec<&'a Crd>> {
    let mut found = Vec::new();
    for crd in crds.iter().filter(|crd| !crd.is_sealed) {
        let Some(version) = routes.local_version(crd) else {
            continue;
        };
        let was_served = match record.resources.get(crd.name()) {
            Some(entry) if entry.phase == Phase::Copying => false,
            // The cluster has been restored to before the adoption.
            Some(entry) if entry.uid == crd.uid() => {
                !crd.is_adopted() && (entry.is_open || record.awaits_resume)
            }
            // The cluster has been rebuilt, or the database was filled by `--crd` or `import`.
            _ => !objects::is_empty(&group.storage.raw(crd.name())).await?,
        };
        let first = format!("{}?limit=1", crd.resource(version).all());
        if was_served && !items(&group.cluster.get(&first).await?["items"]).is_empty() {
            found.push(&**crd);
        }
    }
    Ok(found)
}

impl Group {
    async fn prefer_database(&self, lock: &Lock) -> Result<()> {
        let (crds, routes) = (
            self.crds().await?,
            Routes::read(&self.cluster, &self.name).await?,
        );
        let record = lock.read().await?;
        let in_both = also_in_etcd(self, &record, &crds, &routes).await?;
        let ignore_etcd = |record: &mut Record| {
            for crd in &in_both {
                let entry = Entry {
                    copied_until: u64::MAX,
                    ..Entry::new(crd, Phase::Draining)
                };
                record.resources.insert(crd.name().into(), entry);
                record.awaits_resume = true;
            }
        };
        lock.update_above(floor(&crds), ignore_etcd).await?;
        let claim = self.claim(&record).await?;
        for version in in_both
            .iter()
            .flat_map(|crd| crd.served())
            .collect::<BTreeSet<_>>()
        {
            claim.take(&self.cluster, version).await?;
        }
        Ok(())
    }

    async fn accept_database(&self, lock: &Lock) -> Result<()> {
        let (crds, routes) = (
            self.crds().await?,
            Routes::read(&self.cluster, &self.name).await?,
        );
        let record = lock.read().await?;
        if is_released(&record, &routes) {
            return Ok(());
        }
        let serve_what_is_there = |record: &mut Record| {
            // Copying again would take the objects that etcd no longer has for deleted ones.
            for crd in &crds {
                if is_elsewhere(record, crd) {
                    let copied_until = record.entry(crd).map_or(0, |entry| entry.copied_until);
                    record.resources.insert(
                        crd.name().into(),
                        Entry {
                            copied_until,
                            ..Entry::new(crd, Phase::Draining)
                        },
                    );
                }
            }
            if record.state == GroupState::Released {
                record.state = GroupState::Adopted;
            }
            record.awaits_resume = false;
        };
        lock.update_above(floor(&crds), serve_what_is_there).await?;
        let claim = self.claim(&record).await?;
        for version in routes.adopted() {
            claim.replace_database(&self.cluster, version).await?;
        }
        Ok(())
    }
}

fn floor(crds: &[Arc<Crd>]) -> u64 {
    objects::floor_above(
        crds.iter()
            .map(|crd| crd.revision())
            .max()
            .unwrap_or_default(),
    )
}

impl Contents for Group {
    fn at_stake(&self) -> BTreeSet<String> {
        let record = self.record.borrow();
        let in_store = record
            .resources
            .iter()
            .filter(|(_, entry)| entry.phase > Phase::Copying);
        in_store
            .filter(|_| record.state != GroupState::Released)
            .map(|(name, _)| name.clone())
            .collect()
    }

    fn has_released(&self, resource: &str) -> bool {
        crd::is_in(&self.name, resource) && self.record.borrow().state == GroupState::Released
    }

    fn resources(&self) -> BoxFuture<'_, Result<Vec<HeldResource>>> {
        Box::pin(async move {
            let held = |plural: &str, kind: &Value| HeldResource {
                group: self.name.clone(),
                plural: plural.into(),
                kind: text(kind).into(),
            };
            let crds = self.crds().await?;
            let names = crds.iter().map(|crd| &crd.spec()["names"]);
            let mut resources: Vec<_> = names
                .map(|names| held(text(&names["plural"]), &names["kind"]))
                .collect();
            // In a rebuilt cluster, a CRD may come later than the server.
            for (name, _) in self.storage.counts() {
                let is_awaited =
                    crd::is_in(&self.name, &name) && !crds.iter().any(|crd| crd.name() == name);
                if is_awaited
                    && !self.has_released(&name)
                    && let Some(object) = objects::first(&self.storage.raw(&name)).await?
                {
                    let plural = name.split('.').next().unwrap_or_default();
                    resources.push(held(plural, &object.decode::<Value>()?["kind"]));
                }
            }
            Ok(resources)
        })
    }

    fn api_services(&self) -> BoxFuture<'_, Result<Vec<Value>>> {
        Box::pin(async {
            let routes = Routes::read(&self.cluster, &self.name).await?;
            Ok(if is_released(&self.records.read().await?, &routes) {
                Vec::new()
            } else {
                routes.into_api_services()
            })
        })
    }

    fn objection(&self) -> BoxFuture<'_, Result<Option<Objection>>> {
        Box::pin(async {
            let (crds, routes) = (
                self.crds().await?,
                Routes::read(&self.cluster, &self.name).await?,
            );
            objection(self, &self.reread_record().await?, &crds, &routes).await
        })
    }

    fn keep_database(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let lock = self.records.lock(&uuid::Uuid::new_v4().to_string()).await?;
            let outcome = self.prefer_database(&lock).await;
            lock.release().await;
            outcome
        })
    }

    fn accept<'a>(&'a self, _database: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async {
            let lock = self.records.lock(&uuid::Uuid::new_v4().to_string()).await?;
            let outcome = self.accept_database(&lock).await;
            lock.release().await;
            self.reread_record().await?;
            outcome
        })
    }
}
