//! What SQLite and PostgreSQL each have to do. `docs/storage-format.md` describes the tables.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;

use super::{conformed::Conformed, failure::Failure, row::Row};
use crate::storage::change::Key;
pub(in crate::storage) use crate::storage::{Mark, new_history_after};

/// The format that this release writes.
pub(in crate::storage) const FORMAT: i64 = 2;

/// An answer of [`Database::rows`] ends with the row that brings their [weight](Row::weight) up to this.
pub(in crate::storage) const BATCH_BYTES: i64 = 512 << 10;

/// A step of compaction passes at most this many changes, or about this many bytes of what they replaced.
pub(in crate::storage) const COMPACTION_CHANGES: i64 = 1024;
pub(in crate::storage) const COMPACTION_BYTES: i64 = 32 << 20;

pub(in crate::storage) type Answer<'a, T> = BoxFuture<'a, Result<T, Failure>>;

/// Each call is one short transaction, so nothing is held while a client or a replica is slow.
pub(in crate::storage) trait Database: Send + Sync {
    /// Whether other processes write to it.
    fn is_shared(&self) -> bool;

    /// Waits for a hint that another process has written, or that the connection is lost.
    fn notified(&self) -> BoxFuture<'_, ()>;

    /// Where the history stands, and what it has at revision `known`. There is [a notification](Self::notified) of what follows.
    fn head(&self, known: u64) -> Answer<'_, Head>;

    /// Any number of the first selected rows, and then the head, which tells whether to trust them.
    /// There may be no [notification](Self::notified) from now until the next call of [`head`](Self::head).
    fn poll(&self, _select: Select, known: u64) -> Answer<'_, (Vec<Row>, Head)> {
        Box::pin(async move { Ok((Vec::new(), self.head(known).await?)) })
    }

    fn summary(&self) -> Answer<'_, Summary>;

    /// Keys in order. They include every object that had one of the terms at the scan's revision.
    fn keys(&self, scan: Scan) -> Answer<'_, Vec<Key>>;

    /// The first of the selected rows, in the order asked for. It fails if revision `needed` is compacted.
    fn rows(&self, select: Select, needed: u64) -> Answer<'_, Vec<Row>>;

    /// The head, as [`head`](Self::head) gives it, and the revision from which the counter jumped if it jumped over
    /// `revision`.
    fn head_and_gap(&self, revision: u64) -> Answer<'_, (Head, Option<u64>)>;

    /// Makes a commit durable. `None`, with nothing written, if what it was planned against has changed.
    fn append(&self, commit: Commit) -> Answer<'_, Option<Appended>>;

    /// Starts a new history at revision `to`, or just after the head if that is later.
    fn start_new_history(&self, to: u64) -> Answer<'_, ()>;

    /// One step of removing what changes older than `age` made obsolete. Tells whether it did anything.
    fn compact(&self, age: Duration) -> Answer<'_, bool>;

    /// Has every writer index this field from now on, and records how far back its entries are complete.
    fn set_field(&self, field: IndexedField) -> Answer<'_, ()>;

    /// Adds the entries that no writer has touched.
    fn fill(&self, entries: Vec<Entry>) -> Answer<'_, ()>;

    /// Keeps these with their rows, in place of any that those have.
    fn keep_conformed(&self, conformed: Vec<Conformed>) -> Answer<'_, ()>;

    /// The schema for which a resource's objects have all been looked at, if any.
    fn conformed_for<'a>(&'a self, resource: &'a str) -> Answer<'a, Option<i64>>;

    fn set_conformed_for<'a>(&'a self, resource: &'a str, schema: i64) -> Answer<'a, ()>;

    /// Lets go of the database. Every later call fails.
    fn close(&self) -> BoxFuture<'_, ()>;
}

pub(in crate::storage) struct Head {
    pub revision: u64,
    /// The state at this revision, and every change since, can be read.
    pub compacted: u64,
    /// Counts the changes to the indexed fields.
    pub fields_version: i64,
    /// When the revision that was asked about was written.
    pub written: Option<i64>,
    /// The tables were restored or have moved to another server, and no new history has been started yet.
    pub is_copy: bool,
}

