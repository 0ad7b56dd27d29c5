//! SQLite as a [`Database`]. The storage's thread writes the file, and other threads read it.

mod file;
mod lock;
mod migration;
mod readers;
mod reads;
mod writes;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::future::{BoxFuture, pending};
use parking_lot::Mutex;
use rusqlite::Connection;

use self::readers::Readers;
pub(crate) use self::{
    file::APPLICATION_ID,
    lock::{Lock, beside},
};
use super::{
    backend::Backend,
    cache::Cache,
    change::Key,
    durable::{
        self, Failure, Opened,
        conformed::Conformed,
        database::{Answer, Appended, Commit, Database, Entry, Head, IndexedField, Mark, Scan, Select, Summary},
        row::Row,
    },
};

const READERS: usize = 2;
/// A write-ahead log is only reused at a moment when nobody reads. Past this size, the writer waits for one.
const MAX_LOG_BYTES: u64 = 64 << 20;
const READER_WAIT: Duration = Duration::from_millis(50);

struct Sqlite {
    path: PathBuf,
    readers: Readers,
    /// `None` if it is only read, or is closed.
    writer: Mutex<Option<Writer>>,
}

struct Writer {
    /// Before the lock, so that it is closed first.
    connection: Connection,
    lock: Lock,
}

pub(super) async fn open(path: PathBuf, cache: Arc<Cache>) -> Result<Box<dyn Backend>, String> {
    durable::open(cache.clone(), async move { connect(file::resolve(&path)?, &cache) }).await
}

fn connect(path: PathBuf, cache: &Cache) -> Result<Opened, Failure> {
    if !cache.settings().is_read_only {
        return Ok(Opened::Database(Box::new(Sqlite::writable(path)?)));
    }
    let format = file::open_to_read(&path).and_then(|connection| file::format_of(&connection));
    match format.map_err(file::explain_lock)? {
        0 => drop(file::open_to_write(&path)?),
        1 => return migration::load_format_1(&file::open_to_read(&path)?, cache).map(|()| Opened::Loaded),
        _ => {}
    }
    Ok(Opened::Database(Box::new(Sqlite::pinned(path)?)))
}

impl Sqlite {
    fn writable(path: PathBuf) -> Result<Self, Failure> {
        let (connection, lock) = file::open_to_write(&path)?;
        let readers = (0..READERS).map(|_| file::open_to_read(&path)).collect::<Result<_, _>>()?;
        Ok(Self { path, readers: Readers::start(readers)?, writer: Mutex::new(Some(Writer { connection, lock })) })
    }

    /// Shows the file as it is now, for good, whatever a server goes on to write.
    fn pinned(path: PathBuf) -> Result<Self, Failure> {
        let connection = file::open_to_read(&path)?;
        connection.execute_batch("BEGIN")?;
        Ok(Self { path, readers: Readers::start(vec![connection])?, writer: Mutex::new(None) })
    }

    /// It blocks the storage's thread, which has nothing else to do until the commit is over.
    fn write<'a, T>(&'a self, work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'a) -> Answer<'a, T> {
        Box::pin(async move {
            let writer = self.writer.lock();
            let Writer { connection, .. } = writer.as_ref().ok_or(Failure::Closed)?;
            writes::transact(connection, || Ok(work(connection)?))
        })
    }

    fn note(&self, mark: Mark) {
        if let Some(Err(error)) = self.writer.lock().as_ref().map(|writer| writer.lock.note(mark)) {
            tracing::warn!(%error, "cannot write to the database's -lock file, so a restore may go unnoticed");
        }
    }

    fn shorten_log(&self) -> Result<(), Failure> {
        let writer = self.writer.lock();
        if let Some(Writer { connection, .. }) = writer.as_ref().filter(|_| log_bytes(&self.path) > MAX_LOG_BYTES) {
            connection.busy_timeout(READER_WAIT)?;
            let shortened = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
            connection.busy_timeout(file::LOCK_WAIT)?;
            shortened?;
        }
        Ok(())
    }
}

fn log_bytes(path: &Path) -> u64 {
    fs::metadata(lock::beside(path, "-wal")).map_or(0, |log| log.len())
}

impl Database for Sqlite {
    fn is_shared(&self) -> bool {
        false
    }

    fn news(&self) -> BoxFuture<'_, ()> {
        Box::pin(pending())
    }

    fn head(&self, known: u64) -> Answer<'_, Head> {
        self.readers.read(move |connection| Ok(reads::head(connection, known)?))
    }

    fn summary(&self) -> Answer<'_, Summary> {
        self.readers.read(|connection| Ok(reads::summary(connection)?))
    }

    fn keys(&self, scan: Scan) -> Answer<'_, Vec<Key>> {
        self.readers.read(move |connection| {
            reads::head(connection, 0)?.vouch_for(scan.revision)?;
            Ok(reads::keys(connection, &scan)?)
        })
    }

    fn rows(&self, select: Select, needed: u64) -> Answer<'_, Vec<Row>> {
        self.readers.read(move |connection| {
            reads::head(connection, 0)?.vouch_for(needed)?;
            Ok(reads::rows(connection, &select)?)
        })
    }

    fn head_and_gap(&self, revision: u64) -> Answer<'_, (Head, Option<u64>)> {
        self.readers.read(move |connection| Ok((reads::head(connection, revision)?, reads::gap(connection, revision)?)))
    }

    fn append<'a>(&'a self, commit: &'a Commit) -> Answer<'a, Option<Appended>> {
        Box::pin(async move {
            let appended = self.write(|connection| writes::append(connection, commit)).await?;
            if let Some((appended, last)) = appended.as_ref().zip(commit.rows.last()) {
                self.note(Mark { revision: last.revision, written: Some(appended.written) });
            }
            Ok(appended)
        })
    }

    fn leap(&self, to: u64) -> Answer<'_, ()> {
        self.write(move |connection| writes::leap(connection, to))
    }

    fn compact(&self, age: Duration) -> Answer<'_, bool> {
        Box::pin(async move {
            self.shorten_log()?;
            self.write(|connection| writes::compact(connection, age)).await
        })
    }

    fn set_field<'a>(&'a self, field: &'a IndexedField) -> Answer<'a, ()> {
        self.write(|connection| writes::set_field(connection, field))
    }

    fn fill<'a>(&'a self, entries: &'a [Entry]) -> Answer<'a, ()> {
        self.write(|connection| writes::fill(connection, entries))
    }

    fn keep_conformed<'a>(&'a self, conformed: &'a [Conformed]) -> Answer<'a, ()> {
        self.write(|connection| writes::keep_conformed(connection, conformed))
    }

    fn conformed_for<'a>(&'a self, resource: &'a str) -> Answer<'a, Option<i64>> {
        let resource = resource.to_owned();
        self.readers.read(move |connection| Ok(reads::conformed_for(connection, &resource)?))
    }

    fn set_conformed_for<'a>(&'a self, resource: &'a str, schema: i64) -> Answer<'a, ()> {
        self.write(move |connection| writes::set_conformed_for(connection, resource, schema))
    }

    fn close(&self) {
        self.readers.close();
        *self.writer.lock() = None;
    }
}
