//! What every request goes through: authentication, limits, authorization, and the record of it.

pub(super) mod limits;
pub(super) mod record;

use std::{panic::AssertUnwindSafe, sync::Arc};

use axum::{Router, body::Body, response::Response};
use futures::{FutureExt, StreamExt};
use http::{HeaderName, HeaderValue, Method, Request, header, request::Parts};
use http_body_util::Either;
use hyper::body::Incoming;
use tokio::time::timeout_at;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;
use tracing::Instrument;

use super::{
    Limits, Metrics, Resources,
    pipeline::{limits::Load, record::Record},
    render::{
        reply::{Chunks, Content, Reply},
        watch::while_valid,
    },
    request::{
        accept::{self, Form},
        info::RequestInfo,
        query::Query,
    },
    routes::self_review,
    transport::{connection::Connection, stalls::Stalls, streamed::Streamed},
    verbs::{Exchange, Resource},
};
use crate::{
    api::{admission::Admission, auth::DynAuthorizer, context::Context, store::Verb},
    base::error::{Error, Result},
    cluster::{Authentication, AuthorizationOptions, impersonate},
    rest::Syntax,
};

const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");
/// A client can choose its Audit-Id, and it goes into the log.
const MAX_AUDIT_ID_BYTES: usize = 64;

/// Who gets in.
pub(crate) struct Access {
    pub authentication: Authentication,
    pub authorizer: Arc<dyn DynAuthorizer>,
    pub options: AuthorizationOptions,
    /// Whether the authorizer lets every known user do anything.
    pub unrestricted: bool,
}

pub(crate) struct Handler {
    pub access: Access,
    pub admission: Option<Arc<dyn Admission>>,
    pub resources: Resources,
    /// Everything that is not a resource.
    pub router: Router,
    pub limits: Limits,
    pub metrics: Arc<Metrics>,
    /// Stops the accept loop, ends watches and closes connections as they fall idle.
    pub shutdown: CancellationToken,
    /// Cuts off the writes that have not finished by the end of a shutdown.
    pub abort: CancellationToken,
    /// Connections, and writes that have outlived theirs.
    pub tasks: TaskTracker,
    pub stalls: Stalls,
}

enum Answer {
    Reply(Reply),
    Routed(Response),
}

impl Handler {
    pub(crate) async fn handle(
        self: Arc<Self>,
        request: Request<Incoming>,
        connection: Arc<Connection>,
    ) -> Response<Either<Body, Streamed>> {
        let (head, body) = request.into_parts();
        let audit_id = audit_id(&head);
        let span = tracing::info_span!("request", audit_id = audit_id.to_str().unwrap_or_default());
        let mut record = Record::new(self.metrics.clone(), connection, audit_id.clone());
        let (syntax, bodiless) = (refusal_syntax(&head), head.method == Method::HEAD);
        let answer = AssertUnwindSafe(self.answer(head, body, &mut record)).catch_unwind().instrument(span).await;
        let answer = answer.unwrap_or_else(|_| Err(Error::internal("the request panicked")));
        let mut response = match answer.unwrap_or_else(|error| Answer::Reply(record.refuse(&error, syntax))) {
            Answer::Routed(response) => {
                record.code = response.status().as_u16();
                response.map(Either::Left)
            }
            Answer::Reply(reply) => {
                record.code = reply.status.as_u16();
                reply.paced().into_response(|content| match content {
                    Content::Whole(bytes) => Either::Left(bytes.into()),
                    Content::Stream(chunks) => Either::Right(Streamed::new(chunks, record, &self.stalls)),
                })
            }
        };
        if bodiless {
            // Over HTTP/2 hyper would send it, which clients take for a broken stream.
            *response.body_mut() = Either::Left(Body::empty());
        }
        response.headers_mut().insert(AUDIT_ID, audit_id);
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache, private"));
        response
    }

    async fn answer(self: &Arc<Self>, head: Parts, body: Incoming, record: &mut Record) -> Result<Answer> {
        let uri = head.uri.clone();
        let query = Query::new(&uri);
        let info = RequestInfo::parse(&head.method, uri.path(), &query);
        let resource = self.resources.find(&info.attributes);
        record.describe(&head, &query, &info, resource.map(|resource| &**resource));
        let deadline = record.started + self.limits.request_timeout(&query)?;
        record.deadline = Some(deadline).filter(|_| info.verb != Some(Verb::Watch));
        let answer = timeout_at(deadline, self.admit(head, body, &query, info, resource, record)).await;
        answer.unwrap_or_else(|_| Err(timed_out()))
    }

