//! Committing writes. They are checked here with no lock held, and the database takes them in one call
//! unless one of their keys has changed meanwhile. So replicas that write different objects never try twice.

use foldhash::HashMap;

use super::{
    Engine,
    database::{Appended, Mark},
    failure::{DOWN, Failure},
    queue::Inbox,
    row::Base,
};
use crate::{
    base::{
        error::{Error, Result},
        object::Encoded,
    },
    storage::{
        cache::Lookup,
        change::{Change, Plan, Write},
    },
};

/// Each failed attempt means that one of these very objects had a change that the cache lacked.
const MAX_ATTEMPTS: usize = 100;
/// An update of an object this large is stored as a difference, at the cost of reading its row first.
const DIFFERENCE_FROM: usize = 16 << 10;

type Outcomes = Vec<Result<Encoded>>;

impl Engine {
    /// Returns once the queue is closed and empty.
    pub(super) async fn write(&self, inbox: &mut Inbox) {
        while let Some(batch) = inbox.next().await {
            let committed = match batch.writes.as_slice() {
                [] => continue,
                _ if self.cache.settings().is_read_only => Err(Failure::ReadOnly.of_write()),
                _ if !self.is_up() => Err(Error::unavailable(DOWN)),
                writes => self.commit(writes).await.map_err(Failure::of_write),
            };
            let writers = batch.writes.len() + inbox.queued();
            batch.answer(committed, &self.cache);
            inbox.linger(writers).await;
            // SQLite commits without yielding, and upkeep needs its turn.
            if inbox.queued() > 0 {
                tokio::task::yield_now().await;
            }
        }
    }

    async fn commit(&self, writes: &[Write]) -> Result<Outcomes, Failure> {
        let mut is_current = !self.database.is_shared();
        for _ in 0..MAX_ATTEMPTS {
            match self.attempt(writes, is_current).await {
                Ok(Some(outcomes)) => return Ok(outcomes),
                Ok(None) | Err(Failure::Compacted { .. } | Failure::Restored) => {}
                Err(failure) => return Err(failure),
            }
            self.catch_up().await?;
            is_current = true;
        }
        Err(Failure::Locked)
    }

    /// `None` if the cache has to catch up first. `is_current` says that it has since the writes came.
    async fn attempt(&self, writes: &[Write], is_current: bool) -> Result<Option<Outcomes>, Failure> {
        let (known, stored) = self.look_up(writes).await?;
        let plan = Plan::new(writes, &stored, known);
        // The database checks the changes. Nothing would check a refusal.
        if !is_current && plan.changes.len() < writes.len() {
            return Ok(None);
        }
        if plan.changes.is_empty() {
            return Ok(Some(plan.outcomes));
        }
        let bases = self.bases(&plan.changes, known).await?;
        let commit = self.index.load().commit(known, &plan.changes, bases)?;
        if !self.is_up() {
            return Ok(None);
        }
        let Some(appended) = self.database.append(&commit).await? else { return Ok(None) };

        let plan = if appended.after == known { plan } else { Plan::new(writes, &stored, appended.after) };
        self.show(plan.changes, &appended).await;
        Ok(Some(plan.outcomes))
    }

    /// The cache's revision, and what each write's key held then.
    async fn look_up(&self, writes: &[Write]) -> Result<(u64, Vec<Option<Encoded>>), Failure> {
        // Only this thread moves the cache on, so it stands still until the first `await`.
        let known = self.cache.revision();
        let lookups: Vec<_> = writes.iter().map(|write| self.cache.get(&write.resource, &write.key)).collect();
        let on_disk = writes.iter().zip(&lookups).filter(|(_, lookup)| matches!(lookup, Lookup::OnDisk { .. }));
        let wanted: Vec<_> = on_disk.map(|(write, _)| (write.resource.clone(), write.key.clone())).collect();

        let mut read = Vec::new();
        while read.len() < wanted.len() {
            read.extend(self.objects_at(&wanted[read.len()..], known).await?);
        }
        let mut read = read.into_iter();
        let stored = lookups.into_iter().map(|lookup| match lookup {
            Lookup::Known(object) => object,
            Lookup::OnDisk { .. } => read.next().flatten(),
        });
        Ok((known, stored.collect()))
    }

    /// What the large updates may be stored as differences from, by the revision that each replaces.
    async fn bases(&self, changes: &[Change], known: u64) -> Result<HashMap<u64, Base>, Failure> {
        let is_large = |object: Option<&Encoded>| object.is_some_and(|object| object.json().len() >= DIFFERENCE_FROM);
        let large = changes.iter().filter(|change| is_large(change.old.as_ref()) && is_large(change.stored()));
        let replaced = large.filter_map(Change::replaces).filter(|revision| *revision <= known).collect();
        let rows = self.numbered(replaced, known).await?;
        Ok(rows.into_iter().filter_map(|row| Some((row.revision, row.into_base()?))).collect())
    }

    /// Applies our own changes, unless the cache lacks commits that came before them.
    ///
    /// Reading those now would add a query to every commit. So the follower reads theirs and ours, many at a time.
    async fn show(&self, mut changes: Vec<Change>, appended: &Appended) {
        let mut mark = self.mark.lock().await;
        // They may have been followed already, like anyone's.
        changes.retain(|change| change.revision > mark.revision);
        let Some(last) = changes.last() else { return };
        let reached = Mark { revision: last.revision, written: Some(appended.written) };
        self.cache.hold.note_commit(reached);
        if mark.revision < appended.after {
            *self.acknowledged.lock() = reached;
            self.left_behind.notify_one();
            return;
        }
        *mark = reached;
        self.cache.wake_watchers();
        self.cache.apply_without_waking(changes);
    }
}
