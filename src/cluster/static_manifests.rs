//! Admission webhooks and policies that kube-apiserver loads from files.
//!
//! No API shows them, so this server cannot enforce them. One metric shows which plugins have any:
//! <https://github.com/kubernetes/apiserver/blob/master/pkg/admission/plugin/manifest/metrics/metrics.go>.

use std::collections::BTreeSet;

use crate::{
    base::error::{BoxError, chain},
    semantics::version::KubernetesVersion,
};

const METRIC: &str = "apiserver_manifest_admission_config_controller_last_config_info";

/// Says in the log whether the cluster has admission that does not apply here.
pub(super) async fn report(client: &kube::Client, version: KubernetesVersion) {
    if !version.has_static_admission_manifests() {
        return;
    }
    match plugins_with_files(client).await {
        Ok(plugins) if plugins.is_empty() => {}
        Ok(plugins) => tracing::warn!(
            plugins = plugins.join(","),
            "kube-apiserver loads admission configuration from files, which this server cannot read: create a copy in \
             the API of each webhook and policy that is to apply to this server's resources"
        ),
        Err(error) => tracing::info!(
            "cannot tell whether kube-apiserver loads admission configuration from files, which would not apply to \
             this server's resources; that takes get on /metrics: {}",
            chain(&*error)
        ),
    }
}

/// The plugins that have a `staticManifestsDir`, on the kube-apiserver that answers.
pub(crate) async fn plugins_with_files(client: &kube::Client) -> Result<Vec<String>, BoxError> {
    let series = super::own_metrics::series(client, METRIC).await?;
    let plugins = BTreeSet::from_iter(series.into_iter().filter_map(|mut it| it.remove("plugin")));
    Ok(plugins.into_iter().collect())
}
