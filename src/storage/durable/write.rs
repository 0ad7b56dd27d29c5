//! Committing a batch of writes.
//!
//! 1. **Plan.** Each write is checked against what its key holds at the cache's revision, with no lock held.
//! 2. **Append.** The database takes the changes in one call, unless one of their keys has changed since that revision.
//! 3. **Apply.** The changes reach the cache, and with that the readers and the watchers.
//!
//! If the database refuses, the cache catches up and the batch is planned again. So replicas that write different
//! objects never have to try twice.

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
        cache::Cached,
        change::{Change, Plan, Write},
    },
};

/// Each failed attempt means that one of these very objects had a change that the cache lacked.
const MAX_ATTEMPTS: usize = 100;
/// An update of an object this large is stored as a difference, at the cost of reading its row first.
const DIFFERENCE_FROM_BYTES: usize = 16 << 10;

/// The answer to each write of a batch, in order.
type Outcomes = Vec<Result<Encoded>>;

enum CommitAttempt {
    Done(Outcomes),
    /// Nothing was written, and the cache has to catch up before the next attempt.
    CacheIsBehind,
}

/// What the keys of a batch held at one revision.
struct StoredBefore {
    revision: u64,
    /// One for each write.
    objects: Vec<Option<Encoded>>,
}

impl Engine {
    /// Commits one batch after another. Returns once the queue is closed and empty.
    pub(super) async fn commit_all(&self, inbox: &mut Inbox) {
        while let Some(batch) = inbox.next().await {
            let committed = self.commit(&batch.writes).await;
            let writers = batch.writes.len() + inbox.queued();
            batch.answer(committed);
            inbox.linger(writers).await;
        }
    }

    async fn commit(&self, writes: &[Write]) -> Result<Outcomes> {
        if self.cache.settings().is_read_only {
            return Err(Failure::ReadOnly.of_write());
        }
        if !self.is_up() {
            return Err(Error::unavailable(DOWN));
        }
        // With no other writers, the cache is never behind.
        let mut has_caught_up = !self.database.is_shared();
        for _ in 0..MAX_ATTEMPTS {
            match self.attempt(writes, has_caught_up).await {
                Ok(CommitAttempt::Done(outcomes)) => return Ok(outcomes),
                Ok(CommitAttempt::CacheIsBehind)
                | Err(Failure::Compacted { .. } | Failure::Restored) => {}
                Err(failure) => return Err(failure.of_write()),
            }
            self.catch_up().await.map_err(Failure::of_write)?;
            has_caught_up = true;
        }
        Err(Failure::Locked.of_write())
    }

    async fn attempt(
        &self,
        writes: &[Write],
        has_caught_up: bool,
    ) -> Result<CommitAttempt, Failure> {
        let before = self.look_up(writes).await?;
        let plan = Plan::new(writes, &before.objects, before.revision);
        // The database checks each change again. Nothing checks a refusal, so that must not come from an old cache.
        let has_refusals = plan.changes.len() < writes.len();
        if has_refusals && !has_caught_up {
            return Ok(CommitAttempt::CacheIsBehind);
        }
        if plan.changes.is_empty() {
            return Ok(CommitAttempt::Done(plan.outcomes));
        }

        let bases = self
            .bases_for_differences(&plan.changes, before.revision)
            .await?;
        let commit = self
            .index
            .load()
            .commit(before.revision, &plan.changes, bases)?;
        // The database may have been replaced while those were read.
        if !self.is_up() {
            return Ok(CommitAttempt::CacheIsBehind);
        }
        let Some(appended) = self.database.append(commit).await? else {
            return Ok(CommitAttempt::CacheIsBehind);
        };

        // If commits of other keys came first, the database has given these changes later revisions.
        let plan = if appended.after == before.revision {
            plan
        } else {
            Plan::new(writes, &before.objects, appended.after)
        };
        self.apply_own(plan.changes, &appended).await;
        Ok(CommitAttempt::Done(plan.outcomes))
    }

    async fn look_up(&self, writes: &[Write]) -> Result<StoredBefore, Failure> {
        // Only the engine's task changes the cache, so it stands still until the first `await`.
        let revision = self.cache.revision();
        let cached: Vec<_> = writes
            .iter()
            .map(|write| self.cache.get(&write.resource, &write.key))
            .collect();
        let on_disk = writes
            .iter()
            .zip(&cached)
            .filter(|(_, cached)| matches!(cached, Cached::OnDisk { .. }));
        let keys_to_read: Vec<_> = on_disk
            .map(|(write, _)| (write.resource.clone(), write.key.clone()))
            .collect();

        let mut read = Vec::new();
        while read.len() < keys_to_read.len() {
            read.extend(
                self.objects_at(&keys_to_read[read.len()..], revision)
                    .await?,
            );
        }
        let mut read = read.into_iter();
        let objects = cached.into_iter().map(|cached| match cached {
            Cached::Known(object) => object,
            Cached::OnDisk { .. } => read.next().flatten(),
        });
        Ok(StoredBefore {
            revision,
            objects: objects.collect(),
        })
    }

    /// The rows that the large updates may be stored as differences from, by the revision that each update replaces.
    async fn bases_for_differences(
        &self,
        changes: &[Change],
        revision: u64,
    ) -> Result<HashMap<u64, Base>, Failure> {
        let is_large = |object: Option<&Encoded>| {
            object.is_some_and(|it| it.json().len() >= DIFFERENCE_FROM_BYTES)
        };
        let large = changes
            .iter()
            .filter(|change| is_large(change.old.as_ref()) && is_large(change.stored()));
        // A later revision is of this very batch, and has no row yet.
        let replaced = large
            .filter_map(Change::replaces)
            .filter(|replaced| *replaced <= revision)
            .collect();
        let rows = self.numbered(replaced, revision).await?;
        Ok(rows
            .into_iter()
            .filter_map(|row| Some((row.revision, row.into_base()?)))
            .collect())
    }

    /// Applies this process's changes to the cache, unless it lacks other replicas' commits that came before them.
    ///
    /// Reading those now would add a query to every commit. The follower reads theirs and ours instead, many at a time.
    async fn apply_own(&self, mut changes: Vec<Change>, appended: &Appended) {
        let mut applied = self.applied.lock().await;
        // The follower may have been quicker.
        changes.retain(|change| change.revision > applied.revision);
        let Some(last) = changes.last() else { return };
        let commit = Mark {
            revision: last.revision,
            written: Some(appended.written),
        };
        self.cache.hold.note_commit(commit);
        if applied.revision < appended.after {
            *self.acknowledged.lock() = commit;
            self.left_to_follower.notify_one();
        } else {
            *applied = commit;
            self.cache.apply(changes);
        }
    }
}
