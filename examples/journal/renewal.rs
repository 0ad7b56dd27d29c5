//! Renewing the journal's domain with a registrar.

use std::time::Duration;

use http::{Request, header::CONTENT_TYPE};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube_delegate::{BoxError, clap, parse_duration};
use serde_json::json;

use crate::bootstrap::CONFIG;

const ATTEMPTS: u32 = 10;

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Renewal {
    /// How often to renew the domain
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_duration)]
    pub renew_period: Duration,
    /// How long to wait for the registrar's answer
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    renew_timeout: Duration,
    /// The pause after a failed renewal, which doubles with each further failure
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration)]
    retry_delay: Duration,
    /// The longest such pause
    #[arg(long, value_name = "DURATION", default_value = "300s", value_parser = parse_duration)]
    max_retry_delay: Duration,
}

impl Renewal {
    pub(crate) async fn renew(self, configs: Api<ConfigMap>) -> Result<(), BoxError> {
        for attempt in 1..ATTEMPTS {
            let Err(error) = self.attempt(&configs).await else {
                return Ok(());
            };
            let pause = self
                .retry_delay
                .saturating_mul(1 << (attempt - 1))
                .min(self.max_retry_delay);
            tracing::warn!(attempt, ?pause, error, "cannot renew the domain");
            tokio::time::sleep(pause).await;
        }
        self.attempt(&configs).await
    }

    /// Reads the configuration every time, so that a correction takes effect at once.
    async fn attempt(self, configs: &Api<ConfigMap>) -> Result<(), BoxError> {
        let config = configs.get(CONFIG).await?.data.unwrap_or_default();
        let Some(registrar) = config.get("registrar").filter(|url| !url.is_empty()) else {
            tracing::info!("no registrar is configured");
            return Ok(());
        };
        let body =
            json!({"domain": config.get("domain"), "replica": std::env::var("HOSTNAME").ok()});
        let request = Request::post(registrar)
            .header(CONTENT_TYPE, "application/json")
            .body(body.to_string())?;
        let http = Client::builder(TokioExecutor::new()).build_http();
        let status = tokio::time::timeout(self.renew_timeout, http.request(request))
            .await??
            .status();
        if !status.is_success() {
            return Err(format!("the registrar answered {status}").into());
        }
        tracing::info!("renewed the domain");
        Ok(())
    }
}
