//! What the cluster remembers of a database, in the annotations of a Lease.
//!
//! Nobody holds this Lease. It is the kind of object that Kubernetes expects to be written every second.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    cluster::untyped::{Cluster, Failure, Result, escape, json, unless},
    install::Service,
    storage::Mark,
};

const API: &str = "coordination.k8s.io/v1";
/// On every such Lease, so that `resume` finds them.
const LABEL: &str = "delegate.example.com/marks-database";
const MARK: &str = "delegate.example.com/mark";
const HOLD: &str = "delegate.example.com/hold";

pub(super) struct Lease {
    /// `None` until a database has been served.
    pub mark: Option<DatabaseMark>,
    pub hold: Option<HoldNotice>,
    /// As it was read.
    object: Value,
}

/// A database, and how far it had come.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DatabaseMark {
    pub database: String,
    pub commit: Mark,
    /// How many objects it had of each resource that was at stake.
    pub objects: BTreeMap<String, usize>,
}

/// What a server that is held tells `resume`, and what `resume` answers.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct HoldNotice {
    pub reason: String,
    pub since: Timestamp,
    /// The database that the server has now. Its objects are those of `resources`.
    pub found: DatabaseMark,
    pub resources: Vec<HeldResource>,
    /// The `namespace/name` of the server's Service.
    pub service: String,
    pub is_also_in_etcd: bool,
    pub is_from_another_cluster: bool,
    pub decision: Option<Decision>,
    /// The resources that `resume` could not read. As the server resumes, it takes away their owners of the old cluster.
    pub to_orphan: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(super) enum Decision {
    /// Take from etcd what is in both, and stay held.
    KeepDatabase,
    /// Serve the database as it is.
    Resume,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct HeldResource {
    pub group: String,
    pub plural: String,
    pub kind: String,
}

impl HeldResource {
    pub(crate) fn name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }
}

impl Lease {
    /// The server's Lease of this name, which is made if it is missing.
    pub(super) async fn read(cluster: &Cluster, service: &Service, name: &str) -> Result<Self> {
        let path = path(&service.namespace, name);
        if let Some(found) = cluster.find(&path).await? {
            return Self::parse(found);
        }
        let mut empty = service.object(API, "Lease", name, json!({}));
        empty["metadata"]["labels"][LABEL] = "true".into();
        Self::parse(cluster.apply(&path, &empty).await?)
    }

    /// Those of every server in the cluster.
    pub(super) async fn all(cluster: &Cluster) -> Result<Vec<Self>> {
        let found = cluster
            .list(&format!(
                "/apis/{API}/leases?labelSelector={}",
                escape(LABEL)
            ))
            .await?;
        found.into_iter().map(Self::parse).collect()
    }

    pub(super) async fn read_again(&self, cluster: &Cluster) -> Result<Self> {
        Self::parse(cluster.get(&self.path()).await?)
    }

    /// False if someone else has written it since it was read.
    pub(super) async fn write(mut self, cluster: &Cluster) -> Result<bool> {
        let path = self.path();
        for (key, value) in [(MARK, json!(self.mark)), (HOLD, json!(self.hold))] {
            match value {
                Value::Null => json::remove(&mut self.object, "/metadata/annotations", key),
                value => self.object["metadata"]["annotations"][key] = value.to_string().into(),
            }
        }
        Ok(unless(409, cluster.replace(&path, &self.object).await)?.is_some())
    }

    /// `namespace/name`.
    pub(super) fn name(&self) -> String {
        json::key(&self.object)
    }

    fn path(&self) -> String {
        path(
            json::namespace(&self.object).unwrap_or_default(),
            json::name(&self.object),
        )
    }

    fn parse(object: Value) -> Result<Self> {
        Ok(Self {
            mark: annotation(&object, MARK)?,
            hold: annotation(&object, HOLD)?,
            object,
        })
    }
}

fn annotation<T: DeserializeOwned>(lease: &Value, key: &str) -> Result<Option<T>> {
    json::annotation(lease, key)
        .map(serde_json::from_str)
        .transpose()
        .map_err(|error| {
            Failure::new(format!(
                "cannot read {key} on the Lease {}: {error}; remove that annotation",
                json::key(lease)
            ))
        })
}

fn path(namespace: &str, name: &str) -> String {
    format!("/apis/{API}/namespaces/{namespace}/leases/{name}")
}
