//! `release`: moves an adopted group back to etcd.
//!
//! It runs with the user's rights, since it edits dependents of every kind. It reads from the running server, and
//! tells it how far it has come in annotations on the APIServices. Any step can be run again, and if it is killed,
//! the server's [`Follower`] ends the pause.
//!
//! Objects get new uids in etcd. While dependents have some old uids and some new, the server answers everyone else
//! with 503, so that the garbage collector cannot conclude that an owner is gone.

mod check;
mod copy;
mod owners;

use std::{collections::BTreeSet, io::Write, sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use self::{check::Extent, owners::NewUids};
use super::{
    cleanup,
    crd::{self, Crd, CrdReader},
    etcd_version, exemption,
    routes::{self, Release, Routes},
    seal,
};
use crate::{
    base::{error::ServerError, quantity},
    cluster::untyped::{Cluster, Failure, Result},
    install::{parse_group, release_owner_name},
    protect::{
        dependents::{self, TemporaryOwner},
        uninstall,
    },
};

/// For the other replicas to stop serving too, and for watchers to be told to list again.
const REPLICAS_STOP: Duration = Duration::from_secs(3);
/// How long the server may fail to answer at all.
const SERVER_PATIENCE: Duration = Duration::from_secs(30);
const HEARTBEAT_EVERY: Duration = Duration::from_secs(5);

const NEW_UIDS: &str = "every object gets a new uid and creationTimestamp in etcd. ownerReferences are updated, but a \
    uid in a label, a field or another object's name is not, so work that is under way, such as a running pipeline, \
    can break. The old values are kept in annotations";
const HISTORY_STAYS: &str = "revisions and deleted objects that were kept stay behind in the database, since etcd has no place for them";

#[derive(clap::Args, Clone, Debug)]
pub(crate) struct ReleaseOptions {
    /// The API group that was given to --adopt
    #[arg(id = "release-group", value_name = "GROUP", value_parser = parse_group)]
    pub group: String,

    /// Go ahead although every object gets a new uid, which breaks whatever is named after the old one
    #[arg(id = "release-accept-new-uids", long = "accept-new-uids")]
    accept_new_uids: bool,

    /// Look for what would stop the release, and change nothing
    #[arg(id = "release-dry-run", long = "dry-run")]
    dry_run: bool,

    /// The largest write that the cluster's etcd takes, which is its --max-request-bytes
    #[arg(
        id = "release-etcd-max-request-bytes",
        long = "etcd-max-request-bytes",
        value_name = "QUANTITY"
    )]
    #[arg(default_value = "1.5Mi", value_parser = quantity::parse_bytes)]
    etcd_max_request_bytes: usize,
}

impl ReleaseOptions {
    pub(crate) fn check(&self) -> Result<(), ServerError> {
        if self.accept_new_uids || self.dry_run {
            return Ok(());
        }
        Err(ServerError::new(format!(
            "{NEW_UIDS}. Let such work finish, and then pass --accept-new-uids"
        )))
    }
}

pub(crate) async fn release(
    client: kube::Client,
    options: &ReleaseOptions,
) -> Result<(), ServerError> {
    let group = &options.group;
    let releasing = Releasing {
        cluster: Cluster::new(client),
        options,
        group,
        temporary: release_owner_name(group),
        run: uuid::Uuid::new_v4().to_string(),
        crds: CrdReader::default(),
    };
    releasing
        .run()
        .await
        .map_err(|failure| ServerError::new(format!("cannot release {group}: {failure}")))
}

struct Releasing<'a> {
    cluster: Cluster,
    options: &'a ReleaseOptions,
    group: &'a str,
    /// The name of the group's [`TemporaryOwner`].
    temporary: String,
    /// Tells this run's heartbeats from another's.
    run: String,
    crds: CrdReader,
}

