//! A lock for each key, shared by all replicas: a Lease that exists while it is held.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ObjectMeta, PostParams, Preconditions},
};
use kube_delegate::{Error, Result, ServerError};
use tokio::time::{Instant, sleep, timeout, timeout_at};

pub(crate) struct Locks {
    leases: Api<Lease>,
    duration: Duration,
}

impl Locks {
    pub(crate) fn new(
        client: &Client,
        namespace: &str,
        duration: Duration,
    ) -> Result<Self, ServerError> {
        if !(1..=3600).contains(&duration.as_secs()) || duration.subsec_nanos() != 0 {
            return Err(ServerError::new(
                "--lock-duration must be whole seconds, from 1s to 1h",
            ));
        }
        Ok(Self {
            leases: Api::namespaced(client.clone(), namespace),
            duration,
        })
    }

    /// Runs `work` under the lock. If someone else has it, or it is lost and `work` dropped, the result is a 409.
    pub(crate) async fn hold<T>(
        &self,
        key: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (name, holder) = (format!("lock-{key}"), uuid::Uuid::new_v4().to_string());
        let deadline = self.deadline();
        if !self
            .take(&name, &holder, true)
            .await
            .map_err(Error::internal)?
        {
            return Err(Error::conflict("another operation on it is in progress"));
        }
        let result = tokio::select! {
            biased;
            () = self.keep(&name, &holder, deadline) => Err(Error::conflict("its lock was lost; repeat the call")),
            result = work => result,
        };
        if !matches!(
            timeout(self.duration / 5, self.release(&name, &holder)).await,
            Ok(Ok(()))
        ) {
            tracing::warn!(
                lease = name,
                "cannot release a lock, so it is left to expire"
            );
        }
        result
    }

    /// When a holder that renews now must stop, which is before anyone else may start.
    fn deadline(&self) -> Instant {
        Instant::now() + self.duration * 4 / 5
    }

    /// Renews the lock, and returns when it can no longer be counted on.
    async fn keep(&self, name: &str, holder: &str, mut deadline: Instant) {
        while Instant::now() < deadline {
            let renewal = async {
                sleep(self.duration / 5).await;
                (self.deadline(), self.take(name, holder, false).await)
            };
            match timeout_at(deadline, renewal).await {
                Ok((next, Ok(true))) => deadline = next,
                Ok((_, Err(error))) => tracing::warn!(lease = name, %error, "cannot renew a lock"),
                Ok((_, Ok(false))) | Err(_) => return,
            }
        }
    }

    /// Writes the Lease if it is `holder`'s or, the `first` time, nobody's. Tells whether it did.
    async fn take(&self, name: &str, holder: &str, first: bool) -> kube::Result<bool> {
        let spec = Some(LeaseSpec {
            holder_identity: Some(holder.into()),
            lease_duration_seconds: self.duration.as_secs().try_into().ok(),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let params = PostParams::default();
        let written = match self.leases.get_opt(name).await? {
            Some(lease) if is_held_by(&lease, holder) || first && has_expired(&lease) => {
                self.leases
                    .replace(name, &params, &Lease { spec, ..lease })
                    .await
            }
            None if first => {
                let metadata = ObjectMeta {
                    name: Some(name.into()),
                    ..ObjectMeta::default()
                };
                self.leases.create(&params, &Lease { metadata, spec }).await
            }
            _ => return Ok(false),
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            written => written.map(|_| true),
        }
    }

    async fn release(&self, name: &str, holder: &str) -> kube::Result<()> {
        while let Some(lease) = self
            .leases
            .get_opt(name)
            .await?
            .filter(|lease| is_held_by(lease, holder))
        {
            let unchanged = Preconditions {
                resource_version: lease.resource_version(),
                uid: lease.uid(),
            };
            match self
                .leases
                .delete(name, &DeleteParams::default().preconditions(unchanged))
                .await
            {
                // The last renewal was still on its way.
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                deleted => return deleted.map(drop),
            }
        }
        Ok(())
    }
}

fn is_held_by(lease: &Lease, holder: &str) -> bool {
    lease
        .spec
        .as_ref()
        .and_then(|spec| spec.holder_identity.as_deref())
        == Some(holder)
}

fn has_expired(lease: &Lease) -> bool {
    match &lease.spec {
        Some(LeaseSpec {
            renew_time: Some(renewed),
            lease_duration_seconds: Some(seconds),
            ..
        }) => Timestamp::now().duration_since(renewed.0).as_secs() >= i64::from(*seconds),
        _ => true,
    }
}
