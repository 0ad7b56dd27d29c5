//! The installed CRDs of a group.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{etcd_version, seal};
use crate::{
    api::definition::Definition,
    cluster::untyped::{
        Cluster, Failure, ResourcePath, Result,
        json::{self, items, text},
    },
};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// On a CRD whose objects are in the store. It holds up the CRD's deletion until they are gone, and tells a
/// server on another database that there are objects which it does not have.
pub(super) const FINALIZER: &str = "delegate.example.com/adopted";

/// An established CRD, as it is when no move is under way.
#[derive(Debug)]
pub(super) struct Crd {
    json: Value,
    /// Whether something of the [etcd version](crate::adopt::etcd_version) is on the installed one.
    pub has_etcd_version: bool,
    pub is_sealed: bool,
    /// The installed one's `spec.names`. Those of [`spec`](Self::spec) are the accepted ones.
    pub requested_names: Value,
}

impl Crd {
    pub(super) fn new(mut json: Value) -> Self {
        let has_etcd_version = etcd_version::is_present(&json);
        etcd_version::undo(&mut json);
        // Names that clash with another CRD's are not served.
        let accepted = json["status"]["acceptedNames"].clone();
        let requested_names = std::mem::replace(&mut json["spec"]["names"], accepted);
        let is_sealed = seal::is_sealed(&json);
        if is_sealed {
            json["spec"]["names"]["listKind"] = requested_names["listKind"].clone();
        }
        Self {
            json,
            has_etcd_version,
            is_sealed,
            requested_names,
        }
    }

    pub(super) fn name(&self) -> &str {
        json::name(&self.json)
    }

    pub(super) fn uid(&self) -> &str {
        json::uid(&self.json)
    }

    pub(super) fn revision(&self) -> u64 {
        json::revision(&self.json)
    }

    pub(super) fn path(&self) -> String {
        format!("{CRDS}/{}", self.name())
    }

    pub(super) fn spec(&self) -> &Value {
        &self.json["spec"]
    }

    pub(super) fn is_terminating(&self) -> bool {
        json::is_deleting(&self.json)
    }

    pub(super) fn is_adopted(&self) -> bool {
        json::has_finalizer(&self.json, FINALIZER)
    }

    /// Whether its spec is still the one that it was created with.
    pub(super) fn is_unchanged(&self) -> bool {
        self.json["metadata"]["generation"] == 1
    }

    pub(super) fn has_conversion_webhook(&self) -> bool {
        self.spec()["conversion"]["strategy"] == "Webhook"
    }

    /// Whether etcd may hold objects that only the webhook can bring into today's storage version.
    pub(super) fn needs_conversion(&self) -> bool {
        self.has_conversion_webhook() && items(&self.json["status"]["storedVersions"]).len() > 1
    }

    pub(super) fn storage_version(&self) -> &str {
        let storage = items(&self.spec()["versions"])
            .iter()
            .find(|version| version["storage"] == true);
        storage.map_or("", |version| text(&version["name"]))
    }

    /// The served versions, with the storage version first since that needs no conversion.
    pub(super) fn served(&self) -> Vec<&str> {
        let served = items(&self.spec()["versions"])
            .iter()
            .filter(|version| version["served"] == true);
        let mut names: Vec<_> = served.map(|version| text(&version["name"])).collect();
        names.sort_by_key(|name| *name != self.storage_version());
        names
    }

    pub(super) fn api_version(&self, version: &str) -> String {
        format!("{}/{version}", text(&self.spec()["group"]))
    }

    pub(super) fn resource(&self, version: &str) -> ResourcePath {
        let plural = text(&self.spec()["names"]["plural"]).into();
        ResourcePath {
            prefix: format!("/apis/{}", self.api_version(version)),
            plural,
        }
    }

    pub(super) fn definition(&self) -> Result<Definition> {
        compile(self.json.clone())
    }

