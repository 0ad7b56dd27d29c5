//! Marks a database's newest commit in the cluster, and holds a database that lacks the marked commit.
//!
//! Every replica does this, with no leader: each write of the [`Lease`] is conditional on what was read. A hold is
//! worked out afresh at every check, so it ends by itself when the right database is back.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{
    Contents, Objection, database_of,
    identity::Identity,
    lease::{DatabaseMark, Decision, HeldResource, HoldNotice, Lease},
    other_cluster::{has_outside_owners, remove_outside_owners},
};
use crate::{
    cluster::untyped::{Cluster, Failure, Result, json},
    install::Service,
    storage::{Hold, Mark, Status, Storage, new_history_after},
};

/// The shortest time between two of a replica's marks.
const MARK_EVERY: Duration = Duration::from_secs(1);
/// How often a replica with nothing to mark reads the Lease.
const READ_EVERY: Duration = Duration::from_secs(10);
/// Time for the other replicas to mark the last commits that they made before the database went.
const OTHERS_MARK: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(500);
/// A conflict means that another replica has written, which each does about once a second.
const MAX_CONFLICTS: usize = 20;

pub(crate) struct Monitor {
    cluster: Cluster,
    service: Service,
    lease: String,
    storage: Storage,
    hold: Arc<Hold>,
    contents: Vec<Arc<dyn Contents>>,
    /// The id of the database that was last trusted.
    trusted: parking_lot::Mutex<Option<String>>,
}

enum Verdict {
    Fits,
    Held(Objection),
    /// Something has changed since it was read.
    Outdated,
}

impl Monitor {
    /// Takes charge of `storage`, which is open, and checks it. It may then be [held](Self::is_held).
    pub(crate) async fn start(
        cluster: Cluster,
        service: Service,
        lease: String,
        storage: Storage,
        contents: Vec<Arc<dyn Contents>>,
    ) -> Result<Self> {
        let hold = storage.hold();
        hold.take_charge();
        let monitor = Self {
            cluster,
            service,
            lease,
            storage,
            hold,
            contents,
            trusted: None.into(),
        };
        monitor.check().await?;
        Ok(monitor)
    }

    pub(crate) fn is_held(&self) -> bool {
        matches!(self.hold.state().status, Status::Held(_))
    }

    pub(crate) async fn until_trusted(&self) {
        self.hold.until(|status| *status == Status::Trusted).await;
    }

    /// It never returns.
    pub(crate) async fn run(&self) {
        let mut reported = String::new();
        loop {
            let outcome = match self.hold.state().status {
                Status::Trusted => tokio::select! {
                    outcome = self.mark_and_wait() => outcome,
                    () = self.hold.until(|status| *status != Status::Trusted) => Ok(()),
                },
                Status::Held(_) => {
                    sleep(MARK_EVERY).await;
                    self.check().await
                }
                Status::InDoubt | Status::Unchecked => self.check().await,
            };
            let Err(failure) = outcome else {
                reported.clear();
                continue;
            };
            if reported != failure.to_string() {
                reported = failure.to_string();
                tracing::warn!(
                    "cannot compare the database with the Lease {}: {failure}",
                    self.lease
                );
            }
            sleep(PAUSE).await;
        }
    }

    /// Marks the last commits, as the server stops.
    pub(crate) async fn finish(&self) {
        let state = self.hold.state();
        let commit = if state.status == Status::Trusted {
            self.hold.newest()
        } else {
            state.last_trusted
        };
        if let Err(failure) = self.mark(commit).await {
            tracing::warn!(
                "cannot mark the last commit in the Lease {}: {failure}",
                self.lease
            );
        }
    }

    async fn mark_and_wait(&self) -> Result<()> {
        let newest = self.hold.newest();
        self.mark(newest).await?;
        sleep(MARK_EVERY).await;
        let _ = timeout(READ_EVERY, self.hold.until_after(newest.revision)).await;
        Ok(())
    }

