//! The step loop. It remembers nothing: each step starts from the stored status and the cluster, so
//! a new leader, or this one after a crash, carries on where the last one stopped.

use std::collections::HashSet;

use aws_lc_rs::digest::{SHA256, digest};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_delegate::{BoxError, Collection, Error, ListOptions};
use serde_json::json;

use crate::{
    Flags,
    api::{Phase, Reconfiguration, Status},
    policies::Pass,
    workload::{Setback, Workload},
};

const OPERATIONS_AT_ONCE: usize = 16;

#[derive(Clone)]
pub(crate) struct Engine {
    pub client: Client,
    pub operations: Collection<Reconfiguration>,
    pub flags: Flags,
}

impl Engine {
    pub(crate) async fn step_all(self) -> Result<(), BoxError> {
        let mut operations = self.operations.list(&ListOptions::default()).await?;
        // Two creates that race can both be accepted. Then one of them waits for the other to finish.
        operations.sort_by_key(|it| {
            (
                it.status.as_ref().is_none_or(|it| it.version.is_none()),
                it.creation_timestamp(),
            )
        });
        let mut targets = HashSet::new();
        operations.retain(|it| {
            it.is_unfinished()
                && targets.insert((it.namespace().to_owned(), it.spec.target.clone()))
        });
        futures::stream::iter(operations)
            .for_each_concurrent(OPERATIONS_AT_ONCE, |it| self.step(it))
            .await;
        Ok(())
    }

    async fn step(&self, operation: Reconfiguration) {
        let mut status = operation.status.clone().unwrap_or_default();
        (status.phase, status.message) = match self.advance(&operation, &mut status).await {
            Ok(()) => (Phase::Succeeded, String::new()),
            Err(Setback::Wait(why)) => (Phase::Running, why),
            Err(Setback::Retry(why)) => (Phase::Retrying, why),
            Err(Setback::Fail(why)) => (Phase::Failed, why),
        };
        let edit = |current: &mut Reconfiguration| {
            // It may have been deleted during the step, and its name used again.
            if current.uid() != operation.uid() {
                return Err(Error::not_found());
            }
            current.status = Some(status.clone());
            Ok(())
        };
        let (namespace, name) = (operation.namespace(), operation.name_any());
        match self
            .operations
            .in_namespace(namespace)
            .modify(&name, edit)
            .await
        {
            Err(error) if !error.is_not_found() => {
                tracing::warn!(namespace, name, %error, "cannot record a step")
            }
            _ => {}
        }
    }

    async fn advance(
        &self,
        operation: &Reconfiguration,
        status: &mut Status,
    ) -> Result<(), Setback> {
        let workload = Workload::read(&self.client, operation, self.flags).await?;
        status.expected = workload.replicas;
        // No Pod is touched until the version is stored, so an operation never delivers two.
        let Some(version) = &status.version else {
            status.version = Some(self.merge(operation).await?);
            return Err(Setback::Wait("the ConfigMap has been updated".into()));
        };
        Pass {
            workload: &workload,
            spec: &operation.spec,
            version,
        }
        .run(&mut status.updated)
        .await
    }

    /// Puts the parameters in the ConfigMap, and gives its version.
    async fn merge(&self, operation: &Reconfiguration) -> Result<String, Setback> {
        let config_maps = Api::<ConfigMap>::namespaced(self.client.clone(), operation.namespace());
        let patch = Patch::Merge(json!({"data": operation.spec.parameters}));
        let merged = config_maps
            .patch(&operation.spec.config_map, &PatchParams::default(), &patch)
            .await?;
        let hash = digest(&SHA256, json!(merged.data).to_string().as_bytes());
        Ok(hash.as_ref()[..8]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect())
    }
}
