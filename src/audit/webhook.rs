//! `--audit-webhook-config-file`: events are posted in an `EventList`, one batch at a time.

use std::{path::Path, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use http::{Request, Uri, header};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    AuditOptions,
    options::Mode,
    sink::{Outlet, Queued},
};
use crate::{
    base::error::{ServerError, chain},
    cluster,
};

const TIMEOUT: Duration = Duration::from_secs(30);
/// A batch ends with the event that brings it up to this.
const BATCH_BYTES: usize = 4 << 20;

pub(super) async fn start(
    kubeconfig: &Path,
    options: &AuditOptions,
    mut outlet: Outlet,
) -> Result<(), ServerError> {
    let refusal = |error| ServerError::caused_by("cannot use --audit-webhook-config-file", error);
    let mut config = cluster::connect(Some(kubeconfig)).await.map_err(refusal)?;
    // kube would put a slash after the server's path.
    let mut server = config.cluster_url.into_parts();
    let path = server
        .path_and_query
        .replace(http::uri::PathAndQuery::from_static("/"))
        .map_or(Uri::default(), Uri::from);
    config.cluster_url =
        Uri::from_parts(server).map_err(|error| refusal(ServerError::new(error.to_string())))?;
    let (client, options) = (cluster::client(config).map_err(refusal)?, options.clone());
    let retries = ExponentialBuilder::new()
        .with_min_delay(options.audit_webhook_initial_backoff)
        .with_factor(1.5)
        .with_max_times(4);
    let is_throttled =
        options.audit_webhook_mode == Mode::Batch && options.audit_webhook_batch_throttle_enable;
    let mut throttle = is_throttled.then(|| Throttle {
        interval: options.audit_webhook_batch_throttle_qps,
        burst: options.audit_webhook_batch_throttle_burst.get(),
        paid_up_at: Instant::now(),
    });
    // It ends when the last request that may send it an event has.
    tokio::spawn(async move {
        while let Some(batch) = next_batch(&mut outlet, &options).await {
            let events =
                Vec::from_iter(batch.iter().map(|it| &*it.json).filter(|it| !it.is_empty()));
            if events.is_empty() {
                outlet.finish(batch, Ok(()));
                continue;
            }
            let list = format!(
                r#"{{"kind":"EventList","apiVersion":"audit.k8s.io/v1","metadata":{{}},"items":[{}]}}"#,
                events.join(",")
            );
            if let Some(throttle) = &mut throttle {
                sleep(throttle.wait_from(Instant::now())).await;
            }
            let sent = (|| post(&client, &path, &list)).retry(retries).await;
            outlet.finish(batch, sent);
        }
    });
    Ok(())
}

/// Each batch costs an interval of time, and a burst of them can be sent on credit.
struct Throttle {
    interval: Duration,
    burst: u32,
    paid_up_at: Instant,
}

impl Throttle {
    /// Counts a batch, and tells how long that has to wait.
    fn wait_from(&mut self, now: Instant) -> Duration {
        self.paid_up_at = self.paid_up_at.max(now) + self.interval;
        (self.paid_up_at - now).saturating_sub(self.interval * self.burst)
    }
}

/// It waits for more only while no request waits for the batch.
async fn next_batch(outlet: &mut Outlet, options: &AuditOptions) -> Option<Vec<Queued>> {
    let first = outlet.events.recv().await?;
    let (mut until, mut bytes) = (
        Instant::now() + options.audit_webhook_batch_max_wait,
        first.json.len(),
    );
    let mut batch = vec![first];
    while batch.len() < options.audit_webhook_batch_max_size.get() as usize && bytes < BATCH_BYTES {
        if batch.last().is_some_and(Queued::is_awaited) {
            until = Instant::now();
        }
        let Ok(Some(next)) = timeout_at(until, outlet.events.recv()).await else {
            break;
        };
        bytes += next.json.len();
        batch.push(next);
    }
    Some(batch)
}

/// The answer is not read, since it may quote the events.
async fn post(client: &kube::Client, path: &Uri, list: &str) -> Result<(), String> {
    let request = Request::post(path)
        .header(header::CONTENT_TYPE, "application/json")
        .body(list.as_bytes().to_vec().into());
    let answer = timeout(
        TIMEOUT,
        client.send(request.map_err(|error| error.to_string())?),
    )
    .await;
    match answer
        .map_err(|_| "the webhook does not answer")?
        .map_err(|error| chain(&error))?
        .status()
    {
        status if status.is_success() => Ok(()),
        status => Err(format!("the webhook answers {status}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_of_any_length_allows_one_burst() {
        let start = Instant::now();
        let mut throttle = Throttle {
            interval: Duration::from_secs(1),
            burst: 3,
            paid_up_at: start,
        };
        let mut wait_at = |second| throttle.wait_from(start + Duration::from_secs(second));
        let waits = [0, 0, 0, 0, 1, 100, 100, 100, 100].map(|second| wait_at(second).as_secs());
        assert_eq!(waits, [0, 0, 0, 1, 1, 0, 0, 0, 1]);
    }
}
