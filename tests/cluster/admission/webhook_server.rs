//! Webhooks that answer as the object under review tells them to.

use std::{convert::Infallible, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response,
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime, sync::Barrier};

use crate::support::Pair;

/// The webhook at `/NAME` warns with its name, and allows. What the object has in `spec.NAME` overrides its response,
/// with `patch` as plain JSON, and these besides: `review` overrides the AdmissionReview, `http` is a code to fail with,
/// `padding` is a size to exceed, `hang` never answers, and `meet` answers once a second call has come.
pub(crate) struct WebhookServer {
    pub port: u16,
    state: Arc<State>,
    _runtime: Runtime,
}

struct State {
    calls: Mutex<Vec<Value>>,
    connections: Mutex<usize>,
    meeting: Barrier,
}

impl WebhookServer {
    pub(crate) fn start(pair: &Pair) -> Self {
        Self::start_speaking(pair, "http/1.1")
    }

    /// One that speaks nothing else.
    pub(super) fn start_with_http2(pair: &Pair) -> Self {
        Self::start_speaking(pair, "h2")
    }

    fn start_speaking(pair: &Pair, protocol: &'static str) -> Self {
        let certificate = CertificateDer::from_pem_slice(pair.cert.as_bytes()).unwrap();
        let mut tls = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate],
            PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap(),
        )
        .unwrap();
        tls.alpn_protocols = vec![protocol.into()];
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let state = Arc::new(State {
            calls: Mutex::default(),
            connections: Mutex::default(),
            meeting: Barrier::new(2),
        });
        let (port, shared) = (listener.local_addr().unwrap().port(), state.clone());
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                *shared.connections.lock() += 1;
                let (handshake, state) = (acceptor.accept(stream), shared.clone());
                tokio::spawn(async move {
                    let service = service_fn(|request| answer(state.clone(), request));
                    let stream = TokioIo::new(handshake.await.ok()?);
                    match protocol {
                        "h2" => http2::Builder::new(TokioExecutor::new())
                            .serve_connection(stream, service)
                            .await
                            .ok(),
                        _ => http1::Builder::new()
                            .serve_connection(stream, service)
                            .await
                            .ok(),
                    }
                });
            }
        });
        Self {
            port,
            state,
            _runtime: runtime,
        }
    }

    /// Each `uri` and `review` since this was last asked.
    pub(crate) fn take_calls(&self) -> Vec<Value> {
        std::mem::take(&mut self.state.calls.lock())
    }

    pub(crate) fn connections(&self) -> usize {
        *self.state.connections.lock()
    }
}

async fn answer(
    state: Arc<State>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let review: Value = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
    state
        .calls
        .lock()
        .push(json!({"uri": head.uri.to_string(), "review": review}));
    let (name, request) = (&head.uri.path()[1..], &review["request"]);
    let object = if request["object"].is_null() {
        &request["oldObject"]
    } else {
        &request["object"]
    };
    let mut orders = object["spec"][name]
        .as_object()
        .cloned()
        .unwrap_or_default();
    if orders.contains_key("hang") {
        std::future::pending::<()>().await;
    }
    if orders.contains_key("meet") {
        state.meeting.wait().await;
    }
    if let Some(code) = orders.get("http").and_then(Value::as_u64) {
        return Ok(Response::builder()
            .status(code as u16)
            .body("broken".into())
            .unwrap());
    }
    let mut response = json!({"uid": request["uid"], "allowed": true, "warnings": [name]});
    if let Some(patch) = orders.remove("patch") {
        response["patch"] = BASE64_STANDARD.encode(patch.to_string()).into();
        response["patchType"] = "JSONPatch".into();
    }
    if let Some(size) = orders.remove("padding") {
        response["padding"] = " ".repeat(size.as_u64().unwrap() as usize).into();
    }
    let overrides = orders.remove("review").unwrap_or(json!({}));
    json_patch::merge(&mut response, &orders.into());
    let mut reply = json!({"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response});
    json_patch::merge(&mut reply, &overrides);
    Ok(Response::builder()
        .header("content-type", "application/json")
        .body(reply.to_string().into())
        .unwrap())
}
