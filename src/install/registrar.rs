//! `--register`: the server keeps its own certificate and APIServices.
//!
//! Every replica does the same work, with no leader. Each write is conditional on what was read, and
//! the loser of a race reads again. Objects are created by server-side apply, because only then can
//! RBAC limit `create` to their names.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use k8s_openapi::{
    api::core::v1::Secret, kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{
    Api,
    api::{ListParams, Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use rustls::pki_types::UnixTime;
use serde_json::json;
use tokio::sync::watch;

use super::{
    ADOPTED_LABEL,
    api_service::{Destination, GroupVersion, Service},
    clash::find_clashes,
    credentials::{BUNDLE_SETTLES, Credentials},
};
use crate::{
    api::definition::Definition,
    base::{
        error::{ServerError, chain},
        tls::ServingCertificate,
    },
};

const MANAGER: &str = "kube-delegate";
const ATTEMPTS: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Registrar {
    client: kube::Client,
    secrets: Api<Secret>,
    api_services: Api<APIService>,
    service: Service,
    served: BTreeSet<GroupVersion>,
    /// Whether `--adopt` makes further APIServices, whose bundle has to be kept current too.
    adopts: bool,
    ca_bundle: watch::Sender<String>,
    /// The Secret's contents as last seen.
    credentials: Credentials,
    /// Since when every APIService has been known to carry their bundle.
    published: Option<Instant>,
    /// `None` while preparing, when nothing is published yet.
    certificate: Option<ServingCertificate>,
}

/// A group version, and its APIService if it has one.
type Found = (GroupVersion, Option<APIService>);

enum Failure {
    /// Another replica wrote first.
    Raced,
    Failed(ServerError),
}

impl From<ServerError> for Failure {
    fn from(error: ServerError) -> Self {
        Self::Failed(error)
    }
}

impl Registrar {
    /// Checks that the server may register, and gives the certificate to serve.
    pub(crate) async fn prepare(
        service: Service,
        client: kube::Client,
        definitions: &[Definition],
        adopts: bool,
    ) -> Result<(Self, ServingCertificate), ServerError> {
        let mut registrar = Self {
            secrets: Api::namespaced(client.clone(), &service.namespace),
            api_services: Api::all(client.clone()),
            client,
            service,
            served: GroupVersion::served_by(definitions),
            adopts,
            ca_bundle: watch::Sender::default(),
            credentials: Credentials::default(),
            published: None,
            certificate: None,
        };
        let certificate = registrar.reconcile().await?;
        Ok((registrar, certificate))
    }

    pub(crate) fn destination(&self) -> Destination {
        Destination {
            service: self.service.clone(),
            ca_bundle: self.ca_bundle.subscribe(),
        }
    }

    /// Registers, and then keeps everything current forever. The APIServices stay when it is dropped,
    /// since other replicas rely on them.
    ///
    /// Call it once the server listens: an APIService with no server blocks every namespace's deletion.
    pub(crate) async fn run(mut self) -> Result<(), ServerError> {
        self.reconcile().await?;
        let selector = format!("metadata.name={}", self.service.secret_name());
        let mut changes = watcher(
            self.secrets.clone(),
            watcher::Config::default().fields(&selector),
        )
        .default_backoff()
        .boxed();
        loop {
            let _ = tokio::time::timeout(BUNDLE_SETTLES, changes.next()).await;
            if let Err(error) = self.reconcile().await {
                tracing::warn!("{error}");
            }
        }
    }

    async fn reconcile(&mut self) -> Result<ServingCertificate, ServerError> {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(20))
            .with_max_delay(Duration::from_millis(200))
            .with_jitter();
        for pause in pauses.with_max_times(ATTEMPTS).build() {
            match tokio::time::timeout(TIMEOUT, self.attempt()).await {
                Ok(Ok(certificate)) => return Ok(certificate),
                Ok(Err(Failure::Failed(error))) => return Err(error),
                Ok(Err(Failure::Raced)) => tokio::time::sleep(pause).await,
                Err(_) => {
                    return Err(ServerError::new(
                        "cannot register: the cluster does not answer",
                    ));
                }
            }
        }
        Err(ServerError::new(
            "cannot register: something else keeps changing the Secret or the APIServices",
        ))
    }

    async fn attempt(&mut self) -> Result<ServingCertificate, Failure> {
        // Reading these before the Secret means that an older bundle can never replace a newer one.
        let mut existing = Vec::new();
        for served in &self.served {
            let name = served.api_service_name();
            let found = self
                .api_services
                .get_opt(&name)
                .await
                .map_err(cannot(format!("read the APIService {name}")))?;
            existing.push((served.clone(), found));
        }
        self.refuse_to_take_over(&existing).await?;
        existing.extend(self.adopted().await?);
        self.renew().await?;
        self.ca_bundle.send_replace(self.credentials.bundle.clone());
        let Credentials { cert, key, .. } = &self.credentials;
        let Some(certificate) = self.certificate.clone() else {
            return Ok(self
                .certificate
                .insert(ServingCertificate::from_pem(cert, key)?)
                .clone());
        };
        certificate.replace(cert, key)?;
        let mut since = self.published.take();
        for (served, existing) in existing {
            if self.publish(&served, existing).await? {
                since = None;
            }
        }
        self.published = since.or_else(|| Some(Instant::now()));
        Ok(certificate)
    }

    fn is_ours(&self, api_service: &APIService) -> bool {
        target(api_service) == Some(self.service.qualified_name())
    }

    /// The APIServices that `--adopt` has turned to this server.
    async fn adopted(&self) -> Result<Vec<Found>, Failure> {
        if !self.adopts {
            return Ok(Vec::new());
        }
        let labelled = ListParams::default().labels(ADOPTED_LABEL);
        let listed = self
            .api_services
            .list(&labelled)
            .await
            .map_err(cannot("list APIServices".into()))?;
        let with_version = |api_service: APIService| {
            let spec = api_service.spec.clone()?;
            Some((
                GroupVersion {
                    group: spec.group?,
                    version: spec.version?,
                },
                Some(api_service),
            ))
        };
        Ok(listed
            .into_iter()
            .filter(|api_service| self.is_ours(api_service))
            .filter_map(with_version)
            .collect())
    }

    /// A CRD that comes back beside an APIService of ours is no reason to refuse: it has no objects that we hide.
    async fn refuse_to_take_over(&self, existing: &[Found]) -> Result<(), Failure> {
        let refusal = |why| Err(ServerError::new(format!("cannot register: {why}")).into());
        for (served, found) in existing {
            if found.as_ref().is_some_and(|found| self.is_ours(found)) {
                continue;
            }
            let clashes = find_clashes(&self.client, &BTreeSet::from([served.clone()])).await;
            if let Some(crd) = clashes
                .map_err(cannot("read CustomResourceDefinitions".into()))?
                .get(served)
            {
                return refusal(format!(
                    "the CustomResourceDefinition {crd} already serves {served}; pass --adopt={} in place of its \
                     --crd, or serve another group or version",
                    served.group
                ));
            }
            if let Some(other) = found {
                let owner = target(other).map_or("kube-apiserver itself".into(), |name| {
                    format!("the Service {name}")
                });
                let name = served.api_service_name();
                return refusal(format!(
                    "{served} is served by {owner}, through the APIService {name}; if that Service is this server's, \
                     pass its --service-namespace and --service-name, and otherwise serve another group or version"
                ));
            }
        }
        Ok(())
    }

    /// Takes the Secret one step on, if one is due.
    async fn renew(&mut self) -> Result<(), Failure> {
        let name = self.service.secret_name();
        let what = format!("the Secret {}/{name}", self.service.namespace);
        let secret = self
            .secrets
            .get_opt(&name)
            .await
            .map_err(cannot(format!("read {what}")))?;
        let stored = match &secret {
            Some(secret) => Credentials::from_data(&secret.data.clone().unwrap_or_default()),
            // Deleting the Secret asks for a new CA. The old certificate serves until that is trusted.
            None => self.credentials.retired(),
        };
        let published = self
            .published
            .filter(|_| stored == self.credentials)
            .map(|since| since.elapsed());
        let next = stored.next(
            &self.service.host(),
            UnixTime::now(),
            published.unwrap_or_default(),
        )?;
        if next != stored {
            let written = match secret {
                Some(secret) => {
                    let mut data = secret.data.clone().unwrap_or_default();
                    data.extend(next.to_data());
                    self.secrets
                        .replace(
                            &name,
                            &PostParams::default(),
                            &Secret {
                                data: Some(data),
                                ..secret
                            },
                        )
                        .await
                }
                None => {
                    // A manager of its own makes this conflict with a Secret that has appeared meanwhile.
                    let manager =
                        PatchParams::apply(&format!("{MANAGER}-{}", uuid::Uuid::new_v4()));
                    let fields = json!({"type": "kubernetes.io/tls", "data": next.to_data()});
                    self.secrets
                        .patch(
                            &name,
                            &manager,
                            &Patch::Apply(self.service.object("v1", "Secret", &name, fields)),
                        )
                        .await
                }
            };
            written.map_err(cannot(format!("write {what}")))?;
            tracing::info!("updated the certificates in {what}");
        }
        if next != self.credentials {
            (self.credentials, self.published) = (next, None);
        }
        Ok(())
    }

    /// Whether the APIService had to be written.
    async fn publish(
        &self,
        served: &GroupVersion,
        existing: Option<APIService>,
    ) -> Result<bool, Failure> {
        let (name, bundle) = (served.api_service_name(), &self.credentials.bundle);
        let mut wanted = self.service.api_service(served, Some(bundle));
        wanted["spec"]["insecureSkipTLSVerify"] = false.into();
        if let Some(APIService {
            metadata,
            spec: Some(spec),
            ..
        }) = existing
        {
            let port = spec.service.and_then(|service| service.port);
            if spec.ca_bundle.is_some_and(|ca| ca.0 == bundle.as_bytes())
                && port == Some(self.service.port.into())
            {
                return Ok(false);
            }
            wanted["metadata"]["resourceVersion"] = metadata.resource_version.into();
            wanted["spec"]["groupPriorityMinimum"] = spec.group_priority_minimum.into();
            wanted["spec"]["versionPriority"] = spec.version_priority.into();
        }
        let written = self
            .api_services
            .patch(
                &name,
                &PatchParams::apply(MANAGER).force(),
                &Patch::Apply(wanted),
            )
            .await;
        written.map_err(cannot(format!("write the APIService {name}")))?;
        tracing::info!("registered the APIService {name}");
        Ok(true)
    }
}

/// The `namespace/name` of the Service that an APIService routes to.
fn target(api_service: &APIService) -> Option<String> {
    let service = api_service.spec.as_ref()?.service.as_ref()?;
    Some(format!(
        "{}/{}",
        service.namespace.as_deref()?,
        service.name.as_deref()?
    ))
}

fn cannot(doing: String) -> impl FnOnce(kube::Error) -> Failure {
    move |error| {
        let cause = match error {
            kube::Error::Api(status) if status.code == 409 => return Failure::Raced,
            kube::Error::Api(status) if status.code == 403 => {
                format!(
                    "{}; apply the RBAC that `manifests --register` prints",
                    status.message
                )
            }
            kube::Error::Api(status) => status.message,
            other => chain(&other),
        };
        ServerError::new(format!("cannot {doing}: {cause}")).into()
    }
}
