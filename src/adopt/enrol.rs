//! Keeps the record's entries in step with the CRDs.

use std::{sync::Arc, time::Duration};

use super::{
    Group,
    crd::Crd,
    objects,
    record::{Entry, Lock, Phase, Record},
    routes::Routes,
};
use crate::cluster::untyped::{Result, several_at_once};

/// For every replica to learn of a new CRD. One that had not would answer 404 for objects that exist.
const REPLICAS_LEARN: Duration = Duration::from_secs(1);

/// Gives each new CRD an entry, and drops those of CRDs that are gone.
pub(super) async fn enrol(
    group: &Group,
    lock: &Lock,
    crds: &[Arc<Crd>],
    routes: &Routes,
) -> Result<()> {
    let record = lock.read().await?;
    // No request can be on its way to etcd through a version that leads here.
    let is_settled = !record.resources.is_empty()
        && record
            .resources
            .values()
            .all(|it| it.phase > Phase::Draining);
    for (name, entry) in &record.resources {
        if !crds
            .iter()
            .any(|crd| crd.name() == name && crd.uid() == entry.uid)
        {
            forget(group, lock, name, entry).await?;
        }
    }

    let mut new = Vec::new();
    let mut floor = 0;
    for crd in crds {
        if record.entry(crd).is_none() && !crd.served().is_empty() {
            let phase = first_phase(group, crd, routes, is_settled).await?;
            new.push((crd.name().to_owned(), Entry::new(crd, phase)));
            floor = floor.max(objects::floor_above(crd.revision()));
        }
    }
    if new.is_empty() {
        return Ok(());
    }
    if new.iter().any(|(_, entry)| entry.phase == Phase::Done) {
        tokio::time::sleep(REPLICAS_LEARN).await;
    }
    lock.update_above(floor, |record| record.resources.extend(new.clone()))
        .await
}

/// Marks the CRDs whose objects are in the store, and then lets clients in.
pub(super) async fn open(group: &Group, lock: &Lock, crds: &[Arc<Crd>]) -> Result<()> {
    let record = lock.read().await?;
    let in_store: Vec<_> = crds
        .iter()
        .filter(|crd| record.phase(crd) > Some(Phase::Copying))
        .collect();
    let unmarked = in_store.iter().filter(|crd| !crd.is_adopted());
    let marks = unmarked
        .map(|crd| crd.set_adopted(&group.cluster, true))
        .collect();
    several_at_once(marks).await?;
    if in_store
        .iter()
        .all(|crd| record.entry(crd).is_some_and(|entry| entry.is_open))
    {
        return Ok(());
    }
    let open_all = |record: &mut Record| {
        for crd in &in_store {
            record
                .resources
                .entry(crd.name().into())
                .and_modify(|entry| entry.is_open = true);
        }
    };
    lock.update(open_all).await
}

/// Objects that were served stay if their CRD went without its finalizer, or this is another cluster. They come
/// back with the CRD, as they do in etcd.
async fn forget(group: &Group, lock: &Lock, name: &str, entry: &Entry) -> Result<()> {
    let store = group.storage.raw(name);
    if entry.phase == Phase::Copying {
        objects::discard(&store).await?;
    }
    if objects::is_empty(&store).await? {
        let delete = |record: &mut Record| {
            record.resources.remove(name);
            record.deleted.insert(name.into());
        };
        lock.update(delete).await
    } else if entry.phase != Phase::Done {
        let done = Entry {
            phase: Phase::Done,
            ..entry.clone()
        };
        lock.update(|record| drop(record.resources.insert(name.into(), done.clone())))
            .await
    } else {
        Ok(())
    }
}

async fn first_phase(group: &Group, crd: &Crd, routes: &Routes, is_settled: bool) -> Result<Phase> {
    let local = routes.local_version(crd);
    // Replicas with `--crd` may still be writing to the store.
    let is_served_by_flag =
        local.is_none() && routes.adopted().is_empty() && !crd.needs_conversion();
    if !is_served_by_flag && objects::is_empty(&group.storage.raw(crd.name())).await? {
        let was_never_in_etcd = is_settled && local.is_none() && crd.is_unchanged();
        return Ok(if was_never_in_etcd {
            Phase::Done
        } else {
            Phase::Copying
        });
    }
    // The store served them with `--crd`, or before the cluster was rebuilt. etcd has none, or it would be held.
    Ok(Phase::Draining)
}
