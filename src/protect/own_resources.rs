//! The resources of `--crd`, and a program's own, that are kept in one database.

use std::{collections::BTreeSet, time::Duration};

use futures::future::BoxFuture;
use serde_json::Value;

use super::{Contents, DATABASE, HeldResource, database_id, database_of, uninstall};
use crate::{
    api::definition::Definition,
    cluster::untyped::{Cluster, Result, json, unless},
    install::{GroupVersion, Service, protected_versions},
    storage::{Status, Storage},
};

/// While an APIService is still to be made, and afterwards.
const SOON: Duration = Duration::from_secs(1);
const SELDOM: Duration = Duration::from_secs(60);

pub(crate) struct OwnResources {
    cluster: Cluster,
    service: Service,
    resources: Vec<HeldResource>,
    protected: BTreeSet<GroupVersion>,
}

impl OwnResources {
    pub(crate) fn new(cluster: Cluster, service: Service, definitions: &[Definition]) -> Self {
        let resources = definitions.iter().map(|definition| HeldResource {
            group: definition.group.clone(),
            plural: definition.plural.clone(),
            kind: definition.kind.clone(),
        });
        Self {
            cluster,
            service,
            resources: resources.collect(),
            protected: protected_versions(definitions),
        }
    }

    /// Keeps the installation from being deleted, for as long as the server runs.
    pub(crate) async fn keep_protected(&self, storage: &Storage) {
        let hold = storage.hold();
        let mut reported = String::new();
        loop {
            hold.until(|status| *status == Status::Trusted).await;
            let outcome = self.protect(storage).await;
            if let Err(failure) = &outcome
                && reported != failure.to_string()
            {
                reported = failure.to_string();
                tracing::warn!("cannot protect the server against being uninstalled: {failure}");
            }
            tokio::time::sleep(if matches!(outcome, Ok(false)) {
                SOON
            } else {
                SELDOM
            })
            .await;
        }
    }

    /// False if an APIService does not lead here yet.
    async fn protect(&self, storage: &Storage) -> Result<bool> {
        let database = database_id(storage).await?;
        let leads_here = |api_service: &Value| {
            json::service_of(api_service) == Some(self.service.qualified_name())
        };
        let protect = |api_service: &mut Value| {
            if leads_here(api_service) {
                json::add_finalizer(api_service, uninstall::OWN_FINALIZER);
                if database_of(api_service).is_none() {
                    api_service["metadata"]["annotations"][DATABASE] = database.as_str().into();
                }
            }
            Ok(())
        };
        let routed: Vec<_> = self
            .api_services()
            .await?
            .into_iter()
            .filter(leads_here)
            .collect();
        for api_service in &routed {
            unless(
                404,
                self.cluster
                    .edit(&path(json::name(api_service)), &protect)
                    .await,
            )?;
        }
        if routed.len() < self.protected.len() {
            return Ok(false);
        }
        for group in self
            .protected
            .iter()
            .map(|served| &served.group)
            .collect::<BTreeSet<_>>()
        {
            uninstall::forbid(
                &self.cluster,
                group,
                &self.service,
                uninstall::Cure::ReadTheManual,
            )
            .await?;
        }
        Ok(true)
    }
}

impl Contents for OwnResources {
    fn at_stake(&self) -> BTreeSet<String> {
        self.resources.iter().map(HeldResource::name).collect()
    }

    fn resources(&self) -> BoxFuture<'_, Result<Vec<HeldResource>>> {
        Box::pin(async { Ok(self.resources.clone()) })
    }

    fn api_services(&self) -> BoxFuture<'_, Result<Vec<Value>>> {
        Box::pin(async {
            let mut found = Vec::new();
            for served in &self.protected {
                found.extend(self.cluster.find(&path(&served.api_service_name())).await?);
            }
            Ok(found)
        })
    }

    fn accept<'a>(&'a self, database: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let name_database = |api_service: &mut Value| {
                api_service["metadata"]["annotations"][DATABASE] = database.into();
                Ok(())
            };
            for served in &self.protected {
                unless(
                    404,
                    self.cluster
                        .edit(&path(&served.api_service_name()), &name_database)
                        .await,
                )?;
            }
            Ok(())
        })
    }
}

fn path(api_service: &str) -> String {
    format!("/apis/apiregistration.k8s.io/v1/apiservices/{api_service}")
}
