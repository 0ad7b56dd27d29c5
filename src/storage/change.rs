//! A write that is asked for, and the change that it becomes.

use std::sync::Arc;

use crate::{
    api::watch::Event,
    base::{
        error::{Error, Result},
        object::{Encoded, key_of},
    },
};

/// `namespace/name`, or `name` at cluster scope. Keys sort as etcd's do.
pub(super) type Key = Arc<str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Create,
    Update,
    Delete,
}

pub(super) struct Write {
    pub resource: Arc<str>,
    pub key: Key,
    operation: Operation,
    pub object: Encoded,
    /// Its revision must be above this one, even if the counter has to leap.
    pub above: u64,
}

impl Write {
    pub(super) fn new(resource: Arc<str>, operation: Operation, object: Encoded) -> Result<Self> {
        let (namespace, name) = (object.namespace(), object.name());
        if name.is_empty() || namespace.into_iter().chain([name]).any(|part| part.contains(['/', '\0'])) {
            return Err(Error::bad_request("an object needs a name, and no name or namespace may contain '/' or NUL"));
        }
        Ok(Self { resource, key: key_of(namespace, name).into(), operation, object, above: 0 })
    }

    /// The change that this makes to `stored`. A uid or resourceVersion that it carries must match.
    pub(super) fn against(&self, stored: Option<&Encoded>, revision: u64) -> Result<Change> {
        let differs = |given: Option<&str>, stored| given.is_some() && given != stored;
        let state = match (self.operation, stored) {
            (Operation::Create, None) => &self.object,
            (Operation::Create, Some(_)) => return Err(Error::already_exists()),
            (_, None) => return Err(Error::not_found()),
            (_, Some(stored))
                if differs(self.object.resource_version(), stored.resource_version())
                    || differs(self.object.uid(), stored.uid()) =>
            {
                return Err(Error::stale());
            }
            (Operation::Update, Some(_)) => &self.object,
            (Operation::Delete, Some(stored)) => stored,
        };
        Ok(Change {
            revision,
            resource: self.resource.clone(),
            key: self.key.clone(),
            old: stored.cloned(),
            object: at_revision(state, revision),
            deleted: self.operation == Operation::Delete,
        })
    }
}

pub(super) fn at_revision(object: &Encoded, revision: u64) -> Encoded {
    object.with_resource_version(&compact_str::ToCompactString::to_compact_string(&revision))
}

/// One step of the storage's history. Only a mirror's revisions have gaps, since a leap starts a new history.
#[derive(Clone)]
pub(super) struct Change {
    pub revision: u64,
    pub resource: Arc<str>,
    pub key: Key,
    pub old: Option<Encoded>,
    /// The object at this revision; for a deletion, its last state.
    pub object: Encoded,
    pub deleted: bool,
}

impl Change {
    /// What the key holds afterwards.
    pub(super) fn stored(&self) -> Option<&Encoded> {
        (!self.deleted).then_some(&self.object)
    }

    pub(super) fn event(&self) -> Event<Encoded> {
        let object = self.object.clone();
        match &self.old {
            _ if self.deleted => Event::Deleted(object),
            Some(old) => Event::Changed { old: old.clone(), new: object },
            None => Event::Added(object),
        }
    }
}
