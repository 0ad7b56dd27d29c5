//! Keeps the last of the disk for deletions and compaction, which SQLite cannot make without writing its log.

use std::{
    cell::Cell,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::Connection;

use super::{file::LOCK_WAIT, lock::beside};
use crate::storage::{Usage, durable::Failure};

/// An eighth of a disk is held back, and no more than this.
const MAX_RESERVE_BYTES: i64 = 64 << 20;
/// The disk is measured again once this much has been written, or less if it is nearly full.
const MAX_UNMEASURED_BYTES: i64 = 4 << 20;
/// A write-ahead log is only reused at a moment when nobody reads. Past this size, the writer waits for one.
const MAX_LOG_BYTES: i64 = 64 << 20;
const READER_WAIT: Duration = Duration::from_millis(50);
/// The size that is taken for a disk which does not tell.
const ENDLESS: i64 = 1 << 60;
/// Of an empty file beside the database, which `backup` touches. Only the server writes the database itself.
const BACKUP_SUFFIX: &str = "-backed-up";

/// What a write does to the room that the objects take, once compaction has followed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    /// It may use all of the reserve.
    Frees,
    /// It may use half of it, so that a finalizer can still be removed.
    Keeps,
    Grows,
}

pub(super) struct Room {
    path: PathBuf,
    /// How much may be written before the disk is measured again.
    unmeasured: Cell<i64>,
}

impl Room {
    pub(super) fn new(path: PathBuf) -> Self {
        Self {
            path,
            unmeasured: Cell::new(0),
        }
    }

    /// Fails if about this many bytes would leave too little.
    pub(super) fn take(
        &self,
        connection: &Connection,
        effect: Effect,
        bytes: i64,
    ) -> Result<(), Failure> {
        self.unmeasured.set(self.unmeasured.get() - bytes);
        if self.unmeasured.get() >= 0 {
            return Ok(());
        }
        let (disk, mut free) = self.disk();
        // The pages in the log need as much room again in the file.
        if self.size_of("-wal") > MAX_LOG_BYTES.min(free / 2) {
            restart_log(connection)?;
            free = self.disk().1;
        }
        let left = self.left(connection, free)? - bytes;
        let reserve = MAX_RESERVE_BYTES.min(disk / 8);
        self.unmeasured
            .set(MAX_UNMEASURED_BYTES.min(free / 8).min(left - reserve));
        match effect {
            Effect::Grows if left < reserve => Err(Failure::DiskFull),
            Effect::Keeps if left < reserve / 2 => Err(Failure::DiskFull),
            _ => Ok(()),
        }
    }

    pub(super) fn usage(&self, connection: &Connection) -> rusqlite::Result<Usage> {
        let (disk, free) = self.disk();
        let backed_up =
            fs::metadata(beside(&self.path, BACKUP_SUFFIX)).and_then(|it| it.modified());
        Ok(Usage {
            bytes: self.size_of("") + self.size_of("-wal"),
            room: Some((self.left(connection, free)?, disk)).filter(|_| disk < ENDLESS),
            backed_up: backed_up.ok().and_then(|at| at.try_into().ok()),
        })
    }

    /// What is free on the disk, and in the file.
    fn left(&self, connection: &Connection, free: i64) -> rusqlite::Result<i64> {
        const USED: &str = "SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let used: i64 = connection
            .prepare_cached(USED)?
            .query_row([], |row| row.get(0))?;
        Ok(free + self.size_of("") - used)
    }

    fn size_of(&self, suffix: &str) -> i64 {
        fs::metadata(beside(&self.path, suffix)).map_or(0, |file| file.len() as i64)
    }

    /// Its size and what is free. A file system that does not tell is taken to have no end.
    fn disk(&self) -> (i64, i64) {
        #[cfg(unix)]
        if let Ok(disk) = rustix::fs::statvfs(&self.path)
            && disk.f_blocks > 0
        {
            let bytes =
                |blocks: u64| blocks.saturating_mul(disk.f_frsize).min(ENDLESS as u64) as i64;
            return (bytes(disk.f_blocks), bytes(disk.f_bavail));
        }
        (ENDLESS, ENDLESS)
    }
}

/// For the metric of the last backup. `path` has no links in it.
pub(crate) fn note_backup(path: &Path) -> std::io::Result<()> {
    // Another user may have made the last one.
    let _ = fs::remove_file(beside(path, BACKUP_SUFFIX));
    super::lock::private()
        .create(true)
        .open(beside(path, BACKUP_SUFFIX))
        .map(drop)
}

/// The log keeps its room on the disk, so that nothing else can take it.
fn restart_log(connection: &Connection) -> rusqlite::Result<()> {
    connection.busy_timeout(READER_WAIT)?;
    // If the file cannot grow, the write that follows may still fit in the log.
    let _ = connection.query_row("PRAGMA wal_checkpoint(RESTART)", [], |_| Ok(()));
    connection.busy_timeout(LOCK_WAIT)
}

/// The log has earlier states of the file's pages. False if a reader needs them.
pub(super) fn empty_log(connection: &Connection) -> rusqlite::Result<bool> {
    connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| {
        Ok(!row.get::<_, bool>(0)?)
    })
}
