//! How a server takes its place in a cluster: its APIServices, the CRDs that it adopts, and those that it clashes with.

use std::sync::Arc;

use futures::FutureExt;
use tokio::task::JoinSet;

use super::ServeOptions;
use crate::{
    adopt::Adoption,
    api::definition::Definition,
    base::{error::ServerError, tls::ServingCertificate},
    catalogue::Catalogue,
    install::{AdoptOptions, Clashes, Registrar},
    storage::Storage,
};

pub(super) struct Presence {
    client: kube::Client,
    registrar: Option<Registrar>,
    adopt: AdoptOptions,
    adoptions: Vec<Adoption>,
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
        let adopts = !adopt.groups().is_empty();
        let (registrar, certificate) = if options.registration.register {
            Some(Registrar::prepare(&options.registration, client.clone(), definitions, adopts).await?).unzip()
        } else {
            (None, None)
        };
        Ok((Self { client, registrar, adopt, adoptions: Vec::new(), clashes: None }, certificate))
    }

    /// Brings `catalogue` into line with the cluster's CRDs. Call it once `storage` is open, and before listening.
    pub(super) async fn read_crds(
        &mut self,
        catalogue: &Arc<Catalogue>,
        definitions: &[Definition],
        storage: Option<&Storage>,
    ) -> Result<(), ServerError> {
        self.clashes.insert(Clashes::new(self.client.clone(), catalogue.clone(), definitions)).look().await;
        if let (Some(registrar), Some(storage)) = (&self.registrar, storage) {
            let destination = registrar.destination();
            self.adoptions =
                Adoption::prepare(&self.adopt, self.client.clone(), destination, storage.clone(), catalogue).await?;
        }
        Ok(())
    }

    /// Call it once the server listens.
    pub(super) fn start(self, background: &mut JoinSet<Result<(), ServerError>>) {
        if let Some(registrar) = self.registrar {
            background.spawn(registrar.run());
        }
        if let Some(clashes) = self.clashes {
            background.spawn(clashes.follow().map(Ok));
        }
        for adoption in self.adoptions {
            adoption.start(background);
        }
    }
}
