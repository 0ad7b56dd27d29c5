//! Runs what the route names, in the task where that is safe.

use std::{pin::pin, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use http::HeaderMap;
use hyper::body::Incoming;
use tokio::time::timeout_at;
use tower::ServiceExt;
use tracing::Instrument;

use super::{Answer, Handler, access::Caller, record::Record, route::Route};
use crate::{
    api::{
        context::Context,
        route::headers::is_websocket,
        store::{Capability, Verb},
    },
    base::{
        error::{Error, Result},
        work::{self, Work, timed_out},
    },
    catalogue::ServedResource,
    http::{
        render::{
            reply::{Content, Reply},
            watch::while_valid,
        },
        request::{Request, refusal_syntax},
        routes::self_review,
        streams::watch::over_websocket,
        transport::connection::Connection,
        verbs::Exchange,
    },
};

/// A request that may go ahead.
pub(super) struct Authorized {
    pub request: Request,
    pub body: Incoming,
    pub caller: Caller,
    pub ctx: Context,
    pub work: Option<Arc<Work>>,
}

/// The result of a verb.
struct Performed {
    reply: Reply,
    /// Why it failed, beyond what the caller is told.
    hidden_cause: Option<String>,
}

impl Handler {
    pub(super) async fn serve(self: &Arc<Self>, route: Route, call: Authorized, record: &mut Record) -> Result<Answer> {
        match route {
            Route::NonResource => {
                let request = http::Request::from_parts(call.request.head, call.body);
                let Ok(response) = Box::pin(self.router.clone().oneshot(request)).await;
                Ok(Answer::Routed(response))
            }
            Route::SelfReview => self_review::allow(call.body).await.map(Answer::Reply),
            Route::Resource(resource) => self.serve_resource(resource, call, record).await.map(Answer::Reply),
        }
    }

    async fn serve_resource(
        self: &Arc<Self>,
        resource: Arc<ServedResource>,
        call: Authorized,
        record: &mut Record,
    ) -> Result<Reply> {
        let is_watch = call.request.info.verb == Some(Verb::Watch);
        let head = &call.request.head;
        let credentials = (is_watch && call.caller.revocable).then(|| head.headers.clone());
        let handshake = (is_watch && is_websocket(&head.headers)).then(|| Box::new(head.clone()));
        // An action is the program's code, whatever its Store guarantees.
        let is_action = resource.endpoint.action(call.ctx.request().subresource()).is_some();
        let may_be_dropped = resource.endpoint.has(Capability::CancelSafe) && !is_action;

        let Performed { mut reply, hidden_cause } = if call.request.info.is_mutating() && !may_be_dropped {
            self.perform_to_the_end(resource, call, record).await?
        } else {
            self.perform(&resource, call).await
        };
        record.cause = hidden_cause;
        if let Some(headers) = credentials
            && let Content::Stream(events) = reply.content
        {
            reply.content =
                Content::Stream(while_valid(events, self.credentials_check(headers, record.connection.clone())));
        }
        match handshake {
            Some(head) => over_websocket(&head, reply),
            None => Ok(reply),
        }
    }

    /// Gives a write a task of its own, so that it is not dropped halfway if the client goes.
    async fn perform_to_the_end(
        self: &Arc<Self>,
        resource: Arc<ServedResource>,
        call: Authorized,
        record: &mut Record,
    ) -> Result<Performed> {
        let handler = self.clone();
        let seat = record.seat.take();
        let write = Box::pin(async move {
            let _seat = seat;
            handler.perform(&resource, call).await
        });
        let write = timeout_at(record.started + self.limits.max_request_time(), write);
        let write = self.abort.clone().run_until_cancelled_owned(write);
        match self.tasks.spawn(write.in_current_span()).await {
            Ok(Some(Ok(performed))) => Ok(performed),
            Ok(_) => Err(timed_out()),
            Err(_) => Err(Error::internal("the Store panicked")),
        }
    }

    /// A refusal is made into a reply here, since it carries warnings too.
    async fn perform(&self, resource: &ServedResource, call: Authorized) -> Performed {
        let Authorized { request, body, mut ctx, work, .. } = call;
        let exchange = Exchange { handler: self, resource, head: &request.head, query: &request.query, ctx: &mut ctx };
        let served = work::run(work, pin!(exchange.serve(request.info.verb, body))).await;
        let mut performed = match served {
            Ok(reply) => Performed { reply, hidden_cause: None },
            Err(error) => {
                let hidden_cause = error.hidden_cause();
                let error = error.about(resource.endpoint.definition.subject(ctx.request().name()));
                Performed { reply: Reply::refusal(&error, refusal_syntax(&request.head)), hidden_cause }
            }
        };
        for warning in resource.version.warning.iter().chain(&ctx.warnings()) {
            performed.reply.warn(warning);
        }
        performed
    }

    /// Asks, each time that it is called, whether revocable credentials are still good.
    pub(super) fn credentials_check(
        self: &Arc<Self>,
        headers: HeaderMap,
        connection: Arc<Connection>,
    ) -> impl Fn() -> BoxFuture<'static, bool> + Send + use<> {
        let handler = self.clone();
        let headers = Arc::new(headers);
        move || {
            let handler = handler.clone();
            let headers = headers.clone();
            let connection = connection.clone();
            async move { handler.access.still_accepts(&connection, &headers).await }.boxed()
        }
    }
}
