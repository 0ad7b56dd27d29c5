//! A request for a subresource that has a handler: a route or an action. Kubernetes calls every such request a CONNECT.
//!
//! It follows `ConnectResource` in <https://github.com/kubernetes/apiserver/blob/master/pkg/endpoints/handlers/rest.go>.

use std::pin::pin;

use serde_json::{Value, json};

use super::{Body, Call, UpdateKind, decode::report};
use crate::{
    api::{
        admission::{Operation, Review},
        route::{
            Request, Response,
            handler::{Handling, Input, PATH_FIELD, RouteHandler},
            path,
        },
    },
    base::{
        error::{Error, Result},
        object::Encoded,
        timing,
    },
};

impl Call<'_> {
    /// Finds the object and admits the request. Gives the handler, which has not begun.
    pub(crate) async fn connect(
        self,
        handler: &RouteHandler<Encoded>,
        mut request: Request<Input>,
    ) -> Result<Handling> {
        let name = self.ctx.request().name();
        let stored = self.find(name).await?.ok_or_else(Error::not_found)?;
        if handler.is_action() {
            self.admit_unstored(
                self.review(Operation::Connect, name, None),
                Some(&mut request.query),
            )
            .await?;
        } else {
            self.admit_query(handler, &mut request).await?;
        }
        let object = self
            .endpoint
            .present(stored, &self.endpoint.definition.storage)
            .await?;
        timing::begin_write()?;
        Ok((handler.call)(self.ctx.clone(), object, request))
    }

    /// An action is a route whose input is its body. That is parsed, so the action runs within the limits of a write.
    pub(crate) async fn run_action(
        self,
        handler: &RouteHandler<Encoded>,
        request: Request,
        body: &Body,
    ) -> Result<Response> {
        if self.ctx.is_dry_run() {
            return Err(Error::bad_request("dryRun is not supported on an action"));
        }
        let running = pin!(async {
            self.connect(handler, request.with_query(self.action_input(body)?))
                .await?
                .await
        });
        self.with_memory(None, Some((body, UpdateKind::Replace)), running)
            .await
    }

    fn action_input(self, body: &Body) -> Result<Input> {
        if body.bytes.trim_ascii().is_empty() {
            return Ok(json!({}));
        }
        let parsed = self.parse(body).map_err(Error::bad_request)?;
        report(self.ctx, parsed.duplicates, &[]).map_err(Error::bad_request)?;
        Ok(parsed.value)
    }

    /// Admission is shown the query and the trailing path as one object, and may change both.
    async fn admit_query(
        self,
        handler: &RouteHandler<Encoded>,
        request: &mut Request<Input>,
    ) -> Result<()> {
        let kind = handler.route.options_kind(&self.endpoint.definition.kind);
        let mut object = request.query.take();
        // A query may have parameters with these names, and then keeps them.
        let mut type_fields = vec![("apiVersion", &self.version.api_version), ("kind", &kind)];
        type_fields.retain(|(field, _)| object.get(field).is_none());
        for (field, value) in &type_fields {
            object[field] = value.as_str().into();
        }
        if handler.route.has_trailing_path {
            object[PATH_FIELD] = request.sent.trailing_path.as_str().into();
        }

        let review = Review {
            kind: &kind,
            ..self.review(Operation::Connect, self.ctx.request().name(), None)
        };
        self.admit_unstored(review, Some(&mut object)).await?;

        let Value::Object(mut options) = object else {
            return Err(Error::internal("admission removed the options"));
        };
        options.retain(|name, _| !type_fields.iter().any(|(field, _)| field == name));
        if handler.route.has_trailing_path {
            let admitted = options.remove(PATH_FIELD).unwrap_or_default();
            request.sent.trailing_path = admitted.as_str().unwrap_or_default().into();
            path::check(&request.sent.trailing_path)?;
        }
        request.sent.raw_query = handler
            .parameters
            .restate(&request.sent.raw_query, &options);
        request.query = options.into();
        Ok(())
    }
}
