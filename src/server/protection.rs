//! What a server with a database does in its cluster: it marks the database there, adopts CRDs, and shows their status.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::join_all};

use super::{
    Database,
    presence::{Background, Presence},
};
use crate::{
    adopt::Adoption,
    base::error::ServerError,
    catalogue::Catalogue,
    delegate::RetentionOptions,
    install::{self, check_rights},
    protect::{Contents, Monitor, OwnResources},
    status::{self, Source},
};

/// A cluster that does not answer must not hold up the shutdown.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Protection {
    adoptions: Vec<Adoption>,
    monitors: Vec<Arc<Monitor>>,
}

impl Protection {
    /// Checks each database against the cluster, and goes on doing so. Call it once they are open, before any use.
    pub(super) async fn check(
        &mut self,
        presence: &Presence,
        all: &[Database],
        background: &mut Background,
    ) -> Result<(), ServerError> {
        if let (Some(registrar), Some(Database { storage, .. })) =
            (&presence.registrar, all.first())
        {
            let destination = registrar.destination();
            self.adoptions = Adoption::all(
                &presence.adopt,
                &presence.cluster,
                &destination,
                storage,
                &presence.webhook_configurations,
            )?;
        }
        let databases: Vec<_> = all
            .iter()
            .filter(|database| database.storage.is_durable())
            .collect();
        if databases.is_empty() {
            return Ok(());
        }
        let Some(service) = &presence.service else {
            tracing::warn!(
                "without --register or --service-name, nothing notices if the database loses writes; \
                 `manifests` prints an installation that does"
            );
            return Ok(());
        };
        let stored: Vec<_> = databases
            .iter()
            .flat_map(|database| database.definitions.clone())
            .collect();
        let groups = Vec::from_iter(presence.adopt.groups());
        let rules = [
            install::adoption_rules(&groups),
            install::protection_rules(&stored),
        ]
        .concat();
        check_rights(&presence.cluster, "", &rules).await?;
        check_rights(
            &presence.cluster,
            &service.namespace,
            &[install::lease_rule(service, databases.len())],
        )
        .await?;

        for (
            index,
            Database {
                storage,
                definitions,
            },
        ) in databases.into_iter().enumerate()
        {
            let own = Arc::new(OwnResources::new(
                presence.cluster.clone(),
                service.clone(),
                definitions,
            ));
            let adopted = self
                .adoptions
                .iter()
                .filter(|_| index == 0)
                .map(Adoption::contents);
            let contents = adopted.chain([own.clone() as Arc<dyn Contents>]).collect();
            let lease = install::lease_name(service, index);
            let monitor = Monitor::start(
                presence.cluster.clone(),
                service.clone(),
                lease,
                storage.clone(),
                contents,
            )
            .await;
            let monitor = Arc::new(monitor?);
            self.monitors.push(monitor.clone());
            background.spawn(async move { monitor.run().await }.map(Ok));
            let storage = storage.clone();
            background.spawn(async move { own.keep_protected(&storage).await }.map(Ok));
        }
        Ok(())
    }

    /// Waits until no database is held.
    pub(super) async fn until_trusted(&self) {
        for monitor in self.monitors.iter().filter(|monitor| monitor.is_held()) {
            tracing::warn!("the start-up hooks and readiness gates wait until the hold has ended");
            monitor.until_trusted().await;
        }
    }

    /// Adds the adopted CRDs to `catalogue`, and names those that have been removed. Call it before listening.
    pub(super) async fn publish(
        &mut self,
        catalogue: &Arc<Catalogue>,
        retention: &RetentionOptions,
    ) -> Result<Vec<String>, ServerError> {
        for adoption in &mut self.adoptions {
            adoption.publish(catalogue, retention).await?;
        }
        Ok(self
            .adoptions
            .iter()
            .flat_map(Adoption::removed_crds)
            .collect())
    }

    /// Keeps the StoredResources, and gives the same facts as metrics. Call it once the CRDs are published.
    pub(super) fn show_status(
        &self,
        presence: Option<&Presence>,
        all: &[Database],
        background: &mut Background,
    ) -> status::Collector {
        let source = |(index, database): (usize, &Database)| Source {
            storage: database.storage.clone(),
            own: database
                .definitions
                .iter()
                .filter(|it| it.is_resource())
                .map(|it| it.name())
                .collect(),
            moves: self
                .adoptions
                .iter()
                .filter(|_| index == 0)
                .map(|it| Box::new(it.moves()) as _)
                .collect(),
        };
        let sources: Arc<[Source]> = all
            .iter()
            .enumerate()
            .filter(|(_, it)| it.storage.is_durable())
            .map(source)
            .collect();
        if let Some(Presence {
            cluster,
            service: Some(service),
            ..
        }) = presence.filter(|_| !sources.is_empty())
        {
            background
                .spawn(status::publish(cluster.clone(), service.clone(), sources.clone()).map(Ok));
        }
        status::Collector(sources)
    }

    /// Call it once the server listens.
    pub(super) fn start(&mut self, background: &mut Background) {
        for adoption in &mut self.adoptions {
            adoption.start(background);
        }
    }

    /// Leaves the cluster safe without this process. Call it once the requests and the background tasks have ended.
    pub(super) async fn finish(&self) {
        let marks = self.monitors.iter().map(|monitor| monitor.finish());
        let finishing = futures::future::join(
            join_all(marks),
            join_all(self.adoptions.iter().map(Adoption::finish)),
        );
        if tokio::time::timeout(FINISH_TIMEOUT, finishing)
            .await
            .is_err()
        {
            tracing::warn!("stopping without a last word to the cluster, which does not answer");
        }
    }
}
