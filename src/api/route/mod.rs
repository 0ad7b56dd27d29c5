//! Requests of any shape: logs, consoles, uploads and proxies.
//!
//! A [`Route`] says which requests a handler takes. The handler is given a [`Request`] and returns a [`Response`],
//! which may be a stream, a [`WebSocket`], or what a [`Proxy`] got from another server.
//!
//! | To serve | Use |
//! |---|---|
//! | A subresource of a resource of yours | [`Delegate::subresource`](crate::Delegate::subresource) |
//! | A subresource of a CRD, or of a built-in kind | [`Delegate::subresources_only`](crate::Delegate::subresources_only) |
//! | A path that belongs to no object | [`ServerBuilder::route`](crate::ServerBuilder::route) |
//!
//! ```
//! use kube_delegate::{Storage, route::{Request, Response, Route}};
//! # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
//! # #[kube(group = "demo.example.com", version = "v1", kind = "Note", namespaced)]
//! # struct NoteSpec { text: String }
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Options {
//!     times: Option<u8>,
//! }
//!
//! // GET …/notes/NAME/text?times=3
//! let notes = Storage::memory().delegate::<Note>().subresource(
//!     Route::get("text"),
//!     |_ctx, note, request: Request<Options>| async move {
//!         let times = request.query().times.unwrap_or(1);
//!         Ok(Response::text(note.spec.text.repeat(times.into())))
//!     },
//! );
//! ```
//!
//! A handler must answer within `--request-timeout`, which starts again with each piece of the request's body. Unless
//! the method is GET, HEAD or OPTIONS, it runs on if the client goes. A stream or WebSocket then lasts until either
//! side ends it or the server shuts down. `--max-streams` bounds how many are open.

pub(crate) mod group_path;
pub(crate) mod handler;
pub(crate) mod headers;
pub(crate) mod parameters;
pub(crate) mod path;
mod proxy;
pub(crate) mod request;
pub(crate) mod response;
mod websocket;

pub use bytes::Bytes;
pub use futures;
pub use http;
use http::Method;
pub use proxy::Proxy;
pub use request::{Body, Request};
pub use response::Response;
use schemars::{JsonSchema, Schema, SchemaGenerator};
pub use websocket::{Message, WebSocket};

use crate::api::store::Verb;

/// Those that Kubernetes' own proxies take.
const METHODS: [Method; 7] = [
    Method::GET,
    Method::HEAD,
    Method::POST,
    Method::PUT,
    Method::PATCH,
    Method::DELETE,
    Method::OPTIONS,
];

/// The requests that a handler takes: some methods, on a subresource such as `log` or a path such as `/queue`.
///
/// Several routes may share a name if their methods differ. One that cannot be served stops the server from starting.
///
/// ```
/// use kube_delegate::route::{Route, http::Method};
///
/// let start = Route::put("start").describe("Starts the machine.");
/// let files = Route::new([Method::PUT, Method::DELETE], "files").with_trailing_path();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Route {
    pub(crate) methods: Vec<Method>,
    pub(crate) name: String,
    pub(crate) has_trailing_path: bool,
    pub(crate) description: Option<String>,
    pub(crate) body: Option<Shape>,
    pub(crate) reply: Option<Shape>,
}

/// A Rust type that a route takes or gives as JSON.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub schema: fn(SchemaGenerator) -> Schema,
    /// `None` if the type's name could not be a kind, as a `Vec`'s cannot.
    pub kind: Option<String>,
}

impl Shape {
    fn of<T: JsonSchema>() -> Self {
        let name = T::schema_name();
        // k8s-openapi's names are qualified: `io.k8s.api.core.v1.Pod`.
        let name = name.rsplit('.').next().unwrap_or_default();
        let is_kind = name.starts_with(|first: char| first.is_ascii_uppercase())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric())
            && schemars::schema_for!(T).get("properties").is_some();
        Self {
            schema: |generator| generator.into_root_schema_for::<T>(),
            kind: is_kind.then(|| name.into()),
        }
    }
}

impl Route {
    /// Any of the methods of [`Route::any`].
    pub fn new(methods: impl IntoIterator<Item = Method>, name: &str) -> Self {
        Self {
            methods: methods.into_iter().collect(),
            name: name.into(),
            has_trailing_path: false,
            description: None,
            body: None,
            reply: None,
        }
    }

    /// A GET, which is also how a WebSocket opens. RBAC calls it `get`.
    pub fn get(name: &str) -> Self {
        Self::new([Method::GET], name)
    }

    /// A POST. RBAC calls it `create`.
    pub fn post(name: &str) -> Self {
        Self::new([Method::POST], name)
    }

    /// A PUT. RBAC calls it `update`.
    pub fn put(name: &str) -> Self {
        Self::new([Method::PUT], name)
    }

    /// GET, HEAD, POST, PUT, PATCH, DELETE and OPTIONS. Each is authorized with its own verb.
    pub fn any(name: &str) -> Self {
        Self::new(METHODS, name)
    }

    /// Also takes every path below the name, which [`Request::trailing_path`] gives.
    pub fn with_trailing_path(self) -> Self {
        Self {
            has_trailing_path: true,
            ..self
        }
    }

    /// Says in OpenAPI that the body is a `T`, which the handler reads with [`Request::json`].
    pub fn with_body<T: JsonSchema>(self) -> Self {
        Self {
            body: Some(Shape::of::<T>()),
            ..self
        }
    }

    /// Says that the handler answers with [`Response::json`] of a `T`.
    ///
    /// OpenAPI then has its schema, and discovery names a subresource's kind after it. The reply is JSON or YAML, as
    /// `Accept` asks, and any other request gets 406. A struct that lacks `apiVersion` and `kind` is given them.
    ///
    /// ```
    /// #[derive(serde::Serialize, schemars::JsonSchema)]
    /// struct Backlog {
    ///     waiting: u32,
    /// }
    ///
    /// let route = kube_delegate::route::Route::get("backlog").with_reply::<Backlog>();
    /// ```
    pub fn with_reply<T: JsonSchema>(self) -> Self {
        Self {
            reply: Some(Shape::of::<T>()),
            ..self
        }
    }

    /// Says what the route does, in OpenAPI.
    pub fn describe(self, description: impl Into<String>) -> Self {
        Self {
            description: Some(description.into()),
            ..self
        }
    }

    /// Its verbs in discovery.
    pub(crate) fn verbs(&self) -> impl Iterator<Item = Verb> {
        self.methods.iter().filter_map(|method| match *method {
            Method::GET | Method::HEAD => Some(Verb::Get),
            Method::POST => Some(Verb::Create),
            Method::PUT => Some(Verb::Update),
            Method::PATCH => Some(Verb::Patch),
            Method::DELETE => Some(Verb::Delete),
            _ => None,
        })
    }

    pub(crate) fn reply_kind(&self) -> Option<&str> {
        self.reply.as_ref()?.kind.as_deref()
    }

    /// The kind that admission and discovery give its parameters, as in `PodProxyOptions`.
    pub(crate) fn options_kind(&self, parent_kind: &str) -> String {
        let mut kind = String::from(parent_kind);
        let name = self.name.rsplit('/').next().unwrap_or_default();
        for word in name.split(|letter: char| !letter.is_ascii_alphanumeric()) {
            let mut letters = word.chars();
            kind.extend(letters.next().map(|first| first.to_ascii_uppercase()));
            kind.extend(letters);
        }
        kind + "Options"
    }
}
