use std::path::Path;

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::base::error::ServerError;

/// The cluster in the file, or else the one whose pod this is. It is never the one in
/// `~/.kube/config`, which would hand a developer's own rights to a server by accident.
pub(crate) async fn connect(kubeconfig: Option<&Path>) -> Result<kube::Config, ServerError> {
    if let Some(path) = kubeconfig {
        let unusable = |error| match error {
            KubeconfigError::ReadConfig(error, _) => {
                ServerError::unreadable(format!("the kubeconfig {}", path.display()), &error)
            }
            error => ServerError::caused_by(format!("cannot use the kubeconfig {}", path.display()), error),
        };
        let file = Kubeconfig::read_from(path).map_err(unusable)?;
        return kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(unusable);
    }
    if std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
        return Err(ServerError::new(
            "there is no cluster to ask who may call: pass --kubeconfig, run in a pod, or use the `dev` command",
        ));
    }
    kube::Config::incluster().map_err(|error| {
        ServerError::caused_by(
            "cannot use the pod's service account (set automountServiceAccountToken, or pass --kubeconfig)",
            error,
        )
    })
}

/// kube takes no crypto provider by name. It uses the process's, and installs aws-lc-rs if there is none.
pub(crate) fn client(config: kube::Config) -> Result<kube::Client, ServerError> {
    let url = config.cluster_url.clone();
    kube::Client::try_from(config).map_err(|e| ServerError::caused_by(format!("cannot make a client for {url}"), e))
}
