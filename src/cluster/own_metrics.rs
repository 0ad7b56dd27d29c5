//! What kube-apiserver's `/metrics` tells of its configuration, which no API does.

use std::{collections::BTreeMap, time::Duration};

use crate::base::error::BoxError;

const TIMEOUT: Duration = Duration::from_secs(10);

/// The labels of each series of a metric, on the kube-apiserver that answers. No value may have a comma or a quote.
pub(super) async fn series(
    client: &kube::Client,
    metric: &str,
) -> Result<Vec<BTreeMap<String, String>>, BoxError> {
    let request = http::Request::get("/metrics").body(Vec::new())?;
    let metrics = tokio::time::timeout(TIMEOUT, client.request_text(request)).await??;
    let label = |pair: &str| {
        let (name, rest) = pair.split_once("=\"")?;
        Some((name.into(), rest.split('"').next()?.into()))
    };
    let series = metrics
        .lines()
        .filter_map(|line| line.strip_prefix(metric)?.strip_prefix('{'));
    Ok(series
        .map(|labels| labels.split(',').filter_map(label).collect())
        .collect())
}

/// The resources, such as `widgets.shop.example.com`, of which it has read or written an encrypted object.
///
/// <https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/value/metrics.go>
#[cfg(feature = "database")]
pub(crate) async fn encrypted_resources(client: &kube::Client) -> Result<Vec<String>, BoxError> {
    let mut series = series(client, "apiserver_storage_transformation_operations_total").await?;
    series.retain(|it| {
        it.get("transformer_prefix")
            .is_some_and(|prefix| prefix.starts_with("k8s:enc:"))
    });
    let named = series.into_iter().map(|mut it| it.remove("resource"));
    Ok(named
        .collect::<Option<_>>()
        .ok_or("it encrypts something, and its version does not say what")?)
}