    /// Raises the Lease's mark to `commit`, which is one of the trusted database's.
    async fn mark(&self, commit: Mark) -> Result<()> {
        let Some(database) = self.trusted.lock().clone() else {
            return Ok(());
        };
        let is_trusted = self.hold.state().status == Status::Trusted;
        for _ in 0..MAX_CONFLICTS {
            let mut lease = self.read_lease().await?;
            let mut ours = DatabaseMark {
                database: database.clone(),
                commit,
                objects: self.at_stake(&lease),
            };
            if let Some(marked) = &lease.mark {
                // The mark may be of a lost commit that only another replica knew of.
                if !is_trusted && lease.hold.is_some() {
                    return Ok(());
                }
                if marked.database != database
                    || (is_trusted && self.is_known_to_lack(marked.commit).await)
                {
                    if is_trusted {
                        self.hold.doubt();
                    }
                    return Ok(());
                }
                // Where a jump has landed, there is no commit that could be lost.
                if commit.revision <= marked.commit.revision || commit.written.is_none() {
                    if !is_trusted || ours.objects.keys().eq(marked.objects.keys()) {
                        return Ok(());
                    }
                    ours.commit = marked.commit;
                } else if !is_trusted {
                    // The counts may be of the database that has taken its place.
                    ours.objects = marked.objects.clone();
                }
            }
            // A replica that is held says so again. What was decided was decided about another mark.
            (lease.mark, lease.hold) = (Some(ours), None);
            if lease.write(&self.cluster).await? {
                return Ok(());
            }
        }
        Err(Failure::new("something else keeps changing it"))
    }

    /// A database that does not answer must not hold up a mark, which is needed most when it is about to be replaced.
    async fn is_known_to_lack(&self, commit: Mark) -> bool {
        commit != self.hold.newest()
            && matches!(
                timeout(PAUSE, self.storage.last_before_lost(commit)).await,
                Ok(Ok(Some(_)))
            )
    }

    /// Decides whether the storage is trusted or held.
    async fn check(&self) -> Result<()> {
        self.mark(self.hold.state().last_trusted).await?;
        while self.storage.health().is_err() {
            sleep(PAUSE / 5).await;
        }
        let state = self.hold.state();
        if state.status == Status::InDoubt && self.storage.is_shared() {
            sleep(OTHERS_MARK).await;
        }
        for _ in 0..MAX_CONFLICTS {
            let status = match self.judge().await? {
                Verdict::Outdated => continue,
                Verdict::Fits => Status::Trusted,
                Verdict::Held(objection) => Status::Held(message(&objection).into()),
            };
            match &status {
                Status::Held(message) if status != state.status => tracing::error!("{message}"),
                Status::Trusted if self.is_held() => {
                    tracing::info!("the hold has ended; serving the database")
                }
                _ => {}
            }
            self.hold.settle(&state, status);
            return Ok(());
        }
        Err(Failure::new("something else keeps changing it"))
    }

    /// Compares the database with the cluster, and writes the outcome in the Lease.
    async fn judge(&self) -> Result<Verdict> {
        let mut identity = Identity::read(&self.storage).await?;
        let mut lease = self.read_lease().await?;
        let cluster_id =
            json::uid(&self.cluster.get("/api/v1/namespaces/kube-system").await?).to_owned();
        self.recall_unmarked_commit(&identity, &mut lease).await?;
        let has_moved = !identity.clusters.is_empty() && !identity.clusters.contains(&cluster_id);
        let Some(objection) = self.objection(&identity, &lease, has_moved).await? else {
            if identity.clusters.insert(cluster_id) {
                identity.write(&self.storage, 0).await?;
            }
            // Another replica may be further on. Where a jump has landed, there is no commit that could be lost.
            let newest = self.hold.newest();
            let commit = match lease
                .mark
                .as_ref()
                .filter(|marked| marked.database == identity.id)
            {
                Some(marked)
                    if marked.commit.revision >= newest.revision || newest.written.is_none() =>
                {
                    marked.commit
                }
                _ => newest,
            };
            if !self.replace_mark(lease, &identity, commit).await? {
                return Ok(Verdict::Outdated);
            }
            *self.trusted.lock() = Some(identity.id);
            return Ok(Verdict::Fits);
        };

        // A decision holds only for the database that it was made about.
        let earlier = match lease
            .hold
            .take()
            .filter(|notice| notice.found.database == identity.id)
        {
            Some(notice)
                if self
                    .storage
                    .last_before_lost(notice.found.commit)
                    .await?
                    .is_none() =>
            {
                Some(notice)
            }
            _ => None,
        };
        match earlier.as_ref().and_then(|notice| notice.decision) {
            Some(Decision::Resume) => {
                let inside = self.resources().await?;
                for resource in earlier.iter().flat_map(|notice| &notice.to_orphan) {
                    remove_outside_owners(&self.storage, resource, &inside).await?;
                }
                identity.clusters.insert(cluster_id);
                self.accept(lease, identity).await?;
                return Ok(Verdict::Outdated);
            }
            Some(Decision::KeepDatabase) if matches!(objection, Objection::AlsoInEtcd(_)) => {
                for contents in &self.contents {
                    contents.keep_database().await?;
                }
                return Ok(Verdict::Outdated);
            }
            _ => {}
        }
        // A volume's snapshot has not jumped yet, and would give the lost revisions out again.
        if let Some(marked) = lease
            .mark
            .as_ref()
            .filter(|marked| marked.database == identity.id)
            && marked.commit.revision > self.hold.newest().revision
            && self
                .storage
                .last_before_lost(marked.commit)
                .await?
                .is_some()
        {
            identity
                .write(&self.storage, new_history_after(marked.commit.revision))
                .await?;
        }
        let notice = self
            .notice(&identity, &objection, earlier.as_ref(), has_moved)
            .await?;
        let is_told = earlier.is_some_and(|earlier| {
            earlier.reason == notice.reason && earlier.resources == notice.resources
        });
        lease.hold = Some(notice);
        Ok(if is_told || lease.write(&self.cluster).await? {
            Verdict::Held(objection)
        } else {
            Verdict::Outdated
        })
    }

