//! What is known about a request in progress. Dropping it ends the request: it is counted and logged.

use std::sync::Arc;

use http::{HeaderValue, Method, header};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Level;

use super::{limits::Load, slots::Slot};
use crate::{
    api::{
        auth::{Attributes, User},
        store::Verb,
    },
    audit::Trail,
    base::{budget::Held, error::Error, object::non_empty, timing::Timing, unsent::Charge},
    catalogue::Resources,
    http::{
        Metrics,
        metrics::{InFlight, Labels, Name},
        render::reply::Reply,
        request::Request,
        transport::connection::Connection,
    },
    rest::Syntax,
};

/// The code of a request whose client went before there was an answer.
const CLIENT_GONE: u16 = 499;
/// These paths are told apart in metrics. Any other could be the caller's invention.
const KNOWN_PATHS: [&str; 8] = [
    "/apis",
    "/healthz",
    "/livez",
    "/readyz",
    "/metrics",
    "/version",
    "/openapi/v2",
    "/openapi/v3",
];

pub(crate) struct Record {
    pub connection: Arc<Connection>,
    pub started: Instant,
    /// When the response must have been sent. A watch has none.
    pub deadline: Option<Instant>,
    /// Until this fires, the client may take minutes to read on.
    pub patient_until: Option<CancellationToken>,
    pub user: Option<Arc<User>>,
    /// Who really called, if they are posing as `user`.
    pub impersonator: Option<Arc<User>>,
    pub code: u16,
    /// Why it failed, beyond what the caller was told.
    pub cause: Option<String>,
    pub slot: Option<Slot>,
    pub memory: Option<Held>,
    pub unsent: Option<Charge>,
    /// Only a request for a resource has it.
    pub timing: Option<Timing>,
    pub audit_id: HeaderValue,
    pub trail: Option<Box<Trail>>,
    metrics: Arc<Metrics>,
    request: Attributes,
    labels: Labels,
    mutating: bool,
    dry_run: bool,
    in_flight: Option<InFlight>,
}

impl Record {
    pub(crate) fn new(
        metrics: Arc<Metrics>,
        connection: Arc<Connection>,
        audit_id: HeaderValue,
    ) -> Self {
        Self {
            connection,
            started: Instant::now(),
            deadline: None,
            patient_until: None,
            user: None,
            impersonator: None,
            code: CLIENT_GONE,
            cause: None,
            slot: None,
            memory: None,
            unsent: None,
            timing: None,
            trail: None,
            metrics,
            audit_id,
            request: Attributes::default(),
            labels: Labels::default(),
            mutating: false,
            dry_run: false,
            in_flight: None,
        }
    }

    pub(crate) fn describe(&mut self, request: &Request, resources: &Resources) {
        let Request { head, query, info } = request;
        let request = &info.attributes;
        let applies = || {
            head.headers
                .get(header::CONTENT_TYPE)
                .is_some_and(|t| t.as_bytes().starts_with(b"application/apply-patch"))
        };
        let verb = match (info.verb, &head.method) {
            (Some(Verb::List), _) => "LIST",
            (Some(Verb::Watch), _) => "WATCH",
            (_, &Method::GET) => "GET",
            (_, &Method::POST) => "POST",
            (_, &Method::PUT) => "PUT",
            (_, &Method::PATCH) if applies() => "APPLY",
            (_, &Method::PATCH) => "PATCH",
            (_, &Method::DELETE) => "DELETE",
            _ => "other",
        };
        self.labels = match resources.find(request) {
            Some(served) => Labels {
                component: "apiserver",
                group: Name(request.group.clone()),
                // A Lookup's names are the caller's own text, so they are all counted as `*`.
                resource: Name(served.endpoint.definition.plural.as_str().into()),
                scope: match (request.name(), request.namespace()) {
                    _ if info.verb == Some(Verb::Create) => "resource",
                    ("", "") => "cluster",
                    ("", _) => "namespace",
                    _ => "resource",
                },
                subresource: Name(if served.endpoint.lookup.is_some() {
                    "".into()
                } else {
                    request.subresource.clone()
                }),
                verb,
                version: Name(request.version.clone()),
            },
            None => {
                let path = request.path().filter(|path| KNOWN_PATHS.contains(path));
                Labels {
                    subresource: Name(path.unwrap_or_default().into()),
                    verb,
                    ..Labels::default()
                }
            }
        };
        self.request = request.clone();
        self.mutating = info.is_mutating();
        self.dry_run = self.mutating && query.get("dryRun").is_some();
    }

    pub(crate) fn begin(&mut self, load: Load, slot: Option<Slot>, timing: Timing) {
        self.in_flight = Some(self.metrics.begin(load, &self.labels));
        self.slot = slot;
        self.timing = Some(timing);
    }

    pub(crate) fn user_name(&self) -> &str {
        self.user.as_ref().map_or("", |user| &user.name)
    }

    pub(super) fn is_delete(&self) -> bool {
        self.request.verb() == "delete"
    }

    pub(crate) fn refuse(&mut self, error: &Error, syntax: Syntax) -> Reply {
        self.cause = error.hidden_cause();
        Reply::refusal(error, syntax)
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let took = self.started.elapsed();
        let outside_sli = self
            .timing
            .as_ref()
            .map(Timing::time_outside_sli)
            .unwrap_or_default();
        // How long a stream lasts is up to its client.
        if self.patient_until.is_none() {
            self.metrics
                .record_service_level(&self.labels, took.saturating_sub(outside_sli));
        }
        self.metrics.record(
            std::mem::take(&mut self.labels),
            self.dry_run,
            self.code,
            took,
        );
        if let Some(expiry) = self.connection.peer.accepted_until() {
            self.metrics.record_client_certificate(expiry);
        }
        let request = &self.request;
        macro_rules! log {
            ($level:expr) => {
                tracing::event!(
                    target: "kube_delegate::request",
                    $level,
                    user = self.user.as_ref().map(|user| user.name.as_str()),
                    impersonator = self.impersonator.as_ref().map(|user| user.name.as_str()),
                    verb = request.verb(),
                    group = non_empty(request.group()),
                    resource = non_empty(request.resource()),
                    subresource = non_empty(request.subresource()),
                    namespace = non_empty(request.namespace()),
                    name = non_empty(request.name()),
                    path = request.path(),
                    code = self.code,
                    latency_us = took.as_micros() as u64,
                    audit_id = self.audit_id.to_str().ok(),
                    cause = self.cause.as_deref(),
                )
            };
        }
        match self.code {
            500.. => log!(Level::WARN),
            404 if !self.mutating => log!(Level::DEBUG),
            400.. => log!(Level::INFO),
            _ if self.mutating => log!(Level::INFO),
            _ => log!(Level::DEBUG),
        }
    }
}
