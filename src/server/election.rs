//! Choosing the replica that runs the periodic tasks, through a Lease.
//!
//! Every write carries the resourceVersion that was read, so two replicas cannot both win. Expiry is
//! timed from when this replica last saw the Lease change, so clocks need not agree.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::{
        coordination::v1::{Lease, LeaseSpec},
        rbac::v1::PolicyRule,
    },
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, api::PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::policy_rule;
use crate::{
    base::{
        duration,
        error::{BoxError, ServerError, chain},
        flags::ArgExt,
    },
    install::program_name,
};

/// A cluster that does not answer must not hold up the shutdown.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Leader election")]
pub(crate) struct ElectionOptions {
    /// Run periodic tasks, if there are any, only on the replica that holds a Lease
    #[arg(long, switch = true)]
    leader_elect: bool,

    /// How long the other replicas wait for a silent leader
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration::parse)]
    leader_elect_lease_duration: Duration,

    /// How long a leader goes on without renewing the Lease
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    leader_elect_renew_deadline: Duration,

    /// How often to renew the Lease, or try for it
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration::parse)]
    leader_elect_retry_period: Duration,

    /// The name of the Lease [default: this program's]
    #[arg(long, value_name = "NAME")]
    leader_elect_resource_name: Option<String>,

    /// The namespace of the Lease [default: the pod's, or the kubeconfig's]
    #[arg(long, value_name = "NAMESPACE")]
    leader_elect_resource_namespace: Option<String>,
}

impl ElectionOptions {
    pub(crate) fn check(&self) -> Result<(), ServerError> {
        let (retry, renew) = (
            self.leader_elect_retry_period,
            self.leader_elect_renew_deadline,
        );
        if self.leader_elect
            && (retry.is_zero() || retry >= renew || renew >= self.leader_elect_lease_duration)
        {
            return Err(ServerError::new(
                "--leader-elect-retry-period, --leader-elect-renew-deadline and --leader-elect-lease-duration \
                 must be above zero, and each longer than the one before",
            ));
        }
        Ok(())
    }
}

pub(super) struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    options: ElectionOptions,
    /// The Lease as last read, and since when it has looked like that.
    observed: (LeaseSpec, Instant),
    /// When the last successful renewal was sent.
    renewed: Instant,
}

impl Election {
    /// `None` if election is turned off.
    pub(super) fn new(
        options: &ElectionOptions,
        client: kube::Client,
    ) -> Result<Option<Self>, ServerError> {
        if !options.leader_elect {
            return Ok(None);
        }
        options.check()?;
        let namespace = options
            .leader_elect_resource_namespace
            .as_deref()
            .unwrap_or(client.default_namespace());
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| program_name());
        Ok(Some(Self {
            leases: Api::namespaced(client.clone(), namespace),
            name: options
                .leader_elect_resource_name
                .clone()
                .unwrap_or_else(program_name),
            identity: format!("{host}_{}", uuid::Uuid::new_v4()),
            options: options.clone(),
            observed: (LeaseSpec::default(), Instant::now()),
            renewed: Instant::now(),
        }))
    }

    pub(super) fn rule() -> PolicyRule {
        policy_rule::<Lease>(&["get", "create", "update"])
    }

    /// Returns once this replica leads.
    pub(super) async fn acquire(&mut self) {
        while self.attempt().await != Some(true) {
            sleep(
                self.options
                    .leader_elect_retry_period
                    .mul_f64(1.0 + fastrand::f64() / 5.0),
            )
            .await;
        }
        tracing::info!(
            lease = self.name,
            identity = self.identity,
            "became the leader"
        );
    }

    /// Returns once this replica may no longer lead, which is before any other can start to.
    pub(super) async fn hold(&mut self) {
        loop {
            let deadline = self.renewed + self.options.leader_elect_renew_deadline;
            let renewal = async {
                sleep(self.options.leader_elect_retry_period).await;
                self.attempt().await
            };
            if let Ok(Some(false)) | Err(_) = timeout_at(deadline, renewal).await {
                return tracing::warn!(
                    lease = self.name,
                    "no longer the leader; stopping the periodic tasks"
                );
            }
        }
    }

    /// Lets another replica take over without waiting, if this one holds the Lease.
    pub(super) async fn release(&self) {
        let release = async {
            // A renewal that was dropped halfway may still arrive, and cause a conflict.
            while let Some(mut lease) = self.leases.get_opt(&self.name).await? {
                let Some(spec) = lease.spec.as_mut().filter(|spec| self.holds(spec)) else {
                    break;
                };
                spec.holder_identity = None;
                match self
                    .leases
                    .replace(&self.name, &PostParams::default(), &lease)
                    .await
                {
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    written => return written.map(drop),
                }
            }
            Ok(())
        };
        if let Err(error) = flatten(timeout(RELEASE_TIMEOUT, release).await) {
            tracing::warn!(lease = self.name, error, "cannot release the Lease");
        }
    }

    /// Whether this replica holds the Lease now, if that could be found out.
    async fn attempt(&mut self) -> Option<bool> {
        let claimed =
            flatten(timeout(self.options.leader_elect_renew_deadline, self.claim()).await);
        claimed
            .inspect_err(|error| tracing::warn!(lease = self.name, error, "cannot claim the Lease"))
            .ok()?
    }

    async fn claim(&mut self) -> kube::Result<Option<bool>> {
        let began = Instant::now();
        let found = self.leases.get_opt(&self.name).await?;
        let exists = found.is_some();
        let mut lease = found.unwrap_or_default();
        // Deleting a Lease does not stop its holder, so the last one seen still has to run out.
        let mut spec = lease.spec.take().unwrap_or_else(|| self.observed.0.clone());
        if spec != self.observed.0 {
            self.observed = (spec.clone(), Instant::now());
        }
        let now = MicroTime(Timestamp::now());
        if !self.holds(&spec) {
            let term = Duration::from_secs(
                spec.lease_duration_seconds
                    .unwrap_or(0)
                    .unsigned_abs()
                    .into(),
            );
            if spec
                .holder_identity
                .is_some_and(|holder| !holder.is_empty())
                && self.observed.1.elapsed() < term
            {
                return Ok(Some(false));
            }
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(
                spec.lease_transitions
                    .map_or(0, |count| count.saturating_add(1)),
            );
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(
            self.options
                .leader_elect_lease_duration
                .as_secs_f64()
                .ceil() as i32,
        );
        (lease.metadata.name, lease.spec) = (Some(self.name.clone()), Some(spec));
        let params = PostParams::default();
        let written = match exists {
            true => self.leases.replace(&self.name, &params, &lease).await,
            false => self.leases.create(&params, &lease).await,
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
            written => {
                self.observed = (written?.spec.unwrap_or_default(), Instant::now());
                self.renewed = began;
                Ok(Some(true))
            }
        }
    }

    fn holds(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }
}

fn flatten<T>(outcome: Result<kube::Result<T>, tokio::time::error::Elapsed>) -> Result<T, String> {
    outcome
        .map_err(BoxError::from)
        .and_then(|result| Ok(result?))
        .map_err(|error| chain(&*error))
}
