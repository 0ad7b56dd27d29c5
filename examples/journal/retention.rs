//! Deleting entries by count and by age.

use std::{cmp::Reverse, time::Duration};

use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
};
use kube_delegate::{BoxError, clap, parse_duration};

use crate::api::Record;

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Retention {
    /// How many entries to keep, across all namespaces
    #[arg(long, value_name = "COUNT", default_value_t = 1000)]
    max_entries: usize,
    /// How often to delete the entries beyond that number
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    pub trim_period: Duration,
    /// How long to keep an entry after it is created
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_duration)]
    max_age: Duration,
    /// How often to delete the entries beyond that age
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_duration)]
    pub purge_period: Duration,
}

impl Retention {
    pub(crate) async fn trim(self, client: Client) -> Result<(), BoxError> {
        let mut records = list(&client).await?;
        records
            .sort_by_cached_key(|record| (Reverse(record.spec.observed_at()), record.name_any()));
        delete(&client, records.get(self.max_entries..).unwrap_or_default()).await
    }

    pub(crate) async fn purge(self, client: Client) -> Result<(), BoxError> {
        let (cutoff, mut records) = (
            Timestamp::now().checked_sub(self.max_age)?,
            list(&client).await?,
        );
        records.retain(|record| {
            record
                .creation_timestamp()
                .is_some_and(|created| created.0 < cutoff)
        });
        delete(&client, &records).await
    }
}

async fn list(client: &Client) -> kube::Result<Vec<Record>> {
    let mut records = Api::<Record>::all(client.clone())
        .list(&ListParams::default())
        .await?
        .items;
    records.retain(|record| record.metadata.deletion_timestamp.is_none());
    Ok(records)
}

async fn delete(client: &Client, records: &[Record]) -> Result<(), BoxError> {
    tracing::debug!(count = records.len(), "deleting entries");
    for record in records {
        let api =
            Api::<Record>::namespaced(client.clone(), &record.namespace().unwrap_or_default());
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: record.uid(),
            resource_version: None,
        });
        match api.delete(&record.name_any(), &params).await {
            // It has gone already, and perhaps been created again.
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
            deleted => drop(deleted?),
        }
    }
    Ok(())
}
