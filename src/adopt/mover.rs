//! Takes a group from wherever it is to where it should be.
//!
//! A pass looks at the CRDs, the APIServices and the record, and does whatever is missing, the urgent things first.
//! Any pass can be cut off at any point, by a change in the cluster or by `kill -9`, and the next one goes on.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{sleep, timeout};

use super::{
    Group,
    cleanup::{Cleaned, Cleanup},
    crd::Crd,
    door, enrol, exemption,
    moving::{Drains, check_switch, switch},
    objects, probe,
    record::{Entry, Lock, Phase, Record, Standing},
    recovery,
    release::{Follower, Next},
    routes::{self, Claim, Routes},
    seal,
    signals::Signals,
};
use crate::{
    base::error::ServerError,
    cluster::untyped::{Result, json::text},
    protect::uninstall::{self, Cure},
    storage::Status,
};

/// How long until the next pass, if nothing happens: while something is left to do, and when nothing is.
const SOON: Duration = Duration::from_secs(3);
const SELDOM: Duration = Duration::from_secs(600);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Mover {
    group: Arc<Group>,
    /// Who we are to the other replicas.
    identity: String,
    drains: Drains,
    release: Follower,
    /// Some things are done only as a server starts, so that two installations cannot fight over them.
    is_starting: bool,
    is_cleaning_unfinished: bool,
}

impl Mover {
    pub(super) fn new(group: Arc<Group>) -> Self {
        let identity = uuid::Uuid::new_v4().to_string();
        Self {
            group,
            identity,
            drains: Drains::default(),
            release: Follower::default(),
            is_starting: true,
            is_cleaning_unfinished: false,
        }
    }

