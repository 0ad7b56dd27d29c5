//! Reading what the cache does not hold: objects as they were at a revision, and changes since one.

use std::{ops::RangeInclusive, sync::Arc};

use foldhash::HashMap;
use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};

use super::{
    Durable, Engine,
    database::{BATCH_BYTES, KeyRange, LOG_ROWS, Mark, Select},
    failure::Failure,
    row::Row,
    walk::Walk,
};
use crate::{
    base::{
        error::{Error, Result},
        object::Encoded,
    },
    storage::{
        backend::{Backlog, Batch, Disk},
        cache::{Cached, Scope},
        change::{Change, Key, at_revision, revision_of},
        history::Revision,
    },
};

impl Disk for Durable {
    fn get<'a>(
        &'a self,
        resource: &'a Arc<str>,
        key: &'a str,
        revision: u64,
    ) -> BoxFuture<'a, Result<Option<Encoded>>> {
        Box::pin(async move {
            let (engine, key) = (&self.engine, Key::from(key));
            let read = match engine.object_at(resource, &key, revision).await {
                // A full disk can leave no history at all.
                Err(Failure::Compacted { .. }) => {
                    engine
                        .object_at(resource, &key, engine.cache.revision())
                        .await
                }
                read => read,
            };
            engine.trusted(read).map_err(|failure| match failure {
                // The client named no revision, so 410 would mean nothing to it.
                Failure::Compacted { .. } => Failure::Restored.of_read(),
                failure => failure.of_read(),
            })
        })
    }

    fn check_readable(&self, revision: u64) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let head = self.engine.database.head_and_gap(0).await;
            let checked = head.and_then(|(head, _)| head.check_can_read(revision));
            self.engine.trusted(checked).map_err(Failure::of_read)
        })
    }

    fn list(
        self: Arc<Self>,
        scope: Arc<Scope>,
        revision: u64,
        after: Option<Key>,
    ) -> BoxStream<'static, Result<Batch>> {
        let walk = Walk::new(scope, revision, after);
        let batches = stream::try_unfold((self, walk), |(durable, mut walk)| async move {
            let found = walk.next(&durable.engine).await;
            let found = durable.engine.trusted(found).map_err(Failure::of_read)?;
            Ok(found.map(|found| {
                let objects = found
                    .into_iter()
                    .map(|(_, it)| it.map_err(Failure::of_read));
                let batch = Batch {
                    objects: objects.collect(),
                    passed: walk.passed(),
                };
                (batch, (durable, walk))
            }))
        });
        batches.boxed()
    }

    fn changes(
        self: Arc<Self>,
        scope: Arc<Scope>,
        after: u64,
        up_to: u64,
    ) -> BoxFuture<'static, Result<Backlog>> {
        Box::pin(async move {
            let up_to = up_to.min(self.engine.cache.next_after(after) + LOG_ROWS - 1);
            let backlog = self.engine.backlog(&scope, after, up_to).await;
            self.engine.trusted(backlog).map_err(|failure| {
                if failure.is_damage() {
                    // A new list does not need the damaged change.
                    Error::expired("a change since that resource version cannot be read")
                } else {
                    failure.of_read()
                }
            })
        })
    }

    fn recall(&self, after: u64) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            // A watch then reads the database for itself, and meets the same failure.
            let _ = self.engine.recall(after).await;
        })
    }

    fn revisions(
        self: Arc<Self>,
        resource: Arc<str>,
        key: Key,
        revision: u64,
    ) -> BoxStream<'static, Result<Revision>> {
        self.read_revisions(resource, key, revision)
    }

    fn erase<'a>(
        &'a self,
        resource: &'a str,
        key: &'a str,
        changes: RangeInclusive<u64>,
    ) -> BoxFuture<'a, Result<bool>> {
        let removed =
            self.engine
                .database
                .remove_revisions(Some(resource.into()), Some(key.into()), changes);
        Box::pin(async { Ok(removed.await.map_err(Failure::of_write)? > 0) })
    }

    fn purge(&self, resource: Arc<str>, key: Key) -> BoxFuture<'_, Result<bool>> {
        Box::pin(async {
            self.engine
                .purge(resource, key)
                .await
                .map_err(Failure::of_write)
        })
    }

    fn last_before_lost(&self, commit: Mark) -> BoxFuture<'_, Result<Option<Mark>>> {
        Box::pin(async move {
            self.engine
                .last_before_lost(commit)
                .await
                .map_err(Failure::of_read)
        })
    }
}

