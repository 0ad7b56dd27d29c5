//! Copies of a SQLite store.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, OpenFlags};

use crate::storage::{
    encryption::{Keys, Place, Table, Undecryptable},
    sqlite::{APPLICATION_ID, Lock, beside},
};

/// Long enough for a server to recover its log after a crash.
const LOCK_WAIT: Duration = Duration::from_secs(5);

/// Fills the empty file `to` with the store as it is at one moment, and checks the result. A server may be
/// writing to `from`, and is not held up.
///
/// The copy is not in WAL mode, by which a server knows to start a new history in it.
/// <https://www.sqlite.org/lang_vacuum.html#vacuuminto>
pub(super) fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let source = open(from)?;
    let number = |sql| {
        source
            .query_row(sql, [], |row| row.get::<_, i64>(0))
            .map_err(io::Error::other)
    };
    if number("PRAGMA application_id")? != APPLICATION_ID {
        return Err(io::Error::other(
            "the file is empty, or is not a kube-delegate database",
        ));
    }
    // SQLite reads the missing part of a last page as zeros.
    if fs::metadata(from)?.len() % number("PRAGMA page_size")?.unsigned_abs() != 0
        && !beside(from, "-wal").exists()
    {
        return Err(io::Error::other("the file has been cut short"));
    }
    let target = std::path::absolute(to)?;
    let target = target
        .to_str()
        .ok_or_else(|| io::Error::other("the path is not UTF-8"))?;
    source
        .execute("VACUUM INTO ?", [target])
        .map_err(io::Error::other)?;

    let verdict: String = open(to)?
        .query_row("PRAGMA quick_check(1)", [], |row| row.get(0))
        .map_err(io::Error::other)?;
    if verdict != "ok" {
        return Err(io::Error::other(format!("the file is damaged: {verdict}")));
    }
    File::options().write(true).open(to)?.sync_all()
}

/// Without its key, an object that is stored as a difference tells nothing of the row that it differs from.
pub(super) fn check_encrypted_bases(copy: &Path) -> io::Result<()> {
    const BASES: &str = "SELECT revision, resource, key, checksum, object FROM changes
        WHERE revision IN (SELECT base FROM changes) AND substr(object, 1, 1) = x'00'";
    let (file, keys) = (open(copy)?, Keys::default());
    // Format 1 has no differences.
    if !file
        .column_exists(None, "changes", "base")
        .map_err(io::Error::other)?
    {
        return Ok(());
    }
    let mut select = file.prepare(BASES).map_err(io::Error::other)?;
    for row in select
        .query_map([], |row| row.try_into())
        .map_err(io::Error::other)?
    {
        let (revision, resource, key, mut checksum, mut body): (i64, String, String, _, _) =
            row.map_err(io::Error::other)?;
        let place = Place {
            table: Table::Changes,
            resource: &resource,
            key: &key,
        };
        if let Err(Undecryptable::Damaged) =
            keys.decrypt(place, revision as u64, Some(&mut checksum), &mut body)
        {
            return Err(io::Error::other(format!(
                "{resource} {key:?} is damaged in the database"
            )));
        }
    }
    Ok(())
}

/// Puts a copy of `backup` in the place of `store`. Gives where the file that was there has been kept.
pub(super) async fn restore(store: &Path, backup: &Path) -> io::Result<Option<PathBuf>> {
    let store = fs::canonicalize(store).or_else(|_| std::path::absolute(store))?;
    let folder = store.parent().unwrap_or(&store);
    // No server runs or starts meanwhile.
    let lock = Lock::take(&store).map_err(io::Error::other)?;
    if store.exists() {
        keep_owner(&store, lock.file())?;
    }
    let draft = tempfile::Builder::new()
        .prefix(".draft-")
        .tempfile_in(folder)?;
    copy(backup, draft.path())?;
    super::check_objects(draft.path()).await?;

    let kept = beside(
        &store,
        &jiff::Timestamp::now()
            .strftime(".replaced-%Y%m%dT%H%M%S%.3fZ")
            .to_string(),
    );
    let was_there = store.exists();
    // A link, so that the path is never without a file. A server that found none would start empty.
    if was_there {
        fs::hard_link(&store, &kept)?;
        keep_owner(&store, draft.as_file())?;
    }
    // The old log would be replayed into the new file.
    for suffix in ["-wal", "-shm", "-journal"] {
        if beside(&store, suffix).exists() {
            fs::rename(beside(&store, suffix), beside(&kept, suffix))?;
        }
    }
    sync_folder(folder)?;
    draft.persist(&store)?;
    sync_folder(folder)?;
    Ok(was_there.then_some(kept))
}

fn open(path: &Path) -> io::Result<Connection> {
    // SQLite gives some relative names a meaning of their own.
    let connection =
        Connection::open_with_flags(fs::canonicalize(path)?, OpenFlags::SQLITE_OPEN_READ_ONLY);
    let connection = connection.map_err(io::Error::other)?;
    connection
        .busy_timeout(LOCK_WAIT)
        .map_err(io::Error::other)?;
    Ok(connection)
}

/// So that a server can still open a store which root has restored.
fn keep_owner(old: &Path, new: &File) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};

        let old = fs::metadata(old)?;
        if new.metadata()?.uid() == 0 {
            fchown(new, Some(old.uid()), Some(old.gid()))?;
        }
    }
    Ok(())
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) {
        File::open(folder)?.sync_all()
    } else {
        Ok(())
    }
}
