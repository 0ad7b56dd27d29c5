//! `release`: moves an adopted group back to etcd.
//!
//! It runs with the user's rights, since it edits dependents of every kind. It reads from the running server, and
//! tells it how far it has come in an annotation on the APIServices. Any step can be run again.
//!
//! Objects get new uids in etcd. While dependents have some old uids and some new, the server answers everyone else
//! with 503, so that the garbage collector cannot conclude that an owner is gone.

mod copy;
mod dependents;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use self::{copy::NewUids, dependents::Anchor};
use super::{
    cleanup,
    cluster::Cluster,
    crd::{Crd, CrdReader},
    door, exemption,
    failure::{Failure, Result},
    guard,
    routes::{self, Release, Routes},
};
use crate::base::error::ServerError;

/// For the other replicas to stop serving too, and for watchers to be told to list again.
const REPLICAS_STOP: Duration = Duration::from_secs(3);
/// How long the server may fail to answer at all.
const SERVER_PATIENCE: Duration = Duration::from_secs(30);
/// The longest that client-go waits before it lists again.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

pub(crate) async fn release(client: kube::Client, group: &str) -> Result<(), ServerError> {
    let releasing = Releasing { cluster: Cluster::new(client), group, crds: CrdReader::default() };
    releasing.run().await.map_err(|failure| ServerError::new(format!("cannot release {group}: {failure}")))
}

struct Releasing<'a> {
    cluster: Cluster,
    group: &'a str,
    crds: CrdReader,
}

