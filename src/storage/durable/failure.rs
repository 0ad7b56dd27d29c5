//! Why a call to a database failed, and what a client is told of that.

use crate::{
    base::{counters::DATABASE_ERRORS, error::Error},
    storage::cache::too_old,
};

pub(super) const CLOSED: &str = "the storage is closed";
pub(super) const DOWN: &str = "the database cannot be reached";
const IGNORE_READ_ERRORS: &str = "the option ignoreStoreReadErrorWithClusterBreakingPotential";

#[derive(Debug, thiserror::Error)]
pub(in crate::storage) enum Failure {
    #[error("its disk is full")]
    DiskFull,
    #[error("it is read-only")]
    ReadOnly,
    #[error("another process holds a lock on it")]
    Locked,
    #[error("revision {needed} is older than its history, which starts at {oldest}")]
    Compacted { needed: u64, oldest: u64 },
    #[error("it has been restored or edited, or another server has taken over")]
    Restored,
    #[error("it is damaged ({0}): restore it from a backup")]
    Damaged(String),
    /// Objects are damaged or gone, or their key is, and the rest of the database is sound.
    #[error("{0}")]
    Unreadable(String),
    #[error("the revision of {0} is damaged: restore a backup, or erase that history")]
    DamagedRevision(String),
    #[error("{CLOSED}")]
    Closed,
    /// A connection has ended, perhaps long before it was used. Another may work.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    #[error("{0}")]
    Disconnected(String),
    #[error("{0}")]
    Other(String),
}

impl Failure {
    pub(super) fn altered(revision: u64) -> Self {
        Self::Damaged(format!("revision {revision} is not as it was written"))
    }

    pub(super) fn gap(revision: u64) -> Self {
        Self::Damaged(format!("history is missing before revision {revision}"))
    }

    pub(super) fn vanished(resource: &str, key: &str) -> Self {
        Self::lost(format!("{resource} {key:?} has vanished from the database"))
    }

    pub(super) fn lost(what: String) -> Self {
        Self::Unreadable(format!(
            "{what}: restore a backup, or delete it with {IGNORE_READ_ERRORS}"
        ))
    }

    pub(super) fn outdated(resource: &str) -> Self {
        Self::Unreadable(format!(
            "rows of the {resource} have vanished from the database, so any of them may be out of date or missing: \
             restore a backup, or to go on without those rows, delete a name that is not in use with {IGNORE_READ_ERRORS}"
        ))
    }

    pub(super) fn missing_key(resource: &str, key: &str, name: &str) -> Self {
        Self::Unreadable(format!(
            "{resource} {key:?} is encrypted with the key {name:?}: put that key in --encryption-provider-config"
        ))
    }

    pub(super) fn unpackable(error: std::io::Error) -> Self {
        Self::Other(format!("cannot compress or encrypt an object: {error}"))
    }

    pub(super) fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged(_) | Self::Unreadable(_))
    }

    pub(super) fn of_read(self) -> Error {
        self.shown("read", DOWN)
    }

    pub(super) fn of_write(self) -> Error {
        self.shown(
            "write",
            "the database failed; the write may or may not have been made",
        )
    }

    fn shown(self, operation: &str, otherwise: &str) -> Error {
        let error = match self {
            Self::Compacted { needed, oldest } => return too_old(needed, oldest),
            Self::Closed => return Error::unavailable(CLOSED),
            Self::DiskFull => Error::new(
                507,
                "InsufficientStorage",
                "the storage's disk is full, so nothing was written",
            ),
            Self::ReadOnly => {
                Error::unavailable("the database is read-only, so nothing was written")
            }
            Self::Locked => Error::unavailable(
                "another process holds a lock on the database, so nothing was done",
            ),
            Self::Restored => Error::unavailable("the database has just been restored or edited"),
            Self::Damaged(_) => Error::internal_shown("the database is damaged"),
            Self::DamagedRevision(_) => Error::internal_shown(self.to_string()),
            Self::Unreadable(_) => Error::unreadable(&self),
            Self::Disconnected(_) | Self::Other(_) => Error::unavailable(otherwise),
        };
        DATABASE_ERRORS.add([operation]);
        error.with_source(self)
    }
}
