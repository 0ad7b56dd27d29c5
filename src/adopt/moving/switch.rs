//! Copies resources while they are in use, and then turns their APIServices to the store.
//!
//! Clients wait only from the switch until the last changes have been copied. Those come on watches that were
//! opened before, so the wait does not depend on how many objects there are.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use futures::{
    StreamExt,
    future::{try_join, try_join_all},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::copier::{Batches, Copier};
use crate::{
    adopt::{
        Group,
        crd::Crd,
        etcd_version, objects, preflight, probe,
        record::{Entry, Lock, Phase, Record},
        routes::{Claim, Routes},
        seal,
    },
    cluster::untyped::{Failure, Result, several_at_once},
};

/// A watch has caught up when it has had nothing for this long, or brings less than [`FEW_EVENTS`] at a time.
const CAUGHT_UP: Duration = Duration::from_millis(300);
const FEW_EVENTS: usize = 32;
/// Each kube-apiserver notices the switch by itself. All are taken to have once etcd has been still for this long.
const QUIET: Duration = Duration::from_secs(1);
/// A watch that has had nothing for this long is dead, since kube-apiserver drains a CRD for two minutes at most.
const DEAD_WATCH: Duration = Duration::from_secs(130);

/// Fails if a [`switch`] of `crds` could not be finished, or would do harm. It changes nothing but the policy
/// that the switch needs.
pub(in crate::adopt) async fn check_switch(
    group: &Group,
    record: &Record,
    crds: &[&Crd],
    routes: &Routes,
) -> Result<()> {
    let in_etcd: Vec<_> = crds
        .iter()
        .copied()
        .filter(|crd| !crd.is_sealed && routes.local_version(crd).is_some())
        .collect();
    if !in_etcd.is_empty() {
        preflight::check(group, &in_etcd).await?;
    }
    for &crd in crds {
        let Some(entry) = record.entry(crd) else {
            continue;
        };
        if way_to_etcd(crd, entry, routes) != etcd_version::NAME {
            crd.definition()?;
            seal::try_out(&group.cluster, crd).await?;
            etcd_version::try_out(&group.cluster, crd).await?;
        } else if entry.copied_until == 0 && crd.needs_conversion() {
            return Err(Failure::new(format!(
                "etcd may hold objects of {} in several versions, and no served version leads there to convert \
                 them; serve one that the group does not have yet",
                crd.name()
            )));
        }
    }
    if routes.adopted().is_empty() && !in_etcd.is_empty() {
        probe::check(group).await?;
    }
    match crds.first() {
        Some(crd) => seal::enforce_policy(&group.cluster, &group.name, crd).await,
        None => Ok(()),
    }
}

/// The version through which to copy. Once copies have been made, one that may lack fields must not replace them.
fn way_to_etcd<'a>(crd: &'a Crd, entry: &Entry, routes: &Routes) -> &'a str {
    let is_whole =
        |version: &&str| entry.copied_until == 0 || crd.served().first() == Some(version);
    routes
        .local_version(crd)
        .filter(|_| !crd.is_sealed)
        .filter(is_whole)
        .unwrap_or(etcd_version::NAME)
}

/// Takes `crds` from [`Phase::Copying`] to [`Phase::Draining`].
pub(in crate::adopt) async fn switch(
    group: &Group,
    lock: &Lock,
    crds: &[&Crd],
    routes: &Routes,
    claim: &Claim<'_>,
) -> Result<()> {
    let record = lock.read().await?;
    let mut live = Vec::new();
    // Only the etcd version leads to these, as after a crash in the middle of a switch.
    let mut unsure = Vec::new();
    for &crd in crds {
        let Some(entry) = record.entry(crd) else {
            continue;
        };
        let copier = Copier::new(group, lock, crd, entry, way_to_etcd(crd, entry, routes));
        if copier.uses_etcd_version() {
            unsure.push(copier)
        } else {
            live.push(copier)
        }
    }
    let watches = catch_up(&mut live).await?;
    lock.update(|record| save(record, &live, Phase::Copying))
        .await?;

    let _uninterrupted = group.switching.lock().await;
    let began = Instant::now();
    tracing::info!("{}: switching to the store", group.name);
    let mut copied = Vec::new();
    for (copier, saw_all) in follow_through_switch(group, claim, crds, live, watches).await? {
        if saw_all {
            copied.push(copier)
        } else {
            unsure.push(copier)
        }
    }
    for mut copier in unsure {
        // Whoever made the switch may have died before it ended the watches.
        seal::seal(&group.cluster, copier.crd).await?;
        sleep(QUIET).await;
        copier.use_etcd_version();
        group
            .with_etcd_version(copier.crd, copier.copy_all())
            .await?;
        copied.push(copier);
    }
    // No client has seen a later revision of etcd's than that of the last seal.
    let sealed_at = group
        .crds()
        .await?
        .iter()
        .map(|crd| crd.revision())
        .max()
        .unwrap_or_default();
    // Only a write of the record has a revision above all the copies.
    lock.update_above(objects::floor_above(sealed_at), |record| {
        save(record, &copied, Phase::Copying)
    })
    .await?;
    lock.update(|record| save(record, &copied, Phase::Draining))
        .await?;
    tracing::info!("{}: switched in {:.1?}", group.name, began.elapsed());
    Ok(())
}

