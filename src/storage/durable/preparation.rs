//! Preparing the database for reads after a CRD has changed: indexing a new selectable field, and working out
//! what a new schema makes of each older object. Reads are right meanwhile, only slower.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    Engine,
    conformed::Conformed,
    database::{Entry, IndexedField},
    failure::Failure,
    read::Walk,
};
use crate::{
    base::object::Encoded,
    storage::{change::Key, version::StorageVersion},
};

/// The resources that this process serves.
#[derive(Default)]
pub(super) struct Served {
    versions: Mutex<HashMap<Arc<str>, Arc<StorageVersion>>>,
    changed: Notify,
}

impl Served {
    pub(super) fn set(&self, resource: &Arc<str>, version: &Arc<StorageVersion>) {
        self.versions
            .lock()
            .insert(resource.clone(), version.clone());
        self.check_again();
    }

    pub(super) fn check_again(&self) {
        self.changed.notify_one();
    }

    pub(super) async fn changed(&self) {
        self.changed.notified().await;
    }
}

impl Engine {
    pub(super) async fn prepare(&self) -> Result<(), Failure> {
        let served = self.served.versions.lock().clone();
        for (resource, served) in &served {
            for path in &served.version.selectable_fields {
                let api_version = served.version.api_version.clone();
                let field = IndexedField {
                    resource: resource.to_string(),
                    api_version,
                    path: path.clone(),
                    complete_from: None,
                };
                self.index_field(resource, field).await?;
            }
        }
        for (resource, served) in &served {
            self.conform_all(resource, served).await?;
        }
        Ok(())
    }

    /// Adds entries for the objects that were written before the field was indexed. Writers see to the rest.
    async fn index_field(&self, resource: &Arc<str>, field: IndexedField) -> Result<(), Failure> {
        let known = self
            .index
            .load()
            .field(resource, &field.api_version, &field.path)
            .cloned();
        if known.is_some_and(|known| known.complete_from.is_some()) {
            return Ok(());
        }
        self.catch_up().await?;
        let history = self.cache.history();
        self.database.set_field(field.clone()).await?;
        self.catch_up().await?;

        let mut after = None;
        while let Some(objects) = self.next_objects(resource, &mut after).await? {
            let index = self.index.load_full();
            let mut entries = Vec::new();
            for object in &objects {
                let terms = index
                    .field_terms(resource, object)
                    .filter(|(other, _)| other.path == field.path);
                entries.extend(terms.map(|(_, term)| Entry {
                    term,
                    key: object.key().into(),
                    until: None,
                }));
            }
            self.database.fill(entries).await?;
        }

        self.catch_up().await?;
        if self.cache.history() != history {
            // Some of what was filled in may be gone.
            return Err(Failure::Restored);
        }
        self.database
            .set_field(IndexedField {
                complete_from: Some(self.cache.revision()),
                ..field
            })
            .await?;
        self.catch_up().await
    }

    async fn conform_all(
        &self,
        resource: &Arc<str>,
        served: &StorageVersion,
    ) -> Result<(), Failure> {
        let version = &served.version;
        let schema = version.view.schema() as i64;
        if self.database.conformed_for(resource).await? == Some(schema) {
            return Ok(());
        }
        let mut after = None;
        while let Some(objects) = self.next_objects(resource, &mut after).await? {
            let mut conformed = Vec::new();
            for stored in objects {
                // One in another version needs a conversion, whose answer is not ours to keep.
                if stored.api_version() == version.api_version
                    && stored.conforming(version.view).is_none()
                {
                    // One that cannot be pruned fails the requests that read it.
                    let conforming = (served.conform)(stored.clone()).ok();
                    conformed.extend(
                        conforming.and_then(|conforming| Conformed::new(&stored, &conforming)),
                    );
                    // Commits share this task.
                    tokio::task::yield_now().await;
                }
            }
            if !conformed.is_empty() {
                self.database.keep_conformed(conformed).await?;
            }
        }
        self.database.set_conformed_for(resource, schema).await
    }

    /// A batch of the objects that follow a key, which it moves on. Each batch is at the newest revision,
    /// since all of them may take longer than the history lasts.
    async fn next_objects(
        &self,
        resource: &Arc<str>,
        after: &mut Option<Key>,
    ) -> Result<Option<Vec<Encoded>>, Failure> {
        let mut walk = Walk::of_all(resource, self.cache.revision(), after.clone());
        while let Some(objects) = walk.next(self).await? {
            if let Some(last) = objects.last() {
                *after = Some(last.key().into());
                return Ok(Some(objects));
            }
        }
        Ok(None)
    }
}
