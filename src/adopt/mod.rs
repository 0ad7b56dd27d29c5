//! `--adopt` and `release`: moving an installed CRD's objects out of etcd and back, while they are in use.
//!
//! The CRD stays installed and stays the definition. Only its APIServices change, to lead to this server.
//!
//! | Phase | The truth is in | What happens | See |
//! |---|---|---|---|
//! | Copying | etcd | Objects are listed and watched into the store. Then the APIServices are switched, and the CRD is [sealed](seal) | `moving/switch` |
//! | Draining | The store | Requests from before the switch end, and what they wrote is copied | `moving/drain` |
//! | Cleaning | The store | The copies in etcd are removed | `cleanup` |
//!
//! The phase is in a [`record`] in the store. Every replica follows it, and its [`AdoptedStore`](store) refuses requests unless
//! the store is the truth. One replica at a time runs the [`mover`], which takes the [`steps`] that the [`plan`] chooses.

mod activity;
mod cleanup;
mod crd;
mod enrol;
mod etcd_version;
mod exemption;
mod mover;
mod moving;
mod objects;
mod plan;
mod preflight;
mod probe;
mod progress;
mod record;
mod recovery;
mod release;
mod routes;
mod seal;
mod serving;
mod signals;
mod steps;
mod store;
pub(crate) mod survey;

use std::{collections::BTreeMap, sync::Arc};

pub(crate) use activity::Move;
use futures::FutureExt;
pub(crate) use release::{ReleaseOptions, release};
use tokio::{sync::watch, task::JoinSet};

use self::{
    activity::Activity,
    crd::{Crd, CrdReader},
    mover::Mover,
    record::{GroupState, Phase, Record, Records},
    routes::{Claim, Routes},
    serving::Serving,
    signals::Signals,
};
use crate::{
    base::error::ServerError,
    catalogue::Catalogue,
    cluster::untyped::{Cluster, Failure, unless},
    delegate::RetentionOptions,
    install::{AdoptOptions, Destination, needs_a_database},
    protect::{Contents, database_id},
    storage::{Hold, Status, Storage},
};

/// What the tasks of one adopted group share.
struct Group {
    name: String,
    cluster: Cluster,
    storage: Storage,
    hold: Arc<Hold>,
    records: Records,
    /// The record as it was last read.
    record: watch::Sender<Record>,
    destination: Destination,
    options: AdoptOptions,
    /// The resources, such as `validatingwebhookconfigurations`, whose webhooks the server calls.
    webhook_configurations: Vec<&'static str>,
    crds: CrdReader,
    activity: Activity,
    /// Held while clients wait for a switch, which nothing may then interrupt.
    switching: tokio::sync::Mutex<()>,
    /// The name of the CRD whose etcd version this replica has opened, and not yet closed.
    open_etcd_version: parking_lot::Mutex<Option<String>>,
}

impl Group {
    async fn crds(&self) -> Result<Vec<Arc<Crd>>, Failure> {
        let crds = self.crds.read(&self.cluster, &self.name).await?;
        self.activity.set_crds(&crds);
        Ok(crds)
    }

    async fn reread_record(&self) -> Result<Record, Failure> {
        let record = self.records.read().await?;
        self.record.send_replace(record.clone());
        Ok(record)
    }

    async fn claim<'a>(&'a self, record: &'a Record) -> Result<Claim<'a>, Failure> {
        let database = database_id(&self.storage).await?;
        Ok(Claim {
            group: &self.name,
            destination: &self.destination,
            store: &record.id,
            database,
            may_redirect: false,
            is_move_over: record.resources.values().all(|it| it.phase == Phase::Done),
        })
    }

    /// Opens the etcd version for `work`. If that fails or is dropped, [`close_etcd_version`](Self::close_etcd_version) closes it.
    async fn with_etcd_version<T>(
        &self,
        crd: &Crd,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.close_etcd_version().await;
        *self.open_etcd_version.lock() = Some(crd.name().into());
        etcd_version::keep_open(&self.cluster, crd).await?;
        let done = work.await?;
        unless(404, etcd_version::close(&self.cluster, crd).await)?;
        *self.open_etcd_version.lock() = None;
        Ok(done)
    }

    /// If this fails, the next pass closes it.
    async fn close_etcd_version(&self) {
        let Some(name) = self.open_etcd_version.lock().clone() else {
            return;
        };
        let closed = async {
            match self.crds().await?.iter().find(|crd| crd.name() == name) {
                Some(crd) => etcd_version::close(&self.cluster, crd).await,
                None => Ok(()),
            }
        };
        if let Err(failure) = closed.await {
            tracing::warn!("cannot take {} off {name}: {failure}", etcd_version::NAME);
        }
        *self.open_etcd_version.lock() = None;
    }
}