fn save(record: &mut Record, copiers: &[Copier<'_>], phase: Phase) {
    for copier in copiers {
        if let Some(entry) = record.resources.get_mut(copier.crd.name()) {
            entry.phase = phase;
            entry.copied_until = copier.copied_until;
            entry.opened_at = record.revision;
        }
    }
}

/// Copies everything, and gives each resource's watch once all of them are up to date.
async fn catch_up(copiers: &mut [Copier<'_>]) -> Result<Vec<Batches>> {
    let mut behind = vec![true; copiers.len()];
    loop {
        for (copier, behind) in copiers.iter_mut().zip(&behind) {
            if *behind {
                copier.copy_all().await?;
            }
        }
        let backlogs: Vec<_> = copiers.iter_mut().map(copy_backlog).collect();
        let watches = try_join_all(backlogs).await?;
        behind = watches.iter().map(Option::is_none).collect();
        if !behind.contains(&true) {
            return Ok(watches.into_iter().flatten().collect());
        }
        sleep(QUIET).await;
    }
}

/// `None` if the watch ends first, as it does when the list took longer than etcd remembers.
async fn copy_backlog(copier: &mut Copier<'_>) -> Result<Option<Batches>> {
    let mut watch = copier.watch().await?;
    let mut small_batches = 0;
    while small_batches < 3 {
        let Ok(next) = timeout(CAUGHT_UP, watch.next()).await else {
            break;
        };
        let Some(events) = next else { return Ok(None) };
        small_batches = if events.len() < FEW_EVENTS {
            small_batches + 1
        } else {
            0
        };
        copier.copy_events(events).await?;
    }
    Ok(Some(watch))
}

/// Gives each copier back, with whether its watch lasted until kube-apiserver had finished the requests under way.
async fn follow_through_switch<'a>(
    group: &Group,
    claim: &Claim<'_>,
    crds: &[&Crd],
    copiers: Vec<Copier<'a>>,
    watches: Vec<Batches>,
) -> Result<Vec<(Copier<'a>, bool)>> {
    let last_write = Mutex::new(Instant::now());
    let is_draining = AtomicBool::new(false);
    let versions: BTreeSet<_> = crds.iter().flat_map(|crd| crd.served()).collect();
    let claims: Vec<_> = versions
        .into_iter()
        .map(|version| claim.take(&group.cluster, version))
        .collect();
    let seals: Vec<_> = copiers
        .iter()
        .map(|copier| seal::seal(&group.cluster, copier.crd))
        .collect();
    let switching = async {
        // In order, so that of two servers with different databases one gets them all.
        for claim in claims {
            claim.await?;
        }
        *last_write.lock() = Instant::now();
        loop {
            let quiet_at = *last_write.lock() + QUIET;
            if quiet_at <= Instant::now() {
                break;
            }
            sleep_until(quiet_at).await;
        }
        is_draining.store(true, Ordering::Relaxed);
        several_at_once(seals).await
    };
    let following = copiers.into_iter().zip(watches);
    let following: Vec<_> = following
        .map(|(copier, watch)| follow(copier, watch, &last_write, &is_draining))
        .collect();
    Ok(try_join(switching, try_join_all(following)).await?.1)
}

async fn follow<'a>(
    mut copier: Copier<'a>,
    mut watch: Batches,
    last_write: &Mutex<Instant>,
    is_draining: &AtomicBool,
) -> Result<(Copier<'a>, bool)> {
    while let Ok(next) = timeout(DEAD_WATCH, watch.next()).await {
        let Some(events) = next else {
            return Ok((copier, is_draining.load(Ordering::Relaxed)));
        };
        *last_write.lock() = Instant::now();
        copier.copy_events(events).await?;
        *last_write.lock() = Instant::now();
    }
    Ok((copier, false))
}
