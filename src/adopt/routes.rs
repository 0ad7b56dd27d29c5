//! A group's APIServices: which versions kube-apiserver still serves from etcd, and which lead to the store.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    cluster::Cluster,
    crd::Crd,
    door,
    failure::{Failure, Result, unless},
    json::{self, text},
    probe,
};
use crate::install::{ADOPTED_LABEL, Destination};

pub(super) const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";

/// In place of a deleted APIService, kube-apiserver makes one that leads to etcd, where nothing is left.
pub(super) const FINALIZER: &str = "delegate.example.com/run-release-first";
/// While an APIService has this label, kube-apiserver undoes changes to it.
///
/// <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/kube-aggregator/pkg/controllers/autoregister/autoregister_controller.go>
const AUTOMANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";
/// The id of the database that holds the objects.
const STORE: &str = "delegate.example.com/store";
/// How far `release` has come.
pub(super) const RELEASE: &str = "delegate.example.com/release";
const RELEASE_BEGAN: &str = "delegate.example.com/release-began";
const DEFINITIONS_CHANGED: &str = "delegate.example.com/definitions-changed";

/// What `release` tells the server, and a later run of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Release {
    /// It is copying the objects to etcd, and may still give up.
    Copying,
    /// Dependents are getting their owners' new uids, so there is no way back.
    Reconnecting,
    /// etcd is the truth again.
    Done,
}

impl Release {
    fn name(self) -> &'static str {
        match self {
            Self::Copying => "copying",
            Self::Reconnecting => "reconnecting",
            Self::Done => "done",
        }
    }

    fn of(api_service: &Value) -> Option<Self> {
        let name = json::annotation(api_service, RELEASE)?;
        [Self::Copying, Self::Reconnecting, Self::Done].into_iter().find(|stage| stage.name() == name)
    }
}

/// The APIServices as they were at one moment.
pub(super) struct Routes {
    by_version: BTreeMap<String, Value>,
    pub has_probe: bool,
}

impl Routes {
    pub(super) async fn read(cluster: &Cluster, group: &str) -> Result<Self> {
        let list = cluster.get(API_SERVICES).await?;
        let mut by_version = BTreeMap::new();
        for api_service in json::items(&list["items"]).iter().filter(|it| it["spec"]["group"] == group) {
            by_version.insert(text(&api_service["spec"]["version"]).to_owned(), api_service.clone());
        }
        by_version.remove(door::VERSION);
        let has_probe = by_version.remove(probe::VERSION).is_some();
        Ok(Self { by_version, has_probe })
    }

    /// Whether kube-apiserver serves the version itself, as it does with no APIService too.
    pub(super) fn is_local(&self, version: &str) -> bool {
        self.by_version.get(version).is_none_or(|api_service| target(api_service).is_none())
    }

    /// The best version through which a CRD's objects in etcd can be reached.
    pub(super) fn local_version<'a>(&self, crd: &'a Crd) -> Option<&'a str> {
        crd.served().into_iter().find(|version| self.is_local(version))
    }

    /// The versions that a server has [claimed](Claim).
    pub(super) fn adopted(&self) -> Vec<&str> {
        let adopted = self.by_version.iter().filter(|(_, api_service)| json::annotation(api_service, STORE).is_some());
        adopted.map(|(version, _)| version.as_str()).collect()
    }

    pub(super) fn release(&self) -> Option<Release> {
        self.by_version.values().filter_map(Release::of).max()
    }

    pub(super) fn release_began(&self) -> Option<Timestamp> {
        self.by_version.values().find_map(|api_service| json::annotation(api_service, RELEASE_BEGAN)?.parse().ok())
    }

    /// Fails if one of the group's versions is another database's, or one of `served` is another server's.
    pub(super) fn check(&self, served: &[&str], claim: &Claim<'_>) -> Result<()> {
        let adopted = self.adopted();
        let concerned = served.iter().chain(&adopted).filter_map(|version| self.by_version.get(*version));
        concerned.into_iter().try_for_each(|api_service| claim.check(api_service))
    }
}

/// Makes APIServices lead to this server.
pub(super) struct Claim<'a> {
    pub group: &'a str,
    pub destination: &'a Destination,
    /// The id of our database.
    pub store: &'a str,
    /// Whether to take them from another Service that serves the same database, as after a reinstallation.
    pub may_redirect: bool,
}

