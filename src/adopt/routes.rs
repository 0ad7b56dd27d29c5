//! A group's APIServices: which versions kube-apiserver still serves from etcd, and which lead to the store.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{crd::Crd, etcd_version, probe};
use crate::{
    cluster::untyped::{
        Cluster, Failure, Result,
        json::{self, service_of, text},
        unless,
    },
    install::{ADOPTED_LABEL, Destination},
    protect::{
        DATABASE,
        uninstall::{ADOPTED_FINALIZER, OWN_FINALIZER},
    },
};

pub(super) const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";

/// While an APIService has this label, kube-apiserver undoes changes to it.
///
/// <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/kube-aggregator/pkg/controllers/autoregister/autoregister_controller.go>
const AUTOMANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";
/// The id of the record that tells of the objects.
const STORE: &str = "delegate.example.com/store";
/// How far `release` has come.
pub(super) const RELEASE: &str = "delegate.example.com/release";
const RELEASE_BEGAN: &str = "delegate.example.com/release-began";
/// The id of the run of `release` that is at work, and when it last said so.
const RELEASE_HEARTBEAT: &str = "delegate.example.com/release-heartbeat";
const DEFINITIONS_CHANGED: &str = "delegate.example.com/definitions-changed";

/// What `release` tells the server, and a later run of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Release {
    /// It is copying the objects to etcd and giving dependents the new uids beside the old, and may still give up.
    Copying,
    /// Dependents have lost the old uids, so there is no way back. Only version 0.1 leaves a release like this.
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
        [Self::Copying, Self::Reconnecting, Self::Done]
            .into_iter()
            .find(|stage| stage.name() == name)
    }
}

/// The APIServices as they were at one moment.
pub(super) struct Routes {
    by_version: BTreeMap<String, Value>,
    pub has_probe: bool,
}

impl Routes {
    pub(super) async fn read(cluster: &Cluster, group: &str) -> Result<Self> {
        Ok(Self::among(
            json::items(&cluster.get(API_SERVICES).await?["items"]),
            group,
        ))
    }

    pub(super) fn among(api_services: &[Value], group: &str) -> Self {
        let mut by_version = BTreeMap::new();
        for api_service in api_services
            .iter()
            .filter(|it| it["spec"]["group"] == group)
        {
            by_version.insert(
                text(&api_service["spec"]["version"]).to_owned(),
                api_service.clone(),
            );
        }
        by_version.remove(etcd_version::NAME);
        let has_probe = by_version.remove(probe::VERSION).is_some();
        Self {
            by_version,
            has_probe,
        }
    }

    /// Whether kube-apiserver serves the version itself, as it does with no APIService too.
    pub(super) fn is_local(&self, version: &str) -> bool {
        self.by_version
            .get(version)
            .is_none_or(|api_service| service_of(api_service).is_none())
    }

