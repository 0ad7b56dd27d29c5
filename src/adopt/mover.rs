//! The task that moves a group. It observes, asks the [plan](super::plan) for the next step, and takes that step.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, timeout};

use super::{
    Group, etcd_version,
    plan::{Observed, Pass, Step, next_step},
    record::{Lock, Phase},
    recovery,
    routes::{Release, Routes},
    signals::Signals,
    steps::StepRunner,
};
use crate::{
    base::error::ServerError,
    cluster::untyped::{Result, json::text},
    storage::Status,
};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A `release` that has written no heartbeat for this long has been killed.
const RELEASE_SILENCE: Duration = Duration::from_secs(30);

pub(super) struct Mover {
    group: Arc<Group>,
    /// Who this replica is to the others.
    identity: String,
    steps: StepRunner,
    /// What `release` last said, and when that was first seen.
    last_heartbeat: (Heartbeat, Instant),
}

type Heartbeat = (Option<Release>, Option<String>);

impl Mover {
    pub(super) fn new(group: Arc<Group>) -> Self {
        Self {
            identity: uuid::Uuid::new_v4().to_string(),
            steps: StepRunner::new(group.clone()),
            last_heartbeat: ((None, None), Instant::now()),
            group,
        }
    }

    /// Returns only if the server must stop.
    pub(super) async fn run(mut self, signals: Arc<Signals>) -> Result<(), ServerError> {
        let group = self.group.clone();
        loop {
            self.wait_until_trusted().await;
            tokio::select! {
                failure = self.make_passes(&signals) => return Err(failure),
                // Nothing may be removed from etcd, or concluded from the record, while the database is in doubt.
                () = group.hold.until(|status| *status != Status::Trusted) => {}
            }
            self.steps.drains.forget_all();
            group.close_etcd_version().await;
        }
    }

    async fn wait_until_trusted(&self) {
        let (group, hold) = (&self.group, &self.group.hold);
        loop {
            hold.until(|status| matches!(status, Status::Trusted | Status::Held(_)))
                .await;
            if hold.state().status == Status::Trusted {
                return;
            }
            if let Err(failure) = self.seal_while_held().await {
                tracing::warn!("{}: cannot seal the CRDs: {failure}", group.name);
            }
            let _ = timeout(
                LONGEST_PAUSE,
                hold.until(|status| *status == Status::Trusted),
            )
            .await;
        }
    }

    /// Seals what a killed server left open. It goes by the cluster alone, since the record may be wrong.
    async fn seal_while_held(&self) -> Result<()> {
        let group = &self.group;
        if Routes::read(&group.cluster, &group.name)
            .await?
            .release()
            .is_some()
        {
            return Ok(());
        }
        etcd_version::close_all(&group.cluster, &group.crds().await?).await
    }

    /// Returns only a failure that no further pass could cure.
    async fn make_passes(&mut self, signals: &Signals) -> ServerError {
        let pauses = || {
            ExponentialBuilder::new()
                .with_max_delay(LONGEST_PAUSE)
                .without_max_times()
                .with_jitter()
        };
        let mut after_failure = pauses().build();
        loop {
            let outcome = self.pass_under_lock(signals).await;
            self.group.close_etcd_version().await;
            let failure = outcome.as_ref().err().map(ToString::to_string);
            self.group
                .activity
                .set_failure(failure, &self.group.record.borrow());
            match outcome {
                Ok(rest) => {
                    after_failure = pauses().build();
                    let _ = timeout(rest, signals.woken.notified()).await;
                }
                Err(failure) if failure.is_fatal => return failure.into(),
                Err(failure) => {
                    let pause = after_failure.next().unwrap_or(LONGEST_PAUSE);
                    tracing::warn!(
                        "{}: {failure}; trying again in {pause:.0?}",
                        self.group.name
                    );
                    let _ = timeout(pause, signals.interrupted.notified()).await;
                }
            }
        }
    }

    /// One replica at a time makes a pass. An urgent change starts the pass again, unless clients are waiting for a switch.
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
                outcome = self.pass(&lock) => break outcome,
                failure = lock.hold() => break Err(failure),
                _ = interruption => {}
            }
        };
        lock.release().await;
        outcome
    }

    /// Gives how long to rest, or the last failure.
    async fn pass(&mut self, lock: &Lock) -> Result<Duration> {
        let mut pass = Pass::default();
        let mut last_failure = None;
        loop {
            let observed = self.observe(lock).await?;
            let step = next_step(&observed, &pass);
            if let Step::Rest(rest) = step {
                return last_failure.map_or(Ok(rest), Err);
            }
            match self.steps.take(&step, &observed, lock).await {
                Ok(()) => pass.succeeded.push(step),
                Err(failure) if failure.is_fatal => return Err(failure),
                Err(failure) => {
                    if let Some(earlier) = last_failure.replace(failure) {
                        tracing::warn!("{}: {earlier}", self.group.name);
                    }
                    pass.failed.push(step);
                }
            }
        }
    }

    async fn observe(&mut self, lock: &Lock) -> Result<Observed> {
        let group = self.group.clone();
        // The cluster is read before the record, since it is marked only after the record has been written.
        let crds = group.crds().await?;
        let routes = Routes::read(&group.cluster, &group.name).await?;
        let record = lock.read().await?;
        let draining = crds
            .iter()
            .filter(|crd| crd.is_sealed && record.phase(crd) == Some(Phase::Draining));
        let drain_time_left = draining
            .map(|crd| (crd.name().into(), self.steps.drains.time_left(&group, crd)))
            .collect();
        Ok(Observed {
            database_fits_cluster: recovery::objection(&group, &record, &crds, &routes)
                .await?
                .is_none(),
            is_release_silent: self.is_release_silent(&routes),
            is_starting: self.steps.is_starting,
            drain_time_left,
            kubernetes_version: text(&group.cluster.get("/version").await?["gitVersion"]).into(),
            crds,
            routes,
            record,
        })
    }

    fn is_release_silent(&mut self, routes: &Routes) -> bool {
        let heartbeat = (routes.release(), routes.heartbeat().map(str::to_owned));
        if self.last_heartbeat.0 != heartbeat {
            self.last_heartbeat = (heartbeat, Instant::now());
        }
        self.last_heartbeat.1.elapsed() > RELEASE_SILENCE
    }
}
