//! Rows that are damaged or have vanished. Neither may pass for an object that does not exist.
//!
//! | What is wrong | Shown by |
//! |---|---|
//! | A row has changed | Its checksum |
//! | A row of an indexed resource has vanished | The entry which says that the object exists |
//! | A row of another resource has vanished | The resource's count |
//! | An object's newest row has vanished, and an older one is left | The sum of revisions in that count |
//! | An entry has vanished | The count of entries. The index is then filled in again |

use std::sync::{Arc, atomic::Ordering::SeqCst};

use super::{
    Engine,
    database::{Commit, Shortfall, Work},
    failure::Failure,
    index::{Index, exists},
    row::Row,
};
use crate::storage::change::{FIRST_REVISION, Key};

impl Shortfall {
    /// Whether the rows that are left may show an object as it no longer was.
    fn hides_changes(self) -> bool {
        self.objects < 0 || self.objects == 0 && self.revisions != 0
    }
}

impl Engine {
    /// What is held whole has been compared with its count as it was loaded.
    pub(super) async fn check_at_start(&self) -> Result<(), Failure> {
        let is_reader = self.cache.settings().is_read_only;
        if is_reader {
            // It takes each resource whole.
            self.is_index_sound.store(false, SeqCst);
        } else {
            self.check().await?;
        }
        for (resource, _) in self.cache.on_disk() {
            let is_indexed = self.index.load().is_complete(&resource, u64::MAX);
            if is_reader || is_indexed {
                let shortfall = self.measure_shortfall(&resource).await?;
                // The index names the objects that are gone.
                if !is_indexed || shortfall.hides_changes() {
                    self.note_shortfall(&resource, shortfall);
                }
            }
        }
        Ok(())
    }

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
        self.shortfalls
            .lock()
            .retain(|resource, _| is_on_disk(resource));
        for (resource, _) in &on_disk {
            let is_indexed = self.index.load().is_complete(resource, u64::MAX);
            if !is_indexed || !self.is_whole(resource) {
                self.compare_with_count(resource).await?;
            }
        }
        Ok(())
    }

    /// Notes which of the resources that had lost rows have been restored or written off.
    pub(super) async fn compare_again(&self) -> Result<(), Failure> {
        for (resource, _) in self.cache.on_disk() {
            if !self.is_whole(&resource) {
                self.compare_with_count(&resource).await?;
            }
        }
        Ok(())
    }

    /// Notes whether rows have vanished from a resource.
    pub(super) async fn compare_with_count(&self, resource: &Arc<str>) -> Result<(), Failure> {
        self.note_shortfall(resource, self.measure_shortfall(resource).await?);
        Ok(())
    }

    async fn measure_shortfall(&self, resource: &Arc<str>) -> Result<Shortfall, Failure> {
        let known = self.cache.revision();
        self.database.shortfall(resource.clone(), known).await
    }

    fn note_shortfall(&self, resource: &Arc<str>, shortfall: Shortfall) {
        if self.shortfalls.lock().insert(resource.clone(), shortfall) != Some(shortfall)
            && let Err(failure) = self.check_whole(resource)
        {
            tracing::error!("{failure}");
        }
    }

    fn shortfall(&self, resource: &str) -> Shortfall {
        let noted = self.shortfalls.lock().get(resource).copied();
        noted.unwrap_or_default()
    }

    pub(super) fn is_whole(&self, resource: &str) -> bool {
        self.shortfall(resource) == Shortfall::default()
    }

    /// Fails unless the resource's rows are all its objects.
    pub(super) fn check_whole(&self, resource: &str) -> Result<(), Failure> {
        match self.shortfall(resource).objects {
            missing @ 1.. => Err(Failure::lost(format!(
                "{missing} of the {resource} vanished from the database, and any name that is not there may be one"
            ))),
            _ => self.check_up_to_date(resource),
        }
    }

    /// Fails unless the newest row of an object can be taken for its last change.
    pub(super) fn check_up_to_date(&self, resource: &str) -> Result<(), Failure> {
        match self.shortfall(resource).hides_changes() {
            true => Err(Failure::outdated(resource)),
            false => Ok(()),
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
            None => self.check_whole(resource),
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
        // Another replica may have discarded it.
        self.compare_again().await?;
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
            Some((Ok(Some(_)), _)) => return self.check_up_to_date(resource).map(|()| None),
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

    /// Has the count agree with the rows that are left, apart from the objects that have yet to be
    /// [discarded](Self::discarding). False if the cache has to catch up first.
    ///
    /// At least one is left for that, so the resource is not whole until the history has ended.
    pub(super) async fn write_off(&self, discarded: &Row) -> Result<bool, Failure> {
        let resource = &discarded.resource;
        if discarded.previous != Some(FIRST_REVISION) {
            return Ok(true);
        }
        let derive = async |index: Arc<Index>, work| {
            let is_done = self.derive(&index, self.cache.revision(), work).await?;
            self.catch_up().await.map(|()| is_done)
        };
        // Changes may have been lost too, and the index has what they made of the objects.
        if self.measure_shortfall(resource).await?.objects <= 1
            && !derive(self.index.load_full(), Work::Distrust).await?
        {
            return Ok(false);
        }
        // Taken first, so that the step is refused if another replica writes the same loss off.
        let index = self.index.load_full();
        let mut shortfall = self.measure_shortfall(resource).await?;
        shortfall.objects = (shortfall.objects - 1).min(0);
        derive(index, Work::WriteOff(resource.clone(), shortfall)).await
    }
}
