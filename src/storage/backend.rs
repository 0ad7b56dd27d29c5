//! What differs between one kind of storage and another.

use std::{collections::VecDeque, sync::Arc};

use futures::{
    future::{BoxFuture, ready},
    stream::BoxStream,
};
use parking_lot::Mutex;

use super::{
    cache::{Cache, Scope},
    change::{Change, Key, Plan, Write},
    hold::Mark,
    version::StorageVersion,
};
use crate::base::{error::Result, object::Encoded};

/// The only writer of a [`Cache`].
pub(super) trait Backend: Send + Sync {
    /// Checks the write, makes it durable and has it applied to the cache. Dropping the future does
    /// all of that or none.
    fn write(&self, write: Write) -> BoxFuture<'_, Result<Encoded>>;

    /// Waits until the cache has seen every write that any process has acknowledged. `None` if it always has.
    fn refresh(&self) -> Option<BoxFuture<'_, Result<()>>> {
        None
    }

    /// Whether other processes may write too.
    fn is_shared(&self) -> bool {
        false
    }

    /// The cache has every write that this process has acknowledged, if it has reached this revision.
    fn acknowledged(&self) -> u64 {
        0
    }

    /// Why the cache cannot be trusted now. The reason is shown to callers.
    fn health(&self) -> Result<(), String> {
        Ok(())
    }

    /// Where to read what the cache does not hold. `None` if the cache is all there is.
    fn disk(&self) -> Option<Arc<dyn Disk>> {
        None
    }

    /// Says how a resource is served from now on.
    fn announce(&self, _resource: &Arc<str>, _version: &Arc<StorageVersion>) {}

    /// Finishes the writes that were accepted, and lets go of the database.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(ready(()))
    }
}

/// Every revision given to it is one that the cache has reached. One that is older than the history gets 410.
pub(super) trait Disk: Send + Sync {
    fn get<'a>(
        &'a self,
        resource: &'a Arc<str>,
        key: &'a str,
        revision: u64,
    ) -> BoxFuture<'a, Result<Option<Encoded>>>;

    /// The objects in `scope` whose keys follow `after`, in order, in batches that may be empty.
    fn list(
        self: Arc<Self>,
        scope: Arc<Scope>,
        revision: u64,
        after: Option<Key>,
    ) -> BoxStream<'static, Result<Vec<Encoded>>>;

    /// The first of the changes that concern `scope` after one revision, and up to another.
    fn changes(
        self: Arc<Self>,
        scope: Arc<Scope>,
        after: u64,
        up_to: u64,
    ) -> BoxFuture<'static, Result<Backlog>>;

    /// See [`Storage::last_before_lost`](super::Storage::last_before_lost). The commit may be of any history.
    fn last_before_lost(&self, commit: Mark) -> BoxFuture<'_, Result<Option<Mark>>>;
}

/// Changes that a watcher has yet to be given.
pub(super) struct Backlog {
    pub changes: VecDeque<Change>,
    /// There are no others up to this revision.
    pub reached: u64,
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
        let stored = cache.get(&write.resource, &write.key).known();
        let mut plan = Plan::new(&[write], &[stored], cache.revision());
        cache.apply(plan.changes);
        Box::pin(ready(plan.outcomes.remove(0)))
    }
}
