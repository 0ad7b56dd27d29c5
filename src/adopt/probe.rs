//! Finds out whether kube-apiserver can reach this server, before any client depends on that.

use std::time::Duration;

use serde_json::json;

use super::{
    Group, crd,
    routes::{self, API_SERVICES},
};
use crate::{
    api::{context::Context, definition::Definition, store::Store},
    base::{error::Error, object::Encoded},
    cluster::untyped::{Failure, Result, unless},
};

/// Served by every replica, but registered only for the length of a probe.
pub(super) const VERSION: &str = "v0probe";

/// Time for a new pod to become ready. It is short because an unavailable APIService holds up namespaces' deletion.
const PATIENCE: Duration = Duration::from_secs(20);

/// A resource with no objects, for the version to have a discovery document.
pub(super) struct Probes;

impl Probes {
    pub(super) fn definition(group: &str) -> Result<Definition> {
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        crd::compile(json!({
            "metadata": {"name": format!("kubedelegateprobes.{group}")},
            "spec": {
                "group": group,
                "scope": "Cluster",
                "names": {"kind": "KubeDelegateProbe", "plural": "kubedelegateprobes"},
                "versions": [{"name": VERSION, "served": true, "storage": true, "schema": schema}],
            },
        }))
    }
}

impl Store<Encoded> for Probes {
    async fn get(&self, _: &Context, _: &str) -> Result<Encoded, Error> {
        Err(Error::not_found())
    }
}

pub(super) async fn check(group: &Group) -> Result<()> {
    let mut api_service = group.destination.api_service(&group.name, VERSION);
    api_service["spec"]["versionPriority"] = 1.into();
    unless(409, group.cluster.create(API_SERVICES, &api_service).await)?;

    let discovery = format!("/apis/{}/{VERSION}", group.name);
    let reach = async {
        while !matches!(
            tokio::time::timeout(Duration::from_secs(2), group.cluster.get(&discovery)).await,
            Ok(Ok(_))
        ) {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let reached = tokio::time::timeout(PATIENCE, reach).await;
    let seen = group.cluster.get(&routes::path(&group.name, VERSION)).await;
    remove(group).await?;
    reached.map_err(|_| {
        let seen = seen.unwrap_or_default();
        Failure::new(format!(
            "nothing has been moved, since kube-apiserver cannot reach this server through the Service {} \
             (its check says {}); see docs/guides/troubleshooting.md",
            group.destination.service.qualified_name(),
            seen["status"]["conditions"][0]["message"],
        ))
    })
}

pub(super) async fn remove(group: &Group) -> Result<()> {
    group
        .cluster
        .delete(&routes::path(&group.name, VERSION), None)
        .await
}