/// A group that was given to `--adopt`.
pub(crate) struct Adoption {
    group: Arc<Group>,
    serving: Option<Serving>,
}

impl Adoption {
    /// One for each group. Nothing is read or written yet.
    pub(crate) fn all(
        options: &AdoptOptions,
        cluster: &Cluster,
        destination: &Destination,
        storage: &Storage,
        webhook_configurations: &[&'static str],
    ) -> Result<Vec<Self>, ServerError> {
        let adoption = |name: &str| {
            let group = Group {
                name: name.into(),
                cluster: cluster.clone(),
                storage: storage.clone(),
                hold: storage
                    .is_durable()
                    .then(|| storage.hold())
                    .ok_or_else(needs_a_database)?,
                records: Records::new(storage, name),
                record: watch::Sender::default(),
                destination: destination.clone(),
                options: options.clone(),
                webhook_configurations: webhook_configurations.into(),
                crds: CrdReader::default(),
                activity: Activity::default(),
                switching: tokio::sync::Mutex::default(),
                open_etcd_version: parking_lot::Mutex::default(),
            };
            Ok(Self {
                group: Arc::new(group),
                serving: None,
            })
        };
        options.groups().into_iter().map(adoption).collect()
    }

    pub(crate) fn contents(&self) -> Arc<dyn Contents> {
        self.group.clone()
    }

    /// Tells, each time that it is called, how far each CRD has come.
    pub(crate) fn moves(&self) -> impl Fn() -> BTreeMap<String, Move> + Send + Sync + use<> {
        let group = self.group.clone();
        move || {
            let is_held = !matches!(
                group.storage.hold().state().status,
                Status::Trusted | Status::Unchecked
            );
            group.activity.moves(&group.record.borrow(), is_held)
        }
    }

    /// Adds the group's CRDs to `catalogue`.
    pub(crate) async fn publish(
        &mut self,
        catalogue: &Arc<Catalogue>,
        retention: &RetentionOptions,
    ) -> Result<(), ServerError> {
        let name = &self.group.name;
        let serving = serve(&self.group, catalogue, retention).await;
        self.serving = Some(
            serving
                .map_err(|failure| ServerError::new(format!("cannot adopt {name}: {failure}")))?,
        );
        Ok(())
    }

    /// The names of the CRDs that the group has had. Some may be back.
    pub(crate) fn removed_crds(&self) -> Vec<String> {
        Vec::from_iter(self.group.record.borrow().deleted.clone())
    }

    /// Call it once the group is [published](Self::publish), and the server listens.
    pub(crate) fn start(&mut self, background: &mut JoinSet<Result<(), ServerError>>) {
        let Some(serving) = self.serving.take() else {
            return;
        };
        let (group, signals) = (&self.group, Arc::new(Signals::default()));
        background.spawn(serving::follow_record(group.clone()).map(Ok));
        background.spawn(signals::watch_crds(group.clone(), signals.clone()).map(Ok));
        background.spawn(signals::watch_api_services(group.clone(), signals.clone()).map(Ok));
        background.spawn(serving.run(signals.clone()).map(Ok));
        background.spawn(Mover::new(group.clone()).run(signals));
    }

    /// Call it once the background tasks have stopped.
    pub(crate) async fn finish(&self) {
        self.group.close_etcd_version().await;
    }
}

async fn serve(
    group: &Arc<Group>,
    catalogue: &Arc<Catalogue>,
    retention: &RetentionOptions,
) -> Result<Serving, Failure> {
    let crds = group.crds().await?;
    let routes = Routes::read(&group.cluster, &group.name).await?;
    let record = group.reread_record().await?;
    // Once anything has been moved, one bad CRD must not take the others down.
    if routes.adopted().is_empty()
        && routes.release().is_none()
        && record.state != GroupState::Released
    {
        crds.iter().try_for_each(|crd| crd.definition().map(drop))?;
    }
    if crds.is_empty() {
        crd::refuse_as_group(&group.cluster, &group.name).await?;
        tracing::warn!(
            "no CRD of {} is installed; any that comes will be adopted",
            group.name
        );
    }
    let mut serving = Serving::new(group.clone(), catalogue.clone(), retention.clone())?;
    serving.publish(crds).await?;
    Ok(serving)
}