impl Releasing<'_> {
    async fn run(&self) -> Result<()> {
        let routes = Routes::read(&self.cluster, self.group).await?;
        let began = if routes.release().is_some() {
            routes.release_began()
        } else {
            Some(Timestamp::now())
        };
        let (is_routed, is_done) = (
            !routes.adopted().is_empty(),
            routes.release() == Some(Release::Done),
        );
        let temporary = match TemporaryOwner::find(&self.cluster, &self.temporary).await? {
            Some(temporary)
                if (!is_routed && is_done)
                    || (temporary.is_committed && (!is_routed || is_done)) =>
            {
                temporary
            }
            None if !is_routed && is_done => {
                tracing::info!("{} has been released already", self.group);
                return Ok(());
            }
            _ if !is_routed => {
                crd::refuse_as_group(&self.cluster, self.group).await?;
                return Err(Failure::new(
                    "none of its APIServices leads to a server with --adopt; check the group's name and the cluster, \
                     or start that server on its database",
                ));
            }
            _ if self.options.dry_run => return self.rehearse(&routes).await,
            left_over => self.move_objects(&routes, left_over).await?,
        };
        if self.options.dry_run {
            tracing::info!(
                "{} is in etcd again, but its release has not finished",
                self.group
            );
            return Ok(());
        }
        let finished = async {
            give_back(&self.cluster, self.group, &self.crds().await?).await?;
            dependents::wait_for_operators(began).await;
            temporary.remove(&self.cluster).await
        };
        finished.await.map_err(unfinished)?;
        tracing::info!(
            "{} is served from etcd again; take --adopt off the server, or uninstall it. Any {HISTORY_STAYS}",
            self.group
        );
        Ok(())
    }

    async fn rehearse(&self, routes: &Routes) -> Result<()> {
        let Extent {
            objects,
            dependents,
        } = self.check(routes).await?;
        // A closed standard output is no failure of the release.
        let _ = writeln!(
            std::io::stdout(),
            "{objects} objects of {} would move to etcd, and {dependents} dependents would be edited. \
             Nothing was found that would stop it.\nMind that {NEW_UIDS}.\nAny {HISTORY_STAYS}.",
            self.group
        );
        Ok(())
    }

    async fn check(&self, routes: &Routes) -> Result<Extent> {
        check::check(&self.cluster, self.options, &self.crds().await?, routes).await
    }

    /// Ends with etcd as the truth, and the server knowing it.
    async fn move_objects(
        &self,
        routes: &Routes,
        left_over: Option<TemporaryOwner>,
    ) -> Result<TemporaryOwner> {
        let stage = routes.release().unwrap_or(Release::Copying);
        if stage == Release::Copying {
            self.check(routes).await?;
        }
        if let Some(temporary) = left_over.filter(|_| routes.release().is_none()) {
            temporary.remove(&self.cluster).await?;
        }
        routes
            .begin_release(&self.cluster, self.group, stage, &self.run)
            .await?;
        let new_uids = match stage {
            Release::Done => NewUids::default(),
            _ => match self
                .while_alive(routes, self.copy_and_reconnect(stage))
                .await?
            {
                Ok(new_uids) => new_uids,
                Err(failure) if stage == Release::Copying => {
                    return Err(self.give_up(routes, failure).await);
                }
                Err(failure) => return Err(unfinished(failure)),
            },
        };
        let commit = async {
            routes
                .continue_release(&self.cluster, self.group, &self.run, Some(Release::Done))
                .await?;
            self.wait_for_server(Some(410)).await?;
            // Operators that still have the old uids may have made further dependents.
            let temporary = TemporaryOwner::make(&self.cluster, &self.temporary).await?;
            let resources =
                dependents::discover(&self.cluster, |group| group == self.group).await?;
            dependents::change_everywhere(&self.cluster, &resources, &|object| {
                new_uids.add(object, &temporary)
            })
            .await?;
            temporary.commit(&self.cluster).await
        };
        self.while_alive(routes, commit).await?.map_err(unfinished)
    }

    /// Sends heartbeats during `work`. The outer failure is that the server, or another run, has taken over.
    async fn while_alive<T>(&self, routes: &Routes, work: impl Future<Output = T>) -> Result<T> {
        let heartbeats = async {
            loop {
                sleep(HEARTBEAT_EVERY).await;
                match routes
                    .continue_release(&self.cluster, self.group, &self.run, None)
                    .await
                {
                    Err(failure) if failure.is_fatal => return failure,
                    Err(failure) => {
                        tracing::warn!("cannot tell the server that the release goes on: {failure}")
                    }
                    Ok(()) => {}
                }
            }
        };
        tokio::select! {
            done = work => Ok(done),
            failure = heartbeats => Err(failure),
        }
    }

    async fn copy_and_reconnect(&self, stage: Release) -> Result<NewUids> {
        self.wait_for_server(None).await?;
        let crds = self.crds().await?;
        if let Some(crd) = crds.first() {
            seal::enforce_policy(&self.cluster, self.group, crd).await?;
        }
        sleep(REPLICAS_STOP).await;
        // What etcd has from earlier may have been deleted since.
        if stage == Release::Copying {
            cleanup::remove_all(&self.cluster, self.group, &crds).await?;
        }
        let temporary = TemporaryOwner::make(&self.cluster, &self.temporary).await?;
        let new_uids = copy::to_etcd(&self.cluster, self.group, &crds, &temporary).await?;
        self.close_etcd_versions().await?;

        let reconnect = |object: &mut Value| new_uids.add(object, &temporary);
        let resources = dependents::discover(&self.cluster, |group| group == self.group).await?;
        // All are found before any is edited, so that a kill seldom comes between the first edit and the last.
        let found = dependents::to_change(&self.cluster, &resources, &reconnect).await?;
        dependents::edit_all(&self.cluster, &found, "", &reconnect).await?;
        tracing::info!(
            "{}: {} dependents have their owners' new uids",
            self.group,
            found.len()
        );
        Ok(new_uids)
    }

    /// Undoes what was done, and has the server serve again. Gives the failure to report.
    async fn give_up(&self, routes: &Routes, cause: Failure) -> Failure {
        let undo = async {
            // Otherwise the etcd versions are the server's, which is still adopting.
            if self.ask_server().await?.is_ok() {
                self.close_etcd_versions().await?;
            }
            if let Some(temporary) = TemporaryOwner::find(&self.cluster, &self.temporary).await? {
                let resources =
                    dependents::discover(&self.cluster, |group| group == self.group).await?;
                let restore = |object: &mut Value| owners::restore_old_uids(object, &temporary);
                dependents::change_everywhere(&self.cluster, &resources, &restore).await?;
            }
            TemporaryOwner::delete(&self.cluster, &self.temporary).await
        };
        let withdrawn = async {
            self.while_alive(routes, undo).await??;
            routes
                .withdraw_release(&self.cluster, self.group, Some(&self.run))
                .await
        };
        match withdrawn.await {
            Ok(()) => Failure::new(format!("{cause}; the group stays adopted")),
            Err(_) => Failure::new(format!(
                "{cause}; the group stays adopted, and the server will take it back"
            )),
        }
    }

    /// Waits until the server refuses our list with `code`, or for `None` until it answers.
    async fn wait_for_server(&self, code: Option<u16>) -> Result<()> {
        let mut last_heard = Instant::now();
        for round in 1_u64.. {
            match self.ask_server().await? {
                Ok(()) if code.is_none() => break,
                Err(failure) if code.is_some() && failure.code() == code => break,
                Err(failure)
                    if failure.code() != Some(409) && last_heard.elapsed() > SERVER_PATIENCE =>
                {
                    return Err(Failure::new(format!(
                        "the server must be running, on its database: {failure}"
                    )));
                }
                Err(failure) if failure.code() != Some(409) => {}
                _ => last_heard = Instant::now(),
            }
            if round % 20 == 0 {
                tracing::info!("waiting for the server, which first finishes what it is doing");
            }
            sleep(Duration::from_millis(250)).await;
        }
        Ok(())
    }

    /// How the server answers a list of ours.
    async fn ask_server(&self) -> Result<Result<()>> {
        let crds = self.crds().await?;
        let collection = crds.iter().find_map(|crd| copy::in_store(crd));
        let collection = collection.ok_or_else(|| Failure::new("no CRD of it is installed"))?;
        let answer = timeout(
            SERVER_PATIENCE,
            self.cluster.get(&format!("{collection}&limit=1")),
        )
        .await;
        Ok(answer
            .unwrap_or_else(|_| Err(Failure::new("it does not answer")))
            .map(drop))
    }

    async fn close_etcd_versions(&self) -> Result<()> {
        etcd_version::close_all(&self.cluster, &self.crds().await?).await?;
        exemption::revoke(&self.cluster, self.group).await
    }

    async fn crds(&self) -> Result<Vec<Arc<Crd>>> {
        self.crds.read(&self.cluster, self.group).await
    }
}

/// Lets kube-apiserver serve the group again, from an etcd that has all its objects.
pub(super) async fn give_back(cluster: &Cluster, group: &str, crds: &[Arc<Crd>]) -> Result<()> {
    for crd in crds {
        seal::unseal(cluster, crd).await?;
    }
    for version in Routes::read(cluster, group).await?.adopted() {
        routes::give_up(cluster, group, version).await?;
    }
    // The mark keeps a server that still has --adopt from starting over. kube-apiserver must make them first.
    let pauses = ConstantBuilder::new()
        .with_delay(Duration::from_millis(100))
        .with_max_times(300);
    for version in crds
        .iter()
        .flat_map(|crd| crd.served())
        .collect::<BTreeSet<_>>()
    {
        (|| routes::mark_released(cluster, group, version))
            .retry(pauses)
            .await?;
    }
    seal::delete_policy(cluster, group).await?;
    uninstall::allow(cluster, group).await?;
    for crd in crds {
        crd.set_adopted(cluster, false).await?;
    }
    Ok(())
}

fn unfinished(cause: Failure) -> Failure {
    Failure::new(format!(
        "{cause}; nothing is lost, but the release has not finished, so run it again"
    ))
}
