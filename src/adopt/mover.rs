//! Takes a group from wherever it is to where it should be.
//!
//! A pass looks at the CRDs, the APIServices and the record, and does whatever is missing, the urgent things first.
//! Any pass can be cut off at any point, by a change in the cluster or by `kill -9`, and the next one goes on.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{sleep, timeout};

use super::{
    Group,
    cleanup::{self, Cleaned, Cleanup},
    crd::Crd,
    door, enrol, exemption,
    failure::Result,
    guard,
    moving::{Drains, check_switch, switch},
    objects, probe,
    record::{Entry, Lock, Phase, Record, Standing},
    routes::{self, Claim, Release, Routes},
    signals::Signals,
};
use crate::base::error::ServerError;

/// How long until the next pass, if nothing happens: while something is left to do, and when nothing is.
const SOON: Duration = Duration::from_secs(3);
const SELDOM: Duration = Duration::from_secs(600);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Mover {
    group: Arc<Group>,
    /// Who we are to the other replicas.
    identity: String,
    drains: Drains,
    /// Some things are done only as a server starts, so that two installations cannot fight over them.
    is_starting: bool,
}

impl Mover {
    pub(super) fn new(group: Arc<Group>) -> Self {
        Self { group, identity: uuid::Uuid::new_v4().to_string(), drains: Drains::default(), is_starting: true }
    }

    /// Returns only if the server must stop.
    pub(super) async fn run(mut self, signals: Arc<Signals>) -> Result<(), ServerError> {
        let pauses = || ExponentialBuilder::new().with_max_delay(LONGEST_PAUSE).without_max_times().with_jitter();
        let mut after_failure = pauses().build();
        loop {
            match self.pass_under_lock(&signals).await {
                Ok(rest) => {
                    after_failure = pauses().build();
                    let _ = timeout(rest, signals.woken.notified()).await;
                }
                Err(failure) if failure.is_fatal => return Err(failure.into()),
                Err(failure) => {
                    let pause = after_failure.next().unwrap_or(LONGEST_PAUSE);
                    tracing::warn!("{}: {failure}; trying again in {pause:.0?}", self.group.name);
                    let _ = timeout(pause, signals.interrupted.notified()).await;
                }
            }
        }
    }

    /// Gives how long to rest.
    async fn pass_under_lock(&mut self, signals: &Signals) -> Result<Duration> {
        let group = self.group.clone();
        let lock = group.records.lock(&self.identity).await?;
        let outcome = loop {
            signals.clear();
            let interruption = async {
                signals.interrupted.notified().await;
                group.switching.lock().await
            };
            tokio::select! {
                outcome = self.pass(&group, &lock) => break outcome,
                failure = lock.hold() => break Err(failure),
                _ = interruption => {}
            }
        };
        lock.release().await;
        outcome
    }

    async fn pass(&mut self, group: &Group, lock: &Lock) -> Result<Duration> {
        let crds = group.crds().await?;
        let routes = Routes::read(&group.cluster, &group.name).await?;
        if routes.has_probe {
            probe::remove(group).await?;
        }
        if !self.is_ours_to_serve(group, lock, &crds, &routes).await? {
            self.is_starting = false;
            return Ok(SELDOM);
        }
        let record = lock.read().await?;
        enrol::check_database(group, &record, &crds, &routes)?;
        enrol::enrol(group, lock, &crds, &routes).await?;
        enrol::open(group, lock, &crds).await?;

        let claim = Claim { may_redirect: self.is_starting, ..group.claim(&record) };
        self.route(group, lock, &crds, &routes, &claim).await?;
        self.is_starting = false;
        let switched = self.switch_new_crds(group, lock, &crds, &claim).await?;
        keep_guard(group, &lock.read().await?).await;
        let is_deleting = delete_with_crds(group, lock, &crds).await?;

        let draining = in_phase(&lock.read().await?, &crds, Phase::Draining);
        if !draining.is_empty() {
            self.drains.run(group, lock, &draining).await?;
        }
        let is_clean = clean(group, lock, &crds).await?;
        switched?;
        if is_deleting || !is_clean {
            return Ok(SOON);
        }
        if routes.release().is_some() {
            tracing::info!("{}: refusing requests while `release` moves it back to etcd", group.name);
            lock.update(|record| record.standing = Standing::Frozen).await?;
        }
        Ok(SELDOM)
    }

