//! JSON over plain HTTP, where the original systems use gRPC: the calling side.

use std::{error::Error, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde::{Serialize, de::DeserializeOwned};

const MAX_REPLY_BYTES: usize = 64 << 10;

/// Posts `request` to `url`, on a connection of its own. An error says in one line what went wrong.
pub(crate) async fn call<R: DeserializeOwned>(
    url: &str,
    request: &impl Serialize,
    timeout: Duration,
) -> Result<R, String> {
    let exchange = async {
        let request =
            http::Request::post(url).body(Full::<Bytes>::from(serde_json::to_vec(request)?))?;
        let (head, body) = Client::builder(TokioExecutor::new())
            .build_http()
            .request(request)
            .await?
            .into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES)
            .collect()
            .await?
            .to_bytes();
        if !head.status.is_success() {
            return Err(format!("{}: {:.200}", head.status, String::from_utf8_lossy(&body)).into());
        }
        Ok::<R, Box<dyn Error + Send + Sync>>(serde_json::from_slice(&body)?)
    };
    match tokio::time::timeout(timeout, exchange).await {
        Ok(reply) => reply.map_err(|error| format!("{url}: {error}")),
        Err(_) => Err(format!("{url}: no answer in {timeout:?}")),
    }
}
