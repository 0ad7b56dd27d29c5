//! A write that is asked for, and the change that it becomes.

use std::sync::Arc;

use super::{deleted, keeping::Kept};
use crate::{
    api::watch::Event,
    base::{
        error::{Error, Result},
        object::{Encoded, key_of},
    },
};

/// `namespace/name`, or `name` at cluster scope. Keys sort as etcd's do.
pub(super) type Key = Arc<str>;

/// The revision of an empty storage. Zero would mean "any version" to a client.
pub(super) const FIRST_REVISION: u64 = 1;
/// Well within what an index of PostgreSQL's takes.
const MAX_KEY_BYTES: usize = 1024;

/// What a write does to its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Edit {
    Create,
    Update,
    Delete,
    /// Deletes an object that cannot be read, and no other.
    Discard,
}

#[derive(Clone)]
pub(super) struct Write {
    pub resource: Arc<str>,
    pub key: Key,
    pub edit: Edit,
    pub object: Encoded,
    /// Its revision must be above this one, even if the counter has to jump.
    pub above: u64,
    pub kept: Option<Box<Kept>>,
    /// It stores the same state again, by the same author, and not as a difference.
    pub is_whole: bool,
}

impl Write {
    pub(super) fn new(resource: Arc<str>, edit: Edit, object: Encoded) -> Result<Self> {
        let (namespace, name) = (object.namespace(), object.name());
        if name.is_empty()
            || namespace
                .into_iter()
                .chain([name])
                .any(|part| part.contains(['/', '\0']))
        {
            return Err(Error::bad_request(
                "an object needs a name, and no name or namespace may contain '/' or NUL",
            ));
        }
        let key = key_of(namespace, name);
        if edit == Edit::Create && key.len() > MAX_KEY_BYTES {
            return Err(Error::bad_request(format!(
                "a name and its namespace may have {MAX_KEY_BYTES} bytes at most"
            )));
        }
        Ok(Self {
            resource,
            key: key.into(),
            edit,
            object,
            above: 0,
            kept: None,
            is_whole: false,
        })
    }

    /// Notes who made `change`. If that is a deletion whose object is kept, it gives the change that keeps it.
    fn keep(&self, change: &Change) -> Result<Option<Change>> {
        if let Some(author) = self.object.author().filter(|_| self.is_whole) {
            change.object.set_author(author.into());
        }
        let Some(kept) = &self.kept else {
            return Ok(None);
        };
        let author = kept.sign(change.old.as_ref(), &change.object);
        if !change.deleted || !kept.keep.has_deleted() {
            return Ok(None);
        }
        let (copy, revision) = (
            deleted::copy_of(&change.object, &author, kept.at)?,
            change.revision + 1,
        );
        Ok(Some(Change {
            revision,
            resource: deleted::copies_of(&self.resource).into(),
            key: copy.key().into(),
            old: None,
            object: at_revision(&copy, revision),
            deleted: false,
        }))
    }

    /// The change that this makes to `stored`. A uid or resourceVersion that it carries must match.
    fn against(&self, stored: Option<&Encoded>, revision: u64) -> Result<Change> {
        let differs = |given: Option<&str>, stored| given.is_some() && given != stored;
        let state = match (self.edit, stored) {
            (Edit::Create, None) => &self.object,
            (Edit::Create, Some(_)) => return Err(Error::already_exists()),
            (_, None) => return Err(Error::not_found()),
            (Edit::Discard, Some(_)) => return Err(Error::stale()),
            (_, Some(stored))
                if differs(self.object.resource_version(), stored.resource_version())
                    || differs(self.object.uid(), stored.uid()) =>
            {
                return Err(Error::stale());
            }
            (Edit::Update, Some(_)) => &self.object,
            (Edit::Delete, Some(stored)) => stored,
        };
        Ok(Change {
            revision,
            resource: self.resource.clone(),
            key: self.key.clone(),
            old: stored.cloned(),
            object: at_revision(state, revision),
            deleted: self.edit == Edit::Delete,
        })
    }
}

/// What a batch of writes would do, if nothing else is applied first.
pub(super) struct Plan {
    pub changes: Vec<Change>,
    /// The answer to each write, once the changes are durable.
    pub outcomes: Vec<Result<Encoded>>,
}

impl Plan {
    /// Checks each write against the state that those before it would leave. `stored` has, for each, what
    /// its key holds at `revision`.
    pub(super) fn new(writes: &[Write], stored: &[Option<Encoded>], revision: u64) -> Self {
        let mut changes: Vec<Change> = Vec::with_capacity(writes.len());
        let base = writes
            .iter()
            .map(|write| write.above)
            .fold(revision, u64::max);
        let outcome = |(write, stored): (&Write, &Option<Encoded>)| {
            let earlier = changes
                .iter()
                .rfind(|change| change.key == write.key && change.resource == write.resource);
            let stored = earlier.map_or(stored.as_ref(), Change::stored);
            let change = write.against(stored, base + changes.len() as u64 + 1)?;
            let (object, copy) = (change.object.clone(), write.keep(&change)?);
            changes.push(change);
            changes.extend(copy);
            Ok(object)
        };
        let outcomes = writes.iter().zip(stored).map(outcome).collect();
        Self { changes, outcomes }
    }
}

/// A revision that has never been given out, for a database that is known to have reached `revision`.
///
/// How much further it may have gone is unknown. It did not outrun a clock in microseconds, unless an import or a
/// clock that was wrong put it ahead. The margin for that also grows, so that one backup can be restored twice.
pub(crate) fn new_history_after(revision: u64) -> u64 {
    let now = jiff::Timestamp::now();
    match now.as_microsecond().unsigned_abs() {
        clock if clock > revision => clock,
        _ => revision + now.as_millisecond().unsigned_abs(),
    }
}

pub(super) fn crc32(parts: &[&[u8]]) -> i64 {
    let mut crc = flate2::Crc::new();
    for part in parts {
        crc.update(part);
    }
    crc.sum().into()
}

pub(super) fn revision_of(object: &Encoded) -> Option<u64> {
    object.resource_version()?.parse().ok()
}

pub(super) fn at_revision(object: &Encoded, revision: u64) -> Encoded {
    object.with_resource_version(&compact_str::ToCompactString::to_compact_string(&revision))
}

/// One step of the storage's history.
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

    /// The revision of what the key held before.
    pub(super) fn replaces(&self) -> Option<u64> {
        self.old.as_ref().and_then(revision_of)
    }

    pub(super) fn event(&self) -> Event<Encoded> {
        let object = self.object.clone();
        match &self.old {
            _ if self.deleted => Event::Deleted(object),
            Some(old) => Event::Changed {
                old: old.clone(),
                new: object,
            },
            None => Event::Added(object),
        }
    }
}
