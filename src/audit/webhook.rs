//! `--audit-webhook-config-file`: events are posted in an `EventList`, one batch at a time.

use std::{path::Path, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use http::{Request, Uri, header};
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    AuditOptions,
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
    // It ends when the last request that may send it an event has.
    tokio::spawn(async move {
        while let Some(batch) = next_batch(&mut outlet, &options).await {
            let events =
                Vec::from_iter(batch.iter().map(|it| &*it.json).filter(|it| !it.is_empty()));
            let list = format!(
                r#"{{"kind":"EventList","apiVersion":"audit.k8s.io/v1","metadata":{{}},"items":[{}]}}"#,
                events.join(",")
            );
            let sent = match events.is_empty() {
                true => Ok(()),
                false => (|| post(&client, &path, &list)).retry(retries).await,
            };
            outlet.finish(batch, sent);
        }
    });
    Ok(())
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
