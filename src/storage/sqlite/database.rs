//! The SQLite file: its format, and the checks that it passes before anything is written to it.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, ErrorCode, OpenFlags, Row, config::DbConfig, params};

use crate::storage::{
    cache::Cache,
    change::Change,
    record::{Damage, Record, pending_migrations},
};

/// "kdlg", in the file's header.
const APPLICATION_ID: i64 = 0x6b64_6c67;

/// Each takes a file from the format that is its index to the next. `user_version` holds the format.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE state (compacted INTEGER NOT NULL) STRICT;
    INSERT INTO state VALUES (1);
    CREATE TABLE changes (
        revision INTEGER PRIMARY KEY,
        resource TEXT NOT NULL,
        key TEXT NOT NULL,
        previous INTEGER,
        checksum INTEGER NOT NULL,
        object BLOB
    ) STRICT;
"];

/// Large pages take several objects each, in fewer system calls.
/// The write-ahead log is checkpointed at about 4 MiB and keeps its size, since overwriting is
/// cheaper to sync than appending. Reads come from the cache, so SQLite's own can be small.
const SETTINGS: &str = "
    PRAGMA page_size = 16384;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA wal_autocheckpoint = 250;
    PRAGMA journal_size_limit = 8388608;
    PRAGMA temp_store = MEMORY;
";

/// Long enough for a process that has just been killed to let go.
const LOCK_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Database {
    connection: Connection,
    /// Up to this revision, only the rows that were then current are left.
    compacted: u64,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("another process is using it, and SQLite is locked while a server runs: stop that one, or use PostgreSQL")]
    InUse,
    #[error("it is not a kube-delegate database, or its header is damaged: give another path, or restore a backup")]
    Foreign,
    #[error("it is damaged ({0}) and has been left as it is: restore it from a backup")]
    Damaged(String),
    #[error("{0}")]
    Format(String),
    #[error("{0}: check that its folder exists, can be written and has room")]
    Access(String),
}

impl From<rusqlite::Error> for Refusal {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::InUse,
            Some(ErrorCode::NotADatabase) => Self::Foreign,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::Unknown) | None => Self::Damaged(error.to_string()),
            Some(_) => Self::Access(error.to_string()),
        }
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Access(error.to_string())
    }
}

impl From<Damage> for Refusal {
    fn from(damage: Damage) -> Self {
        Self::Damaged(damage.to_string())
    }
}

impl Database {
    /// Locks the file, checks it, brings it to the current format and loads it into `cache`.
    pub(super) fn open(path: &Path, cache: &Cache) -> Result<Self, String> {
        Self::try_open(path, cache).map_err(|refusal| refusal.to_string())
    }

    fn try_open(path: &Path, cache: &Cache) -> Result<Self, Refusal> {
        // SQLite gives some relative names a meaning of their own, and keeps its log beside a link's target.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let has_log = fs::metadata(log_of(&path)).is_ok_and(|log| log.len() > 0);
        if fs::metadata(&path).map_or(true, |file| file.len() == 0) {
            if has_log {
                return Err(Refusal::Damaged("it is empty or missing, but its -wal file is there".into()));
            }
            create_private(&path)?;
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = Connection::open_with_flags(&path, flags)?;
        connection.busy_timeout(LOCK_WAIT)?;
        // Closing would fold the log into a file that is being refused.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)?;
        connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -1024")?;
        if connection.is_readonly(rusqlite::MAIN_DB)? {
            return Err(Refusal::Access("it is read-only".into()));
        }

        let format = inspect(&connection)?;
        let pending = pending_migrations(MIGRATIONS, format).map_err(Refusal::Format)?;
        let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(Refusal::Damaged(verdict.replace('\n', " ")));
        }
        connection.execute_batch(SETTINGS)?;
        // One transaction, so that a file whose records are refused is not migrated either.
        let transaction = connection.transaction()?;
        for (migration, format) in pending.iter().zip(format + 1..) {
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", format)?;
        }
        let compacted = load(&transaction, cache)?;
        transaction.commit()?;
        // Only now, as it is a write: a copy made by `VACUUM INTO` comes without it.
        connection.execute_batch("PRAGMA journal_mode = WAL")?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        Ok(Self { connection, compacted })
    }

