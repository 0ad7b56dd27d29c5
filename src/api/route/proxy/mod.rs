//! A reverse proxy.

mod forwarded;
mod target;

use std::{fmt, sync::Arc};

use futures::{StreamExt, TryStreamExt};
use http::{HeaderMap, HeaderName, StatusCode, Uri};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::body::Incoming;

use self::target::{Outgoing, Target};
use super::{
    Request, Response, path,
    request::Sent,
    response::{Payload, parse_header},
};
use crate::{
    api::auth::User,
    base::error::{Error, Result, ServerError},
};

/// Forwards requests to another server. Bodies are streamed both ways, and upgrades such as WebSocket and SPDY pass
/// through. Clones share their connections, so make one for each target and keep it.
///
/// The target is sent the method, the trailing path below its own, the query as it came, and the body. Of the
/// caller's headers it gets only those known to be harmless: `Accept*`, `Content-*`, `If-*`, `Range`, `Origin`,
/// `User-Agent` and a few more. **It sees the proxy's credentials, never the caller's.** So whoever may use the route
/// has the proxy's rights there, unless you call [`as_user`](Self::as_user).
///
/// ```
/// use kube_delegate::{ServerError, Storage, route::{Proxy, Request, Route}};
/// # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
/// # #[kube(group = "demo.example.com", version = "v1", kind = "Site")]
/// # struct SiteSpec { folder: String }
///
/// let proxy = Proxy::new("http://127.0.0.1:8080/sites")?;
/// let sites = Storage::memory().delegate::<Site>().subresource(
///     Route::any("proxy").with_trailing_path(),
///     move |_ctx, site, request: Request| proxy.under(&site.spec.folder).forward(request),
/// );
/// # Ok::<(), ServerError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Proxy {
    target: Arc<Target>,
    /// Encoded.
    base_path: String,
    own_headers: HeaderMap,
    passed_headers: Vec<HeaderName>,
    /// Why no request can be forwarded, so that the methods which configure it can be chained.
    fault: Option<Error>,
}

impl Proxy {
    /// To an `http` URL, or an `https` one that the system's CAs vouch for, with no credentials.
    pub fn new(url: &str) -> Result<Self, ServerError> {
        let url = url
            .parse()
            .map_err(|error| ServerError::caused_by("a proxy's target must be a URL", error))?;
        Self::from_config(kube::Config::new(url))
    }

    /// To the `cluster_url` of `config`, with its CA, server name, client certificate, token and headers. The target
    /// need not be a cluster. A `proxy_url` is refused.
    ///
    /// ```no_run
    /// use kube::config::{Config, KubeConfigOptions, Kubeconfig};
    /// use kube_delegate::route::Proxy;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), kube_delegate::BoxError> {
    /// let file = Kubeconfig::read_from("member.kubeconfig")?;
    /// let member = Proxy::from_config(Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?)?;
    /// # Ok(()) }
    /// ```
    pub fn from_config(config: kube::Config) -> Result<Self, ServerError> {
        let base_path = config.cluster_url.path().into();
        let target = Target::new(config)
            .map_err(|error| ServerError::caused_by("cannot make a proxy", error))?;
        Ok(Self {
            target: Arc::new(target),
            base_path,
            own_headers: HeaderMap::new(),
            passed_headers: Vec::new(),
            fault: None,
        })
    }

    /// Sends requests to `path` below the target's own. It is text, which is escaped and cannot climb out.
    pub fn under(self, path: &str) -> Self {
        self.change(|proxy| {
            proxy.base_path = path::join(&proxy.base_path, path)?;
            Ok(())
        })
    }

    /// Has a Kubernetes target treat requests as `user`'s, by [impersonation] of their name, uid, groups and extra
    /// values. The proxy's own identity needs the right to impersonate each of those there.
    ///
    /// [impersonation]: https://kubernetes.io/docs/reference/access-authn-authz/authentication/#user-impersonation
    pub fn as_user(self, user: &User) -> Self {
        self.change(|proxy| {
            if proxy.target.impersonates
                || proxy.own_headers.contains_key(forwarded::IMPERSONATE_USER)
            {
                return Err(Error::internal("the proxy impersonates somebody already"));
            }
            forwarded::impersonate(user, &mut proxy.own_headers)
        })
    }

