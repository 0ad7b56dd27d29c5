//! What differs between one kind of storage and another.

use std::{collections::VecDeque, ops::RangeInclusive, sync::Arc};

use futures::{
    future::{BoxFuture, ready},
    stream::BoxStream,
};
use parking_lot::Mutex;

use super::{
    cache::{Cache, Scope},
    change::{Change, Key, Plan, Write},
    history::Revision,
    hold::Mark,
    version::StorageVersion,
};
use crate::base::{error::Result, memory::Reservation, object::Encoded};

/// A reader holds about this much of the database at a time, or one object if that is larger.
pub(super) const BATCH_BYTES: usize = 512 << 10;

/// An update of an object this large is stored as a difference, at the cost of reading its row first.
pub(super) const DIFFERENCE_FROM_BYTES: usize = 16 << 10;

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

    /// Fails if `revision` is older than the history.
    fn check_readable(&self, revision: u64) -> BoxFuture<'_, Result<()>>;

    /// The objects in `scope` whose keys follow `after`, in order.
    fn list(
        self: Arc<Self>,
        scope: Arc<Scope>,
        revision: u64,
        after: Option<Key>,
    ) -> BoxStream<'static, Result<Batch>>;

    /// The first of the changes that concern `scope` after one revision, and up to another.
    fn changes(
        self: Arc<Self>,
        scope: Arc<Scope>,
        after: u64,
        up_to: u64,
    ) -> BoxFuture<'static, Result<Backlog>>;

    /// Extends the cache's log back towards a revision, as far as it has room.
    fn recall(&self, after: u64) -> BoxFuture<'_, ()>;

    /// The object at `revision`, if there was one, and then what is kept from before, the newest first.
    fn revisions(
        self: Arc<Self>,
        resource: Arc<str>,
        key: Key,
        revision: u64,
    ) -> BoxStream<'static, Result<Revision>>;

    /// Removes the revisions of a key that these changes replaced. Tells whether there were any.
    fn erase<'a>(
        &'a self,
        resource: &'a str,
        key: &'a str,
        changes: RangeInclusive<u64>,
    ) -> BoxFuture<'a, Result<bool>>;

    /// Removes every state that has been replaced by now from the log, and from the database's files. False if
    /// another process reads those, and so keeps them as they are. The earlier states of this key go even if damage
    /// has hidden that they were replaced.
    fn purge(&self, resource: Arc<str>, key: Key) -> BoxFuture<'_, Result<bool>>;

    /// See [`Storage::last_before_lost`](super::Storage::last_before_lost). The commit may be of any history.
    fn last_before_lost(&self, commit: Mark) -> BoxFuture<'_, Result<Option<Mark>>>;
}

/// The next objects of a list, which may be none. The list can go on after one that is unreadable.
pub(super) struct Batch {
    pub objects: Vec<Result<Encoded>>,
    /// There are no others up to this key.
    pub passed: Key,
}

/// Changes that a watcher has yet to be given.
pub(super) struct Backlog {
    pub changes: VecDeque<Change>,
    /// There are no others up to this revision.
    pub reached: u64,
    pub _reservation: Option<Reservation>,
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
        if let Some(change) = plan
            .changes
            .first()
            .filter(|it| it.revision > cache.revision() + 1)
        {
            cache.end_history(change.revision - 1);
        }
        cache.apply(plan.changes);
        Box::pin(ready(plan.outcomes.remove(0)))
    }
}
