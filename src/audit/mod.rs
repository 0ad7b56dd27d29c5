//! Kubernetes' audit log, with kube-apiserver's flags and events.
//!
//! The [`policy`] chooses requests. Each gets a [`trail`], which hands its events to each [`sink`]: a [`log`], a
//! [`webhook`], or both.

mod log;
mod options;
mod policy;
mod response;
mod sink;
mod trail;
mod webhook;

use std::{sync::Arc, time::Duration};

pub(crate) use self::{
    options::AuditOptions,
    trail::{Arrival, Secrecy, Trail},
};
use self::{policy::Policy, sink::Sink};
use crate::{
    api::auth::User,
    base::{
        error::{Result, ServerError},
        room::Room,
    },
    semantics::codec,
};

/// For the copies of the responses that are being sent.
const RESPONSES_BYTES: usize = 32 << 20;
/// A sink that is down must not hold up the shutdown.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Auditor {
    policy: Policy,
    sinks: Vec<Sink>,
    responses: Arc<Room>,
}

impl Auditor {
    /// `None` if the flags ask for no auditing.
    pub(crate) async fn start(options: &AuditOptions) -> Result<Option<Arc<Self>>, ServerError> {
        options.check()?;
        let Some(file) = &options.audit_policy_file else {
            return Ok(None);
        };
        let policy = codec::document(file).and_then(|it| {
            Policy::parse(it).map_err(|why| ServerError::caused_by(file.display(), why))
        });
        let policy = policy
            .map_err(|error| ServerError::caused_by("cannot use --audit-policy-file", error))?;
        let mut sinks = Vec::new();
        if let Some(path) = &options.audit_log_path {
            let max_bytes = options
                .audit_log_truncate_enabled
                .then_some(options.audit_log_truncate_max_event_size);
            let (sink, outlet) = Sink::new(
                "log",
                options.audit_log_mode,
                options.audit_log_batch_buffer_size,
                max_bytes,
            );
            log::start(path, options, outlet)?;
            sinks.push(sink);
        }
        if let Some(path) = &options.audit_webhook_config_file {
            let max_bytes = options
                .audit_webhook_truncate_enabled
                .then_some(options.audit_webhook_truncate_max_event_size);
            let (sink, outlet) = Sink::new(
                "webhook",
                options.audit_webhook_mode,
                options.audit_webhook_batch_buffer_size,
                max_bytes,
            );
            webhook::start(path, options, outlet).await?;
            sinks.push(sink);
        }
        Ok(Some(Arc::new(Self {
            policy,
            sinks,
            responses: Room::new(|| RESPONSES_BYTES),
        })))
    }

    /// `None` if the policy leaves the request out.
    pub(crate) async fn begin(
        self: &Arc<Self>,
        arrival: Arrival<'_>,
    ) -> Result<Option<Box<Trail>>> {
        let Some(verdict) = self
            .policy
            .evaluate(arrival.user.unwrap_or(&User::default()), arrival.attributes)
        else {
            return Ok(None);
        };
        Ok(Some(Box::new(
            Trail::begin(self.clone(), verdict, arrival).await?,
        )))
    }

    /// Call it once the requests have ended.
    pub(crate) async fn flush(&self) {
        let flushes = futures::future::join_all(self.sinks.iter().map(Sink::flush));
        if tokio::time::timeout(FLUSH_TIMEOUT, flushes).await.is_err() {
            tracing::error!("stopping with audit events that could not be written");
        }
    }
}
