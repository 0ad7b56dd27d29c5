//! JSON over plain HTTP, where the original systems use gRPC: the stand-ins' side.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;

const MAX_REQUEST_BYTES: usize = 4 << 20;

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub(crate) trait Service: Send + Sync + 'static {
    /// Answers a request to `path`. An error becomes a 500.
    fn answer(&self, path: &str, body: &[u8]) -> impl Future<Output = Result<Value>> + Send;
}

pub(crate) async fn serve(listener: TcpListener, service: Arc<impl Service>) -> Result<()> {
    loop {
        let (stream, service) = (TokioIo::new(listener.accept().await?.0), service.clone());
        let respond = service_fn(move |request| respond(service.clone(), request));
        tokio::spawn(http1::Builder::new().serve_connection(stream, respond));
    }
}

async fn respond(
    service: Arc<impl Service>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_REQUEST_BYTES)
        .collect()
        .await?
        .to_bytes();
    // In a task of its own, so that a caller who hangs up leaves nothing half done.
    let (code, text) =
        match tokio::spawn(async move { service.answer(head.uri.path(), &body).await }).await? {
            Ok(reply) => (200, reply.to_string()),
            Err(error) => (500, error.to_string()),
        };
    Ok(Response::builder().status(code).body(text.into())?)
}
