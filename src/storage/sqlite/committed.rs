use std::sync::Arc;

use parking_lot::Mutex;

use crate::storage::{cache::Cache, change::Change};

/// Changes that are durable, but not in the cache yet.
///
/// Applying them wakes their watchers. That costs less on one of the runtime's threads than on the
/// file's, so it is left to the first of their writers to be answered.
pub(super) struct Committed {
    cache: Arc<Cache>,
    changes: Mutex<Vec<Change>>,
}

impl Committed {
    pub(super) fn new(cache: Arc<Cache>) -> Self {
        Self { cache, changes: Mutex::default() }
    }

    pub(super) fn add(&self, changes: Vec<Change>) {
        self.changes.lock().extend(changes);
    }

    /// When this returns, all that was added is in the cache, whoever put it there.
    pub(super) fn apply(&self) {
        let mut changes = self.changes.lock();
        if !changes.is_empty() {
            self.cache.apply(changes.drain(..));
        }
    }
}

/// Applies the changes even if their writer is dropped between being answered and being polled.
pub(super) struct ApplyOnDrop<'a>(pub &'a Committed);

impl Drop for ApplyOnDrop<'_> {
    fn drop(&mut self) {
        self.0.apply();
    }
}