    /// Follows what `release` says. False while it is at work, and afterwards.
    async fn is_ours_to_serve(&self, group: &Group, lock: &Lock, crds: &[Arc<Crd>], routes: &Routes) -> Result<bool> {
        let record = lock.read().await?;
        match (record.standing, routes.release()) {
            (Standing::Adopted | Standing::Frozen, Some(Release::Done)) => {
                lock.update(|record| record.standing = Standing::Released).await?;
            }
            (Standing::Adopted, _) => return Ok(true),
            (Standing::Frozen, Some(_)) => return Ok(false),
            (Standing::Frozen, None) => {
                // It was stopped by hand. Its copies would come back as objects, after these had been deleted.
                if crds.iter().any(|crd| crd.has_door) {
                    cleanup::remove_all(&group.cluster, &group.name, crds).await?;
                    exemption::revoke(&group.cluster, &group.name).await?;
                    for crd in crds {
                        door::close(&group.cluster, crd).await?;
                    }
                }
                tracing::info!("{}: the release was given up; serving again", group.name);
                lock.update(|record| record.standing = Standing::Adopted).await?;
                return Ok(true);
            }
            // `release` takes the CRDs' finalizers off last, so without them it has finished.
            (Standing::Released, None) if self.is_starting && !crds.iter().any(|crd| crd.is_adopted()) => {
                for name in record.resources.keys() {
                    objects::discard(&group.storage.raw(name)).await?;
                }
                let start_over = |record: &mut Record| {
                    record.resources.clear();
                    record.deleted.clear();
                    record.standing = Standing::Adopted;
                };
                return lock.update(start_over).await.map(|()| true);
            }
            (Standing::Released, _) => {}
        }
        if self.is_starting || record.standing != Standing::Released {
            tracing::warn!(
                "{} has been released, so --adopt leaves it in etcd; to adopt it again, remove the annotation {} \
                 from its APIServices and restart the server",
                group.name,
                routes::RELEASE
            );
        }
        Ok(false)
    }

    /// Makes every served version lead here, and no other.
    async fn route(
        &mut self,
        group: &Group,
        lock: &Lock,
        crds: &[Arc<Crd>],
        routes: &Routes,
        claim: &Claim<'_>,
    ) -> Result<()> {
        let record = lock.read().await?;
        let mut versions = BTreeSet::new();
        for crd in crds {
            versions.extend(crd.served());
            // A version is new, or its APIService was deleted by force.
            if record.phase(crd) > Some(Phase::Copying) && routes.local_version(crd).is_some() {
                lock.update_entry(crd, Entry::drain_again).await?;
                self.drains.forget(crd);
            }
        }
        for &version in &versions {
            let mut phases = crds.iter().filter(|crd| crd.served().contains(&version)).map(|crd| record.phase(crd));
            // If one CRD of the version has left etcd, the others get 503 until they have, since etcd would show it empty.
            let waits_for_copy = routes.is_local(version) && phases.all(|phase| phase == Some(Phase::Copying));
            if !waits_for_copy {
                claim.take(&group.cluster, version).await?;
            }
        }
        for version in routes.adopted() {
            if !versions.contains(version) {
                // Until every kube-apiserver has stopped serving it, one might do so from etcd.
                sleep(Duration::from_secs(1)).await;
                routes::give_up(&group.cluster, &group.name, version).await?;
            }
        }
        Ok(())
    }

