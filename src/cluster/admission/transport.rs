//! HTTPS to one webhook.

use std::{
    net::SocketAddr,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::future::BoxFuture;
use http::{StatusCode, Uri, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        Client,
        connect::{HttpConnector, dns::Name},
    },
    rt::{TokioExecutor, TokioTimer},
};
use k8s_openapi::api::core::v1::Service;
use kube::Api;
use parking_lot::Mutex;
use rustls::RootCertStore;
use serde::Deserialize;
use serde_json::Value;

use crate::base::{
    error::{BoxError, chain},
    tls,
};

/// Room for a patch, in base64, that replaces the largest object.
const MAX_RESPONSE_BYTES: usize = 8 * 1024 * 1024;
const MAX_IDLE_CONNECTIONS: usize = 25;
const SERVICE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long to leave a Service alone after failing to read it.
const SERVICE_PAUSE: Duration = Duration::from_secs(60);

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClientConfig {
    url: String,
    service: Option<ServiceReference>,
    ca_bundle: String,
}

#[derive(Clone, Deserialize)]
struct ServiceReference {
    namespace: String,
    name: String,
    path: Option<String>,
    port: Option<u16>,
}

pub(super) struct Transport {
    uri: Uri,
    timeout: Duration,
    client: Client<HttpsConnector<HttpConnector<Resolver>>, Full<Bytes>>,
}

impl Transport {
    pub(super) fn new(config: &ClientConfig, timeout_seconds: u64, cluster: &kube::Client) -> Result<Self, BoxError> {
        let url = match &config.service {
            Some(ServiceReference { namespace, name, path, port }) => {
                format!("https://{name}.{namespace}.svc:{}{}", port.unwrap_or(443), path.as_deref().unwrap_or_default())
            }
            None => config.url.clone(),
        };
        let tls = rustls::ClientConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots(&config.ca_bundle)?)
            .with_no_client_auth();
        let mut tcp = HttpConnector::new_with_resolver(Resolver {
            service: config.service.clone().map(|it| (Api::namespaced(cluster.clone(), &it.namespace), it.name)),
            unreadable_since: Arc::default(),
        });
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(30)));
        // HTTP/2 would send every call to one of the webhook's replicas.
        let https = HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http1().wrap_connector(tcp);
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
            .build(https);
        let uri = format!("{url}?timeout={timeout_seconds}s").parse()?;
        Ok(Self { uri, timeout: Duration::from_secs(timeout_seconds), client })
    }

    /// The body of a successful response.
    pub(super) async fn post(&self, body: Vec<u8>) -> Result<Bytes, String> {
        let exchange = tokio::time::timeout(self.timeout, self.exchange(body)).await;
        match exchange.unwrap_or_else(|_| Err("context deadline exceeded".into())) {
            Ok((code, body)) if code.is_success() => Ok(body),
            Ok((code, body)) => Err(describe_failure(code, &body)),
            Err(error) => Err(format!("Post \"{}\": {}", self.uri, chain(&*error))),
        }
    }

    async fn exchange(&self, body: Vec<u8>) -> Result<(StatusCode, Bytes), BoxError> {
        let request = http::Request::post(&self.uri)
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::ACCEPT, "application/json, */*")
            .header(header::USER_AGENT, "kube-delegate-admission")
            .body(Full::from(body))?;
        let (head, body) = self.client.request(request).await?.into_parts();
        Ok((head.status, Limited::new(body, MAX_RESPONSE_BYTES).collect().await?.to_bytes()))
    }
}

fn roots(ca_bundle: &str) -> Result<Arc<RootCertStore>, BoxError> {
    if ca_bundle.is_empty() {
        return Ok(SYSTEM_ROOTS.clone());
    }
    let certificates = tls::certificates(&BASE64_STANDARD.decode(ca_bundle)?)
        .map_err(|error| format!("unable to load root certificates: {error}"))?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Ok(Arc::new(roots))
}

fn describe_failure(code: StatusCode, body: &[u8]) -> String {
    let status: Value = serde_json::from_slice(body).unwrap_or_default();
    match status["message"].as_str().filter(|_| status["kind"] == "Status") {
        Some(message) => format!("{message:.2048}"),
        None if code == StatusCode::NOT_FOUND => "the server could not find the requested resource".into(),
        None if code.is_server_error() => {
            let text = String::from_utf8_lossy(&body[..body.len().min(2048)]);
            format!("an error on the server ({:?}) has prevented the request from succeeding", text.trim())
        }
        None => format!("the server responded with the status code {}", code.as_u16()),
    }
}

/// Finds a Service as kube-apiserver does, by reading it, which works outside a pod too. Without that right, DNS does.
#[derive(Clone)]
struct Resolver {
    service: Option<(Api<Service>, String)>,
    unreadable_since: Arc<Mutex<Option<Instant>>>,
}

impl Resolver {
    async fn host_of_service(&self) -> Result<Option<String>, BoxError> {
        let paused = self.unreadable_since.lock().is_some_and(|since| since.elapsed() < SERVICE_PAUSE);
        let Some((api, name)) = self.service.as_ref().filter(|_| !paused) else { return Ok(None) };
        match tokio::time::timeout(SERVICE_TIMEOUT, api.get_opt(name)).await {
            Ok(Ok(Some(service))) => {
                let spec = service.spec.unwrap_or_default();
                let host =
                    if spec.type_.as_deref() == Some("ExternalName") { spec.external_name } else { spec.cluster_ip };
                Ok(host.filter(|host| host != "None"))
            }
            Ok(Ok(None)) => Err(format!("service {name:?} not found").into()),
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                *self.unreadable_since.lock() = Some(Instant::now());
                Ok(None)
            }
            _ => Ok(None),
        }
    }
}

impl tower::Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), BoxError>> {
        Ok(()).into()
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let resolver = self.clone();
        Box::pin(async move {
            let host = resolver.host_of_service().await?;
            // The connector fills in the port.
            let addresses = tokio::net::lookup_host((host.as_deref().unwrap_or(name.as_str()), 0)).await?;
            Ok(addresses.collect::<Vec<_>>().into_iter())
        })
    }
}