impl Engine {
    async fn last_before_lost(&self, commit: Mark) -> Result<Option<Mark>, Failure> {
        let (head, jumped_from) = self.database.head_and_gap(commit.revision).await?;
        if head.needs_new_history {
            return Err(Failure::Restored);
        }
        if jumped_from.is_none() && !head.lacks(commit) {
            return Ok(None);
        }
        let revision = jumped_from.unwrap_or(head.revision.min(commit.revision - 1));
        Ok(Some(Mark {
            revision,
            written: self.database.head_and_gap(revision).await?.0.written,
        }))
    }

    /// While the database is down, it may be in another history than the cache and its clients.
    pub(super) fn trusted<T>(&self, read: Result<T, Failure>) -> Result<T, Failure> {
        read.and_then(|read| {
            if self.is_up() {
                Ok(read)
            } else {
                Err(Failure::Other("it is not back yet".into()))
            }
        })
    }

    async fn object_at(
        &self,
        resource: &Arc<str>,
        key: &Key,
        revision: u64,
    ) -> Result<Option<Encoded>, Failure> {
        self.shortfall(resource).await?.check_up_to_date(resource)?;
        let rows = self
            .latest(&[(resource.clone(), key.clone())], revision, None)
            .await?;
        let row = rows.into_iter().flatten().next();
        let object = row.map_or(Ok(None), |row| row.decode(&self.keys()))?;
        match &object {
            Some(object) => self
                .cache
                .remember(resource, [(key, object)].into_iter(), revision),
            None => self.check_absent(resource, key).await?,
        }
        Ok(object)
    }

    /// The last row up to a revision, for some of the first keys: at least one, and about a batch at most.
    pub(super) async fn latest(
        &self,
        keys: &[(Arc<str>, Key)],
        revision: u64,
        shape: Option<i64>,
    ) -> Result<Vec<Option<Row>>, Failure> {
        self.latest_left(keys, revision, shape, revision).await
    }

