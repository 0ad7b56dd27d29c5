//! A request for a subresource that has a route. Kubernetes calls every such request a CONNECT.
//!
//! It follows `ConnectResource` in <https://github.com/kubernetes/apiserver/blob/master/pkg/endpoints/handlers/rest.go>.

use futures::future::BoxFuture;
use serde_json::Value;

use super::Call;
use crate::{
    api::{
        admission::{Operation, Review},
        route::{
            Request, Response,
            handler::{Options, PATH_FIELD, RouteHandler},
            path,
        },
    },
    base::{
        error::{Error, Result},
        object::Encoded,
        work,
    },
};

impl Call<'_> {
    /// Admits the request, and gives its handler, which has not begun.
    pub(crate) async fn connect(self, request: Request) -> Result<BoxFuture<'static, Result<Response>>> {
        let asked = self.ctx.request();
        let handlers = self.endpoint.routes_named(asked.subresource());
        let handler = RouteHandler::choose(handlers, request.method(), &request.sent.trailing_path)?;
        let mut request = handler.prepare(request)?;
        let stored = self.find(asked.name()).await?.ok_or_else(Error::not_found)?;
        self.admit_options(handler, &mut request).await?;
        let object = self.endpoint.present(stored, &self.endpoint.definition.storage).await?;
        work::commit()?;
        Ok((handler.call)(self.ctx.clone(), object, request))
    }

    /// Admission is shown the query and the trailing path as one object, and may change both.
    async fn admit_options(self, handler: &RouteHandler<Encoded>, request: &mut Request<Options>) -> Result<()> {
        let kind = handler.route.options_kind(&self.endpoint.definition.kind);
        let mut options = std::mem::take(&mut request.query);
        // A query may have parameters with these names, and then keeps them.
        let mut type_fields = vec![("apiVersion", &self.version.api_version), ("kind", &kind)];
        type_fields.retain(|(field, _)| !options.contains_key(*field));
        options.extend(type_fields.iter().map(|&(field, value)| (field.into(), value.as_str().into())));
        if handler.route.has_trailing_path {
            options.insert(PATH_FIELD.into(), request.sent.trailing_path.as_str().into());
        }

        let mut object = Value::Object(options);
        let review = Review { kind: &kind, ..self.review(Operation::Connect, self.ctx.request().name(), None) };
        self.admit_unstored(review, Some(&mut object)).await?;

        let Value::Object(mut options) = object else { return Err(Error::internal("admission removed the options")) };
        options.retain(|name, _| !type_fields.iter().any(|(field, _)| field == name));
        if handler.route.has_trailing_path {
            let admitted = options.remove(PATH_FIELD).unwrap_or_default();
            request.sent.trailing_path = admitted.as_str().unwrap_or_default().into();
            path::check(&request.sent.trailing_path)?;
        }
        request.sent.raw_query = handler.parameters.restate(&request.sent.raw_query, &options);
        request.query = options;
        Ok(())
    }
}
