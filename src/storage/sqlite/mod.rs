//! SQLite as a [`Database`]. One thread writes the file, and others read it, so that no read waits for a commit.

mod file;
mod lock;
mod migration;
mod reads;
mod threads;
mod writes;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::future::{BoxFuture, pending};
use rusqlite::Connection;

use self::threads::Threads;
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
        database::{
            Answer, Appended, Commit, Database, Entry, Head, IndexedField, Mark, Scan, Select,
            Summary,
        },
        row::Row,
    },
};

const READERS: usize = 2;
/// A write-ahead log is only reused at a moment when nobody reads. Past this size, the writer waits for one.
const MAX_LOG_BYTES: u64 = 64 << 20;
const READER_WAIT: Duration = Duration::from_millis(50);

struct Sqlite {
    readers: Threads<Connection>,
    /// It has no thread if the file is only read.
    writer: Threads<Writer>,
}

struct Writer {
    path: PathBuf,
    /// Before the lock, so that it is closed first.
    connection: Connection,
    lock: Lock,
}

pub(super) async fn open(path: PathBuf, cache: Arc<Cache>) -> Result<Box<dyn Backend>, String> {
    let to_fill = cache.clone();
    let connecting = tokio::task::spawn_blocking(move || connect(file::resolve(&path)?, &to_fill));
    durable::open(cache, async {
        connecting
            .await
            .map_err(|panic| Failure::Other(panic.to_string()))?
    })
    .await
}

fn connect(path: PathBuf, cache: &Cache) -> Result<Opened, Failure> {
    if !cache.settings().is_read_only {
        return Ok(Opened::Database(Box::new(Sqlite::writable(path)?)));
    }
    let format = file::open_to_read(&path).and_then(|connection| file::format_of(&connection));
    match format.map_err(file::explain_lock)? {
        0 => drop(file::open_to_write(&path)?),
        1 => {
            return migration::load_format_1(&file::open_to_read(&path)?, cache)
                .map(|()| Opened::Loaded);
        }
        _ => {}
    }
    Ok(Opened::Database(Box::new(Sqlite::pinned(path)?)))
}

impl Sqlite {
    fn writable(path: PathBuf) -> Result<Self, Failure> {
        let (connection, lock) = file::open_to_write(&path)?;
        let readers = (0..READERS)
            .map(|_| file::open_to_read(&path))
            .collect::<Result<_, _>>()?;
        Self::start(
            readers,
            vec![Writer {
                path,
                connection,
                lock,
            }],
        )
    }

    /// Shows the file as it is now, for good, whatever a server goes on to write.
    fn pinned(path: PathBuf) -> Result<Self, Failure> {
        let connection = file::open_to_read(&path)?;
        connection.execute_batch("BEGIN")?;
        Self::start(vec![connection], Vec::new())
    }

    fn start(readers: Vec<Connection>, writer: Vec<Writer>) -> Result<Self, Failure> {
        Ok(Self {
            readers: Threads::start("sqlite-reader", readers)?,
            writer: Threads::start("sqlite-writer", writer)?,
        })
    }

    /// Runs `work` on one state of the file.
    fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, Failure> + Send + 'static,
    ) -> Answer<'static, T> {
        self.readers.run(|connection| {
            let is_pinned = !connection.is_autocommit();
            if is_pinned {
                work(connection)
            } else {
                writes::within(connection, "BEGIN", || work(connection))
            }
        })
    }

    fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Answer<'static, T> {
        self.writer.run(|writer| writer.transact(work))
    }
}

impl Writer {
    fn transact<T>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Failure> {
        writes::transact(&self.connection, || Ok(work(&self.connection)?))
    }

    fn append(&self, commit: &Commit) -> Result<Option<Appended>, Failure> {
        let appended = self.transact(|connection| writes::append(connection, commit))?;
        if let Some((appended, last)) = appended.as_ref().zip(commit.rows.last())
            && let Err(error) = self.lock.note(Mark {
                revision: last.revision,
                written: Some(appended.written),
            })
        {
            tracing::warn!(%error, "cannot write to the database's -lock file, so a restore may go unnoticed");
        }
        Ok(appended)
    }

    fn shorten_log(&self) -> Result<(), Failure> {
        if log_bytes(&self.path) > MAX_LOG_BYTES {
            self.connection.busy_timeout(READER_WAIT)?;
            let shortened =
                self.connection
                    .query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
            self.connection.busy_timeout(file::LOCK_WAIT)?;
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

    fn notified(&self) -> BoxFuture<'_, ()> {
        Box::pin(pending())
    }

    fn head(&self, known: u64) -> Answer<'_, Head> {
        self.read(move |connection| Ok(reads::head(connection, known)?))
    }

    fn summary(&self) -> Answer<'_, Summary> {
        self.read(|connection| Ok(reads::summary(connection)?))
    }

    fn keys(&self, scan: Scan) -> Answer<'_, Vec<Key>> {
        self.read(move |connection| {
            reads::head(connection, 0)?.check_can_read(scan.revision)?;
            Ok(reads::keys(connection, &scan)?)
        })
    }

    fn rows(&self, select: Select, needed: u64) -> Answer<'_, Vec<Row>> {
        self.read(move |connection| {
            reads::head(connection, 0)?.check_can_read(needed)?;
            Ok(reads::rows(connection, &select)?)
        })
    }

    fn head_and_gap(&self, revision: u64) -> Answer<'_, (Head, Option<u64>)> {
        self.read(move |connection| {
            Ok((
                reads::head(connection, revision)?,
                reads::gap(connection, revision)?,
            ))
        })
    }

    fn append(&self, commit: Commit) -> Answer<'_, Option<Appended>> {
        self.writer.run(move |writer| writer.append(&commit))
    }

    fn start_new_history(&self, to: u64) -> Answer<'_, ()> {
        self.write(move |connection| writes::start_new_history(connection, to))
    }

    fn compact(&self, age: Duration) -> Answer<'_, bool> {
        self.writer.run(move |writer| {
            writer.shorten_log()?;
            writer.transact(|connection| writes::compact(connection, age))
        })
    }

    fn set_field(&self, field: IndexedField) -> Answer<'_, ()> {
        self.write(move |connection| writes::set_field(connection, &field))
    }

    fn fill(&self, entries: Vec<Entry>) -> Answer<'_, ()> {
        self.write(move |connection| writes::fill(connection, &entries))
    }

    fn keep_conformed(&self, conformed: Vec<Conformed>) -> Answer<'_, ()> {
        self.write(move |connection| writes::keep_conformed(connection, &conformed))
    }

    fn conformed_for<'a>(&'a self, resource: &'a str) -> Answer<'a, Option<i64>> {
        let resource = resource.to_owned();
        self.read(move |connection| Ok(reads::conformed_for(connection, &resource)?))
    }

    fn set_conformed_for<'a>(&'a self, resource: &'a str, schema: i64) -> Answer<'a, ()> {
        let resource = resource.to_owned();
        self.write(move |connection| writes::set_conformed_for(connection, &resource, schema))
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            self.readers.close().await;
            self.writer.close().await;
        })
    }
}
