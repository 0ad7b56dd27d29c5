//! Paths of the program's own.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::ServerBuilder;
use crate::{
    api::{
        context::Context,
        route::{Request, Response, Route},
    },
    base::error::{Result, ServerError},
    delegate::{Registration, erase_route},
    http::ExtraRoutes,
};

impl ServerBuilder {
    /// Serves a path that belongs to no object, behind the same TLS and authentication as the rest. See
    /// [`route`](crate::route) for the limits. Admission does not see it, and it is not in discovery.
    ///
    /// | Path | Reached | The caller needs |
    /// |---|---|---|
    /// | `/queue` | Directly, since the aggregator sends us only our groups | `nonResourceURLs`, with the method as the verb |
    /// | `/apis/GROUP/VERSION/NAME`, in a group that is served | Through the aggregator too | A verb on the resource `NAME`: `list` for a GET |
    ///
    /// ```
    /// use kube_delegate::{Server, route::{Request, Response, Route}};
    ///
    /// let server = Server::builder().route(Route::get("/hello"), |ctx, _request: Request| async move {
    ///     Ok(Response::text(format!("hello {}\n", ctx.user().name)))
    /// });
    /// ```
    pub fn route<Q, F>(
        mut self,
        route: Route,
        handler: impl FnOnce(Context, Request<Q>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        Q: DeserializeOwned + JsonSchema,
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        self.routes.push(erase_route(route, |ctx, (), request| Ok(handler(ctx, request))));
        self
    }

    /// Every route, or the first one's fault.
    pub(crate) fn take_routes(&mut self, resources: &[Registration]) -> Result<ExtraRoutes, ServerError> {
        let handlers: Result<_, _> = std::mem::take(&mut self.routes).into_iter().collect();
        let served: Vec<_> = resources.iter().map(|resource| &resource.endpoint.definition).collect();
        ExtraRoutes::new(handlers?, &served)
    }
}