impl Releasing<'_> {
    async fn run(&self) -> Result<()> {
        let routes = Routes::read(&self.cluster, self.group).await?;
        let began = if routes.release().is_some() { routes.release_began() } else { Some(Timestamp::now()) };
        let has_let_go = routes.adopted().is_empty() || routes.release() == Some(Release::Done);
        let anchor = match Anchor::find(&self.cluster, self.group).await? {
            Some(anchor) if anchor.is_committed && has_let_go => anchor,
            _ if routes.adopted().is_empty() && routes.release() == Some(Release::Done) => {
                tracing::info!("{} has been released already", self.group);
                return Ok(());
            }
            _ if routes.adopted().is_empty() => {
                return Err(Failure::new(
                    "none of its APIServices leads to a server with --adopt; check the group's name and the cluster, \
                     or start that server on its database",
                ));
            }
            _ => self.move_objects(&routes).await?,
        };
        let finished = async {
            self.give_back().await?;
            // Clients that were refused for longer wait longer.
            let refused_for = began.map(|began| Timestamp::now().duration_since(began).unsigned_abs());
            let backoff = refused_for.map_or(LONGEST_BACKOFF, |time| 2 * time);
            anchor.lift(&self.cluster, backoff.min(LONGEST_BACKOFF)).await
        };
        finished.await.map_err(unfinished)?;
        tracing::info!("{} is served from etcd again; take --adopt off the server, or uninstall it", self.group);
        Ok(())
    }

    /// Ends with etcd as the truth, and the server knowing it.
    async fn move_objects(&self, routes: &Routes) -> Result<Anchor> {
        let stage = routes.release().unwrap_or(Release::Copying);
        if stage == Release::Copying {
            self.check(routes).await?;
        }
        let anchor = Anchor::make(&self.cluster, self.group).await?;
        let mut new_uids = NewUids::default();
        if stage == Release::Copying {
            if routes.release().is_none() {
                self.announce(routes, Some(Release::Copying)).await?;
            }
            match self.copy(stage, &anchor).await {
                Ok(copied) => new_uids = copied,
                Err(failure) => return Err(self.give_up(routes, anchor, failure).await),
            }
        }
        let reconnected = async {
            if stage == Release::Reconnecting {
                new_uids = self.copy(stage, &anchor).await?;
            }
            if stage != Release::Done {
                self.announce(routes, Some(Release::Reconnecting)).await?;
                anchor.reconnect(&self.cluster, &new_uids).await?;
                self.close_doors().await?;
            }
            self.announce(routes, Some(Release::Done)).await?;
            self.wait_for_server(Some(410)).await?;
            anchor.commit(&self.cluster).await
        };
        reconnected.await.map_err(unfinished)
    }

    /// Finds what would stop it halfway, while clients are still served.
    async fn check(&self, routes: &Routes) -> Result<()> {
        for crd in self.crds().await? {
            let name = crd.name();
            if crd.is_terminating() {
                return Err(Failure::new(format!("{name} is being deleted; wait until it is gone")));
            }
            if crd.has_conversion_webhook() {
                crd.definition().map_err(|why| Failure::new(format!("correct {name} first, to convert it: {why}")))?;
            }
            // Any other version may lack fields.
            if !crd.served().contains(&crd.storage_version()) {
                return Err(Failure::new(format!("{name} does not serve its storage version; serve it for the move")));
            }
            if let Some(version) = routes.local_version(&crd) {
                return Err(Failure::new(format!("{version} of {name} is not adopted yet; see the server's log")));
            }
        }
        dependents::try_out(&self.cluster, self.group).await
    }

    async fn copy(&self, stage: Release, anchor: &Anchor) -> Result<NewUids> {
        self.wait_for_server(None).await?;
        sleep(REPLICAS_STOP).await;
        let crds = self.crds().await?;
        // What etcd has from earlier may have been deleted since. No dependent has its uid yet.
        if stage == Release::Copying {
            cleanup::remove_all(&self.cluster, self.group, &crds).await?;
        }
        copy::to_etcd(&self.cluster, self.group, &crds, anchor).await
    }

    /// Undoes the copying, and has the server serve again. Gives the failure to report.
    async fn give_up(&self, routes: &Routes, anchor: Anchor, cause: Failure) -> Failure {
        let undo = async {
            // Otherwise the doors are the server's, which is still adopting.
            if self.ask_server().await?.is_ok() {
                cleanup::remove_all(&self.cluster, self.group, &self.crds().await?).await?;
                self.close_doors().await?;
            }
            self.announce(routes, None).await?;
            anchor.delete(&self.cluster).await
        };
        match undo.await {
            Ok(()) => Failure::new(format!("{cause}; the group stays adopted")),
            Err(_) => unfinished(cause),
        }
    }

    /// Lets kube-apiserver serve the group again.
    async fn give_back(&self) -> Result<()> {
        let crds = self.crds().await?;
        for version in Routes::read(&self.cluster, self.group).await?.adopted() {
            routes::give_up(&self.cluster, self.group, version).await?;
        }
        // The mark keeps a server that still has --adopt from starting over. kube-apiserver must make them first.
        let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(100)).with_max_times(300);
        for version in crds.iter().flat_map(|crd| crd.served()).collect::<BTreeSet<_>>() {
            (|| routes::set_release(&self.cluster, self.group, version, Some(Release::Done))).retry(pauses).await?;
        }
        for crd in &crds {
            crd.set_adopted(&self.cluster, false).await?;
        }
        guard::take_down(&self.cluster, self.group).await
    }

    async fn announce(&self, routes: &Routes, stage: Option<Release>) -> Result<()> {
        for version in routes.adopted() {
            routes::set_release(&self.cluster, self.group, version, stage).await?;
        }
        Ok(())
    }

    /// Waits until the server refuses our list with `code`, or for `None` until it answers.
    async fn wait_for_server(&self, code: Option<u16>) -> Result<()> {
        let mut last_heard = Instant::now();
        for round in 1_u64.. {
            match self.ask_server().await? {
                Ok(()) if code.is_none() => break,
                Err(failure) if code.is_some() && failure.code() == code => break,
                Err(failure) if failure.code() != Some(409) && last_heard.elapsed() > SERVER_PATIENCE => {
                    return Err(Failure::new(format!("the server must be running, on its database: {failure}")));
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
        let answer = timeout(SERVER_PATIENCE, self.cluster.get(&format!("{collection}&limit=1"))).await;
        Ok(answer.unwrap_or_else(|_| Err(Failure::new("it does not answer"))).map(drop))
    }

    async fn close_doors(&self) -> Result<()> {
        exemption::revoke(&self.cluster, self.group).await?;
        for crd in self.crds().await? {
            door::close(&self.cluster, &crd).await?;
        }
        Ok(())
    }

    async fn crds(&self) -> Result<Vec<Arc<Crd>>> {
        self.crds.read(&self.cluster, self.group).await
    }
}

fn unfinished(cause: Failure) -> Failure {
    Failure::new(format!("{cause}; nothing is lost, but the group may get 503 until `release` is run again"))
}
