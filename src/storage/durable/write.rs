//! Committing a batch of writes.
//!
//! 1. **Plan.** Each write is checked against what its key holds at the cache's revision, with no lock held.
//! 2. **Append.** The database takes the changes in one call, unless one of their keys has changed since that revision.
//! 3. **Apply.** The changes reach the cache, and with that the readers and the watchers.
//!
//! If the database refuses, the cache catches up and the batch is planned again. So replicas that write different
//! objects never have to try twice. If the disk is full, history is given up until the batch fits.

use foldhash::HashMap;

use super::{
    Engine,
    database::{Appended, Commit, Mark},
    excerpt::Excerpt,
    failure::{DOWN, Failure},
    queue::Inbox,
    revisions::Replaced,
    row::{Base, Row},
};
use crate::{
    base::{
        counters::KEPT_EVICTIONS,
        error::{Error, Result},
        object::Encoded,
    },
    storage::{
        backend::DIFFERENCE_FROM_BYTES,
        cache::Cached,
        change::{Change, Edit, Plan, Write},
    },
};

/// Each failed attempt means that one of these very objects had a change that the cache lacked.
const MAX_ATTEMPTS: usize = 100;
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
            let turn = self.committing.lock().await;
            let outcomes = self.outcomes_of(&batch.writes).await;
            drop(turn);
            let writers = batch.writes.len() + inbox.queued();
            batch.answer(outcomes);
            inbox.linger(writers).await;
        }
    }

    /// If the commit fails, so does every write: even a refusal may rest on a change that was not made.
    async fn outcomes_of(&self, writes: &[Write]) -> Outcomes {
        if !self.is_up() {
            return vec![Err(Error::unavailable(DOWN)); writes.len()];
        }
        if writes.len() > 1 && writes.iter().all(|write| write.edit != Edit::Discard) {
            match self.commit(writes).await {
                Ok(outcomes) => return outcomes,
                // Nothing was written, and the cause may lie with one write. A deletion needs no room.
                Err(Failure::DiskFull | Failure::Unreadable(_)) => {}
                Err(failure) => return vec![Err(failure.of_write()); writes.len()],
            }
        }
        let mut outcomes = Vec::with_capacity(writes.len());
        for alone in writes.chunks(1) {
            let committed = self.commit(alone).await;
            outcomes.extend(committed.unwrap_or_else(|failure| vec![Err(failure.of_write())]));
        }
        outcomes
    }

    async fn commit(&self, writes: &[Write]) -> Result<Outcomes, Failure> {
        if self.cache.settings().is_read_only {
            return Err(Failure::ReadOnly);
        }
        // With no other writers, the cache is never behind.
        let mut has_caught_up = !self.database.is_shared();
        let (mut attempts, mut keeps) = (0, true);
        while attempts < MAX_ATTEMPTS {
            let attempt = match writes {
                [write] if write.edit == Edit::Discard => Box::pin(self.discard(write)).await,
                _ => self.attempt(writes, has_caught_up, keeps).await,
            };
            match attempt {
                Ok(CommitAttempt::Done(outcomes)) => return Ok(outcomes),
                Ok(CommitAttempt::CacheIsBehind)
                | Err(Failure::Compacted { .. } | Failure::Restored) => {}
                Err(Failure::DiskFull) => {
                    match Box::pin(self.make_room()).await {
                        Ok(true) => {}
                        // All that was kept has gone, so no earlier revision depends on this one.
                        Ok(false) if keeps && writes.len() == 1 => keeps = false,
                        _ => return Err(Failure::DiskFull),
                    }
                    continue;
                }
                Err(failure) => return Err(failure),
            }
            self.catch_up().await?;
            (has_caught_up, attempts) = (true, attempts + 1);
        }
        Err(Failure::Locked)
    }

    async fn discard(&self, write: &Write) -> Result<CommitAttempt, Failure> {
        let Some(steps) = self.discarding(&write.resource, &write.key).await? else {
            return Ok(CommitAttempt::Done(vec![Err(Error::stale())]));
        };
        let is_counted = match steps.write_off {
            Some(step) => self.database.derive(step).await?,
            None => true,
        };
        if !is_counted || self.database.append(steps.commit).await?.is_none() {
            return Ok(CommitAttempt::CacheIsBehind);
        }
        tracing::warn!(resource = %write.resource, key = %write.key, "deleted an object that could not be read");
        // The object is gone, whether or not the database answers now.
        let _ = self.catch_up().await;
        Ok(CommitAttempt::Done(vec![Ok(write.object.clone())]))
    }

    /// Unless it `keeps`, no revision and no deleted object is stored.
    async fn attempt(
        &self,
        writes: &[Write],
        has_caught_up: bool,
        keeps: bool,
    ) -> Result<CommitAttempt, Failure> {
        let unkept = (!keeps).then(|| {
            Vec::from_iter(writes.iter().map(|it| Write {
                kept: None,
                ..it.clone()
            }))
        });
        let (asked, writes) = (writes, unkept.as_deref().unwrap_or(writes));
        let before = self.look_up(writes).await?;
        let plan = Plan::new(writes, &before.objects, before.revision);
        // The database checks each change again. Nothing checks a refusal, so that must not come from an old cache.
        let has_refusals = plan.outcomes.iter().any(Result::is_err);
        if has_refusals && !has_caught_up {
            return Ok(CommitAttempt::CacheIsBehind);
        }
        if plan.changes.is_empty() {
            return Ok(CommitAttempt::Done(plan.outcomes));
        }

        let mut commit = self
            .commit_of(&plan.changes, before.revision, writes)
            .await?;
        commit.replaced.retain(|_| keeps);
        let ends_history = commit.history_from.is_some();
        let bytes = commit.rows.iter().map(Row::weight).sum();
        // The database may have been replaced while the bases were read.
        if !self.is_up() {
            return Ok(CommitAttempt::CacheIsBehind);
        }
        let Some(appended) = self.database.append(commit).await? else {
            return Ok(CommitAttempt::CacheIsBehind);
        };
        self.note_written(bytes);
        if !keeps && asked.iter().any(|write| write.kept.is_some()) {
            KEPT_EVICTIONS.add([if asked[0].edit == Edit::Delete {
                "deleted"
            } else {
                "revisions"
            }]);
        }

        let plan = match appended.shift {
            0 => plan,
            shift => Plan::new(
                writes,
                &before.objects,
                plan.changes[0].revision - 1 + shift,
            ),
        };
        self.apply_own(plan.changes, &appended, ends_history).await;
        Ok(CommitAttempt::Done(plan.outcomes))
    }

    async fn commit_of(
        &self,
        changes: &[Change],
        known: u64,
        writes: &[Write],
    ) -> Result<Commit, Failure> {
        let mut bases = match writes.iter().any(|write| write.is_whole) {
            true => HashMap::default(),
            false => self.bases_for_differences(changes, known).await?,
        };
        let keys = &self.keys();
        let replaced: std::io::Result<_> = changes
            .iter()
            .filter_map(|it| Replaced::of(it, keys))
            .collect();
        let row = |change: &Change| {
            let base = change
                .replaces()
                .and_then(|previous| bases.remove(&previous));
            Row::of(change, base)?.encrypted(keys)
        };
        let excerpt = |change: &Change| {
            let served = self.served.get(&change.resource)?;
            Excerpt::of(&change.resource, change.stored()?, &served, keys)
        };
        Ok(Commit {
            known,
            rows: changes.iter().map(row).collect::<Result<_, _>>()?,
            excerpts: changes.iter().filter_map(excerpt).collect(),
            replaced: replaced.map_err(Failure::unpackable)?,
            // A write that asks for a later revision ends the history.
            history_from: Some(changes[0].revision - 1).filter(|from| *from > known),
        })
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

        for (resource, _) in &keys_to_read {
            self.shortfall(resource).await?.check_up_to_date(resource)?;
        }
        let mut read = Vec::new();
        let mut rowless: HashMap<_, Vec<_>> = HashMap::default();
        while let rest @ [_, ..] = &keys_to_read[read.len()..] {
            for (row, (resource, key)) in self
                .latest(rest, revision, None)
                .await?
                .into_iter()
                .zip(rest)
            {
                if row.is_none() {
                    rowless.entry(resource).or_default().push(key.clone());
                }
                read.push(row.map_or(Ok(None), |row| row.decode(&self.keys()))?);
            }
        }
        // A create must not take the place of an object that has vanished, which would then be counted twice.
        for (resource, keys) in rowless {
            if let Some(key) = self.vanished(resource, keys).await?.first() {
                return Err(Failure::vanished(resource, key));
            }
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
            .filter_map(|row| Some((row.revision, row.into_base(&self.keys())?)))
            .collect())
    }

    /// Applies this process's changes to the cache, unless it lacks other replicas' commits that came before them.
    ///
    /// Reading those now would add a query to every commit. The follower reads theirs and ours instead, many at a time.
    async fn apply_own(&self, mut changes: Vec<Change>, appended: &Appended, ends_history: bool) {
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
            if ends_history {
                self.cache.end_history(changes[0].revision - 1);
            }
            self.cache.apply(changes);
        }
    }
}
