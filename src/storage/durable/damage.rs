//! Rows that are damaged or have vanished. Neither may pass for an object that does not exist.
//!
//! | What is wrong | Shown by |
//! |---|---|
//! | A row has changed | Its checksum |
//! | A row of an indexed resource has vanished | The entry which says that the object exists |
//! | A row of another resource has vanished | The resource's count |
//! | An object's newest row has vanished and an older one is left, or a row has another key | The sums in that [count](super::count) |
//! | A count has vanished | The resource's rows |
//! | An entry has vanished | The count of entries, or in SQLite the sum of their digests. The index is then filled in again |
//!
//! Counts are compared once in each history, and at each check. So that no edit by SQL has to wait for a check, a trigger
//! in the database ends the history. So does a page of SQLite's that has changed.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Engine,
    count::Sums,
    database::{Commit, KeyRange, LOG_ROWS, Scan, Step, Work},
    failure::Failure,
    index::exists,
    row::Row,
};
use crate::storage::change::{FIRST_REVISION, Key};

/// What has vanished from each resource that is read from the database, with nothing left to name it.
#[derive(Default)]
pub(super) struct Shortfalls {
    /// Each with the cache's history in which it was measured. It tells nothing of a later one.
    noted: Mutex<HashMap<Arc<str>, (u64, Sums)>>,
    /// Held while requests wait for a resource's first comparison.
    awaited: tokio::sync::Mutex<()>,
    check_took: Mutex<Duration>,
}

impl Shortfalls {
    /// For a resource that is held whole. By the time that it outgrows the cache, its rows may have changed.
    pub(super) fn forget(&self, resource: &str) {
        self.noted.lock().remove(resource);
    }

    /// How long the last [check](Engine::check) took.
    pub(super) fn check_took(&self) -> Duration {
        *self.check_took.lock()
    }

    fn get(&self, resource: &str, history: u64) -> Option<Sums> {
        let (measured_in, shortfall) = *self.noted.lock().get(resource)?;
        (measured_in == history).then_some(shortfall)
    }
}

/// The two steps that delete an object which cannot be read.
pub(super) struct Discarding {
    /// If rows have vanished, it has the count agree with those that are left.
    pub write_off: Option<Step>,
    /// No watch can be told what was deleted, so the history ends with it.
    pub commit: Commit,
}

impl Sums {
    /// Of a shortfall. It fails unless the resource's rows are all its objects.
    pub(super) fn check_whole(self, resource: &str) -> Result<(), Failure> {
        if self.is_one_object() {
            return Err(Failure::lost(format!(
                "one of the {resource} has vanished from the database, and it may have any name that is not there"
            )));
        }
        self.check_up_to_date(resource)
    }

    /// Of a shortfall. It fails unless the newest row of an object can be taken for its last change.
    pub(super) fn check_up_to_date(self, resource: &str) -> Result<(), Failure> {
        match self.may_hide_changes() {
            true => Err(Failure::outdated(resource)),
            false => Ok(()),
        }
    }

    fn may_hide_changes(self) -> bool {
        !self.is_zero() && !self.is_one_object()
    }
}

impl Engine {
    /// Looks for what has vanished. What is held whole was compared with its count as it was loaded.
    pub(super) async fn check(&self) -> Result<(), Failure> {
        let began = Instant::now();
        if self.cache.settings().is_read_only {
            // A reader takes each resource whole.
            self.is_index_sound.store(false, SeqCst);
        } else {
            self.check_index().await?;
        }
        for (resource, _) in self.cache.on_disk() {
            self.compare_with_count(&resource).await?;
        }
        *self.shortfalls.check_took.lock() = began.elapsed();
        Ok(())
    }

    pub(super) async fn check_index(&self) -> Result<(), Failure> {
        if !self.database.has_every_entry().await? {
            self.is_index_sound.store(false, SeqCst);
            tracing::error!(
                "entries of the database's index are damaged or gone: filling it in again"
            );
            let (index, known) = (self.index.load_full(), self.cache.revision());
            // Lists do without the index for as long as this fails, as in a database that is read-only.
            let Ok(true) = self.derive(&index, known, Work::Distrust).await else {
                return Ok(());
            };
        }
        if !self.is_index_sound.load(SeqCst) {
            self.catch_up().await?;
            self.is_index_sound.store(true, SeqCst);
        }
        Ok(())
    }

    /// Notes what has vanished from a resource, and gives it.
    pub(super) async fn compare_with_count(&self, resource: &Arc<str>) -> Result<Sums, Failure> {
        let history = self.cache.history();
        let measured = self.measure_shortfall(resource).await?;
        self.note_shortfall(resource, history, measured).await
    }