impl Claim<'_> {
    pub(super) async fn take(&self, cluster: &Cluster, version: &str) -> Result<()> {
        let path = path(self.group, version);
        let wanted = self.destination.api_service(self.group, version);
        let change = |api_service: &mut Value| {
            self.check(api_service)?;
            if target(api_service).is_none() || (self.may_redirect && target(api_service) != target(&wanted)) {
                api_service["spec"]["service"] = wanted["spec"]["service"].clone();
                api_service["spec"]["caBundle"] = wanted["spec"]["caBundle"].clone();
            }
            json::remove(api_service, "/metadata/labels", AUTOMANAGED);
            json::add_finalizer(api_service, FINALIZER);
            api_service["metadata"]["labels"][ADOPTED_LABEL] = "true".into();
            api_service["metadata"]["annotations"][STORE] = self.store.into();
            Ok(())
        };
        if unless(404, cluster.edit(&path, &change).await)?.is_some() {
            return Ok(());
        }
        let mut new = wanted.clone();
        change(&mut new)?;
        if unless(409, cluster.create(API_SERVICES, &new).await)?.is_none() {
            cluster.edit(&path, &change).await?;
        }
        Ok(())
    }

    fn check(&self, api_service: &Value) -> Result<()> {
        let name = json::name(api_service);
        match (json::annotation(api_service, STORE), target(api_service)) {
            (Some(store), _) if store != self.store => Err(wrong_database(self.group)),
            (None, Some(other)) if other != self.destination.name() => Err(Failure::fatal(format!(
                "cannot adopt {}: the APIService {name} leads to the Service {other}, which may hold objects; \
                 if that is this server's database, pass its --service-namespace and --service-name",
                self.group
            ))),
            _ => Ok(()),
        }
    }
}

pub(super) fn wrong_database(group: &str) -> Failure {
    Failure::fatal(format!(
        "the objects of {group} were adopted into another database, or into a later state of this one, and serving \
         without them would have the garbage collector delete what they own; give --store that database or restore \
         its backup, and if it is lost for good see \"A lost database\" in docs/moving-a-crd.md"
    ))
}

/// Deletes an APIService. If a CRD serves its version, kube-apiserver makes its own again.
///
/// Making it local in place would leave the aggregator merging its OpenAPI, which is then the CRD's own.
pub(super) async fn give_up(cluster: &Cluster, group: &str, version: &str) -> Result<()> {
    let path = path(group, version);
    let Some(found) = cluster.find(&path).await?.filter(|found| target(found).is_some()) else { return Ok(()) };
    let unprotect = |api_service: &mut Value| {
        json::remove_finalizer(api_service, FINALIZER);
        Ok(())
    };
    unless(404, cluster.edit(&path, unprotect).await)?;
    // If its deletion was pending, it is gone already and the name is a new one's.
    let options = json!({"preconditions": {"uid": json::uid(&found)}});
    unless(409, cluster.delete(&path, Some(&options)).await).map(drop)
}

pub(super) async fn set_release(cluster: &Cluster, group: &str, version: &str, stage: Option<Release>) -> Result<()> {
    let began = (stage == Some(Release::Copying)).then(|| Timestamp::now().to_string());
    let mut annotations = json!({RELEASE: stage.map(Release::name)});
    if stage.is_none() || began.is_some() {
        annotations[RELEASE_BEGAN] = began.into();
    }
    cluster.merge(&path(group, version), &json!({"metadata": {"annotations": annotations}})).await.map(drop)
}

/// Has kube-apiserver fetch discovery now. Unless an APIService changes, it does so only once a minute.
pub(super) async fn announce_new_definitions(cluster: &Cluster, group: &str) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {DEFINITIONS_CHANGED: Timestamp::now().to_string()}}});
    for version in Routes::read(cluster, group).await?.adopted() {
        unless(404, cluster.merge(&path(group, version), &patch).await)?;
    }
    Ok(())
}

pub(super) fn path(group: &str, version: &str) -> String {
    format!("{API_SERVICES}/{version}.{group}")
}

/// The `namespace/name` of the Service that an APIService leads to.
fn target(api_service: &Value) -> Option<String> {
    let service = api_service["spec"]["service"].as_object()?;
    Some(format!("{}/{}", text(service.get("namespace")?), text(service.get("name")?)))
}