    /// The best version through which a CRD's objects in etcd can be reached.
    pub(super) fn local_version<'a>(&self, crd: &'a Crd) -> Option<&'a str> {
        crd.served()
            .into_iter()
            .find(|version| self.is_local(version))
    }

    /// The versions that a server has [claimed](Claim).
    pub(super) fn adopted(&self) -> Vec<&str> {
        let adopted = self
            .by_version
            .iter()
            .filter(|(_, api_service)| json::annotation(api_service, STORE).is_some());
        adopted.map(|(version, _)| version.as_str()).collect()
    }

    pub(super) fn release(&self) -> Option<Release> {
        self.by_version.values().filter_map(Release::of).max()
    }

    pub(super) fn release_began(&self) -> Option<Timestamp> {
        self.by_version
            .values()
            .find_map(|api_service| json::annotation(api_service, RELEASE_BEGAN)?.parse().ok())
    }

    pub(super) fn heartbeat(&self) -> Option<&str> {
        self.by_version
            .values()
            .find_map(|api_service| json::annotation(api_service, RELEASE_HEARTBEAT))
    }

    /// The id of the record that each adopted version belongs to.
    pub(super) fn stores(&self) -> impl Iterator<Item = &str> {
        self.by_version
            .values()
            .filter_map(|api_service| json::annotation(api_service, STORE))
    }

    pub(super) fn into_api_services(self) -> Vec<Value> {
        self.by_version.into_values().collect()
    }

    /// Fails if one of `served`, or of the adopted versions, leads to another server with another database.
    pub(super) fn check_services(
        &self,
        served: &[&str],
        destination: &Destination,
        store: &str,
    ) -> Result<()> {
        let adopted = self.adopted();
        let mut concerned = served
            .iter()
            .chain(&adopted)
            .filter_map(|version| self.by_version.get(*version));
        concerned.try_for_each(|api_service| check_service(api_service, destination, store))
    }

    /// Says that `run` is releasing the group, in the place of any earlier run.
    pub(super) async fn begin_release(
        &self,
        cluster: &Cluster,
        group: &str,
        stage: Release,
        run: &str,
    ) -> Result<()> {
        let began = self.release_began().unwrap_or_else(Timestamp::now);
        let begin = |api_service: &mut Value| {
            if Release::of(api_service) == Some(Release::Done) && stage != Release::Done {
                return Err(taken_over());
            }
            let annotations = &mut api_service["metadata"]["annotations"];
            annotations[RELEASE] = stage.name().into();
            annotations[RELEASE_BEGAN] = began.to_string().into();
            annotations[RELEASE_HEARTBEAT] = heartbeat(run);
            Ok(())
        };
        self.edit_adopted(cluster, group, begin).await
    }

    /// Says that `run` is still at work, and has perhaps come to another stage. It fails for good if the release has
    /// been taken from that run.
    pub(super) async fn continue_release(
        &self,
        cluster: &Cluster,
        group: &str,
        run: &str,
        stage: Option<Release>,
    ) -> Result<()> {
        let go_on = |api_service: &mut Value| {
            if !json::annotation(api_service, RELEASE_HEARTBEAT)
                .is_some_and(|last| last.starts_with(run))
            {
                return Err(taken_over());
            }
            api_service["metadata"]["annotations"][RELEASE_HEARTBEAT] = heartbeat(run);
            if let Some(stage) = stage {
                api_service["metadata"]["annotations"][RELEASE] = stage.name().into();
            }
            Ok(())
        };
        self.edit_adopted(cluster, group, go_on).await
    }

    /// Ends a release that may still give up, unless its heartbeat has come to begin with something else than `last`.
    pub(super) async fn withdraw_release(
        &self,
        cluster: &Cluster,
        group: &str,
        last: Option<&str>,
    ) -> Result<()> {
        let first = self.adopted().first().copied();
        let withdraw = |api_service: &mut Value| {
            let now = json::annotation(api_service, RELEASE_HEARTBEAT);
            let has_gone_on = now.is_some_and(|now| last.is_none_or(|last| !now.starts_with(last)));
            if api_service["spec"]["version"].as_str() == first && has_gone_on {
                return Err(Failure::new("`release` has gone on after all"));
            }
            for key in [RELEASE, RELEASE_BEGAN, RELEASE_HEARTBEAT] {
                json::remove(api_service, "/metadata/annotations", key);
            }
            Ok(())
        };
        self.edit_adopted(cluster, group, withdraw).await
    }

    /// In order, so that of two who disagree, the one who changes the first APIService decides.
    async fn edit_adopted(
        &self,
        cluster: &Cluster,
        group: &str,
        change: impl Fn(&mut Value) -> Result<()> + Sync,
    ) -> Result<()> {
        for version in self.adopted() {
            cluster.edit(&path(group, version), &change).await?;
        }
        Ok(())
    }
}

fn heartbeat(run: &str) -> Value {
    format!("{run} {}", Timestamp::now()).into()
}

fn taken_over() -> Failure {
    Failure::fatal(
        "the server, or another `release`, has taken over from this one; nothing is lost",
    )
}

fn check_service(api_service: &Value, destination: &Destination, store: &str) -> Result<()> {
    match service_of(api_service).filter(|service| *service != destination.service.qualified_name())
    {
        Some(other) if json::annotation(api_service, STORE) != Some(store) => {
            Err(Failure::fatal(format!(
                "cannot adopt {}: the APIService {} leads to the Service {other}, whose objects are in another database; \
             give --store that database, or to take that server's place pass its --service-namespace and --service-name",
                text(&api_service["spec"]["group"]),
                json::name(api_service),
            )))
        }
        _ => Ok(()),
    }
}