impl Head {
    /// Whether the database may give out, for other changes, revisions that were given out up to `mark`.
    pub(in crate::storage) fn has_diverged_from(&self, mark: Mark) -> bool {
        match self.written {
            _ if self.is_copy => true,
            // No client can resume from there, whatever has happened.
            _ if self.compacted > mark.revision => false,
            Some(written) => mark.written != Some(written),
            None => self.compacted != mark.revision,
        }
    }

    /// Whether `commit`, which this head was asked about, is missing. The caller knows that no jump passed over it.
    pub(in crate::storage) fn lacks(&self, commit: Mark) -> bool {
        match (commit.written, self.written) {
            _ if commit.revision > self.revision => true,
            (Some(expected), Some(found)) => expected != found,
            (Some(_), None) => self.compacted < commit.revision,
            (None, _) => false,
        }
    }

    /// Whether a read of revision `needed`, made just before this head was read, can be trusted.
    pub(in crate::storage) fn check_can_read(&self, needed: u64) -> Result<(), Failure> {
        if self.is_copy || self.revision < needed {
            return Err(Failure::Restored);
        }
        if self.compacted > needed {
            return Err(Failure::Compacted {
                needed,
                oldest: self.compacted,
            });
        }
        Ok(())
    }
}

/// All that a process has to read as it starts, at one revision.
pub(in crate::storage) struct Summary {
    pub mark: Mark,
    pub counts: Vec<Count>,
    pub fields_version: i64,
    pub fields: Vec<IndexedField>,
}

/// How many objects a resource has and the size of their JSON, or a change in those.
pub(in crate::storage) struct Count {
    pub resource: Arc<str>,
    pub objects: i64,
    pub bytes: i64,
}

/// A selectable field, as objects of one apiVersion have it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::storage) struct IndexedField {
    pub resource: String,
    pub api_version: String,
    /// Such as `spec.color`.
    pub path: String,
    /// Lists can use it from this revision on.
    pub complete_from: Option<u64>,
}

pub(in crate::storage) struct Scan {
    pub terms: Vec<i64>,
    pub keys: KeyRange,
    pub revision: u64,
    pub limit: usize,
}

/// Neither end is included.
#[derive(Clone)]
pub(in crate::storage) struct KeyRange {
    pub after: Key,
    pub before: Option<Key>,
}

pub(in crate::storage) enum Select {
    /// For each resource and key, its last change up to a revision, if it has one.
    Latest {
        objects: Vec<(Arc<str>, Key)>,
        revision: u64,
    },
    Numbered(Vec<u64>),
    /// The changes after one revision and up to another: all of them, or those of some keys of a resource.
    Log {
        after: u64,
        up_to: u64,
        within: Option<(Arc<str>, KeyRange)>,
    },
}

/// Changes as they would be if they came next. If other commits come first, the database moves their
/// revisions up, as long as none of those changed the same keys.
pub(in crate::storage) struct Commit {
    /// The revision that they were checked against.
    pub known: u64,
    pub fields_version: i64,
    /// If the first does not follow on from the head, the counter jumps there, which ends the history.
    pub rows: Vec<Row>,
    /// At most one for each term and key.
    pub entries: Vec<Entry>,
    pub counts: Vec<Count>,
}

/// Says that an object has a term, such as a label, or had it up to some revision.
pub(in crate::storage) struct Entry {
    pub term: i64,
    pub key: Key,
    /// The first revision without it.
    pub until: Option<u64>,
}

pub(in crate::storage) struct Appended {
    /// The head's revision just before.
    pub after: u64,
    pub written: i64,
}

/// Refuses what a later release wrote.
pub(in crate::storage) fn check_format(format: i64) -> Result<(), Failure> {
    if (0..=FORMAT).contains(&format) {
        return Ok(());
    }
    Err(Failure::Other(format!(
        "it has format {format}, and this version reads up to {FORMAT}: use a newer kube-delegate"
    )))
}
