//! Wiring and lifecycle.

mod background;
mod builder;
mod config;
mod databases;
mod election;
pub(crate) mod expiry;
mod late_client;
mod own_config;
mod presence;
#[cfg(feature = "database")]
mod protection;
mod readiness;
mod standalone;
mod start;

use std::{fmt, net::SocketAddr, sync::Arc, time::Duration};

pub use builder::{ServerBuilder, policy_rule};
pub use config::ServerConfig;
pub(crate) use config::{CommonOptions, Mode, ServeOptions};
pub(crate) use databases::Database;
pub(crate) use standalone::Standalone;
pub(crate) use start::default_store;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{base::error::ServerError, http::Handler};

/// A running server. Dropping it stops it at once, without draining.
///
/// Most programs never hold one, and call [`ServerBuilder::run`] instead.
#[must_use = "dropping a Server stops it"]
pub struct Server {
    address: SocketAddr,
    handler: Arc<Handler>,
    #[cfg(feature = "database")]
    protection: protection::Protection,
    /// The accept loop and all else that runs beside the requests. One that fails stops the server.
    background: JoinSet<Result<(), ServerError>>,
    /// Fails `/readyz`.
    stopping: CancellationToken,
    shutdown_delay: Duration,
}

impl Server {
    /// A server with no resources yet.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::new()
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` completes or the server fails, and then shuts down: `/readyz` fails, the
    /// shutdown delay passes, watches end cleanly, and other requests get up to the request timeout to finish.
    pub async fn serve_until(mut self, stop: impl Future<Output = ()>) -> Result<(), ServerError> {
        let failure = tokio::select! {
            () = stop => None,
            failure = self.first_failure() => Some(failure),
        };
        tracing::info!("shutting down");
        self.stopping.cancel();
        if failure.is_none() {
            tokio::time::sleep(self.shutdown_delay).await;
        }
        let Handler {
            shutdown,
            abort,
            tasks,
            limits,
            ..
        } = &*self.handler;
        shutdown.cancel();
        tasks.close();
        if tokio::time::timeout(limits.max_request_time(), tasks.wait())
            .await
            .is_err()
        {
            tracing::warn!("cutting off the requests that have not finished");
            abort.cancel();
        }
        if let Some(auditor) = &self.handler.auditor {
            auditor.flush().await;
        }
        self.background.shutdown().await;
        #[cfg(feature = "database")]
        self.protection.finish().await;
        for storage in &self.handler.storages {
            storage.close().await;
        }
        failure.map_or(Ok(()), Err)
    }

    async fn first_failure(&mut self) -> ServerError {
        loop {
            match self.background.join_next().await {
                Some(Ok(Ok(()))) => {}
                Some(Ok(Err(failure))) => return failure,
                Some(Err(panic)) => {
                    return ServerError::caused_by("a background task failed", panic);
                }
                None => return ServerError::new("the server stopped listening"),
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopping.cancel();
        self.handler.shutdown.cancel();
        self.handler.abort.cancel();
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}