/// Makes APIServices lead to this server.
pub(super) struct Claim<'a> {
    pub group: &'a str,
    pub destination: &'a Destination,
    /// The ids of our record, and of our database.
    pub store: &'a str,
    pub database: String,
    /// Whether to take them from another Service that serves the same database, as after a reinstallation.
    pub may_redirect: bool,
    /// Whether etcd is rid of all the group's objects.
    pub is_move_over: bool,
}

impl Claim<'_> {
    pub(super) async fn take(&self, cluster: &Cluster, version: &str) -> Result<()> {
        let path = path(self.group, version);
        let wanted = self.destination.api_service(self.group, version);
        let change = |api_service: &mut Value| {
            check_service(api_service, self.destination, self.store)?;
            if json::annotation(api_service, STORE).is_some_and(|store| store != self.store) {
                return Err(Failure::new(
                    "it has just been adopted into another database",
                ));
            }
            if service_of(api_service).is_none()
                || (self.may_redirect && service_of(api_service) != service_of(&wanted))
            {
                api_service["spec"]["service"] = wanted["spec"]["service"].clone();
                api_service["spec"]["caBundle"] = wanted["spec"]["caBundle"].clone();
            }
            json::remove(api_service, "/metadata/labels", AUTOMANAGED);
            json::add_finalizer(api_service, ADOPTED_FINALIZER);
            if json::has_finalizer(api_service, ADOPTED_FINALIZER) {
                json::remove_finalizer(api_service, OWN_FINALIZER);
            }
            api_service["metadata"]["labels"][ADOPTED_LABEL] = self.is_move_over.to_string().into();
            self.name_database(api_service);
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

    /// For an APIService that led to a database which is lost.
    pub(super) async fn replace_database(&self, cluster: &Cluster, version: &str) -> Result<()> {
        let replace = |api_service: &mut Value| {
            self.name_database(api_service);
            Ok(())
        };
        cluster
            .edit(&path(self.group, version), replace)
            .await
            .map(drop)
    }

    fn name_database(&self, api_service: &mut Value) {
        api_service["metadata"]["annotations"][STORE] = self.store.into();
        api_service["metadata"]["annotations"][DATABASE] = self.database.as_str().into();
    }
}

/// Deletes an APIService. If a CRD serves its version, kube-apiserver makes its own again.
///
/// Making it local in place would leave the aggregator merging its OpenAPI, which is then the CRD's own.
pub(super) async fn give_up(cluster: &Cluster, group: &str, version: &str) -> Result<()> {
    let path = path(group, version);
    let Some(found) = cluster
        .find(&path)
        .await?
        .filter(|found| service_of(found).is_some())
    else {
        return Ok(());
    };
    let unprotect = |api_service: &mut Value| {
        json::remove_finalizer(api_service, ADOPTED_FINALIZER);
        json::remove_finalizer(api_service, OWN_FINALIZER);
        Ok(())
    };
    unless(404, cluster.edit(&path, unprotect).await)?;
    // If its deletion was pending, it is gone already and the name is a new one's.
    let options = json!({"preconditions": {"uid": json::uid(&found)}});
    unless(409, cluster.delete(&path, Some(&options)).await).map(drop)
}

/// For the APIService that kube-apiserver has made in the place of ours.
pub(super) async fn mark_released(cluster: &Cluster, group: &str, version: &str) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {RELEASE: Release::Done.name()}}});
    cluster.merge(&path(group, version), &patch).await.map(drop)
}

/// Has kube-apiserver fetch discovery now. Unless an APIService changes, it does so only once a minute.
pub(super) async fn announce_new_definitions(cluster: &Cluster, group: &str) -> Result<()> {
    let patch =
        json!({"metadata": {"annotations": {DEFINITIONS_CHANGED: Timestamp::now().to_string()}}});
    for version in Routes::read(cluster, group).await?.adopted() {
        unless(404, cluster.merge(&path(group, version), &patch).await)?;
    }
    Ok(())
}

pub(super) fn path(group: &str, version: &str) -> String {
    format!("{API_SERVICES}/{version}.{group}")
}
