//! A cache of objects that are kept somewhere else, under that place's revisions.

use std::sync::Arc;

use super::{Cache, Holding, Snapshot, State};
use crate::{
    base::{
        error::Result,
        object::{Encoded, key_of},
    },
    storage::{
        RawStore, Storage,
        change::{Change, at_revision},
    },
};

/// A client that is further behind lists again, which costs the source nothing.
const MAX_CHANGES: usize = 30_000;
const HISTORY_BYTES: usize = 32 << 20;

/// One resource in memory, with one writer. Its revisions only rise, but have gaps.
pub(crate) struct Mirror {
    /// For lists and watches; nothing is written through it.
    pub reader: RawStore,
    cache: Arc<Cache>,
    resource: Arc<str>,
}

impl Mirror {
    pub(crate) async fn new(resource: &str) -> Result<Self> {
        let storage = Storage::memory();
        let cache = storage.for_request().await?.0.clone();
        cache.configure(|settings| {
            settings.changes = MAX_CHANGES;
            settings.cache_bytes = HISTORY_BYTES;
        });
        let mut reader = storage.raw(resource);
        reader.is_mirror = true;
        Ok(Self {
            reader,
            cache,
            resource: resource.into(),
        })
    }

    pub(crate) fn revision(&self) -> u64 {
        self.cache.revision()
    }

    pub(crate) fn get(&self, namespace: Option<&str>, name: &str) -> Option<Encoded> {
        self.cache
            .get(&self.resource, &key_of(namespace, name))
            .known()
    }

    /// The first namespace that has an object called `name`.
    pub(crate) fn namespace_with(&self, name: &str) -> Option<String> {
        let state = self.cache.state.read();
        let snapshot = state.resources.get(&self.resource)?.snapshot.as_ref()?;
        let has_it = |namespace: &&str| snapshot.get(&key_of(Some(namespace), name)).is_some();
        snapshot.namespaces().find(has_it).map(Into::into)
    }

    /// Starts again from a listing. What happened since the last change is unknown, so every watch expires.
    pub(crate) fn reset(&self, revision: u64, objects: Vec<Encoded>) {
        let mut snapshot = Snapshot::default();
        for object in &objects {
            snapshot.set(&object.key().into(), Some(object));
        }
        let mut state = State::starting_after(revision);
        state
            .resources
            .insert(self.resource.clone(), Holding::of(snapshot));
        self.cache.start_over(state);
    }

    /// Records what a name holds from `revision` on.
    pub(crate) fn set(
        &self,
        revision: u64,
        namespace: Option<&str>,
        name: &str,
        new: Option<Encoded>,
    ) {
        let (old, deleted) = (self.get(namespace, name), new.is_none());
        let Some(object) = new.or_else(|| old.as_ref().map(|old| at_revision(old, revision)))
        else {
            return self.advance(revision);
        };
        let (resource, key) = (self.resource.clone(), key_of(namespace, name).into());
        // The source has given the revisions between to other resources, so clients may have them.
        self.cache.state.write().log.skip_to(revision - 1);
        self.cache.apply([Change {
            revision,
            resource,
            key,
            old,
            object,
            deleted,
        }]);
    }

    /// Records that nothing has changed up to `revision`.
    pub(crate) fn advance(&self, revision: u64) {
        self.cache.state.write().log.skip_to(revision);
        self.cache.apply([]);
    }

    /// Waits until `condition` holds.
    pub(crate) async fn until(&self, condition: impl Fn(&Self) -> bool) {
        self.cache.until(|| condition(self)).await;
    }
}
