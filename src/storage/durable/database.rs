//! What SQLite and PostgreSQL each have to do. `docs/storage-format.md` describes the tables.

use std::{
    ops::{Range, RangeInclusive},
    sync::Arc,
    time::Duration,
};

use futures::future::BoxFuture;

use super::{
    conformed::Conformed,
    count::Sums,
    excerpt::Excerpt,
    failure::Failure,
    revisions::{Replaced, RevisionRow},
    row::Row,
};
pub(in crate::storage) use crate::storage::{Mark, new_history_after};
use crate::storage::{
    Usage,
    change::Key,
    encryption::{KeyId, Table},
};

/// The format that this release writes.
pub(in crate::storage) const FORMAT: i64 = 3;

/// An answer of [`Database::rows`] ends with the row that brings their [weight](Row::weight) up to this.
pub(in crate::storage) const BATCH_BYTES: i64 = crate::storage::backend::BATCH_BYTES as i64;
/// An answer from the log also ends after this many rows.
pub(in crate::storage) const LOG_ROWS: u64 = 1024;

/// A step of compaction passes at most this many changes, or about this many bytes of what they replaced.
pub(in crate::storage) const COMPACTION_CHANGES: i64 = 1024;
pub(in crate::storage) const COMPACTION_BYTES: i64 = 32 << 20;

/// How many revisions or deleted objects are read, or removed, at a time.
pub(in crate::storage) const OLDEST_ROWS: i64 = 256;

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

    /// Keys in order. They include every object that the scan is for.
    fn keys(&self, scan: Scan) -> Answer<'_, Vec<Key>>;

    /// Those of the keys that have this term in the index, and no row at all.
    fn vanished(&self, resource: Arc<str>, term: i64, keys: Vec<Key>) -> Answer<'_, Vec<Key>>;

    /// What a resource's count has and its rows lack. It reads them all, and fails if revision `needed` is compacted.
    fn shortfall(&self, resource: Arc<str>, needed: u64) -> Answer<'_, Sums>;

    /// Whether the index has the entries that were put into it. It reads them all.
    fn has_every_entry(&self) -> Answer<'_, bool>;

    /// The first of the selected rows, in the order asked for. It fails if revision `needed` is compacted.
    fn rows(&self, select: Select, needed: u64) -> Answer<'_, Vec<Row>>;

    /// The head, as [`head`](Self::head) gives it, and the revision from which the counter jumped if it jumped over
    /// `revision`.
    fn head_and_gap(&self, revision: u64) -> Answer<'_, (Head, Option<u64>)>;

    /// Makes a commit durable. `None`, with nothing written, if what it was planned against has changed.
    ///
    /// The first commit on a connection [skips to the clock](new_history_after). The database may be a snapshot of
    /// its volume, which nothing tells from a restart, and must not give out the lost revisions again.
    fn append(&self, commit: Commit) -> Answer<'_, Option<Appended>>;

    /// Starts a new history at revision `to`, or just after the head if that is later.
    fn start_new_history(&self, to: u64) -> Answer<'_, ()>;

    /// One step of removing what old changes made obsolete. Tells whether it did anything.
    fn compact(&self, due: Due) -> Answer<'_, bool>;

    /// Removes rows that compaction has missed. It removes none if a restore has taken the row that has replaced them.
    fn remove_replaced(&self, revisions: Vec<i64>, by: u64) -> Answer<'_, ()>;

    /// Changes what is derived from the log. False, with nothing written, if the step is based on an earlier state.
    fn derive(&self, step: Step) -> Answer<'_, bool>;

    /// Keeps these with their rows, in place of any that those have.
    fn keep_prepared(&self, conformed: Vec<Conformed>, excerpts: Vec<Excerpt>) -> Answer<'_, ()>;

    /// The [shape](crate::storage::version::StorageVersion::shape) for which a resource's objects have all been
    /// looked at, if any.
    fn prepared_for<'a>(&'a self, resource: &'a str) -> Answer<'a, Option<i64>>;

    fn set_prepared_for<'a>(&'a self, resource: &'a str, shape: i64) -> Answer<'a, ()>;

    /// The first of what a key's changes up to a revision have replaced, the newest first.
    fn revisions(&self, resource: Arc<str>, key: Key, up_to: u64) -> Answer<'_, Vec<RevisionRow>>;

    /// The first [`OLDEST_ROWS`] on a shelf after a revision, in order.
    fn oldest(&self, shelf: Shelf, after: u64) -> Answer<'_, Vec<Oldest>>;

    /// Removes what these changes replaced: of every resource, of one, or of one key of it. Tells how many.
    fn remove_revisions(
        &self,
        resource: Option<Arc<str>>,
        key: Option<Key>,
        changes: RangeInclusive<u64>,
    ) -> Answer<'_, usize>;

    /// Has the database's files let go of the rows that have been removed. False if a reader keeps it from that.
    fn reclaim(&self) -> Answer<'_, bool>;

    fn usage(&self) -> Answer<'_, Usage>;

    /// The start of a body that is encrypted with the next key in the order of ids, after this one.
    fn next_key(&self, after: KeyId) -> Answer<'_, Option<Vec<u8>>>;

    fn encryption_progress(&self) -> Answer<'_, EncryptionProgress>;

    /// Tells the other replicas that this one has another configuration than the progress names.
    fn dispute_encryption(&self) -> Answer<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Whether a replica has said so within this time.
    fn is_encryption_disputed(&self, _within: Duration) -> Answer<'_, bool> {
        Box::pin(async { Ok(false) })
    }

    /// The first bodies of [`Table::Changes`] or [`Table::Revisions`] after one revision and up to another, each cut to
    /// a length. There are at most [`LOG_ROWS`], and they end with the one that brings them up to [`BATCH_BYTES`].
    fn bodies(&self, table: Table, revisions: Range<u64>, length: i32) -> Answer<'_, Vec<Body>>;

    /// Replaces bodies, drops what was prepared from them, and notes the progress. False, with nothing written, if the
    /// progress is no longer `from`.
    fn rewrite(
        &self,
        from: EncryptionProgress,
        to: EncryptionProgress,
        bodies: Vec<Body>,
    ) -> Answer<'_, bool>;

    /// Lets go of the database. Every later call fails.
    fn close(&self) -> BoxFuture<'_, ()>;
}