    async fn note_shortfall(
        &self,
        resource: &Arc<str>,
        history: u64,
        mut shortfall: Sums,
    ) -> Result<Sums, Failure> {
        // If the index names the one object that is gone, only the requests for that object have to fail.
        if shortfall.is_one_object()
            && let Some(key) = self.first_vanished(resource).await?
        {
            tracing::error!("{}", Failure::vanished(resource, &key));
            shortfall = Sums::default();
        }
        let before = self.shortfalls.get(resource, history);
        let noted = &self.shortfalls.noted;
        noted.lock().insert(resource.clone(), (history, shortfall));
        if let Err(failure) = shortfall.check_whole(resource)
            && before != Some(shortfall)
        {
            tracing::error!(missing_objects = shortfall.objects, "{failure}");
        }
        // Requests may have left outdated objects in the cache, and with watchers.
        if shortfall.may_hide_changes() && before.is_some_and(|it| !it.may_hide_changes()) {
            self.start_over(&mut *self.applied.lock().await).await?;
        }
        Ok(shortfall)
    }

    /// What has vanished from a resource, as last noted. No row is to be served before this is known.
    pub(super) async fn shortfall(&self, resource: &Arc<str>) -> Result<Sums, Failure> {
        let noted = || self.shortfalls.get(resource, self.cache.history());
        if let Some(shortfall) = noted() {
            return Ok(shortfall);
        }
        let _turn = self.shortfalls.awaited.lock().await;
        match noted() {
            Some(shortfall) => Ok(shortfall),
            None => Box::pin(self.compare_with_count(resource)).await,
        }
    }

    /// `None` too if the index cannot be relied on.
    async fn first_vanished(&self, resource: &Arc<str>) -> Result<Option<Key>, Failure> {
        let mut after = Key::default();
        while self.is_index_sound.load(SeqCst) && self.index.load().is_complete(resource, u64::MAX)
        {
            let scan = Scan {
                resource: resource.clone(),
                terms: vec![exists(resource)],
                is_for_all: false,
                keys: KeyRange {
                    after,
                    before: None,
                },
                revision: self.cache.revision(),
                limit: LOG_ROWS as usize,
            };
            let keys = self.database.keys(scan).await?;
            let Some(last) = keys.last() else { break };
            after = last.clone();
            if let Some(key) = self.vanished(resource, keys).await?.pop() {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    async fn measure_shortfall(&self, resource: &Arc<str>) -> Result<Sums, Failure> {
        let known = self.cache.revision();
        self.database.shortfall(resource.clone(), known).await
    }

    /// Those of the keys, none of which has a row, that should have one.
    pub(super) async fn vanished(
        &self,
        resource: &Arc<str>,
        keys: Vec<Key>,
    ) -> Result<Vec<Key>, Failure> {
        if keys.is_empty() || !self.index.load().has(resource) {
            return Ok(Vec::new());
        }
        self.database
            .vanished(resource.clone(), exists(resource), keys)
            .await
    }

    /// Fails unless it is safe to say that there is no such object.
    pub(super) async fn check_absent(&self, resource: &Arc<str>, key: &Key) -> Result<(), Failure> {
        match self.vanished(resource, vec![key.clone()]).await?.pop() {
            Some(key) => Err(Failure::vanished(resource, &key)),
            None => self.shortfall(resource).await?.check_whole(resource),
        }
    }

    /// How to delete an object which cannot be read. `None` if it can be, or if it does not exist.
    pub(super) async fn discarding(
        &self,
        resource: &Arc<str>,
        key: &Key,
    ) -> Result<Option<Discarding>, Failure> {
        // Taken first, so that the write-off is refused if another replica makes the same one.
        let (fields_version, history) = (self.index.load().version, self.cache.history());
        // Another replica may have discarded it, or more may have vanished.
        let mut measured = self.measure_shortfall(resource).await?;
        let shortfall = self.note_shortfall(resource, history, measured).await?;
        let known = self.cache.revision();
        let last = self
            .latest(&[(resource.clone(), key.clone())], known, None)
            .await?;
        let mut row = Row::deletion(resource, key, known + 1);
        let mut write_off = None;
        match last
            .into_iter()
            .flatten()
            .next()
            .map(|last| (last.decode(&self.keys()), last))
        {
            Some((Ok(Some(_)), _)) => return shortfall.check_up_to_date(resource).map(|()| None),
            Some((Err(_), last)) => {
                row.previous = Some(last.revision).filter(|_| last.size > 0);
                row.previous_size = last.size;
            }
            Some((Ok(None), _)) | None => {
                let is_named = !self.vanished(resource, vec![key.clone()]).await?.is_empty();
                if is_named {
                    // Whoever gives up this object may not know that more is lost.
                    shortfall.check_up_to_date(resource)?;
                } else if shortfall.is_zero() {
                    return Ok(None);
                }
                // One object, at a revision that no row has, is left in the count for the commit to take off. So the
                // resource is not whole until the history has ended.
                row.previous = Some(FIRST_REVISION);
                measured += -Sums::of(key, FIRST_REVISION);
                write_off = Some(Step {
                    known,
                    fields_version,
                    work: Work::WriteOff {
                        resource: resource.clone(),
                        exists: exists(resource),
                        shortfall: measured,
                    },
                });
            }
        }
        let commit = Commit {
            history_from: Some(row.revision),
            ..Commit::of(known, vec![row])
        };
        Ok(Some(Discarding { write_off, commit }))
    }
}