    /// If this replica could not mark its last commit in time, others may have marked later ones of a new history.
    async fn recall_unmarked_commit(&self, identity: &Identity, lease: &mut Lease) -> Result<()> {
        let ours = self.hold.state().last_trusted;
        let is_same_database = self.trusted.lock().as_ref() == Some(&identity.id);
        if let Some(marked) = lease
            .mark
            .as_mut()
            .filter(|marked| is_same_database && marked.database == identity.id)
            && ours.written.is_some()
            && ours.revision > identity.resumed_at
            && self
                .storage
                .last_before_lost(marked.commit)
                .await?
                .is_none()
            && self.storage.last_before_lost(ours).await?.is_some()
        {
            marked.commit = ours;
        }
        Ok(())
    }

    async fn objection(
        &self,
        identity: &Identity,
        lease: &Lease,
        has_moved: bool,
    ) -> Result<Option<Objection>> {
        let mut missing = None;
        for contents in &self.contents {
            match contents.objection().await? {
                // This comes first, since resuming would decide it too.
                Some(objection @ Objection::AlsoInEtcd(_)) => return Ok(Some(objection)),
                other => missing = missing.or(other),
            }
        }
        let mut reason = match lease
            .mark
            .as_ref()
            .filter(|marked| !marked.objects.is_empty())
        {
            Some(marked) => self.what_is_lost(identity, marked).await?,
            None => None,
        };
        for contents in &self.contents {
            let api_services = contents.api_services().await?;
            reason = reason.or_else(|| {
                api_services
                    .iter()
                    .find_map(|it| self.contradiction(it, identity, lease))
            });
        }
        if reason.is_none()
            && has_moved
            && has_outside_owners(&self.storage, &self.resources().await?).await?
        {
            reason = Some(
                "the database last served another cluster, and its objects have owners there"
                    .into(),
            );
        }
        Ok(reason.map(Objection::Missing).or(missing))
    }

    async fn what_is_lost(
        &self,
        identity: &Identity,
        marked: &DatabaseMark,
    ) -> Result<Option<String>> {
        if marked.database != identity.id {
            return Ok(Some(
                "the database is a new one, or another than the one that held these objects".into(),
            ));
        }
        let Some(last_kept) = self.storage.last_before_lost(marked.commit).await? else {
            return Ok(None);
        };
        let (from, to) = (describe(last_kept), describe(marked.commit));
        Ok(Some(format!(
            "the database has lost the writes after {from}, which had gone on at least to {to}"
        )))
    }

    fn contradiction(
        &self,
        api_service: &Value,
        identity: &Identity,
        lease: &Lease,
    ) -> Option<String> {
        let name = json::name(api_service);
        match database_of(api_service)? {
            other if other != identity.id => Some(format!(
                "the objects of {name} were kept in another database"
            )),
            _ if lease.mark.is_none() => Some(format!(
                "{name} was served with a Lease that is gone, so nothing tells whether the database has every write"
            )),
            _ => None,
        }
    }

