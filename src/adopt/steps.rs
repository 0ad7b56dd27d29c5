//! Carries out the steps that the [plan](super::plan) chooses. Each can be repeated, and cut off at any point.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{
    Group,
    cleanup::{Cleaned, Cleanup},
    crd::Crd,
    enrol, etcd_version, exemption,
    moving::{Drains, check_switch, switch},
    objects,
    plan::{Observed, Step},
    probe,
    record::{Entry, GroupState, Lock, Phase, Record},
    release::give_back,
    routes::{self, Claim},
    seal,
};
use crate::{
    cluster::untyped::Result,
    install::release_owner_name,
    protect::{
        dependents::TemporaryOwner,
        uninstall::{self, Cure},
    },
};

/// For every kube-apiserver, and every replica, to hear of a change.
const OTHERS_NOTICE: Duration = Duration::from_secs(1);

/// What one process remembers from step to step. Losing it only makes a move take longer.
pub(super) struct StepRunner {
    group: Arc<Group>,
    pub drains: Drains,
    pub is_starting: bool,
    is_cleaning_unfinished: bool,
    last_warning: String,
}

impl StepRunner {
    pub(super) fn new(group: Arc<Group>) -> Self {
        Self {
            group,
            drains: Drains::default(),
            is_starting: true,
            is_cleaning_unfinished: false,
            last_warning: String::new(),
        }
    }

    pub(super) async fn take(
        &mut self,
        step: &Step,
        observed: &Observed,
        lock: &Lock,
    ) -> Result<()> {
        let group = &*self.group.clone();
        let (cluster, name) = (&group.cluster, &group.name);
        let Observed {
            crds,
            routes,
            record,
            ..
        } = observed;
        let named = |names: &[String]| -> Vec<&Crd> {
            crds.iter()
                .map(Arc::as_ref)
                .filter(|crd| names.iter().any(|name| name == crd.name()))
                .collect()
        };
        match step {
            Step::RemoveProbe => probe::remove(group).await?,
            Step::DoubtDatabase => group.hold.doubt(),
            Step::Enrol => enrol::enrol(group, lock, crds, routes).await?,
            Step::Open => enrol::open(group, lock, crds).await?,
            Step::Route {
                drain_again,
                take_versions,
                give_up_versions,
            } => {
                for crd in named(drain_again) {
                    self.drain_again(lock, crd).await?;
                }
                self.route(&lock.read().await?, take_versions, give_up_versions)
                    .await?;
            }
            Step::Seal(names) => self.seal(record, &named(names)).await?,
            Step::UpdateNames(names) => {
                for crd in named(names) {
                    seal::update_names(cluster, crd, crds.iter().map(Arc::as_ref)).await?;
                }
            }
            Step::CheckSwitch(names) => check_switch(group, record, &named(names), routes).await?,
            Step::Switch(names) => {
                switch(
                    group,
                    lock,
                    &named(names),
                    routes,
                    &group.claim(record).await?,
                )
                .await?;
                named(names)
                    .into_iter()
                    .for_each(|crd| self.drains.begin(group, crd, true));
                // Clients are waiting.
                enrol::open(group, lock, crds).await?;
            }
            // A pass that fails is followed by ever longer pauses, which would hold up a release.
            Step::ApplyPolicies | Step::DeletePolicies => {
                if let Err(failure) = self.keep_policies(*step == Step::ApplyPolicies).await {
                    tracing::warn!(
                        "{name}: cannot keep the policies that protect the group: {failure}"
                    );
                }
            }
            Step::DeleteObjects(names) => {
                for crd in named(names) {
                    self.delete_objects(lock, record, crd).await?;
                }
            }
            Step::EmptyEtcd(names) => {
                self.empty_etcd(lock, &named(names), &observed.kubernetes_version)
                    .await?;
                // The APIServices say whether the move is over.
                let versions = Vec::from_iter(routes.adopted().into_iter().map(String::from));
                self.route(&lock.read().await?, &versions, &[]).await?;
            }
            Step::ConfirmSeal(crd) => {
                for crd in named(std::slice::from_ref(crd)) {
                    self.confirm_seal(lock, crd, &observed.kubernetes_version)
                        .await?;
                }
            }

            Step::Freeze => {
                tracing::info!("{name}: refusing requests while `release` moves it back to etcd");
                lock.update(|record| record.state = GroupState::Frozen)
                    .await?;
            }
            Step::NoteReleased => {
                lock.update(|record| record.state = GroupState::Released)
                    .await?
            }
            Step::WithdrawRelease => {
                tracing::warn!("{name}: `release` has fallen silent, so the group stays adopted");
                routes
                    .withdraw_release(cluster, name, routes.heartbeat())
                    .await?;
                // Each dependent that has this owner still has its old one too.
                TemporaryOwner::delete(cluster, &release_owner_name(name)).await?;
            }
            Step::TakeBack => {
                tracing::info!("{name}: the release was given up; serving again");
                lock.update(Record::take_back).await?;
            }
            Step::FinishRelease => {
                tracing::warn!(
                    "{name}: `release` has fallen silent after moving the objects; run it again to tidy up"
                );
                give_back(cluster, name, crds).await?;
            }
            Step::StartOver => {
                for resource in record.resources.keys() {
                    objects::discard(&group.storage.raw(resource)).await?;
                }
                lock.update(Record::start_over).await?;
            }
            Step::AskForRelease => {
                self.warn_once(format!(
                    "{name}: `release` was interrupted where there is no way back; run it again"
                ));
            }
            Step::StayOut => {
                self.is_starting = false;
                self.warn_once(format!(
                    "{name} has been released, so --adopt leaves it in etcd; to adopt it again, remove the annotation \
                     {} from its APIServices and restart the server",
                    routes::RELEASE
                ));
            }
            Step::Rest(_) => {}
        }
        Ok(())
    }