    pub(super) fn compacted(&self) -> u64 {
        self.compacted
    }

    /// Returns once the changes would survive a power cut. `revision` is the current one.
    pub(super) fn append(&mut self, changes: &[Change], revision: u64) -> rusqlite::Result<()> {
        // No history leads across a leap, so all that is before it is compacted with it.
        let leap = changes.first().map(|first| first.revision - 1).filter(|base| *base > revision);
        self.transact(|connection| {
            leap.map_or(Ok(()), |base| self.remove_obsolete(base))?;
            let mut insert = connection.prepare_cached("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?)")?;
            changes.iter().map(Record::of).try_for_each(|r| {
                insert.execute(params![r.revision, r.resource, r.key, r.previous, r.checksum, r.object]).map(drop)
            })
        })?;
        self.compacted = leap.unwrap_or(self.compacted);
        Ok(())
    }

    /// Removes the rows that the next `revisions` changes made obsolete.
    pub(super) fn compact(&mut self, revisions: u64) -> rusqlite::Result<()> {
        self.transact(|_| self.remove_obsolete(self.compacted + revisions))?;
        self.compacted += revisions;
        Ok(())
    }

    fn remove_obsolete(&self, up_to: u64) -> rusqlite::Result<()> {
        const DELETE: &str = "
            DELETE FROM changes WHERE revision IN (
                SELECT previous FROM changes WHERE revision > ?1 AND revision <= ?2 AND previous IS NOT NULL
                UNION ALL
                SELECT revision FROM changes WHERE revision > ?1 AND revision <= ?2 AND object IS NULL
            )";
        self.connection.prepare_cached(DELETE)?.execute([self.compacted as i64, up_to as i64])?;
        self.connection.prepare_cached("UPDATE state SET compacted = ?")?.execute([up_to as i64]).map(drop)
    }

    /// Unlike rusqlite's transactions, this parses no SQL.
    fn transact(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<()>) -> rusqlite::Result<()> {
        let run = |sql| self.connection.prepare_cached(sql)?.execute([]).map(drop);
        let outcome = run("BEGIN").and_then(|()| work(&self.connection)).and_then(|()| run("COMMIT"));
        if !self.connection.is_autocommit() {
            run("ROLLBACK")?;
        }
        outcome
    }
}

fn log_of(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push("-wal");
    name.into()
}

/// SQLite gives its log the file's mode. An existing file is never opened here: closing any
/// descriptor of a file drops the whole process's locks on it.
fn create_private(path: &Path) -> io::Result<()> {
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        #[cfg(unix)]
        Err(_) if path.is_file() => fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600)),
        created => created.map(drop),
    }
}

/// The file's format, which is 0 if it is new.
fn inspect(connection: &Connection) -> Result<i64, Refusal> {
    let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0));
    match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
        (APPLICATION_ID, format @ 1..) => Ok(format),
        (0, 0) if number("SELECT count(*) FROM sqlite_schema")? == 0 => Ok(0),
        _ => Err(Refusal::Foreign),
    }
}

/// Returns the compacted revision.
fn load(connection: &Connection, cache: &Cache) -> Result<u64, Refusal> {
    let compacted: i64 = connection.query_row("SELECT compacted FROM state", [], |row| row.get(0))?;
    let mut select = connection
        .prepare("SELECT revision, resource, key, previous, checksum, object FROM changes ORDER BY revision")?;
    let (loaded, mut rows) = (cache.blank(compacted)?, select.query([])?);
    while let Some(row) = rows.next()? {
        loaded.replay(&record(row)?)?;
    }
    cache.replace(loaded)?;
    Ok(compacted as u64)
}

fn record<'a>(row: &'a Row<'_>) -> rusqlite::Result<Record<'a>> {
    Ok(Record {
        revision: row.get(0)?,
        resource: row.get_ref(1)?.as_str()?,
        key: row.get_ref(2)?.as_str()?,
        previous: row.get(3)?,
        checksum: row.get(4)?,
        object: row.get_ref(5)?.as_blob_or_null()?,
    })
}
