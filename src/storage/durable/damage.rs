//! Rows that are damaged or have vanished. Neither may pass for an object that does not exist.
//!
//! | What is wrong | Shown by |
//! |---|---|
//! | A row has changed | Its checksum |
//! | A row of an indexed resource has vanished | The entry which says that the object exists |
//! | A row of another resource has vanished | The resource's count |
//! | An entry has vanished | The count of entries. The index is then filled in again |

use std::sync::{Arc, atomic::Ordering::SeqCst};

use super::{
    Engine,
    database::{Commit, Work},
    failure::Failure,
    index::exists,
    row::Row,
};
use crate::storage::change::{FIRST_REVISION, Key};

impl Engine {
    /// Looks for what has vanished, in all that is not held whole.
    pub(super) async fn check(&self) -> Result<(), Failure> {
        let is_sound = self.database.has_every_entry().await?;
        if !is_sound {
            self.is_index_sound.store(false, SeqCst);
            tracing::error!("entries have vanished from the database's index: filling it in again");
            let (index, known) = (self.index.load_full(), self.cache.revision());
            // Lists do without the index for as long as this fails, as in a database that is read-only.
            if let Ok(true) = self.derive(&index, known, Work::Distrust).await {
                self.catch_up().await?;
                self.is_index_sound.store(true, SeqCst);
            }
        } else if !self.is_index_sound.load(SeqCst) {
            self.catch_up().await?;
            self.is_index_sound.store(true, SeqCst);
        }
        let on_disk = self.cache.on_disk();
        let is_on_disk = |resource: &Arc<str>| on_disk.iter().any(|(other, _)| other == resource);
        self.missing
            .lock()
            .retain(|resource, _| is_on_disk(resource));
        for (resource, _) in &on_disk {
            let is_indexed = self.index.load().is_complete(resource, u64::MAX);
            if !is_indexed || self.missing_from(resource) > 0 {
                self.count_objects(resource).await?;
            }
        }
        Ok(())
    }

    /// Notes whether a resource that is not held whole has fewer objects than it should.
    pub(super) async fn count_objects(&self, resource: &Arc<str>) -> Result<(), Failure> {
        let revision = self.cache.revision();
        let on_disk = self.cache.on_disk().into_iter();
        let expected = on_disk.filter_map(|(other, count)| (other == *resource).then_some(count));
        let expected: usize = expected.sum();
        let found = self.database.count(resource.clone(), revision).await?;
        let missing = expected.saturating_sub(found);
        if self.missing.lock().insert(resource.clone(), missing) != Some(missing)
            && let Err(failure) = self.check_none_missing(resource)
        {
            tracing::error!("{failure}");
        }
        Ok(())
    }

    pub(super) fn missing_from(&self, resource: &str) -> usize {
        self.missing.lock().get(resource).copied().unwrap_or(0)
    }

    pub(super) fn check_none_missing(&self, resource: &str) -> Result<(), Failure> {
        match self.missing_from(resource) {
            0 => Ok(()),
            missing => Err(Failure::lost(format!(
                "{missing} of the {resource} vanished from the database, and any name that is not there may be one"
            ))),
        }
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
            None => self.check_none_missing(resource),
        }
    }

    /// The commit that deletes an object which cannot be read. `None` if it can be, or if it does not exist.
    ///
    /// No watch can be told what was deleted, so the history ends with it.
    pub(super) async fn discarding(
        &self,
        resource: &Arc<str>,
        key: &Key,
    ) -> Result<Option<Commit>, Failure> {
        let known = self.cache.revision();
        let last = self
            .latest(&[(resource.clone(), key.clone())], known, None)
            .await?;
        let mut row = Row::deletion(resource, key, known + 1);
        match last
            .into_iter()
            .flatten()
            .next()
            .map(|last| (last.decode(&self.keys()), last))
        {
            Some((Ok(Some(_)), _)) => return Ok(None),
            Some((Err(_), last)) => {
                row.previous = Some(last.revision).filter(|_| last.size > 0);
                row.previous_size = last.size;
            }
            Some((Ok(None), _)) | None => match self.check_absent(resource, key).await {
                // No row has this revision, and the count falls by one.
                Err(Failure::Unreadable(_)) => row.previous = Some(FIRST_REVISION),
                absent => return absent.map(|()| None),
            },
        }
        Ok(Some(Commit {
            history_from: Some(row.revision),
            ..Commit::of(known, vec![row])
        }))
    }
}