    /// Returns only if the server must stop.
    pub(super) async fn run(mut self, signals: Arc<Signals>) -> Result<(), ServerError> {
        let group = self.group.clone();
        let pauses = || ExponentialBuilder::new().with_max_delay(LONGEST_PAUSE).without_max_times().with_jitter();
        let mut after_failure = pauses().build();
        loop {
            group.hold.until(|status| matches!(status, Status::Trusted | Status::Held(_))).await;
            if group.hold.state().status != Status::Trusted {
                if let Err(failure) = seal_while_held(&group).await {
                    tracing::warn!("{}: cannot seal the CRDs: {failure}", group.name);
                }
                let _ = timeout(LONGEST_PAUSE, group.hold.until(|status| *status == Status::Trusted)).await;
                continue;
            }
            let pass_and_rest = async {
                let outcome = self.pass_under_lock(&signals).await;
                group.close_open_door().await;
                match outcome {
                    Ok(rest) => {
                        after_failure = pauses().build();
                        let _ = timeout(rest, signals.woken.notified()).await;
                    }
                    Err(failure) if failure.is_fatal => return Err(failure),
                    Err(failure) => {
                        let pause = after_failure.next().unwrap_or(LONGEST_PAUSE);
                        tracing::warn!("{}: {failure}; trying again in {pause:.0?}", group.name);
                        let _ = timeout(pause, signals.interrupted.notified()).await;
                    }
                }
                Ok(())
            };
            tokio::select! {
                outcome = pass_and_rest => outcome?,
                // Nothing may be removed from etcd, or concluded from the record, while the database is in doubt.
                () = group.hold.until(|status| *status != Status::Trusted) => {
                    self.drains = Drains::default();
                    group.close_open_door().await;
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
        let record = lock.read().await?;
        if recovery::objection(group, &record, &crds, &routes).await?.is_some() {
            group.hold.doubt();
            return Ok(SOON);
        }
        match self.release.follow(group, lock, &crds, &routes, self.is_starting).await? {
            Next::Serve => {}
            Next::LookAgain => return Ok(Duration::ZERO),
            Next::Wait => return Ok(SOON),
            Next::StayOut => {
                self.is_starting = false;
                return Ok(SELDOM);
            }
        }
        enrol::enrol(group, lock, &crds, &routes).await?;
        enrol::open(group, lock, &crds).await?;
        let claim = Claim { may_redirect: self.is_starting, ..group.claim(&record).await? };
        self.route(group, lock, &crds, &routes, &claim).await?;
        self.is_starting = false;

        // A failure of either must not hold up the CRDs that have no need of it.
        let sealed = keep_sealed(group, &lock.read().await?, &crds).await;
        let switched = self.switch_new_crds(group, lock, &crds, &claim).await?;
        keep_policies(group, &lock.read().await?).await;
        let is_deleting = delete_with_crds(group, lock, &crds).await?;
        sealed?;
        // `release` removes such copies itself, with rights that the server may no longer have.
        let is_settled = |entry: &Entry| entry.phase == Phase::Done || entry.is_discarding_copies();
        if routes.release().is_some() && !is_deleting && lock.read().await?.resources.values().all(is_settled) {
            tracing::info!("{}: refusing requests while `release` moves it back to etcd", group.name);
            lock.update(|record| record.standing = Standing::Frozen).await?;
            return Ok(SOON);
        }
        let time_left = self.empty_etcd(group, lock, &crds).await?;
        switched?;
        if let Some(rest) = time_left.into_iter().chain(is_deleting.then_some(SOON)).min() {
            return Ok(rest);
        }
        confirm_seal(group, lock, &crds).await?;
        Ok(if routes.release().is_some() { SOON } else { SELDOM })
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
            // Clients have been able to write to etcd.
            if record.phase(crd) > Some(Phase::Copying) && !crd.is_sealed && routes.local_version(crd).is_some() {
                let drain_again = |entry: &mut Entry| {
                    entry.drain_again();
                    // A restored etcd gives its revisions out again.
                    if !crd.is_adopted() {
                        entry.copied_until = 0;
                    }
                };
                lock.update_entry(crd, drain_again).await?;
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
        copying.iter().for_each(|crd| self.drains.begin(group, crd, true));
        enrol::open(group, lock, crds).await.map(Ok)
    }

    /// Takes the CRDs whose drain is over to [`Phase::Done`]. Gives how long the next of the others has to wait.
    async fn empty_etcd(&mut self, group: &Group, lock: &Lock, crds: &[Arc<Crd>]) -> Result<Option<Duration>> {
        let record = lock.read().await?;
        let mut due = in_phase(&record, crds, Phase::Cleaning);
        let mut waits = Vec::new();
        for crd in in_phase(&record, crds, Phase::Draining) {
            match self.drains.time_left(group, crd) {
                Duration::ZERO => due.push(crd),
                left => waits.push(left),
            }
        }
        let Some(first) = due.first() else { return Ok(waits.into_iter().min()) };
        seal::enforce_policy(&group.cluster, &group.name, first).await?;
        // Nothing is unsealed again while what stopped the last attempt still would.
        if std::mem::replace(&mut self.is_cleaning_unfinished, true) {
            exemption::grant(&group.cluster, &group.name).await?;
        }

        // One at a time, so that each is unsealed only while it is being worked on.
        let mut emptied = Vec::new();
        for crd in due {
            match group.with_door(crd, self.remove_copies(group, lock, crd)).await? {
                Cleaned::All { revision } => emptied.push((crd, revision)),
                Cleaned::UntilLateWrite => {
                    lock.update_entry(crd, Entry::drain_again).await?;
                    waits.push(Duration::ZERO);
                }
            }
        }
        self.is_cleaning_unfinished = false;
        exemption::revoke(&group.cluster, &group.name).await?;
        // The door has shown that the seal works.
        let version = git_version(group).await?;
        lock.update(|record| record.seal_confirmed_on.clone_from(&version)).await?;
        for (crd, revision) in emptied {
            lock.update_entry(crd, |entry| (entry.phase, entry.copied_until) = (Phase::Done, revision)).await?;
            tracing::info!("{} has been adopted", crd.name());
        }
        Ok(waits.into_iter().min())
    }

    async fn remove_copies(&mut self, group: &Group, lock: &Lock, crd: &Crd) -> Result<Cleaned> {
        if lock.read().await?.phase(crd) == Some(Phase::Draining) {
            self.drains.finish(group, lock, crd).await?;
        }
        let record = lock.read().await?;
        let Some(entry) = record.entry(crd) else { return Ok(Cleaned::UntilLateWrite) };
        Cleanup { group: &group.name, crd, until: entry.copied_until, except: &entry.conflicts }
            .run(&group.cluster)
            .await
    }
}

fn in_phase<'a>(record: &Record, crds: &'a [Arc<Crd>], phase: Phase) -> Vec<&'a Crd> {
    crds.iter().map(Arc::as_ref).filter(|crd| record.phase(crd) == Some(phase)).collect()
}

/// Seals every CRD whose objects are in the store, and closes any door that has been left open.
async fn keep_sealed(group: &Group, record: &Record, crds: &[Arc<Crd>]) -> Result<()> {
    let cluster = &group.cluster;
    // Kubernetes cannot finish deleting a sealed CRD.
    let is_let_go = |crd: &Crd| crd.is_terminating() && !crd.is_adopted() && record.phase(crd) == Some(Phase::Done);
    let kept = crds.iter().filter(|crd| record.phase(crd) > Some(Phase::Copying) && !is_let_go(crd));
    let (sealed, open): (Vec<_>, Vec<_>) = kept.partition(|crd| crd.is_sealed && !crd.has_door);
    if let Some(first) = open.first() {
        seal::enforce_policy(cluster, &group.name, first).await?;
    }
    for crd in &open {
        door::close(cluster, crd).await?;
    }
    // An old copy of the CRD has been put back.
    if open.iter().any(|crd| crd.has_door && record.phase(crd) == Some(Phase::Done)) {
        exemption::revoke(cluster, &group.name).await?;
    }
    for crd in sealed {
        seal::update_names(cluster, crd, crds.iter().map(Arc::as_ref)).await?;
    }
    Ok(())
}

/// Closes the doors that a killed server left open. It goes by the cluster alone, since the record may be wrong.
async fn seal_while_held(group: &Group) -> Result<()> {
    if Routes::read(&group.cluster, &group.name).await?.release().is_some() {
        return Ok(());
    }
    door::close_all(&group.cluster, &group.crds().await?).await
}

/// Kubernetes does not promise that a seal works, so that is tried once on each version of it.
async fn confirm_seal(group: &Group, lock: &Lock, crds: &[Arc<Crd>]) -> Result<()> {
    let (record, version) = (lock.read().await?, git_version(group).await?);
    let adopted = in_phase(&record, crds, Phase::Done);
    let Some(crd) = adopted.first().filter(|_| record.seal_confirmed_on != version) else { return Ok(()) };
    let works = door::is_kept_shut_by_seal(&group.cluster, crd).await;
    door::close(&group.cluster, crd).await?;
    if !works? {
        tracing::error!("{}: {}; release the group", group.name, door::SEAL_HAS_NO_EFFECT);
    }
    lock.update(|record| record.seal_confirmed_on.clone_from(&version)).await
}

async fn git_version(group: &Group) -> Result<String> {
    Ok(text(&group.cluster.get("/version").await?["gitVersion"]).into())
}

async fn keep_policies(group: &Group, record: &Record) {
    let (cluster, name) = (&group.cluster, &group.name);
    let kept = async {
        if record.resources.is_empty() {
            seal::delete_policy(cluster, name).await?;
            return uninstall::allow(cluster, name).await;
        }
        // Until something has left etcd, the server can be uninstalled like any other.
        if record.resources.values().any(|entry| entry.phase > Phase::Copying) {
            seal::apply_policy(cluster, name).await?;
            uninstall::forbid(cluster, name, &group.destination.service, Cure::Release).await?;
        }
        Ok(())
    };
    if let Err(failure) = kept.await {
        tracing::warn!("{name}: cannot keep the policies that protect the group: {failure}");
    }
}

/// Deletes the objects of CRDs that are being deleted. Whether any CRD is still waiting for that.
async fn delete_with_crds(group: &Group, lock: &Lock, crds: &[Arc<Crd>]) -> Result<bool> {
    let record = lock.read().await?;
    let mut any_left = false;
    for crd in crds {
        let Some(entry) = record.entry(crd).filter(|_| crd.is_terminating()) else { continue };
        // Kubernetes waits for the finalizers of the copies in etcd too, which no operator can reach.
        let has_copies = entry.phase != Phase::Copying && (entry.phase != Phase::Done || !entry.conflicts.is_empty());
        if has_copies {
            lock.update_entry(crd, Entry::discard_copies).await?;
        }
        let store = group.storage.raw(crd.name());
        objects::delete_all(&store).await?;
        // For the other replicas to stop creating, and for watchers to hear of the deletions.
        sleep(Duration::from_secs(1)).await;
        if !has_copies && objects::is_empty(&store).await? {
            crd.set_adopted(&group.cluster, false).await?;
            seal::unseal(&group.cluster, crd).await?;
        } else {
            any_left = true;
        }
    }
    Ok(any_left)
}
