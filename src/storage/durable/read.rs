//! Reading what the cache does not hold: objects as they were at a revision, and changes since one.
//!
//! A reader holds one batch at a time, and nothing in the database between batches.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;
use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};

use super::{
    Durable, Engine,
    database::{BATCH_BYTES, KeyRange, Mark, Scan, Select},
    failure::Failure,
    row::Row,
};
use crate::{
    base::{error::Result, object::Encoded},
    storage::{
        backend::{Backlog, Disk},
        cache::{Cached, Scope},
        change::{Change, Key, at_revision, revision_of},
    },
};

/// How many revisions one query of the log covers.
pub(super) const LOG_SPAN: u64 = 1024;
/// How many keys a list takes from the index at a time.
const MAX_KEYS: usize = 512;
/// How many of a list's labels and fields are tried, to go by the rarest.
const MAX_PROBES: usize = 4;

impl Disk for Durable {
    fn get<'a>(
        &'a self,
        resource: &'a Arc<str>,
        key: &'a str,
        revision: u64,
    ) -> BoxFuture<'a, Result<Option<Encoded>>> {
        Box::pin(async move {
            let engine = &self.engine;
            let key = Key::from(key);
            let read = engine
                .objects_at(&[(resource.clone(), key.clone())], revision)
                .await;
            let object = match engine.trusted(read) {
                // The client named no revision, so 410 would mean nothing to it.
                Err(Failure::Compacted { .. }) => return Err(Failure::Restored.of_read()),
                read => read.map_err(Failure::of_read)?.pop().flatten(),
            };
            engine.cache.remember(
                resource,
                object.iter().map(|object| (&key, object)),
                revision,
            );
            Ok(object)
        })
    }

    fn list(
        self: Arc<Self>,
        scope: Arc<Scope>,
        revision: u64,
        after: Option<Key>,
    ) -> BoxStream<'static, Result<Vec<Encoded>>> {
        let walk = Walk::new(scope, revision, after);
        let batches = stream::try_unfold((self, walk), |(durable, mut walk)| async move {
            let batch = walk.next(&durable.engine).await;
            let batch = durable.engine.trusted(batch).map_err(Failure::of_read)?;
            Ok(batch.map(|batch| (batch, (durable, walk))))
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
            let backlog = self
                .engine
                .backlog(&scope, after, up_to.min(after + LOG_SPAN))
                .await;
            self.engine.trusted(backlog).map_err(Failure::of_read)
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
        if head.is_copy {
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
    fn trusted<T>(&self, read: Result<T, Failure>) -> Result<T, Failure> {
        read.and_then(|read| {
            if self.is_up() {
                Ok(read)
            } else {
                Err(Failure::Other("it is not back yet".into()))
            }
        })
    }

    /// What some of the first keys held at a revision: at least one, and about a batch at most.
    pub(super) async fn objects_at(
        &self,
        keys: &[(Arc<str>, Key)],
        revision: u64,
    ) -> Result<Vec<Option<Encoded>>, Failure> {
        let rows = self
            .database
            .rows(
                Select::Latest {
                    objects: keys.to_vec(),
                    revision,
                },
                revision,
            )
            .await?;
        let may_be_cut = is_full(&rows);
        let mut rows = rows.iter().peekable();
        let mut objects = Vec::with_capacity(keys.len());
        for (resource, key) in keys {
            if may_be_cut && rows.peek().is_none() {
                break;
            }
            let row = rows.next_if(|row| row.key == *key && row.resource == *resource);
            objects.push(row.map_or(Ok(None), Row::decode)?);
        }
        Ok(objects)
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
        let mut changes = self.changes_of(rows, after).await?;
        changes.retain(|change| scope.concerns(change));
        Ok(Backlog {
            changes: changes.into(),
            reached,
        })
    }

    /// The rows of a log that starts after `after`, each with what it replaced.
    pub(super) async fn changes_of(
        &self,
        rows: Vec<Row>,
        after: u64,
    ) -> Result<Vec<Change>, Failure> {
        let mut states = HashMap::default();
        let mut missing = Vec::new();
        for row in &rows {
            states.extend(row.decode()?.map(|object| (row.revision, object)));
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
            states.extend(row.decode()?.map(|object| (row.revision, object)));
        }
        let change_of = |row: Row| {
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
                resource: row.resource,
                key: row.key,
                old,
                object,
                deleted,
            })
        };
        rows.into_iter().map(change_of).collect()
    }
}

fn is_full(rows: &[Row]) -> bool {
    rows.iter().map(Row::weight).fold(0, i64::saturating_add) >= BATCH_BYTES
}