    async fn drain_again(&mut self, lock: &Lock, crd: &Crd) -> Result<()> {
        let drain_again = |entry: &mut Entry| {
            entry.drain_again();
            // A restored etcd gives its revisions out again.
            if !crd.is_adopted() {
                entry.copied_until = 0;
            }
        };
        lock.update_entry(crd, drain_again).await?;
        self.drains.forget(crd);
        Ok(())
    }

    async fn route(&mut self, record: &Record, take: &[String], give_up: &[String]) -> Result<()> {
        let group = &self.group;
        let claim = Claim {
            may_redirect: self.is_starting,
            ..group.claim(record).await?
        };
        for version in take {
            claim.take(&group.cluster, version).await?;
        }
        for version in give_up {
            // Until every kube-apiserver has stopped serving the version, one might do so from etcd.
            sleep(OTHERS_NOTICE).await;
            routes::give_up(&group.cluster, &group.name, version).await?;
        }
        self.is_starting = false;
        Ok(())
    }

    async fn seal(&self, record: &Record, crds: &[&Crd]) -> Result<()> {
        let (cluster, name) = (&self.group.cluster, &self.group.name);
        if let Some(first) = crds.first() {
            seal::enforce_policy(cluster, name, first).await?;
        }
        for crd in crds {
            etcd_version::close(cluster, crd).await?;
        }
        // An old copy of the CRD has been put back, and so perhaps have the webhooks of that time.
        if crds
            .iter()
            .any(|crd| crd.has_etcd_version && record.phase(crd) == Some(Phase::Done))
        {
            exemption::revoke(cluster, name).await?;
        }
        Ok(())
    }

    async fn keep_policies(&self, are_needed: bool) -> Result<()> {
        let Group {
            cluster,
            name,
            destination,
            ..
        } = &*self.group;
        if are_needed {
            seal::apply_policy(cluster, name).await?;
            uninstall::forbid(cluster, name, &destination.service, Cure::Release).await
        } else {
            seal::delete_policy(cluster, name).await?;
            uninstall::allow(cluster, name).await
        }
    }

