//! Finding out whether a webhook could be called from here, without calling it.

use std::time::Duration;

use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::Value;
use tokio::{io::AsyncReadExt, time::timeout};
use tower::ServiceExt;

use super::{ClientConfig, connector};
use crate::base::error::BoxError;

const TIMEOUT: Duration = Duration::from_secs(5);
/// In TLS 1.3, a server that wants a client certificate hangs up only after the handshake seems to have succeeded.
const TIME_TO_HANG_UP: Duration = Duration::from_millis(300);

/// Opens a connection as a call would, and sends nothing on it.
pub(crate) async fn reach_webhook(
    client_config: &Value,
    cluster: &kube::Client,
) -> Result<(), BoxError> {
    let config = ClientConfig::deserialize(client_config)?;
    let uri = config.uri(TIMEOUT.as_secs())?;
    let connecting = connector::https(&config, &uri, Some(cluster))?.oneshot(uri);
    let connection = timeout(TIMEOUT, connecting)
        .await
        .map_err(|_| format!("no answer in {TIMEOUT:?}"))??;
    match timeout(TIME_TO_HANG_UP, TokioIo::new(connection).read_u8()).await {
        Ok(Err(error)) => Err(error.into()),
        // Over HTTP/2 the server speaks first.
        Ok(Ok(_)) | Err(_) => Ok(()),
    }
}