    /// Its names and versions without their schemas, for a CRD that has no [`definition`](Self::definition).
    /// It prunes nothing, since `release` reads the objects through it.
    pub(super) fn outline(&self) -> Result<Definition> {
        let mut crd = self.json.clone();
        let versions = items(&self.spec()["versions"]).iter().map(|version| {
            serde_json::json!({
                "name": version["name"],
                "served": version["served"],
                "storage": version["storage"],
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            })
        });
        crd["spec"]["versions"] = versions.collect();
        json::remove(&mut crd, "/spec", "conversion");
        json::remove(&mut crd, "/spec", "preserveUnknownFields");
        compile(crd)
    }

    /// Adds or removes the [`FINALIZER`].
    pub(super) async fn set_adopted(&self, cluster: &Cluster, adopted: bool) -> Result<()> {
        let change = |crd: &mut Value| {
            if json::uid(crd) != self.uid() {
                return Err(Failure::new(format!(
                    "the CRD {} has been replaced",
                    self.name()
                )));
            }
            if adopted {
                json::add_finalizer(crd, FINALIZER);
            } else {
                json::remove_finalizer(crd, FINALIZER);
            }
            Ok(())
        };
        cluster.edit(&self.path(), change).await.map(drop)
    }
}

pub(super) fn compile(crd: Value) -> Result<Definition> {
    let crd = serde_json::from_value(crd)
        .map_err(|error| Failure::new(format!("cannot read a CRD: {error}")))?;
    Definition::from_crd(&crd).map_err(|error| Failure::new(error.to_string()))
}

/// Whether a CRD of this name is in `group`.
pub(super) fn is_in(group: &str, name: &str) -> bool {
    name.split_once('.')
        .is_some_and(|(_, its_group)| its_group == group)
}

/// Fails if what was given as a group is the name of a CRD.
pub(super) async fn refuse_as_group(cluster: &Cluster, name: &str) -> Result<()> {
    let Some(crd) = cluster.find(&format!("{CRDS}/{name}")).await? else {
        return Ok(());
    };
    Err(Failure::fatal(format!(
        "{name} is a CRD, and only a whole API group can be moved; name {} instead",
        text(&crd["spec"]["group"])
    )))
}

/// Reads a group's CRDs. They can be large, so it fetches only those that have changed.
#[derive(Default)]
pub(super) struct CrdReader {
    known: tokio::sync::Mutex<BTreeMap<String, Arc<Crd>>>,
}

impl CrdReader {
    /// Those that are established now, by name.
    pub(super) async fn read(&self, cluster: &Cluster, group: &str) -> Result<Vec<Arc<Crd>>> {
        let mut known = self.known.lock().await;
        let mut current = BTreeMap::new();
        let mut pages = cluster.metadata_pages(CRDS.into());
        while let Some(page) = pages.next().await? {
            for listed in page.objects {
                let name = json::name(&listed);
                if !is_in(group, name) {
                    continue;
                }
                let crd = match known.get(name) {
                    Some(crd) if crd.revision() == json::revision(&listed) => Some(crd.clone()),
                    _ => cluster
                        .find(&format!("{CRDS}/{name}"))
                        .await?
                        .filter(is_established)
                        .map(Crd::new)
                        .map(Arc::new),
                };
                current.extend(crd.map(|crd| (name.to_owned(), crd)));
            }
        }
        *known = current;
        Ok(known.values().cloned().collect())
    }
}

/// Every established CRD of the cluster.
pub(super) async fn all(cluster: &Cluster) -> Result<Vec<Arc<Crd>>> {
    let (mut crds, mut pages) = (Vec::new(), cluster.pages(CRDS.into()));
    while let Some(page) = pages.next().await? {
        for mut crd in page.objects.into_iter().filter(is_established) {
            // A cluster's schemas can come to gigabytes once they are parsed.
            let versions = crd["spec"]["versions"].as_array_mut().into_iter().flatten();
            versions.for_each(|version| json::remove(version, "", "schema"));
            json::remove(&mut crd, "/metadata", "annotations");
            crds.push(Arc::new(Crd::new(crd)));
        }
    }
    Ok(crds)
}

fn is_established(crd: &Value) -> bool {
    let conditions = items(&crd["status"]["conditions"]);
    conditions
        .iter()
        .any(|condition| condition["type"] == "Established" && condition["status"] == "True")
}