    /// The inner failure is of a switch that could not begin, which must not hold up the CRDs that have been moved.
    async fn switch_new_crds(
        &mut self,
        group: &Group,
        lock: &Lock,
        crds: &[Arc<Crd>],
        claim: &Claim<'_>,
    ) -> Result<Result<()>> {
        let record = lock.read().await?;
        let copying = in_phase(&record, crds, Phase::Copying);
        if copying.is_empty() {
            return Ok(Ok(()));
        }
        let routes = Routes::read(&group.cluster, &group.name).await?;
        if let Err(failure) = check_switch(group, &record, &copying, &routes).await {
            return if failure.is_fatal { Err(failure) } else { Ok(Err(failure)) };
        }
        switch(group, lock, &copying, &routes, claim).await?;
        copying.iter().for_each(|crd| self.drains.switched(crd));
        enrol::open(group, lock, crds).await.map(Ok)
    }
}

fn in_phase<'a>(record: &Record, crds: &'a [Arc<Crd>], phase: Phase) -> Vec<&'a Crd> {
    crds.iter().map(Arc::as_ref).filter(|crd| record.phase(crd) == Some(phase)).collect()
}

async fn keep_guard(group: &Group, record: &Record) {
    let guarded = match record.resources.is_empty() {
        true => guard::take_down(&group.cluster, &group.name).await,
        false => guard::put_up(&group.cluster, &group.name, &group.destination).await,
    };
    // The finalizers protect the objects. This only adds an explanation, and not every cluster has policies.
    if let Err(failure) = guarded {
        tracing::warn!("{}: cannot keep the policy that refuses to uninstall the server: {failure}", group.name);
    }
}

/// Deletes the objects of CRDs that are being deleted. Whether any are left, held by their finalizers.
async fn delete_with_crds(group: &Group, lock: &Lock, crds: &[Arc<Crd>]) -> Result<bool> {
    let record = lock.read().await?;
    let mut any_left = false;
    for crd in crds {
        let Some(entry) = record.entry(crd).filter(|_| crd.is_terminating()) else { continue };
        // Kubernetes waits for the finalizers of the copies in etcd too, which no operator can reach.
        if entry.phase != Phase::Copying && (entry.phase != Phase::Done || !entry.conflicts.is_empty()) {
            lock.update_entry(crd, Entry::discard_copies).await?;
        }
        let store = group.storage.raw(crd.name());
        objects::delete_all(&store).await?;
        // For the other replicas to stop creating, and for watchers to hear of the deletions.
        sleep(Duration::from_secs(1)).await;
        if objects::is_empty(&store).await? {
            crd.set_adopted(&group.cluster, false).await?;
        } else {
            any_left = true;
        }
    }
    Ok(any_left)
}

/// Takes CRDs from [`Phase::Cleaning`] to [`Phase::Done`]. False if one has gone back a phase instead.
async fn clean(group: &Group, lock: &Lock, crds: &[Arc<Crd>]) -> Result<bool> {
    let record = lock.read().await?;
    let cleaning = in_phase(&record, crds, Phase::Cleaning);
    for &crd in &cleaning {
        let Some(entry) = record.entry(crd) else { continue };
        let cleanup = Cleanup { group: &group.name, crd, until: entry.copied_until, except: &entry.conflicts };
        if cleanup.run(&group.cluster).await? == Cleaned::UntilLateWrite {
            return lock.update_entry(crd, Entry::drain_again).await.map(|()| false);
        }
    }
    if !cleaning.is_empty() {
        exemption::revoke(&group.cluster, &group.name).await?;
    }
    for &crd in &cleaning {
        door::close(&group.cluster, crd).await?;
        lock.update_entry(crd, |entry| entry.phase = Phase::Done).await?;
        tracing::info!("{} has been adopted", crd.name());
    }
    // Put back with an old copy of the CRD.
    for crd in in_phase(&record, crds, Phase::Done) {
        if crd.has_door {
            exemption::revoke(&group.cluster, &group.name).await?;
            door::close(&group.cluster, crd).await?;
        }
    }
    Ok(true)
}
