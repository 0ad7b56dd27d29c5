//! What a server keeps in its cluster: its APIServices, and its view of the CRDs that clash with them.

use std::sync::Arc;

use futures::FutureExt;
use tokio::task::JoinSet;

use super::ServeOptions;
use crate::{
    api::definition::Definition,
    base::{error::ServerError, tls::ServingCertificate},
    catalogue::Catalogue,
    cluster::untyped::Cluster,
    install::{AdoptOptions, Clashes, Registrar, Service},
};

pub(super) type Background = JoinSet<Result<(), ServerError>>;

pub(super) struct Presence {
    pub cluster: Cluster,
    pub service: Option<Service>,
    pub registrar: Option<Registrar>,
    pub adopt: AdoptOptions,
    pub webhook_configurations: Vec<&'static str>,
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
        let (registrar, certificate) =
            match service.clone().filter(|_| options.registration.register) {
                Some(service) => Some(
                    Registrar::prepare(
                        service,
                        client.clone(),
                        definitions,
                        !adopt.groups().is_empty(),
                    )
                    .await?,
                )
                .unzip(),
                None => (None, None),
            };
        let presence = Self {
            cluster: Cluster::new(client),
            service,
            registrar,
            adopt,
            webhook_configurations: options.admission.webhook_configurations(),
            clashes: None,
        };
        Ok((presence, certificate))
    }

    /// Brings `catalogue` into line with the cluster's CRDs. Call it before listening.
    pub(super) async fn read_crds(
        &mut self,
        catalogue: &Arc<Catalogue>,
        definitions: &[Definition],
    ) {
        self.clashes
            .insert(Clashes::new(
                self.cluster.client.clone(),
                catalogue.clone(),
                definitions,
            ))
            .look()
            .await;
    }

    /// Call it once the server listens.
    pub(super) fn start(&mut self, background: &mut Background) {
        if let Some(registrar) = self.registrar.take() {
            background.spawn(registrar.run());
        }
        if let Some(clashes) = self.clashes.take() {
            background.spawn(clashes.follow().map(Ok));
        }
    }
}
