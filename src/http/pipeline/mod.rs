//! What every request goes through, in order:
//!
//! | Step | Decides | Where |
//! |---|---|---|
//! | identify | What is asked for, in RBAC's terms | `Request::identify` |
//! | authenticate | Who is asking | `access.rs` |
//! | audit | Whether it is recorded in the audit log | `audit.rs` |
//! | limit | Whether the server can take it, and for how long | `limits.rs` |
//! | authorize | Whether they may | `access.rs` |
//! | route | What answers it | `route.rs` |
//! | serve | The answer | `serve.rs`, `own_routes.rs` |
//! | record | Its metrics and its log line | `record.rs` |
//!
//! It is the order of `DefaultBuildHandlerChain` in
//! <https://github.com/kubernetes/apiserver/blob/master/pkg/server/config.go>.

mod access;
pub(super) mod arrival;
mod audit;
mod extra_routes;
pub(super) mod limits;
mod own_routes;
pub(super) mod record;
mod route;
mod serve;
mod slots;

use std::{panic::AssertUnwindSafe, pin::pin, sync::Arc};

pub(crate) use access::Access;
use axum::{Router, body::Body, response::Response};
pub(crate) use extra_routes::ExtraRoutes;
use futures::FutureExt;
use http::{HeaderName, HeaderValue, Method, Version, header, request::Parts};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, Either};
use hyper::body::Incoming;
use tokio::time::timeout_at;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use self::{limits::Limits, record::Record, serve::Authorized};
use super::{
    Metrics,
    render::reply::{Content, PIECE_BYTES, Reply},
    request::{Request, refusal_syntax},
    streams::handshake::move_token_to_authorization,
    transport::{connection::Connection, leftovers::Leftover, stalls::Stalls, streamed::Streamed},
};
use crate::{
    api::{admission::Admission, context::Context, store::Verb},
    audit::Auditor,
    base::{
        budget::Held,
        error::{Error, Result},
        timing::{Timing, timed_out},
        unsent::guarded,
    },
    catalogue::{Catalogue, ServedResource},
    cluster::ClusterVersion,
    rest::Call,
    storage::Storage,
};

const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");
/// A client can choose its Audit-Id, and it goes into the log.
const MAX_AUDIT_ID_BYTES: usize = 64;

pub(crate) struct Handler {
    pub access: Access,
    pub admission: Option<Arc<dyn Admission>>,
    pub auditor: Option<Arc<Auditor>>,
    pub cluster_version: ClusterVersion,
    pub catalogue: Arc<Catalogue>,
    pub storages: Vec<Storage>,
    pub extra_routes: ExtraRoutes,
    /// Everything else that is not a resource.
    pub router: Router,
    pub limits: Limits,
    pub metrics: Arc<Metrics>,
    /// Stops the accept loop, ends watches and closes connections as they fall idle.
    pub shutdown: CancellationToken,
    /// Cuts off the writes that have not finished by the end of a shutdown.
    pub abort: CancellationToken,
    /// Connections, upgraded or not, and writes that have outlived theirs.
    pub tasks: TaskTracker,
    pub stalls: Stalls,
}

enum Answer {
    Reply(Reply),
    /// From the router.
    Routed(Response),
}

impl Handler {
    /// Turns whatever the pipeline gives, a refusal or a panic included, into a response.
    pub(crate) async fn handle(
        self: Arc<Self>,
        request: http::Request<Incoming>,
        connection: Arc<Connection>,
        memory: Held,
    ) -> Response<Either<Body, Streamed>> {
        let (head, body) = request.into_parts();
        let audit_id = audit_id(&head);
        let syntax = refusal_syntax(&head);
        let (is_head, version) = (head.method == Method::HEAD, head.version);
        let span = tracing::info_span!("request", audit_id = audit_id.to_str().unwrap_or_default());
        let mut record = Record::new(self.metrics.clone(), connection, audit_id);
        record.memory = Some(memory);

        let outcome = AssertUnwindSafe(pin!(self.pipeline(head, body, &mut record)))
            .catch_unwind()
            .instrument(span)
            .await;
        if let Some(trail) = record.trail.as_mut().filter(|_| outcome.is_err()) {
            trail.note_panic();
        }
        let mut answer =
            match outcome.unwrap_or_else(|_| Err(Error::internal("the request panicked"))) {
                Ok(answer) => answer,
                Err(error) => Answer::Reply(record.refuse(&error, syntax)),
            };

        if record.trail.is_some() {
            Box::pin(audit::respond(&mut answer, &mut record)).await;
        }
        self.finish(answer, record, is_head, version)
    }

    fn finish(
        &self,
        answer: Answer,
        record: Record,
        is_head: bool,
        version: Version,
    ) -> Response<Either<Body, Streamed>> {
        let mut audit_id = record.audit_id.clone();
        let mut response = self.respond(answer, record);
        if is_head {
            // Over HTTP/2 hyper would send the body, which clients take for a broken stream.
            *response.body_mut() = Either::Left(Body::empty());
        }
        if self.limits.needs_connection_back(version) {
            response
                .headers_mut()
                .entry(header::CONNECTION)
                .or_insert(HeaderValue::from_static("close"));
        }
        // That keeps it out of HTTP/2's table of headers, where it would only push out those that recur.
        audit_id.set_sensitive(true);
        response.headers_mut().insert(AUDIT_ID, audit_id);
        response.headers_mut().insert(
            header::CACHE_CONTROL,
            HeaderValue::from_static("no-cache, private"),
        );
        response
    }

