//! A change as a database keeps it: one row of one table, which is only appended to and compacted.

use std::sync::Arc;

use super::change::{Change, at_revision};
use crate::base::object::Encoded;

pub(super) struct Record<'a> {
    pub revision: i64,
    pub resource: &'a str,
    pub key: &'a str,
    /// The row that this one supersedes, which compaction removes.
    pub previous: Option<i64>,
    pub checksum: i64,
    /// The JSON; `None` for a deletion.
    pub object: Option<&'a [u8]>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Damage {
    #[error("revision {0} is not as it was written")]
    Altered(i64),
    #[error("history is missing before revision {0}")]
    Gap(i64),
}

impl<'a> Record<'a> {
    pub(super) fn of(change: &'a Change) -> Self {
        let record = Self {
            revision: change.revision as i64,
            resource: &change.resource,
            key: &change.key,
            previous: Self::previous_of(change),
            checksum: 0,
            object: change.stored().map(Encoded::as_ref),
        };
        Self { checksum: record.digest(), ..record }
    }

    pub(super) fn previous_of(change: &Change) -> Option<i64> {
        change.old.as_ref()?.resource_version()?.parse().ok()
    }

    /// The change that this makes to `old`.
    pub(super) fn to_change(&self, resource: Arc<str>, old: Option<Encoded>) -> Result<Change, Damage> {
        if self.checksum != self.digest() {
            return Err(Damage::Altered(self.revision));
        }
        let revision = self.revision as u64;
        let object = match self.object {
            Some(json) => str::from_utf8(json)
                .ok()
                .and_then(|json| Encoded::from_json(json).ok())
                .ok_or(Damage::Altered(self.revision))?,
            None => at_revision(old.as_ref().ok_or(Damage::Gap(self.revision))?, revision),
        };
        Ok(Change { revision, resource, key: self.key.into(), old, object, deleted: self.object.is_none() })
    }

    /// CRC-32 of the other columns. A database's own checks do not look inside a value.
    fn digest(&self) -> i64 {
        let mut crc = flate2::Crc::new();
        let (revision, previous) = (self.revision.to_be_bytes(), self.previous.unwrap_or(0).to_be_bytes());
        for part in [&revision, &previous, self.resource.as_bytes(), self.key.as_bytes(), self.object.unwrap_or(&[])] {
            crc.update(part);
        }
        crc.sum().into()
    }
}

/// The migrations that a database in `format` still needs, out of all those that there are.
pub(super) fn pending_migrations<'a>(migrations: &'a [&'a str], format: i64) -> Result<&'a [&'a str], String> {
    usize::try_from(format).ok().and_then(|done| migrations.get(done..)).ok_or_else(|| {
        let known = migrations.len();
        format!("it has format {format}, and this version reads up to {known}: use a newer kube-delegate")
    })
}