    /// The same among the rows that compaction has left. It fails only if that has passed `needed`.
    pub(super) async fn latest_left(
        &self,
        keys: &[(Arc<str>, Key)],
        revision: u64,
        shape: Option<i64>,
        needed: u64,
    ) -> Result<Vec<Option<Row>>, Failure> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let select = Select::Latest {
            objects: keys.to_vec(),
            revision,
            shape,
        };
        let rows = self.database.rows(select, needed).await?;
        let may_be_cut = is_full(&rows);
        let mut rows = rows.into_iter().peekable();
        let mut latest = Vec::with_capacity(keys.len());
        for (resource, key) in keys {
            if may_be_cut && rows.peek().is_none() {
                break;
            }
            latest.push(rows.next_if(|row| row.key == *key && row.resource == *resource));
        }
        match rows.next() {
            Some(misfiled) => Err(Failure::altered(misfiled.revision)),
            None => Ok(latest),
        }
    }

    /// Reads the log back into the cache as far as `after`, or as fits. After a start, every watch that resumes
    /// needs the same changes.
    async fn recall(&self, after: u64) -> Result<(), Failure> {
        let _turn = self.recalling.lock().await;
        let history = self.cache.history();
        while let Some(up_to) = self.cache.recallable(after).filter(|_| self.is_up()) {
            let mut rows = self
                .database
                .rows(Select::LogBackwards { after, up_to }, after)
                .await?;
            rows.reverse();
            let floor = rows.first().map_or(after, |first| first.revision - 1);
            let changes = self.changes_of(&rows, after).await?;
            if !self.cache.prepend(history, changes, floor..up_to) {
                break;
            }
        }
        Ok(())
    }

    /// Rows that have to be there as long as revision `needed` is.
    pub(super) async fn numbered(
        &self,
        revisions: Vec<u64>,
        needed: u64,
    ) -> Result<Vec<Row>, Failure> {
        let mut rows: Vec<Row> = Vec::with_capacity(revisions.len());
        while let Some(&next) = revisions.get(rows.len()) {
            let rest = &revisions[rows.len()..];
            let batch = self
                .database
                .rows(Select::Numbered(rest.to_vec()), needed)
                .await?;
            if batch.is_empty()
                || batch
                    .iter()
                    .zip(rest)
                    .any(|(row, revision)| row.revision != *revision)
            {
                return Err(Failure::gap(next + 1));
            }
            rows.extend(batch);
        }
        Ok(rows)
    }

    async fn backlog(&self, scope: &Scope, after: u64, up_to: u64) -> Result<Backlog, Failure> {
        let resource = &scope.resource;
        self.shortfall(resource).await?.check_up_to_date(resource)?;
        let within = Some((scope.resource.clone(), key_range(scope, None)));
        let mut rows = self
            .database
            .rows(
                Select::Log {
                    after,
                    up_to,
                    within,
                },
                after,
            )
            .await?;
        let reached = rows
            .last()
            .filter(|_| is_full(&rows))
            .map_or(up_to, |last| last.revision);
        rows.retain(|row| scope.may_have_key(&row.key));
        let mut changes = self.changes_of(&rows, after).await?;
        changes.retain(|change| scope.concerns(change));
        Ok(Backlog {
            changes: changes.into(),
            reached,
            _reservation: None,
        })
    }

    /// The rows of a log that starts after `after`, each with what it replaced.
    pub(super) async fn changes_of(
        &self,
        rows: &[Row],
        after: u64,
    ) -> Result<Vec<Change>, Failure> {
        let mut states = HashMap::default();
        let mut missing = Vec::new();
        for row in rows {
            states.extend(
                row.decode(&self.keys())?
                    .map(|object| (row.revision, object)),
            );
            let Some(previous) = row
                .previous
                .filter(|previous| !states.contains_key(previous))
            else {
                continue;
            };
            match self.cache.get(&row.resource, &row.key) {
                Cached::Known(Some(held)) if revision_of(&held) == Some(previous) => {
                    _ = states.insert(previous, held)
                }
                _ => missing.push(previous),
            }
        }
        for row in self.numbered(missing, after).await? {
            states.extend(
                row.decode(&self.keys())?
                    .map(|object| (row.revision, object)),
            );
        }
        let change_of = |row: &Row| {
            let state = |revision| {
                states
                    .get(&revision)
                    .cloned()
                    .ok_or_else(|| Failure::gap(row.revision))
            };
            let old = row.previous.map(state).transpose()?;
            let deleted = row.object.is_none();
            let object = match &old {
                Some(old) if deleted => at_revision(old, row.revision),
                _ => state(row.revision)?,
            };
            Ok(Change {
                revision: row.revision,
                resource: row.resource.clone(),
                key: row.key.clone(),
                old,
                object,
                deleted,
            })
        };
        rows.iter().map(change_of).collect()
    }
}

fn is_full(rows: &[Row]) -> bool {
    rows.iter().map(Row::weight).fold(0, i64::saturating_add) >= BATCH_BYTES
}

pub(super) fn key_range(scope: &Scope, after: Option<Key>) -> KeyRange {
    let (after, before) = scope.key_range(after);
    // PostgreSQL's text has no NUL. Nor has any key, so the same keys are on each side without it.
    let up_to_nul = |key: Key| {
        key.split_once('\0')
            .map_or(key.clone(), |(start, _)| start.into())
    };
    KeyRange {
        after: up_to_nul(after),
        before: before.map(up_to_nul),
    }
}
