//! What a route's handler answers.

use std::fmt;

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use hyper::upgrade::Upgraded;
use serde::Serialize;

use super::WebSocket;
use crate::base::error::{Error, Result};

/// The answer to a [`Request`](super::Request). To refuse one, return an [`Error`], which is sent as a Status.
///
/// ```
/// use kube_delegate::route::{Response, http::StatusCode};
///
/// let response = Response::text("on its way\n").with_status(StatusCode::ACCEPTED).with_header("Retry-After", "5");
/// ```
#[must_use]
pub struct Response {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    /// An error if the response was made wrongly, so that making one never panics.
    pub(crate) payload: Result<Payload>,
}

pub(crate) enum Payload {
    Whole(Bytes),
    Stream(BoxStream<'static, Result<Bytes>>),
    WebSocket {
        protocols: Vec<String>,
        session: Session,
    },
    /// A connection on which a proxy's target has switched protocols.
    Tunnel(Upgraded),
}

pub(crate) type Session = Box<dyn FnOnce(WebSocket) -> BoxFuture<'static, Result<()>> + Send>;

impl Response {
    pub(super) fn new(payload: Payload) -> Self {
        Self {
            status: StatusCode::OK,
            headers: HeaderMap::new(),
            payload: Ok(payload),
        }
    }

    /// 200, with no body.
    pub fn empty() -> Self {
        Self::new(Payload::Whole(Bytes::new()))
    }

    /// Plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::bytes("text/plain; charset=utf-8", text.into())
    }

    /// JSON. It fails only if `value` cannot be serialized.
    pub fn json(value: &impl Serialize) -> Result<Self> {
        Ok(Self::bytes(
            "application/json",
            serde_json::to_vec(value).map_err(Error::internal)?,
        ))
    }

    /// A body of any media type.
    pub fn bytes(content_type: &str, body: impl Into<Bytes>) -> Self {
        Self::new(Payload::Whole(body.into())).with_header(header::CONTENT_TYPE, content_type)
    }

    /// A body that is sent as it is made. The stream is polled only as fast as the client reads, and dropped when the
    /// client goes. An error, or a shutdown, cuts the response off so that the client cannot take it for complete.
    ///
    /// kube-apiserver ends it after 60 s, unless the subresource is named `log`, `proxy`, `exec`, `attach` or
    /// `portforward`. It leaves WebSockets alone.
    ///
    /// ```
    /// use kube_delegate::route::{Response, futures::stream};
    ///
    /// let lines = (1..).map(|n: u64| Ok(format!("line {n}\n")));
    /// let response = Response::stream("text/plain", stream::iter(lines));
    /// ```
    pub fn stream<B>(
        content_type: &str,
        pieces: impl Stream<Item = Result<B>> + Send + 'static,
    ) -> Self
    where
        B: Into<Bytes> + 'static,
    {
        Self::new(Payload::Stream(pieces.map_ok(B::into).boxed()))
            .with_header(header::CONTENT_TYPE, content_type)
    }

    /// Opens a [`WebSocket`] and runs `session` on it. A request that does not ask for one gets 400.
    ///
    /// The subprotocol is the first that the client offers and `protocols` has, and if there is no such one the
    /// client gets 400. A client may also offer none. With no `protocols`, whatever it offers first is accepted.
    pub fn websocket<F>(
        protocols: &[&str],
        session: impl FnOnce(WebSocket) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self::new(Payload::WebSocket {
            protocols: protocols.iter().map(|&protocol| protocol.into()).collect(),
            session: Box::new(move |socket| async move { session(socket).await }.boxed()),
        })
    }

    /// Sets the status, which is 200 otherwise. A WebSocket's is always 101.
    pub fn with_status(mut self, status: StatusCode) -> Self {
        self.status = status;
        self
    }

    /// Sets a header, in place of any of that name. One that HTTP does not allow turns the response into a 500.
    pub fn with_header(mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        match parse_header(name.as_ref(), value.as_ref()) {
            Ok((name, value)) => drop(self.headers.insert(name, value)),
            Err(error) => self.payload = Err(error),
        }
        self
    }
}

/// The value may be a secret, so an error does not show it.
pub(super) fn parse_header(name: &str, value: &[u8]) -> Result<(HeaderName, HeaderValue)> {
    let parsed = name.parse().ok().zip(HeaderValue::from_bytes(value).ok());
    parsed.ok_or_else(|| {
        Error::internal(format!(
            "the header {name:?} has a name or value that HTTP does not allow"
        ))
    })
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response")
            .field("status", &self.status)
            .finish_non_exhaustive()
    }
}
