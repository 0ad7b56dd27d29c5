//! Preparing the database for reads after a CRD has changed: working out what the new schema makes of each older
//! object, and its excerpt. Reads are right meanwhile, only slower.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Engine, conformed::Conformed, excerpt::Excerpt, failure::Failure, walk::Walk};
use crate::storage::version::StorageVersion;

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

    pub(super) fn get(&self, resource: &str) -> Option<Arc<StorageVersion>> {
        self.versions.lock().get(resource).cloned()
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
            if self.database.prepared_for(resource).await? != Some(served.shape) {
                self.prepare_all(resource, served).await?;
                self.database
                    .set_prepared_for(resource, served.shape)
                    .await?;
            }
        }
        Ok(())
    }

    async fn prepare_all(
        &self,
        resource: &Arc<str>,
        served: &StorageVersion,
    ) -> Result<(), Failure> {
        let version = &served.version;
        let mut walk = Walk::of_all(resource, self.cache.revision(), None);
        while let Some(found) = walk.next(self).await? {
            let (mut conformed, mut excerpts) = (Vec::new(), Vec::new());
            // One in another version needs a conversion, whose answer is not ours to keep.
            let objects = found.into_iter().filter_map(|(_, object)| object.ok());
            for stored in objects.filter(|stored| stored.api_version() == version.api_version) {
                // One that cannot be pruned fails the requests that read it.
                if stored.conforming(version.view).is_none()
                    && let Ok(conforming) = (served.conform)(stored.clone())
                {
                    let new = Conformed::new(&stored, &conforming);
                    conformed.extend(
                        new.and_then(|it| it.encrypted(&self.keys(), resource, &stored.key())),
                    );
                    // Commits share this task.
                    tokio::task::yield_now().await;
                }
                excerpts.extend(Excerpt::of(resource, &stored, served, &self.keys()));
            }
            if !conformed.is_empty() || !excerpts.is_empty() {
                self.database.keep_prepared(conformed, excerpts).await?;
            }
            // All of them may take longer than the history lasts.
            walk.move_to(self.cache.revision());
        }
        Ok(())
    }
}
