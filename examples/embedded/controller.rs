//! An ordinary kube-rs controller. It writes a namespace's number of orders into the ConfigMaps that ask for it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::Patch,
    runtime::{Controller, controller::Action, watcher},
};
use kube_delegate::{BoxError, Error, Result};
use serde_json::json;

use crate::database::Database;

const LABEL: &str = "shop.example.com/report";
const REFRESH: Duration = Duration::from_secs(10);

pub(crate) struct Reporter {
    client: Client,
    database: Database,
    /// How many reports have been written.
    pub reports: Arc<AtomicU64>,
}

impl Reporter {
    pub(crate) fn new(client: Client, database: Database) -> Self {
        Self {
            client,
            database,
            reports: Arc::default(),
        }
    }

    pub(crate) async fn run(self: Arc<Self>) -> Result<(), BoxError> {
        Controller::new(
            Api::all(self.client.clone()),
            watcher::Config::default().labels(LABEL),
        )
        .run(reconcile, |_, _, _| Action::requeue(REFRESH), self)
        .for_each(|outcome| async {
            if let Err(error) = outcome {
                tracing::warn!(?error, "cannot write a report");
            }
        })
        .await;
        Ok(())
    }
}

async fn reconcile(report: Arc<ConfigMap>, reporter: Arc<Reporter>) -> Result<Action> {
    let shop = report.namespace().unwrap_or_default();
    let rows = reporter
        .database
        .query("SELECT count(*) FROM orders WHERE shop = $1", &[&shop])
        .await?;
    let patch = Patch::Merge(json!({"data": {"orders": rows[0].get::<_, i64>(0).to_string()}}));
    let reports = Api::<ConfigMap>::namespaced(reporter.client.clone(), &shop);
    reports
        .patch(&report.name_any(), &Default::default(), &patch)
        .await
        .map_err(Error::from_cluster)?;
    reporter.reports.fetch_add(1, Ordering::Relaxed);
    Ok(Action::requeue(REFRESH))
}