    /// Answers a request that may not even begin.
    pub(crate) fn refuse(
        &self,
        request: http::Request<Incoming>,
        connection: Arc<Connection>,
        error: &Error,
    ) -> Response<Either<Body, Streamed>> {
        let (head, _) = request.into_parts();
        let mut record = Record::new(self.metrics.clone(), connection, audit_id(&head));
        let reply = record.refuse(error, refusal_syntax(&head));
        let (is_head, version) = (head.method == Method::HEAD, head.version);
        record.describe(
            &Request::identify(head),
            &self.catalogue.current().resources,
        );
        self.finish(Answer::Reply(reply), record, is_head, version)
    }

    async fn pipeline(
        self: &Arc<Self>,
        mut head: Parts,
        body: Incoming,
        record: &mut Record,
    ) -> Result<Answer> {
        let token_moved = move_token_to_authorization(&mut head.headers);
        let catalogue = self.catalogue.current();
        let mut request = Request::identify(head);
        record.describe(&request, &catalogue.resources);
        token_moved?;

        let own_route = self.own_route(&request, &catalogue.resources);
        // A route's query is its own, a parameter named `timeout` included.
        let timeout = match own_route {
            Some(_) => self.limits.max_request_time(),
            None => self.limits.request_timeout(&request.query)?,
        };
        let deadline = record.started + timeout;
        // A watch has this long to begin, and then a timeout of its own.
        record.deadline = Some(deadline).filter(|_| request.info.verb != Some(Verb::Watch));

        let entering = async {
            let caller = self.access.authenticate(&request, record).await;
            if let Some(auditor) = &self.auditor {
                let (resources, is_route) = (&catalogue.resources, own_route.is_some());
                let begun = Box::pin(audit::begin(
                    auditor,
                    &mut request,
                    resources,
                    is_route,
                    record,
                ))
                .await;
                // Or the kubelet would restart a server whose sink is down.
                if !self.access.always_allows(&request.info.attributes) {
                    begun?;
                }
            }
            let caller = caller?;
            self.limits.limit(&request, &caller.user, record)?;
            let ctx = self.access.authorize(&request, &caller, record).await?;
            Ok::<_, Error>((caller, ctx))
        };
        let (caller, ctx) = timeout_at(deadline, pin!(entering))
            .await
            .map_err(|_| timed_out())??;
        let call = Authorized {
            request,
            body,
            caller,
            ctx,
            timing: record.timing.clone().unwrap_or_else(|| Timing::new(None)),
        };
        if let Some(route) = own_route {
            return Ok(Answer::Reply(
                Box::pin(self.serve_own_route(route, call, deadline, record)).await,
            ));
        }
        let route = self.route(&call.request, &catalogue.resources, &record.connection.peer)?;
        timeout_at(deadline, pin!(self.serve(route, call, record)))
            .await
            .map_err(|_| timed_out())?
    }

    pub(crate) fn call<'a>(&'a self, resource: &'a ServedResource, ctx: &'a Context) -> Call<'a> {
        Call {
            endpoint: &resource.endpoint,
            version: &resource.version,
            ctx,
            admission: self.admission.as_deref(),
            kubernetes: self.cluster_version.get(),
            max_object_bytes: self.limits.max_object_bytes(),
            memory: Some(&self.limits.memory),
        }
    }

    /// The request is recorded when `record` is dropped: here, or when a streamed body or an upgraded connection ends.
    fn respond(&self, answer: Answer, mut record: Record) -> Response<Either<Body, Streamed>> {
        let replies = &self.limits.memory.replies;
        match answer {
            Answer::Routed(response) => {
                record.code = response.status().as_u16();
                // Those that are larger are documents that all requests share.
                let bytes = PIECE_BYTES.min(response.body().size_hint().lower() as usize);
                let leftover = Arc::new(Leftover::new(bytes, &record, replies));
                let count = move |it: Frame<_>| it.map_data(|it| guarded(it, leftover.clone()));
                response.map(|body| Either::Left(Body::new(body.map_frame(count))))
            }
            Answer::Reply(mut reply) => {
                record.code = reply.status.as_u16();
                if let Some(session) = reply.upgraded.take() {
                    self.tasks.spawn(
                        self.abort
                            .clone()
                            .run_until_cancelled_owned(session.map(|()| drop(record))),
                    );
                    return reply.into_response(|_| Either::Left(Body::empty()));
                }
                reply.paced().into_response(|content| match content {
                    Content::Whole(bytes) => {
                        let leftover = Leftover::new(bytes.len(), &record, replies);
                        Either::Left(guarded(bytes, leftover).into())
                    }
                    Content::Stream(chunks) => {
                        Either::Right(Streamed::new(chunks, record, &self.stalls, replies.clone()))
                    }
                })
            }
        }
    }
}

fn audit_id(head: &Parts) -> HeaderValue {
    let given = head
        .headers
        .get(AUDIT_ID)
        .filter(|id| (1..=MAX_AUDIT_ID_BYTES).contains(&id.len()) && id.to_str().is_ok());
    given.cloned().unwrap_or_else(|| {
        let mut buffer = uuid::Uuid::encode_buffer();
        HeaderValue::from_str(uuid::Uuid::new_v4().hyphenated().encode_lower(&mut buffer))
            .expect("a UUID is ASCII")
    })
}
