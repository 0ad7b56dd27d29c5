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
        timing::{Timing, timed_out},
    },
    catalogue::ServedResource,
    http::{
        render::{
            reply::{Content, PIECE_BYTES, Reply},
            watch::while_valid,
        },
        request::{Request, refusal_syntax},
        routes::self_review,
        streams::watch::over_websocket,
        transport::connection::Connection,
        verbs::Exchange,
    },
    rest::HISTORY,
};

/// A request that may go ahead.
pub(super) struct Authorized {
    pub request: Request,
    pub body: Incoming,
    pub caller: Caller,
    pub ctx: Context,
    pub timing: Timing,
}

/// The result of a verb.
struct Performed {
    reply: Reply,
    /// Why it failed, beyond what the caller is told.
    hidden_cause: Option<String>,
}

impl Handler {
    pub(super) async fn serve(
        self: &Arc<Self>,
        route: Route,
        call: Authorized,
        record: &mut Record,
    ) -> Result<Answer> {
        match route {
            Route::NonResource => {
                let request = http::Request::from_parts(call.request.head, call.body);
                let Ok(response) = Box::pin(self.router.clone().oneshot(request)).await;
                Ok(Answer::Routed(response))
            }
            Route::SelfReview => {
                self_review::allow(call.body, &self.limits, &call.caller.user.name)
                    .await
                    .map(Answer::Reply)
            }
            Route::Resource(resource) => self
                .serve_resource(resource, call, record)
                .await
                .map(Answer::Reply),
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
        let is_action = resource
            .endpoint
            .action(call.ctx.request().subresource())
            .is_some();
        // An erasure has several steps.
        let is_erasure = call.ctx.request().subresource() == HISTORY;
        let may_be_dropped =
            resource.endpoint.has(Capability::CancelSafe) && !is_action && !is_erasure;

        let Performed {
            mut reply,
            hidden_cause,
        } = if call.request.info.is_mutating() && !may_be_dropped {
            let handler = self.clone();
            let write = Box::pin(async move { handler.perform(&resource, call).await });
            let write = timeout_at(record.started + self.limits.max_request_time(), write);
            self.run_to_the_end(write, record)
                .await?
                .map_err(|_| timed_out())?
        } else {
            self.perform(&resource, call).await
        };
        record.cause = hidden_cause;
        if reply.held_bytes > PIECE_BYTES {
            let replies = &self.limits.memory.replies;
            record.unsent = Some(replies.charge(record.user_name(), reply.held_bytes));
        }
        if let Some(headers) = credentials
            && let Content::Stream(events) = reply.content
        {
            reply.content = Content::Stream(while_valid(
                events,
                self.credentials_check(headers, record.connection.clone()),
            ));
        }
        match handshake {
            Some(head) => over_websocket(&head, reply),
            None => Ok(reply),
        }
    }

    /// Gives a write a task of its own, so that it is not dropped halfway if the client goes.
    pub(super) async fn run_to_the_end<T: Send + 'static>(
        &self,
        write: impl Future<Output = T> + Send + 'static,
        record: &mut Record,
    ) -> Result<T> {
        let slot = record.slot.take();
        let holding_slot = self
            .abort
            .clone()
            .run_until_cancelled_owned(async move { (write.await, slot) });
        let ended = self.tasks.spawn(holding_slot.in_current_span()).await;
        let (output, slot) = ended
            .map_err(|_| Error::internal("a Store or a handler panicked"))?
            .ok_or_else(timed_out)?;
        record.slot = slot;
        Ok(output)
    }

    /// A refusal is made into a reply here, since it carries warnings too.
    async fn perform(&self, resource: &ServedResource, call: Authorized) -> Performed {
        let Authorized {
            request,
            body,
            mut ctx,
            timing,
            ..
        } = call;
        let exchange = Exchange {
            terms: None,
            handler: self,
            resource,
            head: &request.head,
            query: &request.query,
            ctx: &mut ctx,
        };
        let served = timing
            .run(pin!(exchange.serve(request.info.verb, body)))
            .await;
        let mut performed = match served {
            Ok(reply) => Performed {
                reply,
                hidden_cause: None,
            },
            Err(error) => {
                let hidden_cause = error.hidden_cause();
                let error = error.about(resource.endpoint.definition.subject(ctx.request().name()));
                Performed {
                    reply: Reply::refusal(&error, refusal_syntax(&request.head)),
                    hidden_cause,
                }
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
