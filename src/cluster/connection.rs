use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::{Cluster, Kubeconfig, KubeconfigError};

use super::proxy;
use crate::base::{
    error::{BoxError, ServerError},
    object::non_empty,
    tls,
};

/// The cluster in the file, or else the one whose pod this is. It is never the one in
/// `~/.kube/config`, which would hand a developer's own rights to a server by accident.
pub(crate) async fn connect(kubeconfig: Option<&Path>) -> Result<kube::Config, ServerError> {
    if let Some(path) = kubeconfig {
        let unusable = format!("cannot use the kubeconfig {}", path.display());
        let file = Kubeconfig::read_from(path).map_err(|error| match error {
            KubeconfigError::ReadConfig(error, _) => {
                ServerError::unreadable(format!("the kubeconfig {}", path.display()), &error)
            }
            error => ServerError::caused_by(&unusable, error),
        })?;
        return current_context(file).map_err(|error| ServerError::caused_by(unusable, error));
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

/// kube can do this, but only with its own reading of `NO_PROXY`, which fails on lists that kubectl takes.
pub(crate) fn current_context(file: Kubeconfig) -> Result<kube::Config, BoxError> {
    let name = file
        .current_context
        .ok_or(KubeconfigError::CurrentContextNotSet)?;
    let context = file
        .contexts
        .into_iter()
        .find(|it| it.name == name)
        .and_then(|it| it.context);
    let context = context.ok_or(KubeconfigError::LoadContext(name))?;
    let cluster = file
        .clusters
        .into_iter()
        .find(|it| it.name == context.cluster)
        .and_then(|it| it.cluster);
    let cluster = cluster.ok_or(KubeconfigError::LoadClusterOfContext(context.cluster))?;
    let user = file
        .auth_infos
        .into_iter()
        .find(|it| Some(&it.name) == context.user.as_ref());

    let url = cluster
        .server
        .as_deref()
        .ok_or(KubeconfigError::MissingClusterUrl)?;
    let mut config = kube::Config::new(url.parse().map_err(KubeconfigError::ParseClusterUrl)?);
    config.auth_info = user.and_then(|user| user.auth_info).unwrap_or_default();
    if let Some(exec) = config
        .auth_info
        .exec
        .as_mut()
        .filter(|exec| exec.provide_cluster_info)
    {
        exec.cluster = Some((&cluster).try_into()?);
    }
    if let Some(namespace) = context.namespace {
        config.default_namespace = namespace;
    }
    config.root_cert =
        authorities(&cluster).map_err(|error| format!("its certificate-authority: {error}"))?;
    config.proxy_url = proxy::choose(&config.cluster_url, cluster.proxy_url.as_deref())?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.disable_compression = cluster.disable_compression == Some(true);
    config.tls_server_name = cluster.tls_server_name;
    Ok(config)
}

/// In DER. `None` leaves it to the system's.
fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>, BoxError> {
    let data = cluster
        .certificate_authority_data
        .as_deref()
        .and_then(non_empty);
    let pem = match (
        data,
        cluster.certificate_authority.as_deref().and_then(non_empty),
    ) {
        (Some(data), _) => BASE64_STANDARD.decode(data.replace(char::is_whitespace, ""))?,
        (None, Some(path)) => std::fs::read(path).map_err(|error| format!("{path}: {error}"))?,
        (None, None) => return Ok(None),
    };
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
    Ok(Some(
        tls::certificates(pem)?
            .iter()
            .map(|der| der.to_vec())
            .collect(),
    ))
}

/// kube takes no crypto provider by name. It uses the process's, and installs aws-lc-rs if there is none.
pub(crate) fn client(config: kube::Config) -> Result<kube::Client, ServerError> {
    let url = config.cluster_url.clone();
    kube::Client::try_from(config)
        .map_err(|e| ServerError::caused_by(format!("cannot make a client for {url}"), e))
}
