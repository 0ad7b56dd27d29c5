//! Opening the SQLite file: the checks that it passes before anything is written to it.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, ErrorCode, OpenFlags, config::DbConfig, ffi};

use super::{
    lock::{IN_USE, Lock, beside, private},
    migration::migrate,
    reads, vfs, writes,
};
use crate::storage::durable::{
    Failure,
    database::{FORMAT, check_format, new_history_after},
};

/// "kdlg", in the file's header. Its `user_version` holds the format.
pub(crate) const APPLICATION_ID: i64 = 0x6b64_6c67;
const FOREIGN: &str = "it is not a kube-delegate database, or its header is damaged: give another path, or restore a backup";

/// A commit writes a page of each index that it touches, so pages are no larger than a few objects need.
/// One that splits a page also walks the whole cache, so that is small.
/// The write-ahead log keeps its size, since overwriting is cheaper to sync than appending. Rows that are removed
/// are overwritten, so that what has been erased or encrypted is not left in free pages.
const WRITER_SETTINGS: &str = "
    PRAGMA page_size = 4096;
    PRAGMA cache_size = -4096;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA wal_autocheckpoint = 6000;
    PRAGMA journal_size_limit = 33554432;
    PRAGMA temp_store = MEMORY;
";
const READER_SETTINGS: &str =
    "PRAGMA query_only = ON; PRAGMA cache_size = -4096; PRAGMA temp_store = MEMORY";

pub(super) const LOCK_WAIT: Duration = Duration::from_secs(1);
/// A larger file would make every start slow, so its pages and rows are checked as they are read.
const MAX_CHECKED_BYTES: u64 = 64 << 20;

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            // A page has changed.
            _ if error.sqlite_extended_error_code() == Some(ffi::SQLITE_IOERR_DATA) => {
                Self::Restored
            }
            Some(ErrorCode::DiskFull) => Self::DiskFull,
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Locked,
            Some(ErrorCode::NotADatabase) => Self::Other(FOREIGN.into()),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::Unknown) | None => {
                Self::Damaged(error.to_string())
            }
            Some(_) => inaccessible(error),
        }
    }
}

fn inaccessible(problem: impl std::fmt::Display) -> Failure {
    Failure::Other(format!(
        "{problem}: check that its folder exists, can be written and has room"
    ))
}

/// SQLite gives some relative names a meaning of their own, and keeps its log beside a link's target.
pub(super) fn resolve(path: &Path) -> Result<PathBuf, Failure> {
    fs::canonicalize(path)
        .or_else(|_| std::path::absolute(path))
        .map_err(inaccessible)
}

/// Locks the file, checks it, and brings it to the current format. If it was restored, it starts a new history.
pub(super) fn open_to_write(path: &Path) -> Result<(Connection, Lock), Failure> {
    try_open_to_write(path).map_err(explain_lock)
}

/// An older release locks the database itself.
pub(super) fn explain_lock(failure: Failure) -> Failure {
    if matches!(failure, Failure::Locked) {
        Failure::Other(IN_USE.into())
    } else {
        failure
    }
}

fn try_open_to_write(path: &Path) -> Result<(Connection, Lock), Failure> {
    let has_log = fs::metadata(beside(path, "-wal")).is_ok_and(|log| log.len() > 0);
    let size = fs::metadata(path).map_or(0, |file| file.len());
    if size == 0 {
        if has_log {
            return Err(Failure::Damaged(
                "it is empty or missing, but its -wal file is there".into(),
            ));
        }
        create_private(path).map_err(inaccessible)?;
    }
    let connection = connect(path)?;
    // Closing would fold the log into a file that is being refused.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)?;
    if connection.is_readonly(rusqlite::MAIN_DB)? {
        return Err(inaccessible("it is read-only"));
    }
    format_of(&connection)?;
    let lock = Lock::take(path).map_err(Failure::Other)?;
    if size <= MAX_CHECKED_BYTES {
        let verdict: String =
            connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(Failure::Damaged(verdict.replace('\n', " ")));
        }
    }
    connection.execute_batch(WRITER_SETTINGS)?;

    // One transaction, so that a file is migrated whole or not at all.
    writes::transact(&connection, || {
        let format = format_of(&connection)?;
        if format < FORMAT {
            migrate(&connection, format)?;
        }
        let noted = lock.noted();
        let is_restored = match noted {
            // A copy made by `VACUUM INTO` has no write-ahead log.
            _ if format > 0 && !uses_log(&connection)? => true,
            Some(mark) => reads::head(&connection, mark.revision)?.has_diverged_from(mark),
            // Format 1 kept no note.
            None => format > 1,
        };
        if is_restored {
            tracing::warn!(
                "the database was restored, moved or edited: starting a new history, so that no watch resumes"
            );
            let reached = reads::head(&connection, 0)?
                .revision
                .max(noted.unwrap_or_default().revision);
            writes::start_new_history(&connection, new_history_after(reached))?;
        }
        Ok(())
    })?;
    connection.execute_batch("PRAGMA journal_mode = WAL")?;
    lock.note(reads::summary(&connection)?.mark)
        .map_err(inaccessible)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    Ok((connection, lock))
}

/// Opens a backup that is ours alone, or an empty file, and brings it to the current format. It gets no log.
#[cfg(feature = "postgres")]
pub(in crate::storage) fn open_copy(path: &Path) -> Result<Connection, Failure> {
    let connection = connect(&resolve(path)?)?;
    connection.execute_batch("PRAGMA journal_mode = MEMORY; PRAGMA cache_size = -65536")?;
    match format_of(&connection)? {
        FORMAT => {}
        format => writes::transact(&connection, || migrate(&connection, format))?,
    }
    Ok(connection)
}

pub(super) fn open_to_read(path: &Path) -> Result<Connection, Failure> {
    let connection = connect(path)?;
    connection.execute_batch(READER_SETTINGS)?;
    Ok(connection)
}

/// Even a reader may write, so that the last to close can remove the `-wal` and `-shm` files.
fn connect(path: &Path) -> Result<Connection, Failure> {
    let connection = Connection::open_with_flags_and_vfs(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        vfs::name(),
    )?;
    connection.busy_timeout(LOCK_WAIT)?;
    // The triggers are there to tell of other programs' edits.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
    connection.set_prepared_statement_cache_capacity(32);
    Ok(connection)
}

/// SQLite gives its log the file's mode. An existing file is never opened here: closing any
/// descriptor of a file drops the whole process's locks on it.
fn create_private(path: &Path) -> io::Result<()> {
    match private().create_new(true).open(path) {
        #[cfg(unix)]
        Err(_) if path.is_file() => {
            fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))
        }
        created => created.map(drop),
    }
}

/// The file's format, which is 0 if it is new. It fails unless this release can read that.
pub(super) fn format_of(connection: &Connection) -> Result<i64, Failure> {
    let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0));
    match (
        number("PRAGMA application_id")?,
        number("PRAGMA user_version")?,
    ) {
        (APPLICATION_ID, format @ 1..) => check_format(format).map(|()| format),
        (0, 0) if number("SELECT count(*) FROM sqlite_schema")? == 0 => Ok(0),
        _ => Err(Failure::Other(FOREIGN.into())),
    }
}

fn uses_log(connection: &Connection) -> rusqlite::Result<bool> {
    connection.query_row("PRAGMA journal_mode", [], |row| {
        Ok(row.get_ref(0)?.as_str()? == "wal")
    })
}