    async fn resources(&self) -> Result<Vec<HeldResource>> {
        let mut resources = Vec::new();
        for contents in &self.contents {
            resources.extend(contents.resources().await?);
        }
        Ok(resources)
    }

    /// Makes the database, as it is, the one that the cluster remembers.
    async fn accept(&self, lease: Lease, mut identity: Identity) -> Result<()> {
        // Clients remember the lost versions, and replicas their lost commits. Both must lie behind.
        let lost = lease
            .mark
            .as_ref()
            .map_or(0, |marked| marked.commit.revision);
        identity.resumed_at = new_history_after(lost.max(self.hold.newest().revision));
        identity.write(&self.storage, identity.resumed_at).await?;
        for contents in &self.contents {
            contents.accept(&identity.id).await?;
        }
        self.replace_mark(lease, &identity, self.hold.newest())
            .await
            .map(drop)
    }

    async fn replace_mark(
        &self,
        mut lease: Lease,
        identity: &Identity,
        commit: Mark,
    ) -> Result<bool> {
        lease.mark = Some(DatabaseMark {
            database: identity.id.clone(),
            commit,
            objects: self.at_stake(&lease),
        });
        lease.hold = None;
        lease.write(&self.cluster).await
    }

    async fn notice(
        &self,
        identity: &Identity,
        objection: &Objection,
        earlier: Option<&HoldNotice>,
        is_from_another_cluster: bool,
    ) -> Result<HoldNotice> {
        let resources = self.resources().await?;
        let objects = self.count(resources.iter().map(|resource| resource.name()).collect());
        let (Objection::Missing(reason) | Objection::AlsoInEtcd(reason)) = objection;
        Ok(HoldNotice {
            reason: reason.clone(),
            since: earlier.map_or_else(Timestamp::now, |earlier| earlier.since),
            found: DatabaseMark {
                database: identity.id.clone(),
                commit: self.hold.newest(),
                objects,
            },
            resources,
            service: self.service.qualified_name(),
            is_also_in_etcd: matches!(objection, Objection::AlsoInEtcd(_)),
            is_from_another_cluster,
            decision: None,
            to_orphan: Vec::new(),
        })
    }

    /// The objects of which the database has the only copy. A replica that lacks a flag must not strike any off.
    fn at_stake(&self, lease: &Lease) -> BTreeMap<String, usize> {
        let marked = lease
            .mark
            .iter()
            .flat_map(|marked| marked.objects.keys().cloned());
        let mut objects = self.count(marked.collect());
        objects.retain(|name, count| {
            *count > 0
                && !self
                    .contents
                    .iter()
                    .any(|contents| contents.has_released(name))
        });
        objects.extend(
            self.count(
                self.contents
                    .iter()
                    .flat_map(|contents| contents.at_stake())
                    .collect(),
            ),
        );
        objects
    }

    fn count(&self, resources: BTreeSet<String>) -> BTreeMap<String, usize> {
        let counts: BTreeMap<_, _> = self.storage.counts().into_iter().collect();
        resources
            .into_iter()
            .map(|name| (name.clone(), counts.get(&name).copied().unwrap_or(0)))
            .collect()
    }

    async fn read_lease(&self) -> Result<Lease> {
        Lease::read(&self.cluster, &self.service, &self.lease).await
    }
}

/// What clients and the log are told.
fn message(objection: &Objection) -> String {
    match objection {
        Objection::Missing(reason) => format!(
            "{reason}; nothing is served from it, since the cluster would delete what the missing objects own: \
             bring back the right database, or run `kube-delegate resume` to go on with this one"
        ),
        Objection::AlsoInEtcd(reason) => format!(
            "{reason}; nothing is served from the database: to keep etcd's objects, give --store an empty one, \
             and to keep the database's, run `kube-delegate resume --keep-database`"
        ),
    }
}

fn describe(commit: Mark) -> String {
    match commit
        .written
        .and_then(|written| Timestamp::from_microsecond(written).ok())
    {
        Some(time) => format!("resourceVersion {} ({time:.0})", commit.revision),
        None => format!("resourceVersion {}", commit.revision),
    }
}
