//! What differs between one kind of storage and another.

use std::sync::Arc;

use futures::future::{BoxFuture, ready};
use parking_lot::Mutex;

use super::{cache::Cache, change::Write};
use crate::base::{error::Result, object::Encoded};

/// The only writer of a [`Cache`].
pub(super) trait Backend: Send + Sync {
    /// Checks the write, makes it durable and applies it to the cache. Dropping the future does
    /// all of that or none.
    fn write(&self, write: Write) -> BoxFuture<'_, Result<Encoded>>;

    /// Waits until the cache holds every write that any process has acknowledged. `None` if it always does.
    fn refresh(&self) -> Option<BoxFuture<'_, Result<()>>> {
        None
    }

    /// Why the cache cannot be trusted now. The reason is shown to callers.
    fn health(&self) -> Result<(), String> {
        Ok(())
    }

    /// Finishes the writes that were accepted, and lets go of the database.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(ready(()))
    }
}

/// No database: the cache is all there is.
pub(super) struct Memory(Mutex<Arc<Cache>>);

impl Memory {
    pub(super) fn new(cache: Arc<Cache>) -> Self {
        Self(Mutex::new(cache))
    }
}

impl Backend for Memory {
    fn write(&self, write: Write) -> BoxFuture<'_, Result<Encoded>> {
        let cache = self.0.lock();
        let mut plan = cache.plan(&[write]);
        cache.apply(plan.changes);
        Box::pin(ready(plan.outcomes.remove(0)))
    }
}
