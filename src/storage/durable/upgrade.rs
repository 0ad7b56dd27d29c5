//! Reading format 1, whose one table held every object and the recent changes, as plain JSON.

use super::{
    database::Commit,
    failure::Failure,
    row::{Row, parse},
};
use crate::storage::{
    cache::Cache,
    change::{Change, FIRST_REVISION, at_revision, crc32},
};

/// How many rows to convert at a time, and about how many bytes.
pub(in crate::storage) const UPGRADE_ROWS: i64 = 1024;
pub(in crate::storage) const UPGRADE_BYTES: i64 = 4 << 20;

pub(in crate::storage) const MIGRATING: &str =
    "migrating the database to the current format; if this is cut short, nothing has changed";

pub(in crate::storage) struct OldRow {
    pub revision: i64,
    pub resource: String,
    pub key: String,
    pub previous: Option<i64>,
    pub checksum: i64,
    /// `None` for a deletion.
    pub object: Option<Vec<u8>>,
    /// The `object` of the row that `previous` names, if that is still there.
    pub replaced: Option<Vec<u8>>,
}

/// Takes the rows in order of revision. Those up to the compacted revision are the objects as they were
/// then, and the rest are every change since.
pub(in crate::storage) struct Upgrade {
    compacted: u64,
    reached: u64,
}

impl Upgrade {
    pub(in crate::storage) fn new(compacted: i64) -> Result<Self, Failure> {
        let compacted = u64::try_from(compacted)
            .ok()
            .filter(|compacted| *compacted >= FIRST_REVISION);
        let compacted = compacted
            .ok_or_else(|| Failure::Damaged("its compacted revision is not valid".into()))?;
        Ok(Self {
            compacted,
            reached: FIRST_REVISION,
        })
    }

    /// The revision of the last row taken.
    pub(in crate::storage) fn reached(&self) -> i64 {
        self.reached as i64
    }

    /// The same changes, at the same revisions, to append to the new tables.
    pub(in crate::storage) fn convert(&mut self, rows: Vec<OldRow>) -> Result<Commit, Failure> {
        let known = self.reached;
        let changes = self.changes_of(rows)?;
        let rows = changes.iter().map(|change| Row::of(change, None));
        Ok(Commit::of(known, rows.collect::<Result<_, _>>()?))
    }

    /// For a reader, which must leave the database to the older release. That held it all in memory too.
    pub(in crate::storage) fn load(
        &mut self,
        rows: Vec<OldRow>,
        cache: &Cache,
    ) -> Result<(), Failure> {
        cache.apply(self.changes_of(rows)?);
        Ok(())
    }

    fn changes_of(&mut self, rows: Vec<OldRow>) -> Result<Vec<Change>, Failure> {
        rows.into_iter().map(|row| self.change_of(row)).collect()
    }

    /// Checks that no row was missing at the end. Format 1 never compacted its newest change.
    pub(in crate::storage) fn finish(&self) -> Result<(), Failure> {
        if self.compacted > FIRST_REVISION && self.reached <= self.compacted {
            return Err(Failure::gap(self.compacted + 1));
        }
        Ok(())
    }

    fn change_of(&mut self, row: OldRow) -> Result<Change, Failure> {
        let revision = row.revision as u64;
        let altered = || Failure::altered(revision);
        let checksum = crc32(&[
            &row.revision.to_be_bytes(),
            &row.previous.unwrap_or(0).to_be_bytes(),
            row.resource.as_bytes(),
            row.key.as_bytes(),
            row.object.as_deref().unwrap_or_default(),
        ]);
        if checksum != row.checksum {
            return Err(altered());
        }
        let is_whole = if revision <= self.compacted {
            row.replaced.is_none()
        } else {
            revision == self.reached.max(self.compacted) + 1
                && row.replaced.is_some() == row.previous.is_some()
        };
        if !is_whole {
            return Err(Failure::gap(revision));
        }
        self.reached = revision;

        let old = row
            .replaced
            .map(|json| parse(&json).ok_or_else(altered))
            .transpose()?;
        let object = match &row.object {
            Some(json) => parse(json).ok_or_else(altered)?,
            None => at_revision(
                old.as_ref().ok_or_else(|| Failure::gap(revision))?,
                revision,
            ),
        };
        let deleted = row.object.is_none();
        Ok(Change {
            revision,
            resource: row.resource.into(),
            key: row.key.into(),
            old,
            object,
            deleted,
        })
    }
}
