//! Opening a connection to a webhook: to its Service, through a proxy, or straight to its host.

use std::{
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::BoxFuture;
use http::Uri;
use hyper_rustls::{DefaultServerNameResolver, HttpsConnector};
use hyper_util::{
    client::legacy::connect::{HttpConnector, proxy::Tunnel},
    rt::TokioIo,
};
use k8s_openapi::api::core::v1;
use kube::Api;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tower::ServiceExt;

use super::address::{ClientConfig, ServiceReference};
use crate::{
    base::{
        error::BoxError,
        tls::{self, Roots},
    },
    cluster::proxy,
};

const SERVICE_TIMEOUT: Duration = Duration::from_secs(1);

/// `uri` is the one that `config` gives.
pub(super) fn https(
    config: &ClientConfig,
    uri: &Uri,
    cluster: Option<&kube::Client>,
) -> Result<HttpsConnector<Connector>, BoxError> {
    let mut tls = rustls::ClientConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(roots(&config.ca_bundle)?)
        .with_no_client_auth();
    // HTTP/2 would send every call to one of the webhook's replicas. On loopback there is only one.
    let protocols: &[&[u8]] = if is_loopback(uri) {
        &[b"h2", b"http/1.1"]
    } else {
        &[b"http/1.1"]
    };
    tls.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
    let service = config.service.clone().map(|reference| {
        let api = cluster.map(|cluster| Api::namespaced(cluster.clone(), &reference.namespace));
        Arc::new(Service { reference, api })
    });
    // The first URL is always HTTPS. As in Go, the webhook may redirect to one that is not.
    let https_only = false;
    Ok(HttpsConnector::new(
        Connector { service },
        tls,
        https_only,
        Arc::new(DefaultServerNameResolver::default()),
    ))
}

fn roots(ca_bundle: &str) -> Result<Arc<Roots>, BoxError> {
    if ca_bundle.is_empty() {
        return Ok(Roots::system());
    }
    let roots = Roots::from_pem(&BASE64_STANDARD.decode(ca_bundle)?);
    Ok(Arc::new(roots.map_err(|error| {
        format!("unable to load root certificates: {error}")
    })?))
}

fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

#[derive(Clone)]
pub(super) struct Connector {
    service: Option<Arc<Service>>,
}

impl Connector {
    async fn connect(self, uri: Uri) -> Result<TokioIo<TcpStream>, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(30)));
        if let Some(service) = self
            .service
            .filter(|service| uri.host() == Some(&service.reference.host()))
        {
            return Ok(tcp.oneshot(service.locate(uri).await?).await?);
        }
        let Some(proxy) = proxy::choose(&uri, None)? else {
            return Ok(tcp.oneshot(uri).await?);
        };
        if proxy.scheme_str() != Some("http") {
            return Err(
                "HTTPS_PROXY must start with http://, or NO_PROXY must exempt the webhook".into(),
            );
        }
        let mut tunnel = Tunnel::new(proxy.clone(), tcp);
        if let Some((credentials, _)) = proxy
            .authority()
            .and_then(|authority| authority.as_str().rsplit_once('@'))
        {
            let credentials: Vec<u8> = percent_decode_str(credentials).collect();
            tunnel =
                tunnel.with_auth(format!("Basic {}", BASE64_STANDARD.encode(credentials)).parse()?);
        }
        Ok(tunnel.oneshot(uri).await?)
    }
}

impl tower::Service<Uri> for Connector {
    type Response = TokioIo<TcpStream>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}

/// A Service is found as kube-apiserver finds it, by reading it, which works outside a pod too. Otherwise DNS finds it.
struct Service {
    reference: ServiceReference,
    api: Option<Api<v1::Service>>,
}

impl Service {
    /// Where to connect for `uri`, which has the Service's DNS name.
    async fn locate(&self, uri: Uri) -> Result<Uri, BoxError> {
        let Some(host) = self.read_host().await? else {
            return Ok(uri);
        };
        let host = if host.contains(':') {
            format!("[{host}]")
        } else {
            host
        };
        Ok(format!("https://{host}:{}", uri.port_u16().unwrap_or(443)).parse()?)
    }

    async fn read_host(&self) -> Result<Option<String>, BoxError> {
        let Some(api) = &self.api else {
            return Ok(None);
        };
        let name = &self.reference.name;
        match tokio::time::timeout(SERVICE_TIMEOUT, api.get_opt(name)).await {
            Ok(Ok(Some(service))) => {
                let spec = service.spec.unwrap_or_default();
                let is_external = spec.type_.as_deref() == Some("ExternalName");
                let host = if is_external {
                    spec.external_name
                } else {
                    spec.cluster_ip
                };
                Ok(host.filter(|host| host != "None"))
            }
            Ok(Ok(None)) => Err(format!("service {name:?} not found").into()),
            _ => Ok(None),
        }
    }
}
