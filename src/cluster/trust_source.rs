//! Keeps the trust configuration current, from the flags' files and the cluster's ConfigMap.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::ListParams,
    runtime::{WatchStreamExt, watcher},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    AuthenticationOptions,
    trust::{FrontProxy, Trust},
};
use crate::base::{
    error::{BoxError, ServerError, chain},
    tls::Roots,
};

const CONFIG_MAP: &str = "the ConfigMap kube-system/extension-apiserver-authentication";
/// The stock Role covers only this name, so a list or watch must select it.
const SELECTOR: &str = "metadata.name=extension-apiserver-authentication";
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// Between readings of the files.
const PAUSE: Duration = Duration::from_secs(1);
/// Between attempts to reach the cluster. It stays short, since the files are not read meanwhile.
const BACK_OFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(2))
    .with_jitter()
    .without_max_times();

/// The current [`Trust`], which follows its sources until this is dropped.
pub(super) struct LiveTrust {
    pub current: Arc<ArcSwap<Trust>>,
    _follower: AbortOnDropHandle<()>,
}

#[derive(Clone, Default, PartialEq)]
struct Sources {
    client_ca_file: Option<Vec<u8>>,
    front_proxy_ca_file: Option<Vec<u8>>,
    config_map: BTreeMap<String, String>,
}

impl LiveTrust {
    pub(super) async fn start(
        options: AuthenticationOptions,
        client: Option<kube::Client>,
    ) -> Result<Self, ServerError> {
        options.check()?;
        let flags_suffice =
            options.client_ca_file.is_some() && options.requestheader_client_ca_file.is_some();
        let client = client.filter(|_| !options.authentication_skip_lookup && !flags_suffice);
        let api = client.map(|client| Api::namespaced(client, "kube-system"));
        let mut sources = Sources::default();
        sources.read_files(&options).await?;
        if let Some(api) = &api {
            match look_up(api).await {
                Ok(data) => sources.config_map = data,
                Err(error) if options.authentication_tolerate_lookup_failure => {
                    tracing::warn!("{error}")
                }
                Err(error) => return Err(error),
            }
        }
        let trust = sources.trust(&options)?;
        if api.is_some() && trust.front_proxy.is_none() {
            tracing::warn!(
                "{CONFIG_MAP} names no front-proxy CA yet, so requests through the cluster are refused"
            );
        }
        let current = Arc::new(ArcSwap::from_pointee(trust));
        let follower = tokio::spawn(follow(options, api, sources, current.clone()));
        Ok(Self {
            current,
            _follower: AbortOnDropHandle::new(follower),
        })
    }
}

async fn look_up(api: &Api<ConfigMap>) -> Result<BTreeMap<String, String>, ServerError> {
    let list = tokio::time::timeout(
        LOOKUP_TIMEOUT,
        api.list(&ListParams::default().fields(SELECTOR)),
    )
    .await;
    let unreachable = "check that the cluster is up and that --kubeconfig points at it";
    let (cure, cause): (_, BoxError) = match list {
        Ok(Ok(list)) => {
            return Ok(list
                .items
                .into_iter()
                .find_map(|map| map.data)
                .unwrap_or_default());
        }
        Ok(Err(kube::Error::Api(status))) if status.code == 403 => (
            "bind the Role extension-apiserver-authentication-reader in kube-system to this server's user",
            status.message.into(),
        ),
        Ok(Err(kube::Error::Api(status))) if status.code == 401 => (
            "give --kubeconfig credentials that the cluster accepts",
            status.message.into(),
        ),
        Ok(Err(error)) => (unreachable, error.into()),
        Err(_) => (unreachable, "no answer came".into()),
    };
    Err(ServerError::new(format!(
        "cannot read {CONFIG_MAP}: {}; {cure}",
        chain(&*cause)
    )))
}

async fn follow(
    options: AuthenticationOptions,
    api: Option<Api<ConfigMap>>,
    mut sources: Sources,
    current: Arc<ArcSwap<Trust>>,
) {
    // A deletion is passed over: kube-apiserver puts the ConfigMap straight back.
    let mut config_maps = match api {
        Some(api) => watcher(api, watcher::Config::default().fields(SELECTOR))
            .applied_objects()
            .boxed(),
        None => stream::pending().boxed(),
    };
    let mut complaint = String::new();
    let mut pauses = BACK_OFF.build();
    loop {
        let before = sources.clone();
        let mut outcome = match tokio::time::timeout(PAUSE, config_maps.next()).await {
            Ok(Some(Ok(config_map))) => {
                sources.config_map = config_map.data.unwrap_or_default();
                pauses = BACK_OFF.build();
                Ok(())
            }
            Ok(Some(Err(error))) => {
                tokio::time::sleep(pauses.next().unwrap_or(PAUSE)).await;
                Err(ServerError::caused_by(
                    format!("cannot watch {CONFIG_MAP}"),
                    error,
                ))
            }
            Ok(None) => return,
            Err(_) => Ok(()),
        };
        outcome = sources.read_files(&options).await.and(outcome);
        if sources != before {
            outcome = sources.trust(&options).map(|trust| {
                current.store(Arc::new(trust));
                tracing::info!("loaded new client CAs");
            });
        }
        let error = outcome
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default();
        if !error.is_empty() && error != complaint {
            tracing::warn!("keeping the old client CAs: {error}");
        }
        complaint = error;
    }
}

impl Sources {
    async fn read_files(&mut self, options: &AuthenticationOptions) -> Result<(), ServerError> {
        self.client_ca_file = read("--client-ca-file", options.client_ca_file.as_deref()).await?;
        self.front_proxy_ca_file = read(
            "--requestheader-client-ca-file",
            options.requestheader_client_ca_file.as_deref(),
        )
        .await?;
        Ok(())
    }

    fn trust(&self, options: &AuthenticationOptions) -> Result<Trust, ServerError> {
        let clients = self.roots("client-ca-file", self.client_ca_file.as_deref())?;
        let front_proxy = match self.roots(
            "requestheader-client-ca-file",
            self.front_proxy_ca_file.as_deref(),
        )? {
            Some(roots) if self.front_proxy_ca_file.is_some() => {
                Some(FrontProxy::from_flags(roots, options))
            }
            Some(roots) => Some(
                FrontProxy::from_config_map(roots, &self.config_map).map_err(|error| {
                    ServerError::caused_by(format!("cannot use {CONFIG_MAP}"), error)
                })?,
            ),
            None => None,
        };
        Ok(Trust {
            clients,
            front_proxy,
        })
    }

    /// Each flag is named after the ConfigMap key that it overrides.
    fn roots(&self, key: &str, file: Option<&[u8]>) -> Result<Option<Roots>, ServerError> {
        let published = self
            .config_map
            .get(key)
            .map(String::as_bytes)
            .filter(|pem| !pem.is_empty());
        file.or(published)
            .map(Roots::from_pem)
            .transpose()
            .map_err(|error| {
                let source = if file.is_some() {
                    format!("--{key}")
                } else {
                    format!("{key} in {CONFIG_MAP}")
                };
                ServerError::caused_by(format!("{source} must hold CA certificates in PEM"), error)
            })
    }
}

async fn read(flag: &str, path: Option<&Path>) -> Result<Option<Vec<u8>>, ServerError> {
    let Some(path) = path else { return Ok(None) };
    let bytes = tokio::fs::read(path).await;
    bytes
        .map(Some)
        .map_err(|error| ServerError::unreadable(format!("{flag}={}", path.display()), &error))
}
