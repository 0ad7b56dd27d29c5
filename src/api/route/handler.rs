//! A route and its handler, with the types erased.

use futures::future::BoxFuture;
use http::Method;
use serde_json::{Map, Value};

use super::{METHODS, Request, Response, Route, parameters::Parameters, path};
use crate::{
    api::context::Context,
    base::error::{Error, Result},
};

/// Where admission is shown the trailing path, as in `PodProxyOptions`.
pub(crate) const PATH_FIELD: &str = "path";

/// A query, as JSON.
pub(crate) type Options = Map<String, Value>;

/// What admission is shown and a handler is given: a route's query, or an action's body.
pub(crate) type Input = Value;

/// A handler that has been given its request.
pub(crate) type Handling = BoxFuture<'static, Result<Response>>;

type Handler<Parent> = Box<dyn Fn(Context, Parent, Request<Input>) -> Handling + Send + Sync>;

/// The OpenAPI schemas of an action's bodies.
#[derive(Clone, Debug)]
pub(crate) struct ActionSchema {
    pub request: Value,
    pub response: Value,
}

/// A route, without its handler.
#[derive(Clone, Debug)]
pub(crate) struct RouteSchema {
    pub route: Route,
    pub parameters: Parameters,
    pub action: Option<ActionSchema>,
}

/// `Parent` is the object that a subresource belongs to, and `()` for any other path.
pub(crate) struct RouteHandler<Parent> {
    pub route: Route,
    pub parameters: Parameters,
    /// Whether a query fits the handler's type.
    pub fits: fn(&Parameters, Options) -> Result<()>,
    /// Set if the route is an action.
    pub action: Option<ActionSchema>,
    pub call: Handler<Parent>,
}

impl<Parent> RouteHandler<Parent> {
    pub(crate) fn schema(&self) -> RouteSchema {
        RouteSchema {
            route: self.route.clone(),
            parameters: self.parameters.clone(),
            action: self.action.clone(),
        }
    }

    pub(crate) fn is_action(&self) -> bool {
        self.action.is_some()
    }

    /// The one of `handlers`, which share a name, that takes a request. Otherwise 404 or 405.
    pub(crate) fn choose<'a>(
        handlers: impl Iterator<Item = &'a Self> + Clone,
        method: &Method,
        trailing_path: &str,
    ) -> Result<&'a Self> {
        let on_path =
            handlers.filter(|it| it.route.has_trailing_path || matches!(trailing_path, "" | "/"));
        let taking = |method: &Method| on_path.clone().find(|it| it.route.methods.contains(method));
        let found =
            taking(method).or_else(|| taking(&Method::GET).filter(|_| method == Method::HEAD));
        found.ok_or_else(|| match on_path.clone().next() {
            Some(_) => Error::method_not_allowed(),
            None => Error::new(
                404,
                "NotFound",
                "the server could not find the requested resource",
            ),
        })
    }

    /// Checks all that can be checked before the handler runs, and reads the query.
    pub(crate) fn prepare(&self, request: Request) -> Result<Request<Input>> {
        path::check(&request.sent.trailing_path)?;
        // A handler that knows nothing of dry runs would do the real thing.
        let is_dry_run = form_urlencoded::parse(request.raw_query().as_bytes())
            .any(|(name, _)| name == "dryRun");
        if is_dry_run && !self.parameters.has("dryRun") {
            return Err(Error::bad_request("dryRun is not supported"));
        }
        let options = self.parameters.read(request.raw_query())?;
        (self.fits)(&self.parameters, options.clone())?;
        Ok(request.with_query(options.into()))
    }

    /// Why this cannot be served beside `others`, if it cannot.
    pub(crate) fn check(&self, others: &[Self]) -> Result<(), String> {
        let methods = &self.route.methods;
        if methods.is_empty() || methods.iter().any(|method| !METHODS.contains(method)) {
            return Err(
                "its methods must be among GET, HEAD, POST, PUT, PATCH, DELETE and OPTIONS".into(),
            );
        }
        let mut namesakes = others
            .iter()
            .filter(|other| other.route.name == self.route.name);
        if namesakes.any(|other| {
            other
                .route
                .methods
                .iter()
                .any(|method| methods.contains(method))
        }) {
            return Err("another route has the same name and method".into());
        }
        if self.route.has_trailing_path && self.parameters.has(PATH_FIELD) {
            return Err(format!(
                "{PATH_FIELD:?} stands for its trailing path, so no query parameter may be named so"
            ));
        }
        Ok(())
    }
}
