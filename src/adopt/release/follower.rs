//! The server's side of a release: it follows what `release` says, and carries on alone if that falls silent.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::give_back;
use crate::{
    adopt::{
        Group,
        crd::Crd,
        objects,
        record::{Entry, Lock, Phase, Record, Standing},
        routes::{self, Release, Routes},
    },
    cluster::untyped::Result,
    install::release_anchor_name,
    protect::dependents::Anchor,
};

/// A `release` that has written no heartbeat for this long has been killed.
const SILENCE: Duration = Duration::from_secs(30);

/// Where a release leaves the server.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::adopt) enum Next {
    /// Nothing keeps it from its usual work.
    Serve,
    /// The record or the APIServices have changed, so it must read them again.
    LookAgain,
    /// `release` is at work.
    Wait,
    /// The group is not the server's any more.
    StayOut,
}

type Heartbeat = (Option<Release>, Option<String>);

#[derive(Default)]
pub(in crate::adopt) struct Follower {
    /// What `release` last said, and when that was first seen.
    heard: Option<(Heartbeat, Instant)>,
    has_warned: bool,
}

impl Follower {
    pub(in crate::adopt) async fn follow(
        &mut self,
        group: &Group,
        lock: &Lock,
        crds: &[Arc<Crd>],
        routes: &Routes,
        is_starting: bool,
    ) -> Result<Next> {
        let (record, name) = (lock.read().await?, &group.name);
        let is_silent = self.has_fallen_silent(routes);
        // `release` takes the CRDs' finalizers off last, so without them it has finished.
        let is_unfinished = match routes.release() {
            Some(Release::Done) => !routes.adopted().is_empty() || crds.iter().any(|crd| crd.is_adopted()),
            _ => routes.adopted().is_empty() && crds.iter().any(|crd| crd.is_adopted()),
        };
        match (record.standing, routes.release()) {
            (Standing::Adopted | Standing::Frozen, Some(Release::Done)) => {
                lock.update(|record| record.standing = Standing::Released).await?;
            }
            (Standing::Adopted | Standing::Frozen, Some(Release::Copying)) if is_silent => {
                tracing::warn!("{name}: `release` has fallen silent, so the group stays adopted");
                routes.withdraw_release(&group.cluster, name, routes.heartbeat()).await?;
                // Each dependent that has it still has its old owner too.
                Anchor::delete(&group.cluster, &release_anchor_name(name)).await?;
            }
            (Standing::Adopted, _) => return Ok(Next::Serve),
            (Standing::Frozen, Some(Release::Reconnecting)) if is_silent => {
                self.warn(format!("{name}: `release` was interrupted where there is no way back; run it again"));
                return Ok(Next::Wait);
            }
            (Standing::Frozen, Some(_)) => return Ok(Next::Wait),
            (Standing::Frozen, None) => {
                tracing::info!("{name}: the release was given up; serving again");
                lock.update(take_back).await?;
            }
            (Standing::Released, _) if is_unfinished && is_silent => {
                tracing::warn!("{name}: `release` has fallen silent after moving the objects; run it again to tidy up");
                give_back(&group.cluster, name, crds).await?;
            }
            (Standing::Released, _) if is_unfinished => return Ok(Next::Wait),
            (Standing::Released, None) if is_starting && routes.adopted().is_empty() => start_over(group, lock).await?,
            (Standing::Released, _) => {
                self.warn(format!(
                    "{name} has been released, so --adopt leaves it in etcd; to adopt it again, remove the annotation \
                     {} from its APIServices and restart the server",
                    routes::RELEASE
                ));
                return Ok(Next::StayOut);
            }
        }
        Ok(Next::LookAgain)
    }

    fn has_fallen_silent(&mut self, routes: &Routes) -> bool {
        let said = (routes.release(), routes.heartbeat().map(str::to_owned));
        match &self.heard {
            Some((earlier, since)) if *earlier == said => since.elapsed() > SILENCE,
            _ => {
                self.heard = Some((said, Instant::now()));
                self.has_warned = false;
                false
            }
        }
    }

    fn warn(&mut self, message: String) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("{message}");
        }
    }
}

/// The copies that `release` made would come back as objects, after these had been deleted.
fn take_back(record: &mut Record) {
    record.standing = Standing::Adopted;
    record.resources.values_mut().filter(|entry| entry.phase > Phase::Copying).for_each(Entry::discard_copies);
}

async fn start_over(group: &Group, lock: &Lock) -> Result<()> {
    for name in lock.read().await?.resources.keys() {
        objects::discard(&group.storage.raw(name)).await?;
    }
    let forget_all = |record: &mut Record| {
        record.resources.clear();
        record.deleted.clear();
        record.standing = Standing::Adopted;
    };
    lock.update(forget_all).await
}