fn key_range(scope: &Scope, after: Option<Key>) -> KeyRange {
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

/// A list's way through the database.
pub(super) struct Walk {
    scope: Arc<Scope>,
    revision: u64,
    /// Those that the index has not been asked about; `None` once there are no more.
    rest: Option<KeyRange>,
    /// Chosen at the first step.
    terms: Vec<i64>,
    /// Offered by the index, and not read yet.
    keys: VecDeque<Key>,
    /// How many keys to read next. It follows the size of the objects.
    stride: usize,
    /// Otherwise it neither reads the cache nor adds to it.
    uses_cache: bool,
}

impl Walk {
    fn new(scope: Arc<Scope>, revision: u64, after: Option<Key>) -> Self {
        let range = key_range(&scope, after);
        let only = scope.only_key().map(Key::from);
        // One more than a page tells whether another follows.
        let stride = scope
            .page_size
            .map_or(MAX_KEYS, |size| size.saturating_add(1).min(MAX_KEYS));
        let keys = only
            .iter()
            .filter(|key| **key > range.after && !key.contains('\0'))
            .cloned()
            .collect();
        let rest = only.is_none().then_some(range);
        Self {
            scope,
            revision,
            rest,
            terms: Vec::new(),
            keys,
            stride,
            uses_cache: true,
        }
    }

    /// Through a whole resource, for the storage's own purposes.
    pub(super) fn of_all(resource: &Arc<str>, revision: u64, after: Option<Key>) -> Self {
        Self {
            uses_cache: false,
            ..Self::new(Arc::new(Scope::all_of(resource)), revision, after)
        }
    }

    /// The next objects in the scope, which may be none. `None` at the end.
    pub(super) async fn next(&mut self, engine: &Engine) -> Result<Option<Vec<Encoded>>, Failure> {
        if self.keys.is_empty() {
            let Some(rest) = self.rest.take() else {
                return Ok(None);
            };
            self.find_keys(engine, rest).await?;
        }
        let resource = &self.scope.resource;
        // What is current, and no newer than the list, is what the list shows.
        let held = |key: &Key| match engine.cache.get(resource, key) {
            Cached::Known(object) => {
                object.filter(|object| revision_of(object).is_some_and(|at| at <= self.revision))
            }
            Cached::OnDisk { .. } => None,
        };
        let next = self.keys.iter().take(self.stride);
        let held: Vec<_> = next
            .map(|key| if self.uses_cache { held(key) } else { None })
            .collect();
        let missing = self
            .keys
            .iter()
            .zip(&held)
            .filter(|(_, held)| held.is_none());
        let missing: Vec<_> = missing
            .map(|(key, _)| (resource.clone(), key.clone()))
            .collect();
        let read = if missing.is_empty() {
            Vec::new()
        } else {
            engine.objects_at(&missing, self.revision).await?
        };
        if self.uses_cache {
            let found = missing
                .iter()
                .zip(&read)
                .filter_map(|((_, key), object)| Some((key, object.as_ref()?)));
            engine.cache.remember(resource, found, self.revision);
        }

        let mut read = read.into_iter();
        let mut objects = Vec::new();
        let mut passed = 0;
        let mut held_bytes = 0;
        for held in held {
            held_bytes += held.as_ref().map_or(0, |object| object.json().len() as i64);
            let Some(object) = held.map(Some).or_else(|| read.next()) else {
                break;
            };
            objects.extend(object.filter(|object| self.scope.selects(object)));
            passed += 1;
            if held_bytes >= BATCH_BYTES {
                break;
            }
        }
        self.keys.drain(..passed);
        self.stride = (passed * 2).clamp(16, MAX_KEYS);
        Ok(Some(objects))
    }

    async fn find_keys(&mut self, engine: &Engine, rest: KeyRange) -> Result<(), Failure> {
        let mut choices = match std::mem::take(&mut self.terms) {
            terms if terms.is_empty() => engine.index.load().choices(&self.scope, self.revision),
            terms => vec![terms],
        };
        choices.truncate(MAX_PROBES);
        // The terms whose keys reach furthest are the rarest.
        let mut best: Option<(Vec<i64>, Vec<Key>)> = None;
        for terms in choices {
            let scan = Scan {
                terms: terms.clone(),
                keys: rest.clone(),
                revision: self.revision,
                limit: MAX_KEYS,
            };
            let keys = engine.database.keys(scan).await?;
            let is_all = keys.len() < MAX_KEYS;
            if is_all
                || best
                    .as_ref()
                    .is_none_or(|(_, best)| keys.last() > best.last())
            {
                best = Some((terms, keys));
            }
            if is_all {
                break;
            }
        }
        let (terms, keys) = best.unwrap_or_default();
        self.terms = terms;
        self.rest = keys.get(MAX_KEYS - 1).map(|last| KeyRange {
            after: last.clone(),
            ..rest
        });
        self.keys = keys
            .into_iter()
            .filter(|key| self.scope.may_have_key(key))
            .collect();
        Ok(())
    }
}
