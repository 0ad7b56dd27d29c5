//! What a server keeps in its cluster: its APIServices, the marks of its databases, and the CRDs that it adopts.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::join_all};
use tokio::task::JoinSet;

use super::{Database, ServeOptions};
use crate::{
    adopt::Adoption,
    api::definition::Definition,
    base::{error::ServerError, tls::ServingCertificate},
    catalogue::Catalogue,
    cluster::untyped::Cluster,
    install::{self, AdoptOptions, Clashes, Registrar, Service, check_rights},
    protect::{Contents, Keeper, OwnResources},
};

/// A cluster that does not answer must not hold up the shutdown.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);

type Background = JoinSet<Result<(), ServerError>>;

pub(super) struct Presence {
    cluster: Cluster,
    service: Option<Service>,
    registrar: Option<Registrar>,
    adopt: AdoptOptions,
    webhook_configurations: Vec<&'static str>,
    adoptions: Vec<Adoption>,
    keepers: Vec<Arc<Keeper>>,
    clashes: Option<Clashes>,
}

impl Presence {
    /// With `--register`, also gives the certificate to serve.
    pub(super) async fn prepare(
        client: kube::Client,
        options: &ServeOptions,
        definitions: &[Definition],
    ) -> Result<(Self, Option<ServingCertificate>), ServerError> {
        let adopt = options.adoption.clone();
        let service = options.registration.service(&client);
        let (registrar, certificate) = match service.clone().filter(|_| options.registration.register) {
            Some(service) => {
                Some(Registrar::prepare(service, client.clone(), definitions, !adopt.groups().is_empty()).await?)
                    .unzip()
            }
            None => (None, None),
        };
        let presence = Self {
            cluster: Cluster::new(client),
            service,
            registrar,
            adopt,
            webhook_configurations: options.admission.webhook_configurations(),
            adoptions: Vec::new(),
            keepers: Vec::new(),
            clashes: None,
        };
        Ok((presence, certificate))
    }

    /// Checks each database against the cluster, and goes on doing so. Call it once they are open, before any use.
    pub(super) async fn protect(&mut self, all: &[Database], background: &mut Background) -> Result<(), ServerError> {
        if let (Some(registrar), Some(Database { storage, .. })) = (&self.registrar, all.first()) {
            let destination = registrar.destination();
            self.adoptions =
                Adoption::all(&self.adopt, &self.cluster, &destination, storage, &self.webhook_configurations)?;
        }
        let databases: Vec<_> = all.iter().filter(|database| database.storage.is_durable()).collect();
        if databases.is_empty() {
            return Ok(());
        }
        let Some(service) = &self.service else {
            tracing::warn!(
                "without --register or --service-name, nothing notices if the database loses writes; \
                 `manifests` prints an installation that does"
            );
            return Ok(());
        };
        let stored: Vec<_> = databases.iter().flat_map(|database| database.definitions.clone()).collect();
        let groups = Vec::from_iter(self.adopt.groups());
        let rules = [install::adoption_rules(&groups), install::protection_rules(&stored)].concat();
        check_rights(&self.cluster, "", &rules).await?;
        check_rights(&self.cluster, &service.namespace, &[install::lease_rule(service, databases.len())]).await?;

        for (index, Database { storage, definitions }) in databases.into_iter().enumerate() {
            let own = Arc::new(OwnResources::new(self.cluster.clone(), service.clone(), definitions));
            let adopted = self.adoptions.iter().filter(|_| index == 0).map(Adoption::contents);
            let contents = adopted.chain([own.clone() as Arc<dyn Contents>]).collect();
            let lease = install::lease_name(service, index);
            let keeper = Keeper::start(self.cluster.clone(), service.clone(), lease, storage.clone(), contents).await;
            let keeper = Arc::new(keeper?);
            self.keepers.push(keeper.clone());
            background.spawn(async move { keeper.run().await }.map(Ok));
            let storage = storage.clone();
            background.spawn(async move { own.keep_protected(&storage).await }.map(Ok));
        }
        Ok(())
    }

    /// Waits until no database is held.
    pub(super) async fn until_trusted(&self) {
        for keeper in self.keepers.iter().filter(|keeper| keeper.is_held()) {
            tracing::warn!("the start-up hooks and readiness gates wait until the hold has ended");
            keeper.until_trusted().await;
        }
    }

    /// Brings `catalogue` into line with the cluster's CRDs. Call it before listening.
    pub(super) async fn read_crds(
        &mut self,
        catalogue: &Arc<Catalogue>,
        definitions: &[Definition],
    ) -> Result<(), ServerError> {
        self.clashes.insert(Clashes::new(self.cluster.client.clone(), catalogue.clone(), definitions)).look().await;
        for adoption in &mut self.adoptions {
            adoption.publish(catalogue).await?;
        }
        Ok(())
    }

    /// Call it once the server listens.
    pub(super) fn start(&mut self, background: &mut Background) {
        if let Some(registrar) = self.registrar.take() {
            background.spawn(registrar.run());
        }
        if let Some(clashes) = self.clashes.take() {
            background.spawn(clashes.follow().map(Ok));
        }
        for adoption in &mut self.adoptions {
            adoption.start(background);
        }
    }

    /// Leaves the cluster safe without this process. Call it once the requests and the background tasks have ended.
    pub(super) async fn finish(&self) {
        let marks = self.keepers.iter().map(|keeper| keeper.finish());
        let finishing = futures::future::join(join_all(marks), join_all(self.adoptions.iter().map(Adoption::finish)));
        if tokio::time::timeout(FINISH_TIMEOUT, finishing).await.is_err() {
            tracing::warn!("stopping without a last word to the cluster, which does not answer");
        }
    }
}