#[derive(Default)]
pub(in crate::storage) struct Head {
    pub revision: u64,
    /// The state at this revision, and every change since, can be read.
    pub compacted: u64,
    /// The index has every change up to this revision.
    pub indexed_to: u64,
    /// The size of the changes that have been indexed, and not compacted.
    pub history_bytes: i64,
    /// Counts the changes to the indexed fields.
    pub fields_version: i64,
    /// When the revision that was asked about was written.
    pub written: Option<i64>,
    /// The tables were restored, have moved to another server, or were changed by another program or by their disk.
    /// What was known of them may no longer hold, and nor may the rest of this head.
    pub needs_new_history: bool,
}

impl Head {
    /// Whether the database may give out, for other changes, revisions that were given out up to `mark`.
    pub(in crate::storage) fn has_diverged_from(&self, mark: Mark) -> bool {
        match self.written {
            _ if self.needs_new_history => true,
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
        if self.needs_new_history || self.revision < needed {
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
    /// Of each resource that has a count, or rows.
    pub counts: Vec<Count>,
    pub fields_version: i64,
    pub fields: Vec<IndexedField>,
    /// The numbers that the counter has skipped, since the last change that was compacted.
    pub gaps: Vec<Range<u64>>,
}

/// How many objects a resource has and the size of their JSON.
pub(in crate::storage) struct Count {
    pub resource: Arc<str>,
    pub objects: i64,
    pub bytes: i64,
}

/// A selectable field, as objects of one apiVersion have it, or the [labels](super::index::LABELS).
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
    pub resource: Arc<str>,
    pub terms: Vec<i64>,
    /// Otherwise it is for the objects that had one of the terms, and those that have changed since `indexed_to`.
    pub is_for_all: bool,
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
        /// A row that has an excerpt of this shape is given as that.
        shape: Option<i64>,
    },
    Numbered(Vec<u64>),
    /// The changes after one revision and up to another: all of them, or those of some keys of a resource.
    Log {
        after: u64,
        up_to: u64,
        within: Option<(Arc<str>, KeyRange)>,
    },
    /// All the changes after one revision and up to another, the newest first.
    LogBackwards {
        after: u64,
        up_to: u64,
    },
}

/// Changes as they would be if they came next. The database moves their revisions up if it skips to the clock, or
/// if commits of other keys come first.
pub(in crate::storage) struct Commit {
    /// The revision that they were checked against.
    pub known: u64,
    pub rows: Vec<Row>,
    pub excerpts: Vec<Excerpt>,
    pub replaced: Vec<Replaced>,
    /// Ends the history before this revision, which moves up with the rows.
    pub history_from: Option<u64>,
}

impl Commit {
    /// Of these rows alone.
    pub(in crate::storage) fn of(known: u64, rows: Vec<Row>) -> Self {
        Self {
            known,
            rows,
            excerpts: Vec::new(),
            replaced: Vec::new(),
            history_from: None,
        }
    }
}

/// The rows up to a revision agree with a configuration.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::storage) struct EncryptionProgress {
    /// Its [hash](crate::storage::encryption::Keys::hash).
    pub configuration: i64,
    pub up_to: u64,
}