    async fn delete_objects(&self, lock: &Lock, record: &Record, crd: &Crd) -> Result<()> {
        let Some(entry) = record.entry(crd) else {
            return Ok(());
        };
        // Kubernetes waits for the finalizers of the copies in etcd too, which no operator can reach.
        let has_copies = entry.phase != Phase::Copying
            && (entry.phase != Phase::Done || !entry.conflicts.is_empty());
        if has_copies {
            lock.update_entry(crd, Entry::discard_copies).await?;
        }
        let store = self.group.storage.raw(crd.name());
        objects::delete_all(&store).await?;
        // The other replicas have to stop creating objects, and watchers have to hear of the deletions.
        sleep(OTHERS_NOTICE).await;
        if !has_copies && objects::is_empty(&store).await? {
            crd.set_adopted(&self.group.cluster, false).await?;
            seal::unseal(&self.group.cluster, crd).await?;
        }
        Ok(())
    }

    async fn empty_etcd(
        &mut self,
        lock: &Lock,
        crds: &[&Crd],
        kubernetes_version: &str,
    ) -> Result<()> {
        let group = &*self.group.clone();
        let Some(first) = crds.first() else {
            return Ok(());
        };
        seal::enforce_policy(&group.cluster, &group.name, first).await?;
        // Nothing is unsealed again while what stopped the last attempt still would.
        if std::mem::replace(&mut self.is_cleaning_unfinished, true) {
            exemption::grant(&group.cluster, &group.name).await?;
        }

        // One at a time, so that each is unsealed only while it is being worked on.
        let mut emptied = Vec::new();
        for &crd in crds {
            match group
                .with_etcd_version(crd, self.remove_copies(group, lock, crd))
                .await?
            {
                Cleaned::All { revision } => emptied.push((crd, revision)),
                Cleaned::UntilLateWrite => lock.update_entry(crd, Entry::drain_again).await?,
            }
        }
        self.is_cleaning_unfinished = false;
        exemption::revoke(&group.cluster, &group.name).await?;
        // Opening the way to etcd has shown that the seal works.
        lock.update(|record| record.seal_confirmed_on = kubernetes_version.into())
            .await?;
        for (crd, revision) in emptied {
            lock.update_entry(crd, |entry| {
                (entry.phase, entry.copied_until) = (Phase::Done, revision)
            })
            .await?;
            tracing::info!("{} has been adopted", crd.name());
        }
        Ok(())
    }

    async fn remove_copies(&mut self, group: &Group, lock: &Lock, crd: &Crd) -> Result<Cleaned> {
        if lock.read().await?.phase(crd) == Some(Phase::Draining) {
            self.drains.finish(group, lock, crd).await?;
        }
        let record = lock.read().await?;
        let Some(entry) = record.entry(crd) else {
            return Ok(Cleaned::UntilLateWrite);
        };
        let cleanup = Cleanup {
            group: &group.name,
            crd,
            until: entry.copied_until,
            except: &entry.conflicts,
            activity: Some(&group.activity),
        };
        cleanup.run(&group.cluster).await
    }

    async fn confirm_seal(&self, lock: &Lock, crd: &Crd, kubernetes_version: &str) -> Result<()> {
        let cluster = &self.group.cluster;
        let works = etcd_version::is_kept_shut_by_seal(cluster, crd).await;
        etcd_version::close(cluster, crd).await?;
        if !works? {
            tracing::error!(
                "{}: {}; release the group",
                self.group.name,
                etcd_version::SEAL_HAS_NO_EFFECT
            );
        }
        lock.update(|record| record.seal_confirmed_on = kubernetes_version.into())
            .await
    }

    fn warn_once(&mut self, warning: String) {
        if self.last_warning != warning {
            tracing::warn!("{warning}");
            self.last_warning = warning;
        }
    }
}
