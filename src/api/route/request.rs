//! What a route's handler is given.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream::BoxStream};
use http::{HeaderMap, HeaderName, Method, header, request::Parts};
use hyper::upgrade::OnUpgrade;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::headers;
use crate::{
    base::{
        blocking,
        error::{Error, Result},
    },
    semantics::codec,
};

/// A request that has been authenticated, authorized and admitted.
///
/// `Q` is its query: a struct that derives `Deserialize` and `JsonSchema`, whose fields are strings, numbers,
/// booleans, plain enums, or an `Option` or `Vec` of those. A query that does not fit gets 400, and unknown parameters
/// are ignored. `dryRun` gets 400 too, unless `Q` has such a field and so promises to honour it.
///
/// ```
/// use kube_delegate::{Result, route::{Request, Response}};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Options {
///     #[serde(default)]
///     shout: bool,
/// }
///
/// async fn echo(request: Request<Options>) -> Result<Response> {
///     let shout = request.query().shout;
///     let text: String = request.json().await?;
///     Response::json(&if shout { text.to_uppercase() } else { text })
/// }
/// ```
pub struct Request<Q = ()> {
    pub(crate) query: Q,
    pub(crate) sent: Box<Sent>,
}

/// All that does not depend on the type of the query.
pub(crate) struct Sent {
    pub method: Method,
    pub raw_query: String,
    /// Decoded. It is empty or starts with a slash.
    pub trailing_path: String,
    pub headers: HeaderMap,
    pub can_upgrade: bool,
    pub body: Body,
}

impl Request {
    pub(crate) fn new(head: &Parts, trailing_path: &str, body: Body) -> Self {
        let sent = Sent {
            method: head.method.clone(),
            raw_query: head.uri.query().unwrap_or_default().into(),
            trailing_path: trailing_path.into(),
            headers: headers::only(&head.headers, |name| !is_identity(name)),
            can_upgrade: head.extensions.get::<OnUpgrade>().is_some(),
            body,
        };
        Self {
            query: (),
            sent: Box::new(sent),
        }
    }
}

/// They have been used, and a handler that copied them would lend the caller's identity to somebody else.
fn is_identity(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(name, "authorization" | "proxy-authorization")
        || name.starts_with("impersonate-")
        || name.starts_with("x-remote-")
}

impl<Q> Request<Q> {
    /// The method. A route that takes GET is given HEAD too, and the body of its response is dropped.
    pub fn method(&self) -> &Method {
        &self.sent.method
    }

    /// The query parameters, after mutating admission.
    pub fn query(&self) -> &Q {
        &self.query
    }

    /// The query string, without the `?`. The parameters of `Q` are as they were admitted, and the others as they were sent.
    pub fn raw_query(&self) -> &str {
        &self.sent.raw_query
    }

    /// What follows the route's name, decoded: `a/b` for `…/proxy/a/b`. It never starts with a slash, and a request
    /// with a `.` or `..` segment has been refused.
    pub fn trailing_path(&self) -> &str {
        self.sent.trailing_path.trim_start_matches('/')
    }

    /// The headers, without `Authorization`, `Impersonate-*` and `X-Remote-*`. For the caller, see
    /// [`Context::user`](crate::Context::user).
    pub fn headers(&self) -> &HeaderMap {
        &self.sent.headers
    }

    /// Whether the client asks for a WebSocket, for a route that can also answer without one.
    pub fn is_websocket(&self) -> bool {
        headers::is_websocket(&self.sent.headers)
    }

    /// The body as it arrives, of any length.
    pub fn into_body(self) -> Body {
        self.sent.body
    }

    /// The whole body. One of more than `--max-object-size` (3 MiB) gets 413.
    pub fn bytes(self) -> impl Future<Output = Result<Bytes>> + Send + use<Q> {
        self.into_body().gather()
    }

    /// The whole body as JSON, or as YAML if its Content-Type is `application/yaml`. An empty one counts as `{}`,
    /// and one that does not fit gets 400.
    pub async fn json<T: DeserializeOwned>(self) -> Result<T> {
        let content_type = self.headers().get(header::CONTENT_TYPE);
        let is_yaml = content_type.is_some_and(|it| it.as_bytes().starts_with(b"application/yaml"));
        let max_bytes = self.sent.body.max_bytes;
        let bytes = self.bytes().await?;
        let refuse = |why: String| Error::bad_request(format!("bad request body: {why}"));
        let decoded = if bytes.trim_ascii().is_empty() {
            serde_json::from_str("{}")
        } else if is_yaml {
            let parsed = blocking::if_large(bytes.len(), || codec::yaml::parse(&bytes, max_bytes));
            serde_json::from_value(parsed.map_err(refuse)?.value)
        } else {
            serde_json::from_slice(&bytes)
        };
        decoded.map_err(|error| refuse(error.to_string()))
    }

    pub(crate) fn with_query<Other>(self, query: Other) -> Request<Other> {
        Request {
            query,
            sent: self.sent,
        }
    }
}

impl<Q> fmt::Debug for Request<Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("method", self.method())
            .finish_non_exhaustive()
    }
}

/// A request's body, as a stream. The client can send only as fast as it is read.
///
/// It yields an error if the client goes or the server shuts down, so a stream that ends is complete.
///
/// ```
/// use kube_delegate::{Result, route::{Request, Response, futures::TryStreamExt}};
///
/// async fn measure(request: Request) -> Result<Response> {
///     let mut body = request.into_body();
///     let mut length = 0;
///     while let Some(piece) = body.try_next().await? {
///         length += piece.len();
///     }
///     Response::json(&length)
/// }
/// ```
pub struct Body {
    /// The lock only makes it `Sync`, so that a handler can hold a `&Request` while it waits.
    pieces: Mutex<BoxStream<'static, Result<Bytes>>>,
    /// The request's head says that there is none.
    pub(super) is_absent: bool,
    /// The most that is read whole.
    max_bytes: usize,
}

impl Body {
    pub(crate) fn new(
        pieces: BoxStream<'static, Result<Bytes>>,
        is_absent: bool,
        max_bytes: usize,
    ) -> Self {
        Self {
            pieces: Mutex::new(pieces),
            is_absent,
            max_bytes,
        }
    }

    pub(crate) fn absent() -> Self {
        Self::new(futures::stream::empty().boxed(), true, 0)
    }

    async fn gather(mut self) -> Result<Bytes> {
        let mut whole = Vec::new();
        while let Some(piece) = self.next().await.transpose()? {
            if whole.len() + piece.len() > self.max_bytes {
                return Err(Error::too_large(format!("limit is {}", self.max_bytes)));
            }
            whole.extend_from_slice(&piece);
        }
        Ok(whole.into())
    }
}

impl Stream for Body {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.pieces.get_mut().poll_next_unpin(cx)
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