/// An object's bytes as a table has them.
pub(in crate::storage) struct Body {
    pub table: Table,
    pub revision: u64,
    pub resource: String,
    pub key: String,
    pub checksum: i64,
    pub object: Vec<u8>,
}

/// Some of what is kept for a time.
pub(in crate::storage) enum Shelf {
    /// Of one resource, or of all.
    Revisions(Option<Arc<str>>),
    /// Those that have been deleted are among them, until they are compacted.
    Copies(Arc<str>),
}

/// A row of a [`Shelf`].
pub(in crate::storage) struct Oldest {
    pub revision: u64,
    pub key: Key,
    /// When it was put there, in microseconds since 1970.
    pub since: i64,
    pub bytes: i64,
}

/// The changes that compaction may pass, oldest first.
#[derive(Clone, Copy)]
pub(in crate::storage) struct Due {
    /// Those that are dated this far from now. One in the future would otherwise hold up all that follow.
    pub age: Duration,
    /// Those that make up this much of the history, whatever their age.
    pub bytes: i64,
    /// A write is waiting for the room.
    pub is_urgent: bool,
}

/// A change to what is derived from the log. Any replica may make one, and they take turns.
pub(in crate::storage) struct Step {
    /// The revision of the replica's cache, which must be of the database's history.
    pub known: u64,
    pub fields_version: i64,
    pub work: Work,
}

pub(in crate::storage) enum Work {
    /// Brings the index from one revision to another. There is at most one entry for a term and key.
    Index {
        after: u64,
        up_to: u64,
        entries: Vec<Entry>,
    },
    /// Adds the entries of objects that were read at `known`, unless the index has them for that revision.
    Fill(Vec<Entry>),
    /// Has these fields indexed from now on, and records how far back their entries are complete.
    SetFields(Vec<IndexedField>),
    /// Has every field filled in again, and takes the entries that are left for all that there should be.
    Distrust,
    /// Takes a shortfall off a resource's count, and has its fields filled in again: they have what lost changes
    /// made of its objects.
    WriteOff {
        resource: Arc<str>,
        shortfall: Sums,
        /// The entries of this term are ended for the keys that hold no object.
        exists: i64,
    },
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
    /// How far the revisions were moved up.
    pub shift: u64,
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