    /// Sets a header on every request, in place of the caller's.
    pub fn with_header(self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        self.change(|proxy| {
            let (name, value) = parse_header(name.as_ref(), value.as_ref())?;
            proxy.own_headers.insert(name, value);
            Ok(())
        })
    }

    /// Forwards one more of the caller's headers. Those that [`Request::headers`] lacks cannot be forwarded.
    pub fn pass_header(self, name: impl AsRef<str>) -> Self {
        self.change(|proxy| {
            proxy
                .passed_headers
                .push(parse_header(name.as_ref(), b"")?.0);
            Ok(())
        })
    }

    fn change(mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Self {
        if let Err(fault) = change(&mut self) {
            self.fault.get_or_insert(fault);
        }
        self
    }

    /// The target's response, whatever its status. Redirects are not followed. If there is no response, the error is
    /// a 503 that does not reveal the target's address.
    pub fn forward<Q>(
        &self,
        request: Request<Q>,
    ) -> impl Future<Output = Result<Response>> + Send + use<Q> {
        let target = self.target.clone();
        let outgoing = self.outgoing(*request.sent);
        async move {
            let outgoing = outgoing?;
            let asked_to_upgrade = outgoing.headers().contains_key(http::header::UPGRADE);
            let sent = target.send(outgoing).await;
            let answer = sent.map_err(|error| {
                Error::unavailable("the target cannot be reached").with_source(error)
            })?;
            relay(answer, asked_to_upgrade).await
        }
    }

    fn outgoing(&self, sent: Sent) -> Result<Outgoing> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let mut path_and_query = path::join(&self.base_path, &sent.trailing_path)?;
        if !sent.raw_query.is_empty() {
            path_and_query.extend(["?", &sent.raw_query]);
        }
        let uri: Uri = format!("{}{path_and_query}", self.target.origin)
            .parse()
            .map_err(|_| Error::bad_request("the path and query cannot be forwarded"))?;
        let mut headers = forwarded::request_headers(&sent, &self.passed_headers);
        headers.extend(self.own_headers.clone());
        let body = if sent.body.is_absent {
            Empty::new().map_err(|never| match never {}).boxed_unsync()
        } else {
            StreamBody::new(sent.body.map_ok(Frame::data)).boxed_unsync()
        };
        let mut outgoing = Outgoing::new(body);
        *outgoing.method_mut() = sent.method;
        *outgoing.uri_mut() = uri;
        *outgoing.headers_mut() = headers;
        Ok(outgoing)
    }
}

/// The connection is handed to the caller only if the target has switched protocols. Otherwise they could send it
/// requests that nobody had authorized.
async fn relay(answer: http::Response<Incoming>, asked_to_upgrade: bool) -> Result<Response> {
    let broke_off =
        |error: hyper::Error| Error::unavailable("the target broke off").with_source(error);
    let status = answer.status();
    let headers = forwarded::response_headers(answer.headers(), status);
    let payload = if status == StatusCode::SWITCHING_PROTOCOLS {
        if !asked_to_upgrade {
            return Err(Error::unavailable(
                "the target switched protocols without being asked to",
            ));
        }
        Payload::Tunnel(hyper::upgrade::on(answer).await.map_err(broke_off)?)
    } else if answer.body().is_end_stream() {
        Payload::Whole(bytes::Bytes::new())
    } else {
        Payload::Stream(
            answer
                .into_body()
                .into_data_stream()
                .map(move |piece| piece.map_err(broke_off))
                .boxed(),
        )
    };
    Ok(Response {
        status,
        headers,
        payload: Ok(payload),
    })
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Proxy")
            .field(&format_args!("{}{}", self.target.origin, self.base_path))
            .finish()
    }
}
