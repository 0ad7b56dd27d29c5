//! Connections to a proxy's target, and the credentials that go with them.

use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::{
    ConfigExt,
    middleware::{AuthLayer, ExtraHeadersLayer},
};
use rustls::crypto::CryptoProvider;
use tower::{ServiceBuilder, ServiceExt};

use crate::base::{
    error::{BoxError, Error},
    tls,
};

const MAX_IDLE_CONNECTIONS: usize = 25;
/// A stream can be silent for hours, so only this finds a target that has vanished.
const KEEPALIVE: Duration = Duration::from_secs(30);

type OutgoingBody = UnsyncBoxBody<Bytes, Error>;
pub(super) type Outgoing = http::Request<OutgoingBody>;

pub(super) struct Target {
    /// `SCHEME://HOST:PORT`.
    pub origin: String,
    /// Its configuration has an identity to impersonate.
    pub impersonates: bool,
    /// It speaks HTTP/1.1, since HTTP/2 has no upgrades.
    client: Client<HttpsConnector<HttpConnector>, OutgoingBody>,
    credentials: Option<AuthLayer>,
    headers: ExtraHeadersLayer,
}

impl Target {
    pub(super) fn new(mut config: kube::Config) -> Result<Self, BoxError> {
        let url = config.cluster_url.clone();
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (url.scheme_str(), url.authority())
        else {
            return Err("the target's URL must start with http:// or https://".into());
        };
        if authority.as_str().contains('@') || url.query().is_some() {
            return Err("the target's URL may have neither a user nor a query".into());
        }
        if config.proxy_url.is_some() {
            return Err("the target must be reached directly, but proxy_url is set, perhaps from HTTPS_PROXY".into());
        }
        if scheme == "http" {
            // Otherwise the system's CAs are loaded, and a small image has none.
            config.root_cert = Some(Vec::new());
        }
        // kube's TLS uses the process's default provider, and sets it in just this way for a client of its own.
        if CryptoProvider::get_default().is_none() {
            let _ = CryptoProvider::clone(&tls::provider()).install_default();
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_connect_timeout(config.connect_timeout);
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
            .build(config.rustls_https_connector_with_connector(tcp)?);
        let names_a_user = config
            .headers
            .iter()
            .any(|(name, _)| *name == super::forwarded::IMPERSONATE_USER);
        Ok(Self {
            origin: format!("{scheme}://{authority}"),
            impersonates: names_a_user || config.auth_info.impersonate.is_some(),
            client,
            credentials: config.auth_layer()?,
            headers: config.extra_headers_layer()?,
        })
    }

    pub(super) fn send(
        &self,
        request: Outgoing,
    ) -> BoxFuture<'static, Result<http::Response<Incoming>, BoxError>> {
        let layers = ServiceBuilder::new()
            .option_layer(self.credentials.as_ref())
            .layer(&self.headers);
        layers
            .map_err(BoxError::from)
            .service(self.client.clone())
            .oneshot(request)
            .boxed()
    }
}
