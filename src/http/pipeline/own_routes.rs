//! Serves a request that goes to one of the program's own routes, in two parts.
//!
//! Up to admission it is a request like any other. Its handler and streams then have limits of their own.

use std::{pin::pin, sync::Arc};

use tokio::time::{Instant, timeout_at};

use super::{Handler, extra_routes::ExtraPath, record::Record, serve::Authorized, timed_out};
use crate::{
    api::{
        context::Context,
        route::{
            self,
            handler::{Handling, RouteHandler},
        },
    },
    base::error::Result,
    catalogue::ServedResource,
    http::{
        render::{reply::Reply, typed::TypedReply},
        request::{Request, refusal_syntax},
        streams::{
            ending::{Ending, ending},
            reply::reply,
            upload::Progress,
        },
    },
};

/// Where a route is.
pub(super) enum OwnRoute {
    Subresource(Arc<ServedResource>),
    Extra(ExtraPath),
}

impl Handler {
    /// A refusal is made into a reply here, since it carries warnings too.
    pub(super) async fn serve_own_route(
        self: &Arc<Self>,
        route: OwnRoute,
        call: Authorized,
        deadline: Instant,
        record: &mut Record,
    ) -> Reply {
        let ctx = call.ctx.clone();
        let syntax = refusal_syntax(&call.request.head);
        let resource = match &route {
            OwnRoute::Subresource(resource) => Some(resource),
            OwnRoute::Extra(_) => None,
        };
        let mut reply = self
            .respond_on(&route, call, deadline, record)
            .await
            .unwrap_or_else(|error| match resource {
                Some(it) => record.refuse(
                    &error.about(it.endpoint.definition.subject(ctx.request().name())),
                    syntax,
                ),
                None => record.refuse(&error, syntax),
            });
        for warning in resource
            .iter()
            .flat_map(|it| &it.version.warning)
            .chain(&ctx.warnings())
        {
            reply.warn(warning);
        }
        reply
    }

    async fn respond_on(
        self: &Arc<Self>,
        route: &OwnRoute,
        call: Authorized,
        deadline: Instant,
        record: &mut Record,
    ) -> Result<Reply> {
        let Authorized {
            request,
            body,
            caller,
            ctx,
            timing,
        } = call;
        let ending = self.ending(&request, caller.revocable, record);
        let progress = Progress::start();
        let body = progress.follow(body, ending.clone(), self.limits.max_object_bytes());
        let admitting = pin!(self.admit_to(route, &request, body, &ctx));
        let (handling, typed) = timeout_at(deadline, timing.run(admitting))
            .await
            .map_err(|_| timed_out())??;

        self.limits.limit_stream(&request, &caller.user, record)?;
        record.patient_until = Some(self.shutdown.clone());
        let limit = self.limits.max_request_time();
        let handling = async move {
            tokio::select! {
                response = handling => response,
                () = progress.stopped_for(limit) => Err(timed_out()),
            }
        };
        let is_safe = request.head.method.is_safe();
        let response = if is_safe {
            handling.await
        } else {
            self.run_to_the_end(handling, record).await?
        };
        let reply = reply(response?, &request.head, ending)?;
        match typed {
            Some(typed) => typed.render(reply),
            None => Ok(reply),
        }
    }

    async fn admit_to(
        &self,
        route: &OwnRoute,
        request: &Request,
        body: route::Body,
        ctx: &Context,
    ) -> Result<(Handling, Option<TypedReply>)> {
        let head = &request.head;
        match route {
            OwnRoute::Subresource(resource) => {
                let handlers = resource.endpoint.routes_named(ctx.request().subresource());
                let trailing_path = &request.info.trailing_path;
                let handler = RouteHandler::choose(handlers, &head.method, trailing_path)?;
                let typed = TypedReply::negotiate(&handler.route, request)?;
                let request = handler.prepare(route::Request::new(head, trailing_path, body))?;
                let handling = self.call(resource, ctx).connect(handler, request).await?;
                Ok((handling, typed))
            }
            OwnRoute::Extra(ExtraPath {
                name,
                trailing_path,
            }) => {
                let handler = RouteHandler::choose(
                    self.extra_routes.named(name),
                    &head.method,
                    trailing_path,
                )?;
                let typed = TypedReply::negotiate(&handler.route, request)?;
                let request = handler.prepare(route::Request::new(head, trailing_path, body))?;
                Ok(((handler.call)(ctx.clone(), (), request), typed))
            }
        }
    }

    fn ending(self: &Arc<Self>, request: &Request, is_revocable: bool, record: &Record) -> Ending {
        let check = is_revocable.then(|| {
            self.credentials_check(request.head.headers.clone(), record.connection.clone())
        });
        ending(self.shutdown.clone(), check)
    }
}
