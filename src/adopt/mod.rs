//! `--adopt` and `release`: moving an installed CRD's objects out of etcd and back, while they are in use.
//!
//! The CRD stays installed and stays the definition. Only its APIServices change, to lead to this server.
//!
//! | Phase | The truth is in | What happens | See |
//! |---|---|---|---|
//! | Copying | etcd | Objects are listed and watched into the store. Then the APIServices are switched | `moving/switch` |
//! | Draining | The store | Requests from before the switch end, and what they wrote is copied | `moving/drain` |
//! | Cleaning | The store | The copies in etcd are removed | `cleanup` |
//!
//! The phase is in a [`record`] in the store. Every replica follows it, and its [`gate`] refuses requests unless
//! the store is the truth. One replica at a time runs the [`mover`].

mod cleanup;
mod cluster;
mod crd;
mod door;
mod enrol;
mod exemption;
mod failure;
mod gate;
mod guard;
mod json;
mod mover;
mod moving;
mod objects;
mod probe;
mod progress;
mod record;
mod release;
mod routes;
mod serving;
mod signals;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
pub(crate) use release::release;
use tokio::{sync::watch, task::JoinSet};

use self::{
    cluster::Cluster,
    crd::{Crd, CrdReader},
    failure::Failure,
    mover::Mover,
    record::{Record, Records, Standing},
    routes::{Claim, Release, Routes},
    serving::Serving,
    signals::Signals,
};
use crate::{
    base::error::ServerError,
    catalogue::Catalogue,
    install::{AdoptOptions, Destination, needs_a_database},
    storage::Storage,
};

/// What the tasks of one adopted group share.
struct Group {
    name: String,
    cluster: Cluster,
    storage: Storage,
    records: Records,
    destination: Destination,
    drain_time: Duration,
    crds: CrdReader,
    /// Held while clients wait for a switch, which nothing may then interrupt.
    switching: tokio::sync::Mutex<()>,
}

impl Group {
    async fn crds(&self) -> Result<Vec<Arc<Crd>>, Failure> {
        self.crds.read(&self.cluster, &self.name).await
    }

    fn claim<'a>(&'a self, record: &'a Record) -> Claim<'a> {
        Claim { group: &self.name, destination: &self.destination, store: &record.id, may_redirect: false }
    }
}

/// A group that is in the catalogue, and ready to be moved.
pub(crate) struct Adoption {
    group: Arc<Group>,
    serving: Serving,
    record: watch::Sender<Record>,
}

impl Adoption {
    /// Checks each group, and adds its CRDs to `catalogue`. Nothing is written yet.
    pub(crate) async fn prepare(
        options: &AdoptOptions,
        client: kube::Client,
        destination: Destination,
        storage: Storage,
        catalogue: &Arc<Catalogue>,
    ) -> Result<Vec<Self>, ServerError> {
        if !options.groups().is_empty() && !storage.is_durable() {
            return Err(needs_a_database());
        }
        let mut adoptions = Vec::new();
        for name in options.groups() {
            let group = Group {
                name: name.into(),
                cluster: Cluster::new(client.clone()),
                records: Records::new(&storage, name),
                storage: storage.clone(),
                destination: destination.clone(),
                drain_time: options.drain_time,
                crds: CrdReader::default(),
                switching: tokio::sync::Mutex::default(),
            };
            adoptions
                .push(Self::of(Arc::new(group), catalogue.clone()).await.map_err(|failure| explain(name, failure))?);
        }
        Ok(adoptions)
    }

    async fn of(group: Arc<Group>, catalogue: Arc<Catalogue>) -> Result<Self, Failure> {
        let crds = group.crds().await?;
        let routes = Routes::read(&group.cluster, &group.name).await?;
        let record = group.records.read().await?;
        if routes.release() != Some(Release::Done) && record.standing != Standing::Released {
            enrol::check_database(&group, &record, &crds, &routes)?;
            // Once anything has been moved, one bad CRD must not take the others down.
            if routes.adopted().is_empty() {
                crds.iter().try_for_each(|crd| crd.definition().map(drop))?;
            }
        }
        if crds.is_empty() {
            tracing::warn!("no CRD of {} is installed; any that comes will be adopted", group.name);
        }
        let record = watch::Sender::new(record);
        let mut serving = Serving::new(group.clone(), catalogue, record.subscribe())?;
        serving.publish(crds).await?;
        Ok(Self { group, serving, record })
    }

    /// Call it once the server listens.
    pub(crate) fn start(self, background: &mut JoinSet<Result<(), ServerError>>) {
        let Self { group, serving, record } = self;
        let signals = Arc::new(Signals::default());
        background.spawn(serving::follow_record(group.clone(), record).map(Ok));
        background.spawn(signals::watch_crds(group.clone(), signals.clone()).map(Ok));
        background.spawn(signals::watch_api_services(group.clone(), signals.clone()).map(Ok));
        background.spawn(serving.run(signals.clone()).map(Ok));
        background.spawn(Mover::new(group).run(signals));
    }
}

fn explain(group: &str, failure: Failure) -> ServerError {
    if failure.is_fatal {
        return failure.into();
    }
    let cure = if failure.code() == Some(403) { "; apply the RBAC that `manifests --adopt` prints" } else { "" };
    ServerError::new(format!("cannot adopt {group}: {failure}{cure}"))
}
