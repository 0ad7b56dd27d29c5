//! What a program serves beside its resources.

use super::ServerBuilder;
use crate::{base::error::BoxError, delegate::Lookup};

impl ServerBuilder {
    /// Serves a [`Lookup`]. A group version can have one, beside any number of resources.
    pub fn lookup(mut self, lookup: Lookup) -> Self {
        self.resources.push(lookup.into_registration());
        self
    }

    /// Adds the program's own metrics to `/metrics`. `encode` gives them in Prometheus' text format or as
    /// OpenMetrics. It is called for every scrape and must not block. If it fails, they are left out.
    ///
    /// ```
    /// let started = std::time::Instant::now();
    /// let server = kube_delegate::Server::builder()
    ///     .metrics(move || Ok(format!("notes_uptime_seconds {}", started.elapsed().as_secs())));
    /// ```
    pub fn metrics(mut self, encode: impl Fn() -> Result<String, BoxError> + Send + Sync + 'static) -> Self {
        self.work.metrics.add(encode);
        self
    }
}