    async fn admit(
        self: &Arc<Self>,
        head: Parts,
        body: Incoming,
        query: &Query<'_>,
        info: RequestInfo,
        resource: Option<&Arc<Resource>>,
        record: &mut Record,
    ) -> Result<Answer> {
        let Access { authentication, authorizer, options, unrestricted } = &self.access;
        let identity = authentication.authenticate(&record.connection.peer, &head.headers).await?;
        record.user = Some(identity.user.clone());
        let user = impersonate(&identity, &head.headers, &**authorizer).await?;
        record.impersonator = record.user.replace(user.clone()).filter(|caller| !Arc::ptr_eq(caller, &user));

        // Health checks and discovery take no seat: a busy server must not look like a dead one.
        let is_resource = info.attributes.path().is_none();
        if is_resource {
            let load = match info.verb {
                Some(Verb::Watch) => Load::Watch,
                _ if info.is_mutating() => Load::Write,
                _ => Load::Read,
            };
            // As in Go, an administrator can always get through to mend things.
            let exempt = load != Load::Watch && user.in_group("system:masters");
            record.begin(load, if exempt { None } else { Some(self.limits.take_seat(load)?) });
        }

        let (verb, mutating) = (info.verb, info.is_mutating());
        let ctx = Context::for_request(user, info.attributes, authorizer.clone());
        if !ctx.request().path().is_some_and(|path| options.always_allows(path)) {
            ctx.require(ctx.request()).await?;
        }
        if let Some(fault) = info.fault {
            return Err(fault);
        }
        if !is_resource {
            let Ok(response) = Box::pin(self.router.clone().oneshot(Request::from_parts(head, body))).await;
            return Ok(Answer::Routed(response));
        }
        if *unrestricted && self_review::is_asked(&head) {
            return self_review::allow(body).await.map(Answer::Reply);
        }
        let resource = resource.ok_or_else(|| self.resources.not_found(ctx.request()))?;
        if mutating && !(resource.endpoint.built_in && resource.endpoint.actions.is_empty()) {
            return self.detached(resource.clone(), head, body, verb, ctx, record).await.map(Answer::Reply);
        }
        let mut reply = self.exchange(resource, &head, body, query, verb, ctx, &mut record.cause).await;
        if identity.revocable
            && verb == Some(Verb::Watch)
            && let Content::Stream(events) = reply.content
        {
            reply.content = Content::Stream(self.while_authenticated(events, head, record.connection.clone()));
        }
        Ok(Answer::Reply(reply))
    }

    /// Runs a write to its end even if the client goes, since a user's Store may not expect to be dropped halfway.
    async fn detached(
        self: &Arc<Self>,
        resource: Arc<Resource>,
        head: Parts,
        body: Incoming,
        verb: Option<Verb>,
        ctx: Context,
        record: &mut Record,
    ) -> Result<Reply> {
        let (handler, deadline, seat) =
            (self.clone(), record.started + self.limits.max_request_time(), record.seat.take());
        let write = async move {
            let (_seat, mut cause) = (seat, None);
            let reply = handler.exchange(&resource, &head, body, &Query::new(&head.uri), verb, ctx, &mut cause).await;
            (reply, cause)
        };
        let write = self.abort.clone().run_until_cancelled_owned(timeout_at(deadline, Box::pin(write)));
        let written = self.tasks.spawn(write.in_current_span()).await;
        let written = written.map_err(|_| Error::internal("the Store panicked"))?;
        let (reply, cause) = written.and_then(Result::ok).ok_or_else(timed_out)?;
        record.cause = cause;
        Ok(reply)
    }

    #[expect(clippy::too_many_arguments, reason = "the parts of a request are owned by different tasks")]
    async fn exchange(
        &self,
        resource: &Resource,
        head: &Parts,
        body: Incoming,
        query: &Query<'_>,
        verb: Option<Verb>,
        mut ctx: Context,
        cause: &mut Option<String>,
    ) -> Reply {
        let served = Exchange { handler: self, resource, head, query, ctx: &mut ctx }.serve(verb, body).await;
        let mut reply = served.unwrap_or_else(|error| {
            *cause = error.hidden_cause();
            Reply::refusal(
                &error.about(resource.endpoint.definition.subject(ctx.request().name())),
                refusal_syntax(head),
            )
        });
        for warning in resource.version.warning.iter().chain(&ctx.warnings()) {
            reply.warn(warning);
        }
        reply
    }

    fn while_authenticated(self: &Arc<Self>, events: Chunks, head: Parts, connection: Arc<Connection>) -> Chunks {
        let shared = Arc::new((self.clone(), head.headers, connection));
        let valid = move || {
            let shared = shared.clone();
            async move {
                let (handler, headers, connection) = &*shared;
                handler
                    .access
                    .authentication
                    .authenticate(&connection.peer, headers)
                    .await
                    .is_ok_and(|still| still.revocable)
            }
        };
        while_valid(events, valid).boxed()
    }
}

fn audit_id(head: &Parts) -> HeaderValue {
    let given =
        head.headers.get(AUDIT_ID).filter(|id| (1..=MAX_AUDIT_ID_BYTES).contains(&id.len()) && id.to_str().is_ok());
    given.cloned().unwrap_or_else(|| {
        let mut buffer = uuid::Uuid::encode_buffer();
        HeaderValue::from_str(uuid::Uuid::new_v4().hyphenated().encode_lower(&mut buffer)).expect("a UUID is ASCII")
    })
}

fn refusal_syntax(head: &Parts) -> Syntax {
    let accept = head.headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
    let chosen = accept
        .filter(|accept| accept.contains("yaml"))
        .and_then(|accept| accept::choose(accept, |_, form| form == Form::Object));
    chosen.map_or(Syntax::Json, |(syntax, _)| syntax)
}

fn timed_out() -> Error {
    Error::timeout("Timeout: request did not complete within the allotted timeout")
}
